-- A cap is a sorted set of permits, each scored by the millisecond at which it lapses. That is by
-- the server's clock, whatever the caller's says. Returns how many there are afterwards.
local function cap(action, key, milliseconds, ttl, id_high, id_low)
  local function call(command, ...)
    local reply = redis.pcall(command, key, ...)
    if type(reply) == 'table' and reply.err then
      local is_refusal = reply.err:find('ACL') or reply.err:find('NOPERM') or reply.err:find('The user')
      error(is_refusal and 'REFUSED ' .. command or reply.err)
    end
    return reply
  end

  local cutoff = string.format('%.0f', milliseconds)
  if action == TAKE then
    call('ZADD', string.format('%.0f', milliseconds + ttl), pack('<dd', id_high, id_low))
    if call('PTTL') < ttl then call('PEXPIRE', string.format('%.0f', ttl)) end
    call('ZREMRANGEBYSCORE', '-inf', cutoff)
  elseif action == REFUND then
    call('ZREM', pack('<dd', id_high, id_low))
  end
  return call('ZCOUNT', '(' .. cutoff, '+inf')
end
