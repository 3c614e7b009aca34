-- Each ARGV is one call, which takes the next KEYS. Nothing but a cap is written until all the calls
-- are decided, so an error leaves the rest as it was.
local ADMIT, TRY, CORRECT, HAND_BACK, RESET, PROBE = 1, 2, 3, 4, 5, 6
local BUCKET, WINDOW, ROLLING, CAP, BAN = 1, 2, 4, 5, 6
local IS_LEAKY, HAS_OLD_KEY, STANDS_ALONE, ONE_CHECK = 1, 2, 2, 79

local time = redis.call('TIME')
local server_now = time[1] * 1e6 + time[2]
local stored = redis.call('MGET', unpack(KEYS))
local changed, lives, replies, next_key = {}, {}, {}, 1

-- What call.lua would do for the commonest calls, with none of its tables. Nothing if it is another.
local usual_outcome = pack('<ddd', server_now, -1, 0)
local function admit_quickly(call)
  if #call ~= ONE_CHECK then return end
  local operation, given_now, bound, longest_queue, family, action, flags, n, a, b, c, d =
    unpack_numbers('<BxxdddBBxBddddd', call)
  local name = KEYS[next_key]
  local value = changed[name] or stored[next_key] or NEW
  if operation ~= ADMIT or given_now ~= -1 or family > WINDOW or action ~= TAKE or #value ~= 24
    or (flags >= HAS_OLD_KEY and stored[next_key + 1]) then return end
  now, next_key = server_now, next_key + (flags < HAS_OLD_KEY and 1 or 2)
  local act = family == BUCKET and bucket or window
  local wait, queue = act(WAIT, value, now, n, a, b, c, d)
  if wait <= bound and (flags % 2 ~= IS_LEAKY or queue <= longest_queue) then
    local after = act(TAKE, value, family == BUCKET and now or now + wait, n, a, b, c, d)
    if after then changed[name], lives[name] = after, unpack_numbers('<d', after) end
  end
  return usual_outcome .. value
end

-- Calls that a carrier has joined each get a reply of their own.
local joins = #ARGV > 1 and ARGV[1]:byte(3) >= STANDS_ALONE
local function finish()
  for name, value in pairs(changed) do
    if lives[name] then
      -- In two parts, which is quicker than as a double, and each fits any build's integers.
      local expiry = lives[name] + 999
      redis.call('SET', name, value, 'PXAT', string.format('%d%06d', expiry / 1e9, expiry % 1e9 / 1000))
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
