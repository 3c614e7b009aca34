-- The quotient and remainder of a * b / divisor. A large b is taken six bits at a time.
local function scale(a, b, divisor)
  local quotient, remainder = 0, 0
  for shift = a * b < 2 ^ 52 and 0 or 42, 0, -6 do
    local digit = math.floor(b / 2 ^ shift)
    b = b - digit * 2 ^ shift
    local dividend = remainder * 64 + a * digit
    remainder = dividend % divisor
    quotient = quotient * 64 + (dividend - remainder) / divisor
  end
  return quotient, remainder
end

-- `life` is how long a window's count matters: twice its width if it slides.
local function window(action, value, at, n, width, life, units, charged_at)
  local expiry, count, previous = unpack_numbers('<ddd', value)
  local start = expiry - life
  if action == REFUND then
    if charged_at == -1 then charged_at = now end
    if expiry <= now or charged_at >= start + width or charged_at < start - width then return end
    if charged_at >= start then return pack('<ddd', expiry, max(count - units, 0), previous) end
    return pack('<ddd', expiry, count, max(previous - units, 0))
  end

  local taken = units
  if action == ADD then
    at = charged_at
    if expiry > now and at < start then
      if life == width or at < start - width then return end
      taken = max(min(units, n - previous), 0)
      return pack('<ddd', expiry, count, previous + taken), units - taken
    end
  end
  if expiry <= at then
    start, count, previous = at - at % width, 0, 0
  elseif at >= start + width then
    start, count, previous = start + width, 0, count
  end

  if action == WAIT then
    local room = n - units
    if count > room then
      start, count, previous = start + width, 0, life > width and count or 0
    end
    -- The least time into the window at which floor(previous * (width - time) / width) fits.
    if previous > room - count then
      local quotient, remainder = scale(room - count + 1, width, previous)
      start = start + width - quotient + (remainder == 0 and 1 or 0)
    end
    return max(start - now, 0)
  end
  if action == LOWER or (action == ADD and n < MOST_COUNT) then
    local remaining = at < start and 0 or n - count - scale(previous, start + width - at, width)
    taken = action == LOWER and remaining - units or min(units, remaining)
    if taken <= 0 then return nil, units end
  end
  return pack('<ddd', start + life, min(count + taken, MOST_COUNT), previous), units - taken
end
