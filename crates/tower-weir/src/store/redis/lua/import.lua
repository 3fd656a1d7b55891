-- Reading format 1, whose key is this one's without its last two characters, unless it is given.
--
-- That value names no quota. So it is left in place, and each schedule that has no count takes
-- a copy. The copy is kept, also at zero, until the old key expires, so none is taken twice.
--
-- The old key is not among KEYS, since a Cluster refuses a call of which only some keys exist
-- while their slot migrates. It may then be on the other node, and is looked for again later.

local function old_key(op) return ARGV[op.index + 1] or op.key:sub(1, -3) end

-- The old count as of now, with the rate at which it is zero when its key expires.
local function old_count(op, used, fraction, at, expires, is_paused)
  -- The old script read the clock twice for an expiry, and the server may be held up in between.
  local EXPIRY_JITTER = 1e6
  local rate, period, windows = op.rate, op.period, op.windows
  local credit = windows and 0 or min(floor(fraction / 2 ^ 48 * period + 0.25), period - 1)
  local own_end = refilled_at(used, credit, at, rate, period, windows)
  if own_end > expires + EXPIRY_JITTER then
    local periods = windows and windows.number(expires - EXPIRY_JITTER) + 1 - windows.number(at)
      or (expires + EXPIRY_JITTER - at) / period
    rate = min(max(rate, ceil(used / max(periods, windows and 1 or 1e-9))), 2 ^ 47)
  elseif own_end < expires - EXPIRY_JITTER and used > op.burst and fraction % 2 == 1 then
    -- A slower quota wrote it, and the odd fraction says that it was no debt there.
    used, credit = op.burst, 0
  end
  if is_paused and used > 0 and at > now then
    -- It was stored as it will be when the pause ends.
    if windows then return used + (windows.number(at) - windows.number(now)) * rate, 0, rate end
    local tokens, part = mul_add_div(at - now, rate, period - credit, period)
    return min(used + tokens - (part == 0 and 1 or 0), 2 ^ 47), -part % period, rate
  end
  used, credit = refilled(used, credit, at, rate, op)
  return used, credit, rate
end

-- Adds the old value to `count`. Gives whether that changed the bucket, and whether the old
-- key held something else.
local function import(bucket, count, op)
  local OLD_FORMAT, OLD_LAYOUT, OLD_BYTES, OLD_PAUSE_MARK = 0xB1, '>BI7I6I6', 20, 2 ^ 55
  local key, marks = old_key(op), bucket.marks
  local found = IMPORTS and redis.pcall('MGET', key) or {}
  local value, was_awaited = found[1], count.awaits_import
  count.awaits_import = IMPORTS and not value and (is_asking or found.err ~= nil)
  if not value then return was_awaited and not count.awaits_import end
  if #value ~= OLD_BYTES or value:byte(1) ~= OLD_FORMAT then return was_awaited, true end

  local _, at, used, fraction = unpack_from(OLD_LAYOUT, value)
  local is_paused = at >= OLD_PAUSE_MARK
  if is_paused then at = at - OLD_PAUSE_MARK end
  if at >= LONGEST then return was_awaited, true end
  if marks and marks.reset_at > (is_paused and 0 or at) then return was_awaited end

  local is_changed = was_awaited
  if is_paused and at > now and not (marks and (marks.cleared_at > 0 or marks.paused_until >= at)) then
    marks = marks_until(bucket, ceil_ms(at))
    marks.paused_until, marks.paused_at, is_changed = at, now, true
  end
  local ttl_ms = call('PTTL', key)
  local expires_ms = now_ms + (ttl_ms >= 0 and ttl_ms or 3660 * 24 * HOUR_MS)
  local tokens, credit, rate =
    old_count(op, used, fraction, is_paused and at or min(at, now), expires_ms * 1000, is_paused)
  if tokens == 0 then return is_changed end
  add(count, tokens, credit, op.period)
  count.rate, count.ends_ms = max(count.rate, rate), max(count.ends_ms, expires_ms)
  if count.written == 0 then note_start(count, op) end
  return true
end

