-- Each ARGV is one call, which takes the next KEYS. Nothing but a cap is written until all the calls
-- are decided, so an error leaves the rest as it was.
local ADMIT, TRY, CORRECT, HAND_BACK, RESET, PROBE, CHANGE = 1, 2, 3, 4, 5, 6, 7
local BUCKET, WINDOW, QUOTA, ROLLING, CAP, BAN = 1, 2, 3, 4, 5, 6
local IS_LEAKY, HAS_OLD_KEY, STANDS_ALONE, ONE_CHECK = 1, 2, 2, 79

local time = redis.call('TIME')
local server_now = time[1] * 1e6 + time[2]
local stored = redis.call('MGET', unpack(KEYS))
-- A table that is made with room for two keys is spared growing twice.
local changed, lives, replies, next_key = {a = nil, b = nil}, {a = nil, b = nil}, {}, 1

-- A call's `given_now` is a supplied clock's time, or -1 for the server's. Less than that, it is also
-- a deadline with its sign turned, after which the caller has given up and nothing may change.
local is_late = false

-- Keys expire by the server's clock, and the caller's may stand still or go back.
local function life_by_caller(expiry)
  return server_now + max(expiry - now, 0) + 86400e6
end

-- Calls that a carrier has joined each get a reply of their own.
local joins = #ARGV > 1 and ARGV[1]:byte(3) >= STANDS_ALONE

-- cap.lua sets these. `refusal` is a command that the ACL has refused, which fails only its call.
local cap, refusal

-- What call.lua would do for the commonest calls, with none of its tables: one bucket or window,
-- rates and a cap that all have room now, beside any ban that has never struck, or one permit's
-- release. It returns nothing for any other call. It calls itself for each further check, with the
-- other arguments, and a check's new value is kept once those after it have passed.
local usual_outcome = pack('<ddd', server_now, -1, 0)
local function decide_quickly(call, at, key, reply, given_now, bound, longest_queue, cap_name, ttl, id_high, id_low, held)
  local length, is_alone = #call, false
  local operation, count, family, action, flags, n, a, b, c, d, mark
  if at then
    family, action, flags, n, a, b, c, d, mark, at = unpack_numbers('<BBxBdddddd', call, at)
    for earlier = next_key, key - 1 do
      if KEYS[earlier] == KEYS[key] then return end
    end
  else
    if length < ONE_CHECK or is_late then return end
    operation, count, given_now, bound, longest_queue, family, action, flags, n, a, b, c, d, mark, at =
      unpack_numbers('<BBxdddBBxBdddddd', call)
    if length ~= 27 + 52 * count or (given_now < -1 and server_now > -given_now) then return end
    now, is_alone = given_now < 0 and server_now or given_now, count == 1
    if not is_alone then bound = min(bound, 0) end
    key, reply = next_key, given_now < 0 and usual_outcome or pack('<ddd', now, -1, 0)
    if operation ~= ADMIT then
      if operation ~= CORRECT or not is_alone or family ~= CAP or action ~= REFUND or not cap then return end
      refusal, next_key = nil, key + (flags < HAS_OLD_KEY and 1 or 2)
      cap(REFUND, KEYS[key], a, b, c)
      held = cap(WAIT, KEYS[key])
      if refusal then return joins and {err = refusal} or error(refusal) end
      return reply .. pack('<d', held)
    end
  end

  local name, after, full = KEYS[key]
  local value = changed[name] or stored[key]
  if action ~= TAKE or (flags >= HAS_OLD_KEY and stored[key + 1]) then return end
  key = key + (flags < HAS_OLD_KEY and 1 or 2)
  if family == BAN and not value then
    value = NEW .. NEW:sub(9)
  elseif family == CAP then
    if cap_name or not cap then return end
    refusal, cap_name, ttl, id_high, id_low = nil, name, a, b, c
    held = cap(WAIT, name)
    if refusal or held >= n then return end
    value = pack('<d', held)
  else
    value = value or NEW
    if #value < 24 or (family ~= ROLLING and (family > QUOTA or #value ~= 24)) then return end
    if family == BUCKET then
      local slack, extra
      full, slack, extra = unpack_numbers('<ddd', value)
      if extra ~= mark and full > now then return end
      -- bucket's WAIT and TAKE with no pause, which is most of what a batch costs.
      if full <= now then full, slack = now, 0 elseif slack >= n then slack = n - 1 end
      if full - c + (d > slack and 1 or 0) - now <= bound and (flags % 2 ~= IS_LEAKY or full - now <= longest_queue) then
        full, slack = full + a, slack + b
        if slack >= n then full, slack = full - 1, slack - n end
        after = pack('<ddd', full, slack, mark)
      end
    elseif family == ROLLING then
      if n == mark then after, value = rolling(TAKE_IF_FREE, value, now, n, a, b) end
      if not after then return end
      full = now + a
    elseif family == QUOTA then
      after = quota(WAIT, value, now, n, a) == 0 and quota(TAKE, value, now, n, a, b, c, d, mark)
      if not after then return end
      full = unpack_numbers('<d', after)
    else
      local wait = window(WAIT, value, now, n, a, b, c, d)
      after = wait <= bound and window(TAKE, value, now + wait, n, a, b, c, d)
      full = after and unpack_numbers('<d', after)
    end
    if not (after or is_alone) then return end
    if after and given_now >= 0 then full = life_by_caller(full) end
  end

  reply = reply .. value
  if at <= length then
    reply = decide_quickly(call, at, key, reply, given_now, bound, longest_queue, cap_name, ttl, id_high, id_low, held)
    if not reply or reply.err then return reply end
  else
    next_key = key
    if cap_name then cap(TAKE, cap_name, ttl, id_high, id_low, held) end
    if cap_name and refusal then return joins and {err = refusal} or error(refusal) end
  end
  if after then changed[name], lives[name] = after, full end
  return reply
end

-- In two parts, which is quicker than as a double, and each fits any build's integers.
local function as_milliseconds(microseconds)
  local low = microseconds % 1e9
  local high, rest = (microseconds - low) / 1e9, (low - low % 1000) / 1000
  return high > 0 and string.format('%d%06d', high, rest) or string.format('%d', rest)
end

-- Keys that were as new get the same life, so `lives` also keeps the text of each.
local function finish()
  for name, value in pairs(changed) do
    local life = lives[name]
    if life then
      local text = lives[life] or as_milliseconds(life + 999)
      if joins then lives[life] = text end
      redis.call('SET', name, value, 'PXAT', text)
    else
      redis.call('DEL', name)
    end
  end
  return joins and replies or table.concat(replies)
end

-- Most runs end here, and are spared making the functions that follow.
for i = 1, #ARGV do
  replies[i] = decide_quickly(ARGV[i])
  if not replies[i] then break end
  if i == #ARGV then return finish() end
end
