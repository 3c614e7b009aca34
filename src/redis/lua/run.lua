-- Each ARGV is one call, which takes the next KEYS. Nothing but a cap is written until all the calls
-- are decided, so an error leaves the rest as it was.
local ADMIT, TRY, CORRECT, HAND_BACK, RESET, PROBE, CHANGE = 1, 2, 3, 4, 5, 6, 7
local BUCKET, WINDOW, ROLLING, CAP, BAN = 1, 2, 4, 5, 6
local IS_LEAKY, HAS_OLD_KEY, STANDS_ALONE, ONE_CHECK = 1, 2, 2, 79

local time = redis.call('TIME')
local server_now = time[1] * 1e6 + time[2]
local stored = redis.call('MGET', unpack(KEYS))
local changed, lives, replies, next_key = {}, {}, {}, 1

-- A call's `given_now` is a supplied clock's time, or -1 for the server's. Less than that, it is also
-- a deadline with its sign turned, after which the caller has given up and nothing may change.
local is_late = false

-- Keys expire by the server's clock, and the caller's may stand still or go back.
local function life_by_caller(expiry)
  return server_now + max(expiry - now, 0) + 86400e6
end

-- What call.lua would do for the commonest calls, with none of its tables. Nothing if it is another.
local usual_outcome = pack('<ddd', server_now, -1, 0)
local function admit_quickly(call)
  if #call ~= ONE_CHECK then return end
  local operation, given_now, bound, longest_queue, family, action, flags, n, a, b, c, d, mark =
    unpack_numbers('<BxxdddBBxBdddddd', call)
  local name = KEYS[next_key]
  local value = changed[name] or stored[next_key] or NEW
  if operation ~= ADMIT or family > WINDOW or action ~= TAKE or #value ~= 24
    or is_late or (given_now < -1 and server_now > -given_now)
    or (flags >= HAS_OLD_KEY and stored[next_key + 1]) then return end
  local full, slack, extra = unpack_numbers('<ddd', value)
  now = given_now < 0 and server_now or given_now
  if family == BUCKET and extra ~= mark and full > now then return end
  next_key = next_key + (flags < HAS_OLD_KEY and 1 or 2)
  local after
  if family == BUCKET then
    -- bucket's WAIT and TAKE with no pause, which is most of what a batch costs.
    if full <= now then full, slack = now, 0 elseif slack >= n then slack = n - 1 end
    if full - c + (d > slack and 1 or 0) - now <= bound and (flags % 2 ~= IS_LEAKY or full - now <= longest_queue) then
      full, slack = full + a, slack + b
      if slack >= n then full, slack = full - 1, slack - n end
      after = pack('<ddd', full, slack, mark)
    end
  else
    local wait = window(WAIT, value, now, n, a, b, c, d)
    after = wait <= bound and window(TAKE, value, now + wait, n, a, b, c, d)
    full = after and unpack_numbers('<d', after)
  end
  if after then changed[name], lives[name] = after, given_now < 0 and full or life_by_caller(full) end
  return (given_now < 0 and usual_outcome or pack('<ddd', now, -1, 0)) .. value
end

-- Calls that a carrier has joined each get a reply of their own.
local joins = #ARGV > 1 and ARGV[1]:byte(3) >= STANDS_ALONE
local function finish()
  for name, value in pairs(changed) do
    if lives[name] then
      -- In two parts, which is quicker than as a double, and each fits any build's integers.
      local expiry = lives[name] + 999
      local low = expiry % 1e9
      redis.call('SET', name, value, 'PXAT', string.format('%d%06d', (expiry - low) / 1e9, (low - low % 1000) / 1000))
    else
      redis.call('DEL', name)
    end
  end
  return joins and replies or table.concat(replies)
end

-- Most runs end here, and are spared making the functions that follow.
for i = 1, #ARGV do
  replies[i] = admit_quickly(ARGV[i])
  if not replies[i] then break end
  if i == #ARGV then return finish() end
end
