-- An instant or a duration is a pair, which stands for whole - slack / n. `mark` is the limit's, as
-- in core/bucket.h. CONVERT only stores a rise in n.
local function bucket(action, value, at, n, whole, slack, other, other_slack, own_mark)
  local full, full_slack, mark = unpack_numbers('<ddd', value)
  local pause, has_risen = 0, false
  if mark > LEAST_MARK and mark % 2 == 1 then
    has_risen = mark < own_mark and full > now
  elseif mark % 2 == 1 then
    pause, mark = full - (mark - 1) / 2, 0
  elseif mark > 0 then
    full, pause, mark = full - (mark - 2) / 2, full, 0
  end
  if has_risen then
    local former = (mark - LEAST_MARK) / 2
    local owed, ticks = scale(former, full - now, n)
    ticks = ticks - min(full_slack, former - 1)
    full, full_slack, mark = now + owed + (ticks > 0 and 1 or 0), -ticks % n, own_mark
  end
  if full <= at then full, full_slack, mark = at, 0, own_mark elseif full_slack >= n then full_slack = n - 1 end
  if pause <= now then pause = 0 end

  if action == CONVERT then return has_risen and pack('<ddd', full, full_slack, mark) or nil end
  if action == WAIT then
    return max(full - other + (other_slack > full_slack and 1 or 0), pause, now) - now, full - now
  end
  local left_out, old_pause = 0, pause
  if action == PAUSE or action == LOWER then
    if action == PAUSE then pause, mark = other > 0 and max(pause, now + other) or pause, 0 end
    if action == LOWER and (pause > 0 or full - other + (other_slack > full_slack and 1 or 0) > now) then
      return
    end
    whole = now + whole
    if whole < full or (whole == full and slack >= full_slack) then whole, slack = full, full_slack end
  else
    if action == TAKE and pause >= full then full, full_slack = pause, 0 end
    if action == REFUND then
      -- A charge may be partly paid off already, and that part was never felt.
      if other - now < whole or (other - now == whole and other_slack > slack) then
        whole, slack = other - now, other_slack
      end
      if whole <= 0 then return end
      whole, slack = -whole, -slack
    end
    whole, slack = full + whole, full_slack + slack
    if slack >= n then
      whole, slack = whole - 1, slack - n
    elseif slack < 0 then
      whole, slack = whole + 1, slack + n
    end
    if (action == CHARGE or action == ADD) and whole > now + other then
      if full > now + other then return nil, whole - full end
      whole, slack, left_out = now + other, 0, whole - now - other
    end
    if whole <= now then whole, slack = now, 0 end
  end
  if whole == full and slack == full_slack and pause == old_pause then return nil, left_out end
  if pause == 0 or whole - pause > 4 * HORIZON then return pack('<ddd', whole, slack, mark), left_out end
  local extra = whole >= pause and 2 * (whole - pause) + 1 or 2 * (pause - whole) + 2
  return pack('<ddd', max(whole, pause), slack, extra), left_out
end
