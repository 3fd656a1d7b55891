-- Runs a batch of all-or-nothing groups of bucket operations.
--
-- KEYS     one key an entry.
-- ARGV[1]  the entries, packed as script.rs describes.
-- ARGV[2]  options, if any: 'lead' if KEYS starts with a key that is only there for
--          a proxy to route by; 'no-time' if the server is known to refuse TIME.
--
-- A bucket is 20 bytes: the format (0xB1), the time in microseconds (7), the
-- tokens used (6), and the part of the next token that is back, in 2^-48 (6).
-- That fraction is rounded up to an odd number, as a mark, unless the bucket is
-- in debt. bucket/stored.rs says why. A paused bucket is stored as it will be
-- when the pause ends, and has 2^55 added to that time.
--
-- script.rs puts calendar.lua and places.lua ahead of this file.
--
-- Lua has only doubles. Every count and time here is an integer below 2^53, but
-- for a paused time, which is a whole millisecond and so exact too.

local call, pack, unpack_from, format = redis.call, struct.pack, struct.unpack, string.format
local keys, input, options = KEYS, ARGV[1], ARGV[2]
if options and options:find('lead') then keys = { unpack(KEYS, 2) } end
local FORMAT, LAYOUT, ENTRY = 0xB1, '>BI7I6I6', '<BHdddd'
local PLACES = 128 -- the highest flag
local NO_TIME = 1 -- a note in the reply
local notes = 0
local now

local time = not (options and options:find('time')) and redis.pcall('TIME')
if time and time[1] then
  now = time[1] * 1e6 + time[2]
else
  -- The same clock to 1 ms: the time left to a known expiry, set on the first
  -- key and then undone.
  local key, FAR = keys[1], '9000000000000'
  local value, left = call('MGET', key)[1], call('PTTL', key)
  if not value and left > 0 and redis.pcall('PEXPIREAT', key, FAR) == 1 then -- it holds places
    now = (FAR - call('PTTL', key)) * 1000
    call('PEXPIREAT', key, format('%d', now / 1000 + left))
  else
    local ttl = format('%d', math.max(left, 1))
    if redis.pcall('SET', key, value or '', 'PXAT', FAR).err then
      call('SET', key, value or '', 'PX', ttl)
      call('PEXPIREAT', key, FAR)
    end
    now = (FAR - call('PTTL', key)) * 1000
    if value then call('SET', key, value, 'PX', ttl) else call('DEL', key) end
  end
  notes = NO_TIME
end

-- Redis 6.0 has no PXAT, and a script learns the version only from 7.0 on. Before
-- that, an expiry is given from now, which makes it late by the script's own time.
local UNIT, origin = 'PXAT', 0
if not redis.REDIS_VERSION_NUM then UNIT, origin = 'PX', (now - now % 1000) / 1000 end

-- One command reads every key. It takes a key of another type for a missing one,
-- which shows when `SET NX` then fails.
local values = call('MGET', unpack(keys))

-- The whole arithmetic. Closures are made anew for every call, so these are
-- made only if an entry needs them.
local function general(call, pack, unpack_from, format, keys, input, values, now, notes, UNIT, origin)
  local TAKE, CHARGE, REFUND, RESET = 0, 1, 2, 3
  local WINDOWED, EXTRA, REREAD, MORE, CALENDAR = 4, 8, 16, 32, 64 -- flags, above the action
  local FOREIGN, PAUSED = 2, 4 -- notes in the reply
  local PAUSE_MARK = 2 ^ 55
  local CLOCK_JITTER, EXPIRY_JITTER = 1000, 1e6
  local now_ms = (now - now % 1000) / 1000

  local function has(flags, flag) return flags % (2 * flag) >= flag end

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

  -- The time until `missing` more tokens are back. Here and below, `windowed` is
  -- false, true for windows that count from the epoch, or a calendar.
  local function time_until(missing, credit, at, tokens, period, windowed)
    if missing <= 0 then return 0 end
    if windowed == true then return math.ceil(missing / tokens) * period - at % period end
    if windowed then
      return windowed.start(windowed.window_of(at) + math.ceil(missing / tokens)) - at
    end
    return (mul_add_div(period, missing - 1, period - credit + tokens - 1, tokens))
  end

  -- The first whole millisecond at which the bucket is full.
  local function expiry(used, credit, at, tokens, period, windowed)
    local full = at + time_until(used, credit, at, tokens, period, windowed) + 999
    return (full - full % 1000) / 1000
  end

  -- The used count and the credit at a later time.
  local function refilled(used, credit, at, later, tokens, period, windowed)
    local gained = used
    if windowed == true then
      gained = ((later - later % period) - (at - at % period)) / period * tokens
    elseif windowed then
      gained = (windowed.window_of(later) - windowed.window_of(at)) * tokens
    elseif (later - at) / period * tokens < used + 1 then
      gained, credit = mul_add_div(later - at, tokens, credit, period)
    end
    if gained >= used then return 0, 0 end
    return used - gained, credit
  end

  -- The highest used count: the burst and ten years of debt.
  local function ceiling(burst, tokens, period)
    return burst + math.min(math.floor(316224e9 / period) * tokens, 2 ^ 47)
  end

  -- Runs entry `index` and the rest of its group. Each entry lowers `times` to
  -- what it has room for on the way down, and writes on the way back up.
  local function run(index, position, times)
    local flags, asked, tokens, period, burst, cost
    flags, asked, tokens, period, burst, cost, position = unpack_from(ENTRY, input, position)
    times = times or asked

    local key, value = keys[index], values[index]
    local action, windowed = flags % WINDOWED, has(flags, WINDOWED)
    local limit, due, up_to, returned = 0, 0, nil, 0
    if has(flags, EXTRA) then
      limit, due, up_to, returned, position = unpack_from('<dddd', input, position)
    end
    if has(flags, CALENDAR) then windowed, position = read_calendar(input, position, period) end
    if has(flags, REREAD) then value = call('MGET', key)[1] end

    local used, credit, at, repair, note = 0, 0, now, false, notes
    local paused = 0 -- how far `at` is ahead, for a pause
    local version, written_at, written_used, fraction, lowered, written_credit
    if value and #value == 20 then
      version, written_at, written_used, fraction = unpack_from(LAYOUT, value)
    end
    if version == FORMAT then
      if written_at >= PAUSE_MARK then
        written_at = written_at - PAUSE_MARK
        paused = math.max(written_at - now, 0)
      elseif written_at > now + CLOCK_JITTER then
        written_at, repair = now, true
      end
      used, at = written_used, written_at
      if not windowed then
        credit = fraction / 2 ^ 48 * period + 0.25
        credit = credit < period and credit - credit % 1 or period - 1
      end
      written_credit = credit
      if used > burst then
        -- Only real debt counts, and only until the expiry that its writer gave it.
        local marked = fraction % 2 == 1 and fraction ~= math.floor(credit / period * 2 ^ 48)
        local ttl = marked and -1 or call('PTTL', key)
        used = math.min(used, ceiling(burst, tokens, period))
        if ttl >= 0 then
          local ends = (now_ms + ttl) * 1000 + EXPIRY_JITTER
          used = used - refilled(used, credit, at, ends, tokens, period, windowed)
        end
        if marked or used <= burst then used, credit = burst, 0 end
        lowered = used < written_used
      end
      if now > at then
        used, credit = refilled(used, credit, at, now, tokens, period, windowed)
        at = now
      end
    elseif value then
      repair, note = true, note + FOREIGN
    end

    if action == TAKE and (used + cost * times > burst or paused > 0) then
      if cost > burst then
        times = 0
      elseif used + cost <= burst and paused == 0 then
        times = math.floor((burst - used) / cost)
      elseif limit == 0
        or paused + time_until(used + cost - burst, credit, at, tokens, period, windowed) > limit then
        times = 0
      end
    end

    local last, rest = index, nil
    if has(flags, MORE) then rest, last, position, times = run(index + 1, position, times) end

    local left, left_credit, left_at, is_paused = used, credit, at, paused > 0
    if action == TAKE or times == 0 then
      left = used + cost * times
    elseif action == CHARGE and not up_to then
      left = math.min(used + cost, ceiling(burst, tokens, period))
    elseif action == CHARGE then -- a report
      up_to = math.min(up_to, ceiling(burst, tokens, period))
      if at <= limit and cost > 0 and used < up_to then
        left, left_credit = used + cost, credit + returned
        if left_credit >= period then left, left_credit = left - 1, left_credit - period end
        if left > up_to then left, left_credit = up_to, credit end
      end
    elseif action == RESET and not up_to then
      left, is_paused = 0, false
    elseif action == RESET then -- a pause
      local resumes = at - paused + limit + 999
      resumes = resumes - resumes % 1000
      if limit > 0 and resumes > at then
        left, left_credit = refilled(used, credit, at, resumes, tokens, period, windowed)
        left_at, is_paused = resumes, true
      end
    elseif action == REFUND and at <= limit then
      local last_due = at + time_until(used - burst, credit, at, tokens, period, windowed)
      if due < 0 or last_due <= math.max(due, at) then left = math.max(used - cost, 0) end
    end

    local changed = left ~= used or left_credit ~= credit or left_at ~= at
    local time_mark = is_paused and PAUSE_MARK or 0
    if left == 0 then left_credit = 0 end
    -- Putting an earlier request's cost right changes only the count of a bucket that
    -- another quota has written since.
    local amends = action == REFUND or (action == CHARGE and up_to == ceiling(burst, tokens, period))
    local kept_expiry
    if amends and changed and version == FORMAT then
      local expires = now_ms + call('PTTL', key)
      local own = lowered and 0 or expiry(written_used, written_credit, written_at, tokens, period, windowed)
      if expires > own + EXPIRY_JITTER / 1000 then kept_expiry = expires end
    end
    if kept_expiry then
      local count = math.min(math.max(written_used + (action == REFUND and -cost or cost), 1), 2 ^ 47)
      if action == CHARGE then
        local charged = expiry(math.min(count, up_to), 0, written_at, tokens, period, windowed)
        kept_expiry = math.max(kept_expiry, charged)
      end
      local packed = pack(LAYOUT, FORMAT, written_at + time_mark, count, fraction)
      call('SET', key, packed, UNIT, format('%d', math.max(kept_expiry, origin + 1) - origin))
    elseif left > 0 and lowered and not changed then
      -- The count stays as it is, for when the larger quota comes back.
      local expires = now_ms + call('PTTL', key)
      local needed = expiry(burst, 0, written_at, tokens, period, windowed)
      if repair or expires + 1 < needed then
        local packed = pack(LAYOUT, FORMAT, written_at + time_mark, written_used, fraction)
        call('SET', key, packed, UNIT, format('%d', math.max(expires, needed, origin + 1) - origin))
      end
    elseif left > 0 or is_paused then
      local expires = expiry(left, left_credit, left_at, tokens, period, windowed)
      if changed or repair or now_ms + call('PTTL', key) + 1 < expires then
        local above = left_credit / period * 2 ^ 48 + 1
        local mark = left <= burst and 1 or 0
        local packed = pack(LAYOUT, FORMAT, left_at + time_mark, left, above - above % 2 + mark)
        expires = format('%d', expires - origin)
        if value or not call('SET', key, packed, UNIT, expires, 'NX') then
          call('SET', key, packed, UNIT, expires)
          if not value then note = note + FOREIGN end
        end
      end
    elseif (action == RESET and not up_to) or (value and (used > 0 or has(note, FOREIGN))) then
      call('DEL', key)
    end

    local reply = paused == 0 and pack('<BHddd', note, times, used, credit, at)
      or pack('<BHdddd', note + PAUSED, times, used, credit, now, paused)
    return rest and reply .. rest or reply, last, position, times
  end

  return run
end

-- The usual entry (a smooth take or charge, alone in its group, that fits, with small
-- numbers) is worked out in line, and its reply is the value that was written.
local index, position, replies, count, run = 1, 1, 0, #keys, nil
local all_alike = #input == 35 -- one entry stands for all
local flags, times, tokens, period, burst, cost, after
while index <= count do
  if all_alike and flags then
    position = 1
  else
    flags, times, tokens, period, burst, cost, after = unpack_from(ENTRY, input, position)
  end
  local value, reply = values[index], nil
  if flags <= 1 and notes == 0 and cost > 0 and (not value or #value == 20) then
    local missing = 0 -- in 1 / period tokens
    if value then
      local version, at, used, fraction = unpack_from(LAYOUT, value)
      local credit = fraction / 2 ^ 48 * period + 0.25
      missing = used * period - (credit - credit % 1)
      if version ~= FORMAT or at > now or credit >= period or used > burst or missing > 2 ^ 51 then
        missing = 2 ^ 51
      else
        missing = missing - (now - at) * tokens
        if missing < 0 then missing = 0 end
      end
    end
    missing = missing + cost * times * period
    if missing <= burst * period and missing < 2 ^ 51 then
      local credit, wait = -missing % period, missing + tokens - 1
      local above = credit / period * 2 ^ 48 + 1
      local expires = now + (wait - wait % tokens) / tokens + 999
      reply = pack(LAYOUT, FORMAT, now, (missing + credit) / period, above - above % 2 + 1)
      expires = format('%d', (expires - expires % 1000) / 1000 - origin)
      if value then
        call('SET', keys[index], reply, UNIT, expires)
      elseif not call('SET', keys[index], reply, UNIT, expires, 'NX') then
        reply = nil
      end
    end
  end
  if reply then
    position = after
  elseif flags >= PLACES then
    reply, position = run_place(keys[index], input, position, now, notes)
  else
    run = run
      or general(call, pack, unpack_from, format, keys, input, values, now, notes, UNIT, origin)
    reply, index, position = run(index, position)
  end
  if count == 1 then return reply end
  index, replies = index + 1, replies + 1
  values[replies] = reply
end
return table.concat(values, '', 1, replies)
