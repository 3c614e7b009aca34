-- The script that keeps a store's notes. Each kind has a hash of them by subject, and a sorted set
-- of when each may go. ARGV[1] says what to do. Subjects and notes follow in pairs, or to FIND,
-- subjects alone. The reply is the time, the log's epoch, a cursor into it, the server's run and an
-- outcome, and then items, each after its length.
local FIND, FOLLOW, KEEP, RESTORE, LIST_RULES, LIST_DENIALS, LIST_BLOCKS = 1, 2, 3, 4, 5, 6, 7
local LOST, REPLACED = 2, 3
local UNSAVED, FROM_FILE = 0, 2 -- as tg_place_source
local RULE, DENIAL, OVERRIDE = 1, 2, 4
local call, pack, unpack = redis.call, struct.pack, table.unpack or unpack
local RULES, RULE_ENDS, DENIALS, DENIAL_ENDS, DENIAL_CLAIMS, BLOCKS, BLOCK_ENDS, BLOCK_LOG, BLOCK_PLACE = unpack(KEYS)
local MOST_RULES, MOST_DENIALS, MOST_BLOCKS, WAYS, PAGE = 10000, 1024, 250000, 33, 500
local MINUTE, HOUR, YEAR = 60e6, 3600e6, 366 * 86400e6

local operation, now, beyond, epoch, cursor, run, followed_at, source = struct.unpack('<Bi8i8i8i8i8i8i8', ARGV[1])
local time = call('TIME')
local server_now = time[1] * 1e6 + time[2]
now = now < 0 and server_now or now
local items, outcome, changed = {}, 0, {}

-- When it was made, when it ends, and its count.
local function numbers(note)
  return struct.unpack('<i8i8i8', note, 5)
end

local function with_numbers(note, at, ends, count)
  return note:sub(1, 4) .. pack('<i8i8i8', at, ends, count) .. note:sub(29)
end

local function give(item)
  items[#items + 1] = pack('<i8', #item) .. item
end

local function remove(subjects, hash, ...)
  if #subjects == 0 then return end
  changed[hash] = true
  call('HDEL', hash, unpack(subjects))
  for _, set in ipairs({...}) do call('ZREM', set, unpack(subjects)) end
end

local function prune(hash, ends, ...)
  remove(call('ZRANGEBYSCORE', ends, '-inf', now, 'LIMIT', 0, MOST_DENIALS), hash, ends, ...)
end

local function put(hash, ends, subject, note, goes_at)
  changed[hash] = true
  call('HSET', hash, subject, note)
  call('ZADD', ends, goes_at, subject)
end

-- The keys go with the note of that rank, even if no client is left to prune them. The log's place
-- stays much longer, so that a log which has run out is not taken for one that was lost.
local function expire(rank, hash, ends, ...)
  if not changed[hash] then return end
  local left = math.max((call('ZRANGE', ends, rank, rank, 'WITHSCORES')[2] or 0) - now, 0)
  for _, key in ipairs({hash, ends, ...}) do
    call('PEXPIRE', key, string.format('%.0f', (left + (key == BLOCK_PLACE and YEAR or MINUTE)) / 1000))
  end
end

local function keep_rule(subject, note, ends)
  local ways, chosen = {}, nil
  for way = 1, WAYS do ways[way] = subject .. string.char(way) end
  for way, found in ipairs(call('HMGET', RULES, unpack(ways))) do
    if found and found:sub(29, 36) == note:sub(29, 36) then return put(RULES, RULE_ENDS, ways[way], note, ends) end
    chosen = chosen or (not found or select(2, numbers(found)) <= now) and ways[way]
  end
  if chosen and ends > now and call('ZCARD', RULE_ENDS) < MOST_RULES then put(RULES, RULE_ENDS, chosen, note, ends) end
end

-- As tg_note_merge and tg_note_claim, except that notes from several hosts may come out of order.
local function keep_denial(subject, note)
  local at, ends, count = numbers(note)
  local found = call('HMGET', DENIALS, subject)[1]
  if found then
    local found_at, found_ends, found_count = numbers(found)
    if count == 0 or found_at > at then note, at, ends = found, found_at, found_at > at and found_ends or ends end
    count = count + found_count
  end
  if count == 0 then return end
  put(DENIALS, DENIAL_ENDS, subject, with_numbers(note, at, ends, count), at + HOUR)
  local doublings = 0
  while 2 ^ (doublings + 1) <= count do doublings = doublings + 1 end
  call('ZADD', DENIAL_CLAIMS, at + doublings * 5 * MINUTE, subject)
end

-- An override is kept as a block is. The log has each once, by when it last changed. One that has ended stays for an hour, so
-- that those who follow the log learn of it. An outcome of -1 says that there is no room.
local function keep_block(subject, note, ends)
  if outcome < 0 then return end
  local found = call('HMGET', BLOCKS, subject)[1]
  outcome = found and select(2, numbers(found)) or 0
  if ends <= now and outcome <= now then return end
  if operation == RESTORE and found and numbers(found) >= numbers(note) then return end
  if not found and call('ZCARD', BLOCK_LOG) >= MOST_BLOCKS then
    outcome = -1
    return
  end
  local log = call('HMGET', BLOCK_PLACE, 'epoch', 'last')
  local place = math.max((log[2] or 0) + 1, server_now)
  put(BLOCKS, BLOCK_ENDS, subject, note, ends + HOUR)
  call('ZADD', BLOCK_LOG, place, subject)
  call('HSET', BLOCK_PLACE, 'epoch', log[1] or place, 'last', place)
  outcome = ends > now and ends or outcome
end

local function keep(subject, note)
  if note:byte() == DENIAL then return keep_denial(subject, note) end
  local at, ends = numbers(note)
  if operation == RESTORE then return keep_block(subject, note, ends) end
  ends = ends < beyond and now + ends - at or ends
  return (note:byte() == RULE and keep_rule or keep_block)(subject, with_numbers(note, now, ends, 0), ends)
end

-- A follower that has been away this long may have missed an end.
local is_stale = now - followed_at > HOUR - MINUTE

-- The log's epoch and last place, and LOST if a restart or a failover may have lost some of what the
-- caller followed. If it was deleted on a running server, it is REPLACED. A later change can hide a
-- loss, so then too the caller gives its blocks again, if the log would still know of their lifting.
local function find_log()
  local log = call('HMGET', BLOCK_PLACE, 'epoch', 'last')
  local present, last, former = tonumber(log[1] or 0), tonumber(log[2] or 0), run
  if present ~= epoch or last ~= cursor or (epoch ~= 0 and now - followed_at > 1e6) then
    local info = redis.pcall('INFO', 'server')
    local id = type(info) == 'string' and info:match('run_id:(%x+)')
    run = id and tonumber(id:sub(1, 7), 16) + 1 or 0
  end
  local may_lack = cursor > last or (cursor < last and not is_stale)
  -- A file speaks only for the log that it followed, so a new Redis at an old address inherits nothing.
  if present ~= epoch then may_lack = source ~= FROM_FILE end
  if epoch == 0 then return present, last end
  return present, last, run ~= former and may_lack and LOST or present ~= epoch and followed_at ~= 0 and REPLACED
end

-- The outcome is 1 if there is more.
local function read_log()
  local present, last, trouble = find_log()
  if trouble then
    outcome = trouble
    return
  end
  -- The log begins before the first block, so that a snapshot from then is known for the same store's.
  if present == 0 and source ~= UNSAVED and redis.pcall('HSET', BLOCK_PLACE, 'epoch', server_now, 'last', server_now) == 2 then
    call('PEXPIRE', BLOCK_PLACE, YEAR / 1000)
    present, last = server_now, server_now
  end
  if present ~= epoch or cursor > last or (operation == FOLLOW and is_stale) then
    cursor = 0
    if operation == FOLLOW then give('') end
  end
  epoch = present
  local page = cursor < last and call('ZRANGEBYSCORE', BLOCK_LOG, cursor + 1, '+inf', 'WITHSCORES', 'LIMIT', 0, PAGE) or {}
  local subjects = {}
  for i = 1, #page, 2 do subjects[#subjects + 1] = page[i] end
  for i, note in ipairs(#page > 0 and call('HMGET', BLOCKS, unpack(subjects)) or {}) do
    if operation == FOLLOW then give(pack('<I2', #subjects[i]) .. subjects[i] .. (note or '')) elseif note then give(note) end
  end
  outcome = #subjects == PAGE and 1 or 0
  cursor = outcome == 1 and tonumber(page[#page]) or last
end

if operation == FIND then
  for _, note in ipairs(call('HMGET', BLOCKS, unpack(ARGV, 2))) do
    give(pack('<i8', note and select(2, numbers(note)) or 0) .. (note and note:byte() == OVERRIDE and note or ''))
  end
  outcome = epoch ~= 0 and select(3, find_log()) or 0
else
  prune(RULES, RULE_ENDS)
  prune(DENIALS, DENIAL_ENDS, DENIAL_CLAIMS)
  prune(BLOCKS, BLOCK_ENDS, BLOCK_LOG)
  for i = 2, #ARGV, 2 do keep(ARGV[i], ARGV[i + 1]) end
  local excess = changed[DENIALS] and call('ZCARD', DENIAL_CLAIMS) - MOST_DENIALS or 0
  if excess > 0 then remove(call('ZRANGE', DENIAL_CLAIMS, 0, excess - 1), DENIALS, DENIAL_ENDS, DENIAL_CLAIMS) end
  expire(-1, RULES, RULE_ENDS)
  expire(0, DENIALS, DENIAL_ENDS, DENIAL_CLAIMS)
  expire(-1, BLOCKS, BLOCK_ENDS, BLOCK_LOG, BLOCK_PLACE)
end
if operation == FOLLOW or operation == LIST_BLOCKS then read_log() end
if operation == LIST_RULES or operation == LIST_DENIALS then
  for _, note in ipairs(call('HVALS', operation == LIST_RULES and RULES or DENIALS)) do give(note) end
end
return pack('<i8i8i8i8i8', now, epoch, cursor, run, outcome) .. table.concat(items)
