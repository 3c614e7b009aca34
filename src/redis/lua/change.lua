-- A change from a machine's journal, or a permit's renewal. Making one twice changes nothing.
local UNITS, PAUSED, RELEASED = 0, 1, 2

-- Applies what the receipt has not had of the totals, which for a bucket are times. A refund first
-- cancels units that never reached the state. Returns the value, and the units left out so far.
local function add_units(act, value, receipt, allowed, forced, refunded, n, expiry)
  local had = changed[KEYS[receipt]] or stored[receipt]
  local _, had_allowed, had_forced, had_refunded, left_out = 0, 0, 0, 0, 0
  if had and #had == 40 then _, had_allowed, had_forced, had_refunded, left_out = unpack_numbers('<ddddd', had) end
  local due = {left_out, max(allowed - had_allowed, 0), max(forced - had_forced, 0)}
  local refund = max(refunded - had_refunded, 0)
  if due[2] + due[3] + refund == 0 then return value, left_out end
  for i = 1, 3 do due[i], refund = max(due[i] - refund, 0), max(refund - due[i], 0) end
  left_out = due[1]
  if refund > 0 then value = act(REFUND, value, refund, n) or value end
  for i = 2, 3 do
    if due[i] > 0 then
      local after, more = act(ADD, value, due[i], i == 2 and n or MOST_COUNT, i == 2 and due[3])
      value, left_out = after or value, left_out + max(more or 0, 0)
    end
  end
  write(KEYS[receipt], pack('<ddddd', expiry, max(allowed, had_allowed), max(forced, had_forced),
    max(refunded, had_refunded), left_out))
  return value, left_out
end

local function make_change(call)
  local _, kind, has_mark, given_now, likely_now, leeway, family, flags, n, width, extent, first_at, last_at, expiry, edge, a, b, c =
    unpack_numbers('<BBBdddBBdddddddddd', call)
  clock_is_ours = given_now < 0
  now = clock_is_ours and server_now or given_now
  local name, before, outlast = read(family, flags)
  local value, left_out, mark = before, 0, has_mark * (LEAST_MARK + 2 * n)
  if kind == UNITS then next_key = next_key + 1 end

  -- The instants are worth nothing if their sender has the time wrong.
  is_late = is_late or (family ~= CAP and math.abs(now - likely_now) > leeway)
  if is_late then return pack('<ddd', now, LATE, 0) end
  if family == CAP then
    cap(kind == RELEASED and REFUND or TAKE, name, width, a, b)
    refusal = nil
  elseif kind == PAUSED and family == BAN then
    value = ban(PAUSE, value, now, n, width, extent, edge - now, a)
  elseif kind == PAUSED and edge > now then
    value = family == ROLLING and rolling(PAUSE, value, now, n, width, 0, edge - now)
      or family == BUCKET and bucket(PAUSE, value, now, n, edge - now + a, b, edge - now, 0, mark)
  elseif kind == UNITS and expiry > now then
    -- `later` is nil or false unless a limit allowed the units. It is what will be forced after them.
    local function act(action, state, units, most, later)
      local at = action == REFUND and first_at or last_at
      if family == WINDOW then return window(action, state, now, most, width, extent, units, at) end
      if family == ROLLING then return rolling(action, state, now, most, width, units, at) end
      if family ~= BUCKET then
        if action == REFUND then return quota(action, state, now, most, units, at) end
        return quota(action, state, now, most, units, edge, expiry, edge, expiry)
      end
      if action == REFUND then return bucket(action, state, now, n, units, 0, expiry, 0, mark) end
      -- A bucket gets only what is not yet paid off. What it allowed may fill it, or reach as far as
      -- it did in the fallback, if that had bookings.
      local owed = edge - now - (later or 0)
      if owed <= 0 then return end
      return bucket(action, state, now, n, min(units, owed), 0, later and max(extent, owed) or HORIZON, 0, mark)
    end
    value, left_out = add_units(act, value, next_key - 1, a, b, c, n, expiry)
  end
  if value and value ~= before then write(name, value, outlast) end
  return pack('<ddd', now, -1, min(left_out, 1))
end

for i = #replies + 1, #ARGV do
  local call = ARGV[i]
  replies[i] = call:byte() == CHANGE and make_change(call) or decide_quickly(call) or decide(call)
end
return finish()
