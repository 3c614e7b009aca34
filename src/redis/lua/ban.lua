local function ban(action, value, _, most_strikes, first, longest, duration, least_level)
  local expiry, ends, level, strikes, closes = 0, 0, 0, 0, 0
  if #value == 40 and unpack_numbers('<d', value) > now then
    expiry, ends, level, strikes, closes = unpack_numbers('<ddddd', value)
  end
  if action == WAIT then return max(ends - now, 0) end
  if now >= ends + longest then level = 0 end
  if now >= closes then strikes = 0 end

  if action == STRIKE then
    if strikes == 0 then closes = now + first end
    strikes = strikes + 1
    if strikes >= most_strikes then
      ends, level, strikes = now + min(first * 2 ^ level, longest), min(level + 1, 36), 0
    end
  elseif ends < now + duration or level < least_level then
    ends, level = max(ends, now + duration), max(level, least_level)
  else
    return
  end
  if closes <= ends then strikes = 0 end
  expiry = max(ends + (level > 0 and longest or 0), strikes > 0 and closes or 0)
  return pack('<ddddd', expiry, ends, level, strikes, closes)
end
