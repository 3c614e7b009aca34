-- The command of a cap that the ACL has refused. That fails only the call which needed it.
local refusal

-- A cap is a sorted set of permits, each scored by the millisecond at which it lapses. That is by
-- the server's clock, whatever the caller's says. WAIT returns how many there are.
local function cap(action, key, milliseconds, ttl, id_high, id_low)
  local function call(command, ...)
    local reply = redis.pcall(command, key, ...)
    if type(reply) ~= 'table' or not reply.err then return reply end
    if not (reply.err:find('ACL') or reply.err:find('NOPERM') or reply.err:find('The user')) then error(reply.err) end
    refusal = refusal or 'REFUSED ' .. command
    return 0
  end

  local cutoff = string.format('%.0f', milliseconds)
  if action == WAIT then return call('ZCOUNT', '(' .. cutoff, '+inf') end
  if action == TAKE then
    call('ZADD', string.format('%.0f', milliseconds + ttl), pack('<dd', id_high, id_low))
    if call('PTTL') < ttl then call('PEXPIRE', string.format('%.0f', ttl)) end
    call('ZREMRANGEBYSCORE', '-inf', cutoff)
  elseif action == REFUND then
    call('ZREM', pack('<dd', id_high, id_low))
  end
end
