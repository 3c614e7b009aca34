-- The value is a list of pairs. The first is `until` and a base. Each of the others is a record's
-- instant and the running total of units from that base, so nothing needs to be added up.
-- TAKE_IF_FREE returns nothing if there is a wait, and otherwise what TAKE and SUM_UP would.
local function rolling(action, value, at, n, width, units, instant, found_until)
  local MOST_EXACT, MOST_KEPT, SUMMARY = 100, 256, 10
  local expiry = unpack_numbers('<d', value)
  if expiry <= now or #value < 32 or #value % 16 > 0 then value, expiry = NEW:sub(9), 0 end
  local count, front, slice = #value / 16 - 1, max(now, expiry - width), math.ceil(width / 100)

  local function record(i)
    return unpack_numbers('<dd', value, 16 * i + 1)
  end
  local function total_at(i)
    return (unpack_numbers('<d', value, 16 * i + 9))
  end
  -- The first record whose instant (at offset 1) or total (at 9) is at least `least`.
  local function search(offset, least)
    local low, high = 1, count + 1
    while low < high do
      local middle = (low + high - (low + high) % 2) / 2
      if unpack_numbers('<d', value, 16 * middle + offset) < least then low = middle + 1 else high = middle end
    end
    return low
  end
  local function records(first, last, change)
    if not change then return value:sub(16 * first + 1, 16 * last + 16) end
    local changed = {}
    for i = first, last do
      local when, total = record(i)
      changed[#changed + 1] = pack('<dd', when, total + change)
    end
    return table.concat(changed)
  end

  local total = total_at(count)
  local gone = search(1, front - width + 1) - 1
  local used = total - total_at(gone)

  if action == WAIT then
    if used <= n - units then return front - now, 0, true end
    return record(search(9, total - n + units)) + width - now
  end
  if action == TAKE_IF_FREE and (used > n - units or front > now) then return end

  -- Merges each record into the next at which the caller's own sums could change.
  local summary
  if action >= SUM_UP then
    summary = pack('<dd', expiry, total - used)
    if count - gone <= SUMMARY then
      summary = summary .. records(gone + 1, count)
    else
      local cuts = {search(9, total - n + 1), search(9, total - n + units),
        search(9, total - n + units + 1), search(1, at - width + 1) - 1, count - 1, count}
      for i = 1, 4 do cuts[6 + i] = gone + math.floor((count - gone) * i / 5) end
      table.sort(cuts)
      local last = gone
      for _, cut in ipairs(cuts) do
        if cut > last and cut <= count then summary, last = summary .. records(cut, cut), cut end
      end
    end
    summary = string.char(#summary / 16 - 1) .. summary
    if action == SUM_UP then return summary end
  end

  if action == REFUND then
    local i = search(1, instant)
    if i > count or instant + width <= front or record(i) >= instant - instant % slice + slice then return end
    local own = total_at(i) - total_at(i - 1)
    return records(0, i - 1) .. records(own <= units and i < count and i + 1 or i, count, -min(own, units))
  end

  -- `instant` is the booking's `until`, and `n` the units that counted at its turn.
  if action == RESTORE then
    if count == 0 and instant <= now then return NEW end
    if expiry ~= instant or count > MOST_KEPT or total - total_at(search(1, expiry - 2 * width + 1) - 1) ~= n then
      return
    end
    if found_until <= now then return NEW end
    local rest = max(total - units, total_at(count - 1))
    local is_whole = rest == total_at(count - 1) and count > 1 and record(count - 1) + width == found_until
    return pack('<dd', found_until, total_at(0)) .. records(1, count - 1) ..
      (is_whole and '' or pack('<dd', found_until - width, rest))
  end

  local taken = units
  if action == LOWER then
    taken = (front > now and 0 or n - used) - units
    if taken <= 0 then return end
  elseif action == PAUSE then
    at, taken = now + instant, 0
    if at <= front then return end
  elseif action == ADD then
    if instant + width <= front then return end
    taken = min(units, n - total + total_at(search(1, max(front, instant) - width + 1) - 1))
    if taken <= 0 then return nil, units end
    local i = search(1, instant)
    if i <= count then
      local joins = record(i) < instant - instant % slice + slice or count > MOST_KEPT
      local own = joins and '' or pack('<dd', instant, total_at(i - 1) + taken)
      return records(0, i - 1) .. own .. records(i, count, taken), units - taken
    end
    at, front = instant, instant
  end

  at = max(at, front)
  local first, last = gone + 1, count
  if not summary then first, gone = search(1, now - width + 1), search(1, at - width + 1) - 1 end
  if last > 0 and total_at(last - 1) == total then last = last - 1 end
  local newest = last > gone and record(last)
  if newest == at or (last - gone >= MOST_EXACT and newest >= at - at % slice) then last = last - 1 end
  first = max(min(first, last + 1), last + 1 - MOST_KEPT)
  total = total + max(min(taken, MOST_COUNT - total + total_at(gone)), 0)
  local base = total_at(first - 1)
  local change = base > 2 ^ 52 and -base or nil
  return pack('<dd', at + width, base + (change or 0)) .. records(first, last, change) ..
    pack('<dd', at, total + (change or 0)), summary or units - taken
end
