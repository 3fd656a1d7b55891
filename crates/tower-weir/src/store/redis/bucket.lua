-- Runs a batch of all-or-nothing groups of bucket operations.
--
-- KEYS     one key an entry.
-- ARGV[1]  the entries, packed as script.rs describes.
-- ARGV[2]  present if the server is known to refuse TIME.
--
-- A bucket is 20 bytes: the format (0xB1), the time in microseconds (7), the
-- tokens used (6), and the part of the next token that is back, in 2^-48 (6).
--
-- Lua has only doubles. Every count and time here is an integer below 2^53.

local call, unpack_from = redis.call, struct.unpack
local keys, input = KEYS, ARGV[1]
local notes, now = 0, nil

local time = not ARGV[2] and redis.pcall('TIME')
if time and time[1] then
  now = time[1] * 1e6 + time[2]
else
  -- The same clock to 1 ms: the time left to a known expiry, set on the first
  -- key and then undone.
  local key = keys[1]
  local value, ttl = redis.pcall('GET', key), call('PTTL', key)
  local kept = type(value) == 'string' and value
  call('SET', key, kept or '', 'PXAT', '9000000000000')
  local ms = 9000000000000 - call('PTTL', key)
  if value then
    call('SET', key, kept or '', 'PXAT', string.format('%d', ms + (ttl > 0 and ttl or 1)))
  else
    call('DEL', key)
  end
  now, notes = ms * 1000, 1
end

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

-- The time until `missing` more tokens are back.
local function time_until(missing, credit, at, tokens, period, windowed)
  if missing <= 0 then return 0 end
  if windowed then return math.ceil(missing / tokens) * period - at % period end
  return (mul_add_div(period, missing - 1, period - credit + tokens - 1, tokens))
end

-- Runs entry `index` and the rest of its group. Each entry lowers `times` to
-- what it has room for on the way down, and writes on the way back up.
local function run(index, position, times)
  local flags, asked, tokens, period, burst, cost
  flags, asked, tokens, period, burst, cost, position = unpack_from('<BHdddd', input, position)
  local action, windowed = flags % 4, flags % 8 >= 4
  local limit, due, floor, floor_credit = 0, 0, 0, 0
  if flags % 16 >= 8 then
    limit, due, floor, floor_credit, position = unpack_from('<dddd', input, position)
  end
  times = times or asked

  local key, note = keys[index], notes
  local used, credit, at, repair = 0, 0, now, false
  local ceiling = (316224e9 - 316224e9 % period) / period * tokens
  ceiling = burst + (ceiling < 2 ^ 47 and ceiling or 2 ^ 47)

  local value = redis.pcall('GET', key)
  if value then
    local format, fraction
    if #value == 20 then
      format, at, used, fraction = unpack_from('>BI7I6I6', value)
    elseif type(value) == 'table' and not value.err:find('WRONGTYPE') then
      error(value)
    end
    if format ~= 0xB1 then
      used, at, repair, note = 0, now, true, note + 2
    else
      if at > now + 1000 then at, repair = now, true end
      if not windowed then
        credit = fraction / 2 ^ 48 * period + 0.25
        credit = credit < period and credit - credit % 1 or period - 1
      end
      if used > ceiling then used = ceiling end
      if now > at then
        local gained = used
        if windowed then
          gained = ((now - now % period) - (at - at % period)) / period * tokens
        elseif (now - at) / period * tokens < used + 1 then
          gained, credit = mul_add_div(now - at, tokens, credit, period)
        end
        used, at = used - gained, now
        if used <= 0 then used, credit = 0, 0 end
      end
    end
  end
  if floor > used or (floor == used and floor_credit < credit) then
    used, credit, repair = floor, floor_credit, true
  end

  if action == 0 and used + cost * times > burst then
    if cost > burst then
      times = 0
    elseif used + cost <= burst then
      times = math.floor((burst - used) / cost)
    elseif limit == 0 or time_until(used + cost - burst, credit, at, tokens, period, windowed) > limit then
      times = 0
    end
  end

  local last, rest = index, nil
  if flags >= 16 then
    rest, last, position, times = run(index + 1, position, times)
  end

  local left = used
  if action == 0 then
    left = used + cost * times
  elseif times == 0 then
    left = used
  elseif action == 1 then
    left = math.min(used + cost, ceiling)
  elseif action == 3 then
    left = 0
  elseif at <= limit then
    local last_due = at + time_until(used - burst, credit, at, tokens, period, windowed)
    if due < 0 or last_due <= math.max(due, at) then left = math.max(used - cost, 0) end
  end

  if left > 0 then
    local expires = at + time_until(left, credit, at, tokens, period, windowed) + 999
    expires = (expires - expires % 1000) / 1000
    if left ~= used or repair or (now - now % 1000) / 1000 + call('PTTL', key) + 1 < expires then
      local fraction = credit / period * 2 ^ 48
      local packed = struct.pack('>BI7I6I6', 0xB1, at, left, fraction - fraction % 1)
      call('SET', key, packed, 'PXAT', string.format('%d', expires))
    end
  elseif value and (used > 0 or note >= 2 or action == 3) then
    call('DEL', key)
  end

  local reply = struct.pack('<BHddd', note, times, used, credit, at)
  return rest and reply .. rest or reply, last, position, times
end

local reply, last, position = run(1, 1)
if last == #keys then return reply end
local replies = { reply }
while last < #keys do
  reply, last, position = run(last + 1, position)
  replies[#replies + 1] = reply
end
return table.concat(replies)
