-- Tests and updates the limits of one call, as tg_decide does. Returns the time and the states
-- that it found, from which the caller works out the result.
--
-- Every number is an integer below 2^53, packed as a double. ARGV[1] has four for the call and six
-- for each key, which script.c describes.
local ACQUIRE, ADJUST, PAUSE, HAND_BACK, RESET, PROBE = 1, 2, 3, 4, 5, 6
local UNTOUCHED, LEAKY, FIXED, SLIDING = 0, 2, 3, 4
local NEW = '\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0'
local MOST_COUNT, DAY = 1e12, 86400e6
local pack, unpack_numbers, arguments = struct.pack, struct.unpack, ARGV[1]
local max, min = math.max, math.min

local operation, now, bound, most_queue = unpack_numbers('<dddd', arguments)
local clock_is_ours = now == -1
if clock_is_ours then
  local time = redis.call('TIME')
  now = time[1] * 1e6 + time[2]
end

local found = redis.call('MGET', unpack(KEYS))
for i = 1, #KEYS do
  if not found[i] or #found[i] ~= #NEW then found[i] = NEW end
end

local function given(i)
  return unpack_numbers('<dddddd', arguments, 48 * i - 15)
end

local function store(i, expiry, count, previous)
  local state = pack('<ddd', expiry, count, previous)
  if state == found[i] then return end
  if state == NEW then
    redis.call('DEL', KEYS[i])
  elseif clock_is_ours then
    redis.call('SET', KEYS[i], state, 'PXAT', string.format('%.0f', math.ceil(expiry / 1000)))
  else
    -- Keys expire by the server's clock, and the caller's may stand still or go back.
    local life = max(expiry - now, 0) + DAY
    redis.call('SET', KEYS[i], state, 'PX', string.format('%.0f', math.ceil(life / 1000)))
  end
end

-- A bucket's instants and durations are pairs, which stand for whole - slack / n.
local function full_at(i, at)
  local whole, slack = unpack_numbers('<dd', found[i])
  if whole <= at then return at, 0 end
  return whole, slack
end

local function add(n, whole, slack, more_whole, more_slack)
  whole, slack = whole + more_whole, slack + more_slack
  if slack >= n then return whole - 1, slack - n end
  if slack < 0 then return whole + 1, slack + n end
  return whole, slack
end

-- The window that takes requests at an instant: its start, count and previous count, and how long
-- its count matters.
local function window_at(i, kind, width, at)
  local expiry, count, previous = unpack_numbers('<ddd', found[i])
  local life = kind == SLIDING and 2 * width or width
  if expiry <= at then return at - at % width, 0, 0, life end
  local start = expiry - life
  if at < start + width then return start, count, previous, life end
  return start + width, 0, count, life
end

local function charge_window(i, kind, width, at, cost)
  local start, count, previous, life = window_at(i, kind, width, at)
  store(i, start + life, min(count + cost, MOST_COUNT), previous)
end

-- The least time into a window at which floor(previous * (width - time) / width) <= room. It
-- divides (room + 1) * width by previous, twelve bits of the width at a time.
local function decay(width, previous, room)
  if previous <= room then return 0 end
  local quotient, remainder = 0, 0
  for shift = 36, 0, -12 do
    local dividend = remainder * 4096 + (room + 1) * (math.floor(width / 2 ^ shift) % 4096)
    remainder = dividend % previous
    quotient = quotient * 4096 + (dividend - remainder) / previous
  end
  return width - quotient + (remainder == 0 and 1 or 0)
end

if operation == ACQUIRE then
  local waits, turn = {}, 0
  for i = 1, #KEYS do
    local kind, n, a, b, room_whole, room_slack = given(i)
    local fits_at = now
    if kind >= FIXED then
      local width, room = a, n - b
      local start, count, previous = window_at(i, kind, width, now)
      if count <= room then
        fits_at = start + decay(width, previous, room - count)
      else
        fits_at = start + width + (kind == SLIDING and decay(width, count, room) or 0)
      end
    elseif kind ~= UNTOUCHED then
      local whole, slack = full_at(i, now)
      fits_at = whole - room_whole + (room_slack > slack and 1 or 0)
      if kind == LEAKY and whole - now > most_queue then turn = math.huge end
    end
    waits[i] = max(fits_at - now, 0)
    turn = max(turn, waits[i])
  end
  for i = 1, turn <= bound and #KEYS or 0 do
    local kind, n, a, b = given(i)
    if kind >= FIXED then
      charge_window(i, kind, a, now + turn, b)
    elseif kind ~= UNTOUCHED then
      -- The bucket that sets the turn is charged from its own exact instant.
      local whole, slack = full_at(i, waits[i] == turn and now or now + turn)
      whole, slack = add(n, whole, slack, a, b)
      store(i, whole, slack, 0)
    end
  end

elseif operation == ADJUST or operation == PAUSE then
  local function earlier(whole, slack, other_whole, other_slack)
    return whole < other_whole or (whole == other_whole and slack > other_slack)
  end

  local function refund_window(i, kind, width, units, charged_at)
    local expiry, count, previous = unpack_numbers('<ddd', found[i])
    if expiry <= now then return end
    if charged_at == -1 then charged_at = now end
    local latest = expiry - (kind == SLIDING and 2 * width or width)
    local charged = charged_at - charged_at % width
    if charged == latest then
      store(i, expiry, max(count - units, 0), previous)
    elseif charged == latest - width then
      store(i, expiry, count, max(previous - units, 0))
    end
  end

  local function correct_bucket(i, n, whole, slack, paid_whole, paid_slack)
    local old_whole, old_slack = full_at(i, now)
    if operation == PAUSE then
      whole = now + whole
    elseif whole > 0 then
      whole, slack = add(n, old_whole, old_slack, whole, slack)
      if whole > now + bound then whole, slack = now + bound, 0 end
    else
      -- A charge that is undone may be partly paid off already, and that part was never felt.
      if earlier(paid_whole - now, paid_slack, -whole, -slack) then
        whole, slack = now - paid_whole, -paid_slack
      end
      whole, slack = add(n, old_whole, old_slack, whole, slack)
      if whole <= now then whole, slack = now, 0 end
      if earlier(whole, slack, old_whole, old_slack) then store(i, whole, slack, 0) end
      return
    end
    if earlier(old_whole, old_slack, whole, slack) then store(i, whole, slack, 0) end
  end

  for i = 1, #KEYS do
    local kind, n, a, b, c, d = given(i)
    if kind >= FIXED and b > 0 then
      charge_window(i, kind, a, now, b)
    elseif kind >= FIXED then
      refund_window(i, kind, a, -b, c)
    elseif kind ~= UNTOUCHED then
      correct_bucket(i, n, a, b, c, d)
    end
  end

elseif operation == HAND_BACK then
  local untouched = now < bound
  for i = 1, #KEYS do
    local expiry, count, previous = given(i)
    local booked = pack('<ddd', expiry, count, previous)
    -- A short limit's key can expire while the turn waits in a leaky bucket's queue.
    if clock_is_ours and found[i] == NEW and expiry <= now then found[i] = booked end
    untouched = untouched and found[i] == booked
  end
  for i = 1, untouched and #KEYS or 0 do
    local _, _, _, expiry, count, previous = given(i)
    store(i, expiry, count, previous)
  end

elseif operation == RESET then
  redis.call('DEL', unpack(KEYS))

elseif operation == PROBE then
  -- Writes nothing, but is refused by a server that is full or read-only.
  redis.call('SETRANGE', KEYS[1], '0', '')
end

return pack('<d', now) .. table.concat(found)
