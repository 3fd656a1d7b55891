-- Windows of days or months. bucket/calendar.rs, date.rs and zone.rs explain the steps.

-- Reads a calendar from the input. Gives its windows, and the position after it.
local function read_calendar(position, period)
  local DAY = 86400
  local bytes, fields = unpack_from('<H', input, position + 16) -- main.lua reads the guess before it
  local months, month, day, anchor, spans_at, spans = unpack_from('<BHBHI4H', input, fields)
  local days = months > 0 and months * 146097 / 4800 or period / 1e6 / DAY

  local function first_of(number)
    local year, since_march = floor((number - 2) / 12), (number - 2) % 12
    local leap_days = floor(year / 4) - floor(year / 100) + floor(year / 400)
    return year * 365 + leap_days + floor((153 * since_march + 2) / 5) - 719468
  end

  local function first_day(window)
    if months == 0 then return anchor + window * days end
    local number = month + window * months
    return min(first_of(number) + day, first_of(number + 1)) - 1
  end

  -- When one of the zone's offsets ends, and that offset. They count from 0.
  local function span(index) return unpack_from('<I4i4', input, spans_at + 1 + 8 * index) end

  local function start(window)
    local midnight, low, high = first_day(window) * DAY, 0, spans - 1
    while low < high do
      local middle = floor((low + high) / 2)
      local ends, offset = span(middle)
      if ends + offset <= midnight then low = middle + 1 else high = middle end
    end
    local _, offset = span(low)
    return 1e6 * max(low > 0 and span(low - 1) or -math.huge, midnight - offset)
  end

  local function window_of(time)
    local window = floor((time / 1e6 / DAY - anchor) / days) + 1
    while start(window) > time do window = window - 1 end
    return window
  end

  return { start = start, number = window_of }, fields + bytes
end

