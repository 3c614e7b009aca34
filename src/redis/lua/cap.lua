local function cap_command(command, ...)
  local reply = redis.pcall(command, ...)
  if type(reply) ~= 'table' or not reply.err then return reply end
  if not (reply.err:find('ACL') or reply.err:find('NOPERM') or reply.err:find('The user')) then error(reply.err) end
  refusal = refusal or 'REFUSED ' .. command
  return 0
end

-- A cap is a sorted set of permits, each scored by the millisecond at which it lapses. That is by
-- the server's clock, whatever the caller's says. WAIT returns how many there are, which TAKE is
-- given as `held` if it is known.
local cutoff, after_cutoff, known_ttl, lapses, life
function cap(action, key, ttl, id_high, id_low, held)
  if not cutoff then
    cutoff = as_milliseconds(server_now)
    after_cutoff = '(' .. cutoff
  end
  if action == WAIT then return cap_command('ZCOUNT', key, after_cutoff, '+inf') end
  if action == TAKE then
    local is_first = ttl ~= known_ttl
    if is_first then
      known_ttl, lapses, life = ttl, as_milliseconds(server_now + ttl * 1000), as_milliseconds(ttl * 1000)
    end
    cap_command('ZADD', key, lapses, pack('<dd', id_high, id_low))
    if held == 0 or cap_command('PTTL', key) < ttl then cap_command('PEXPIRE', key, life) end
    -- A lapsed permit outlasts the key's expiry only if another was taken beside it, so sweeping then
    -- keeps their number small. A run's first take sweeps too, to show at once if the ACL refuses.
    if held ~= 0 or is_first then cap_command('ZREMRANGEBYSCORE', key, '-inf', cutoff) end
  elseif action == REFUND then
    cap_command('ZREM', key, pack('<dd', id_high, id_low))
  end
end
