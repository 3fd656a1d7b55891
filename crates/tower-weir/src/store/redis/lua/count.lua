-- The arithmetic of one count. bucket/level.rs is the same in Rust.
--
-- A count has `used` tokens missing at the time `at`, less `credit / period` of one, and gets
-- `rate` back in each period. An operation's `windows` is nil for a smooth quota, and else has
-- `number(time)` and `start(number)`.

local HOUR_MS = 3600e3
-- A clock this little behind a count is standing still, not set back: without TIME it is
-- read only to the millisecond.
local CLOCK_JITTER = 1000

local function ceil_ms(time) return (time + 999 - (time + 999) % 1000) / 1000 end

-- Quotient and remainder of (a * b + c) / d, where a * b need not fit a double.
local function mul_add_div(a, b, c, d)
  local sum = a * b + c
  if sum < 2 ^ 52 then
    local rest = sum % d
    return (sum - rest) / d, rest
  end
  local rest, a_rest = c % d, a % d
  local whole, a_whole = (c - rest) / d, (a - a_rest) / d
  while b > 0 do
    if b % 2 == 1 then
      b, whole, rest = b - 1, whole + a_whole, rest + a_rest
      if rest >= d then whole, rest = whole + 1, rest - d end
    end
    b, a_whole, a_rest = b / 2, a_whole * 2, a_rest * 2
    if a_rest >= d then a_whole, a_rest = a_whole + 1, a_rest - d end
  end
  return whole, rest
end

local function windows_from_epoch(period)
  return {
    number = function(time) return (time - time % period) / period end,
    start = function(number) return number * period end,
  }
end

-- When `missing` more tokens are back.
local function refilled_at(missing, credit, at, rate, period, windows)
  if missing <= 0 then return at end
  if windows then return windows.start(windows.number(at) + ceil(missing / rate)) end
  return at + mul_add_div(period, missing - 1, period - credit + rate - 1, rate)
end

-- The tokens used and the credit, now.
local function refilled(used, credit, at, rate, op)
  if now <= at then return used, credit end
  local gained = used
  if op.windows then
    gained = (op.windows.number(now) - op.windows.number(at)) * rate
  elseif (now - at) / op.period * rate < used + 1 then
    gained, credit = mul_add_div(now - at, rate, credit, op.period)
  end
  if gained >= used then return 0, 0 end
  return used - gained, credit
end

-- Adds `tokens`, less `credit / period` of one. Both may be negative.
local function add(count, tokens, credit, period)
  credit = count.credit + credit
  local used = count.used + tokens - floor(credit / period)
  if used > 0 then
    count.used, count.credit = min(used, 2 ^ 48 - 1), credit % period
  else
    count.used, count.credit = 0, 0
  end
end

-- The highest count: the burst and ten years of debt.
local function ceiling(count, op)
  return op.burst + min(floor(316224e9 / op.period) * count.rate, 2 ^ 47)
end

-- Whether instances put it back after a loss.
local function is_long_lived(count, op)
  return count.ends_ms > now_ms + HOUR_MS or op.burst / op.rate * op.period > HOUR_MS * 1000
end

