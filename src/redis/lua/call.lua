-- Any call.
local NEVER, LATE = 11, -2
local STRIKES, ACQUIRES = 1, 4
local families = {bucket, window, quota, rolling, cap, ban}
local clock_is_ours

-- A check's family, action, item and flags, then its six numbers.
local CHECK = '<BBBBdddddd'
local function check_at(i)
  return 52 * i - 24
end

local function write(name, value, outlast)
  changed[name] = value
  local expiry = max(unpack_numbers('<d', value), outlast or 0)
  lives[name] = expiry > 0 and (clock_is_ours and expiry or life_by_caller(expiry))
end

-- Takes the next key. Gives its name and value, and the `until` of any under its old name.
local function read(family, flags, resets)
  local name = KEYS[next_key]
  local value, outlast = changed[name] or stored[next_key], nil
  if flags >= HAS_OLD_KEY then
    next_key = next_key + 1
    local old = stored[next_key]
    if old and #old == #NEW then
      value, outlast = value or old, not resets and unpack_numbers('<d', old) or nil
      if resets then write(KEYS[next_key], NEW) end
    end
  end
  next_key = next_key + 1
  if resets then write(name, NEW) end
  if not value or (family < ROLLING and #value ~= #NEW) or #value < #NEW then value = NEW end
  return name, value, outlast
end

-- The turn, and nothing if that is too far off. A denial gives the items that have pushed.
local function find_turn(call, count, values, waits, longest_wait, longest_queue)
  local turn, denied_items = 0, nil
  for i = 1, count do
    local family, action, item, flags, n, a, b, c, d, e = unpack_numbers(CHECK, call, check_at(i))
    local wait, queue, fits_at_front = 0, 0, false
    if action == NEVER then
      wait = math.huge
    elseif action == TAKE and family == CAP then
      wait = values[i] < n and 0 or 1
    elseif action == TAKE then
      wait, queue, fits_at_front = families[family](WAIT, values[i], now, n, a, b, c, d, e)
    end
    if wait > (family < CAP and longest_wait or 0) or (flags % 2 == IS_LEAKY and queue > longest_queue) then
      denied_items = denied_items or {}
      if action == NEVER or family == BAN then
        denied_items[item] = false
      elseif family ~= CAP and not fits_at_front and denied_items[item] == nil then
        denied_items[item] = true
      end
    end
    waits[i], turn = wait, max(turn, wait)
  end
  return denied_items and 0 or turn, denied_items
end

-- For each check. All the calls of a run use the same tables, since growing one is slow.
local names, values, afters, waits, outlasts = {}, {}, {}, {}, {}

local function decide(call)
  local operation, count, call_flags, given_now, bound, longest_queue = unpack_numbers('<BBBddd', call)
  local late = is_late or (given_now < -1 and server_now > -given_now)
  clock_is_ours, wanted, refusal = given_now < 0, late and LATE or nil, nil
  now = clock_is_ours and server_now or given_now
  for i = 1, count do
    local family, action, _, flags = call:byte(check_at(i), check_at(i) + 3)
    afters[i], waits[i] = false, false
    names[i], values[i], outlasts[i] = read(family, flags, operation == RESET and not late)
    if family == CAP then
      local is_counted_later = operation == CORRECT and action > 0 and not late
      values[i] = (operation == RESET or is_counted_later) and 0 or cap(WAIT, names[i])
    end
  end

  local turn, denied_items, outcome = 0, nil, 0
  if operation <= TRY then turn, denied_items = find_turn(call, count, values, waits, bound, longest_queue) end
  local acts = operation == CORRECT or (operation == ADMIT and not denied_items) or (operation == HAND_BACK and now < bound)
  for i = 1, (acts or (denied_items and call_flags >= ACQUIRES)) and count or 0 do
    local family, action, item, _, n, a, b, c, d, e = unpack_numbers(CHECK, call, check_at(i))
    if denied_items then
      if family == BAN and n > 0 and denied_items[item] and call_flags % 2 == STRIKES then
        afters[i] = ban(STRIKE, values[i], now, n, a, b)
      elseif family == BUCKET and action == TAKE then
        afters[i] = bucket(CONVERT, values[i], now, n, a, b, c, d, e)
      end
    elseif action == RESTORE and family ~= ROLLING then
      -- A short limit's key can expire while the turn waits in a leaky bucket's queue.
      afters[i] = values[i] == NEW and n <= now and NEW or values[i] == pack('<ddd', n, a, b) and pack('<ddd', c, d, e)
    elseif action > 0 and family ~= CAP and (family ~= BAN or action == PAUSE) then
      -- The bucket that sets the turn is charged from its own exact instant.
      local at = family == BUCKET and waits[i] == turn and now or now + turn
      afters[i], outcome = families[family](action, values[i], at, n, a, b, c, d, e)
    end
    if action == RESTORE and not afters[i] then acts = false end
  end
  if wanted or (operation == HAND_BACK and not acts) then acts, afters = false, {} end
  for i = 1, acts and count or 0 do
    if call:byte(check_at(i)) == CAP and not refusal then
      local _, action, _, _, _, ttl, id_high, id_low = unpack_numbers(CHECK, call, check_at(i))
      cap(action, names[i], ttl, id_high, id_low, operation == ADMIT and values[i])
      if operation > TRY and action > 0 then values[i] = cap(WAIT, names[i]) end
    end
  end
  if refusal then return joins and {err = refusal} or error(refusal) end

  local reply = pack('<ddd', now, wanted or -1, operation == HAND_BACK and (acts and 0 or 1) or outcome or 0)
  local longest
  for i = 1, count do
    local family, value, after = call:byte(check_at(i)), values[i], afters[i]
    -- Of the checks that reach one state, the one that leaves it owing longest writes it.
    if after and after ~= value then
      longest = longest or count > 1 and {}
      local expiry = longest and unpack_numbers('<d', after)
      if not longest or expiry > (longest[names[i]] or -1) then
        write(names[i], after, outlasts[i])
        if longest then longest[names[i]] = expiry end
      end
    end
    if family == CAP then
      value = pack('<d', value)
    elseif family == ROLLING then
      local _, _, _, _, _, width, units, _, _, own_n = unpack_numbers(CHECK, call, check_at(i))
      value = operation == RESET and NEW or operation > TRY and after or value
      value = rolling(SUM_UP, value, now + turn, own_n, width, operation > TRY and 1 or units)
    elseif family == BAN and #value ~= 40 then
      value = NEW .. NEW:sub(9)
    end
    reply = reply .. value
  end
  -- Writes nothing, but is refused by a server that is full or read-only.
  if operation == PROBE then redis.call('SETRANGE', KEYS[1], '0', '') end
  return reply
end
