-- Run at the first visit to a server. If it has several keys, it writes them for the caller to seek.
for i = 1, #KEYS > 1 and #KEYS or 0 do redis.call('SET', KEYS[i], '', 'PX', '1000') end
local info = redis.pcall('INFO', 'memory')
return type(info) == 'string' and info or ''
