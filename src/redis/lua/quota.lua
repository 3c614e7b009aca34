-- The script knows no calendar, so the caller gives the two periods that are likeliest to be needed.
local function quota(action, value, at, n, units, start, finish, other_start, other_finish)
  local expiry, count, length = unpack_numbers('<ddd', value)
  if action == WAIT then
    return max(expiry - (expiry > now and count + units <= n and length or 0) - now, 0)
  end
  if action == REFUND then
    local charged_at = start == -1 and now or start
    if expiry <= max(now, charged_at) or charged_at < expiry - length then return end
    return pack('<ddd', expiry, max(count - units, 0), length)
  end

  if action == ADD then
    -- The period under way may have been laid out by an earlier calendar.
    at = max(start, expiry > now and expiry - length or expiry)
    if finish <= now or at >= finish then return end
  end
  if expiry <= at then
    if at < start or at >= finish then start, finish = other_start, other_finish end
    if at < start or at >= finish then
      wanted = at
      return
    end
    expiry, count, length = finish, 0, finish - max(start, expiry > now and expiry or 0)
  end
  local taken = units
  if action == LOWER or action == ADD then
    local remaining = at < expiry - length and 0 or n - count
    taken = action == LOWER and remaining - units or min(units, remaining)
    if taken <= 0 then return nil, units end
  end
  return pack('<ddd', expiry, min(count + taken, MOST_COUNT), length), units - taken
end
