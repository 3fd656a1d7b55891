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

local call, pack, unpack_from, format = redis.call, struct.pack, struct.unpack, string.format
local keys, input = KEYS, ARGV[1]
local notes, now = 0, nil

local time = not ARGV[2] and redis.pcall('TIME')
if time and time[1] then
  now = time[1] * 1e6 + time[2]
else
  -- The same clock to 1 ms: the time left to a known expiry, set on the first
  -- key and then undone.
  local key = keys[1]
  local value, ttl = call('MGET', key)[1], call('PTTL', key)
  call('SET', key, value or '', 'PXAT', '9000000000000')
  local ms = 9000000000000 - call('PTTL', key)
  if value then
    call('SET', key, value, 'PXAT', format('%d', ms + math.max(ttl, 1)))
  else
    call('DEL', key)
  end
  now, notes = ms * 1000, 1
end

-- One command reads every key. It takes a key of another type for a missing one,
-- which shows when `SET NX` then fails.
local values = call('MGET', unpack(keys))

-- The whole arithmetic. Closures are made anew for every call, so these are
-- made only if an entry needs them.
local function general(call, pack, unpack_from, format, keys, input, values, now, notes)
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

  -- The highest used count: the burst and ten years of debt.
  local function ceiling(burst, tokens, period)
    return burst + math.min(math.floor(316224e9 / period) * tokens, 2 ^ 47)
  end

  -- Runs entry `index` and the rest of its group. Each entry lowers `times` to
  -- what it has room for on the way down, and writes on the way back up.
  local function run(index, position, times)
    local flags, asked, tokens, period, burst, cost
    flags, asked, tokens, period, burst, cost, position = unpack_from('<BHdddd', input, position)
    times = times or asked

    local key, value = keys[index], values[index]
    local action, windowed, limit, due, floor, floor_credit = 0, false, 0, 0, 0, 0
    if flags > 0 then
      action, windowed = flags % 4, flags % 8 >= 4
      if flags % 16 >= 8 then
        limit, due, floor, floor_credit, position = unpack_from('<dddd', input, position)
      end
      if flags % 32 >= 16 then value = call('MGET', key)[1] end
    end

    local used, credit, at, repair, note = 0, 0, now, false, notes
    if value then
      local version, fraction
      if #value == 20 then version, at, used, fraction = unpack_from('>BI7I6I6', value) end
      if version ~= 0xB1 then
        used, at, repair, note = 0, now, true, note + 2
      else
        if at > now + 1000 then at, repair = now, true end
        if not windowed then
          credit = fraction / 2 ^ 48 * period + 0.25
          credit = credit < period and credit - credit % 1 or period - 1
        end
        if used > burst then used = math.min(used, ceiling(burst, tokens, period)) end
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
    if windowed then floor, floor_credit = at < floor_credit and floor or 0, 0 end
    if floor > used or (floor == used and floor_credit < credit) then
      used, credit, repair = floor, floor_credit, true
    end

    if action == 0 and used + cost * times > burst then
      if cost > burst then
        times = 0
      elseif used + cost <= burst then
        times = math.floor((burst - used) / cost)
      elseif limit == 0
        or time_until(used + cost - burst, credit, at, tokens, period, windowed) > limit then
        times = 0
      end
    end

    local last, rest = index, nil
    if flags >= 32 then rest, last, position, times = run(index + 1, position, times) end

    local left = used
    if action == 0 or times == 0 then
      left = used + cost * times
    elseif action == 1 then
      left = math.min(used + cost, ceiling(burst, tokens, period))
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
        local packed = pack('>BI7I6I6', 0xB1, at, left, fraction - fraction % 1)
        expires = format('%d', expires)
        if value or not call('SET', key, packed, 'PXAT', expires, 'NX') then
          call('SET', key, packed, 'PXAT', expires)
          if not value then note = note + 2 end
        end
      end
    elseif action == 3 or (value and (used > 0 or note >= 2)) then
      call('DEL', key)
    end

    local reply = pack('<BHddd', note, times, used, credit, at)
    return rest and reply .. rest or reply, last, position, times
  end

  return run
end

-- The usual entry (one smooth take, alone in its group, that fits, with small
-- numbers) is worked out in line, and its reply is the value that was written.
local index, position, replies, count, run = 1, 1, 0, #keys, nil
while index <= count do
  local flags, times, tokens, period, burst, cost, after = unpack_from('<BHdddd', input, position)
  local value, reply = values[index], nil
  if flags + notes == 0 and times == 1 and cost > 0 and (not value or #value == 20) then
    local owed = 0 -- in 1 / period tokens
    if value then
      local version, at, used, fraction = unpack_from('>BI7I6I6', value)
      local credit = fraction / 2 ^ 48 * period + 0.25
      owed = used * period - (credit - credit % 1)
      if version ~= 0xB1 or at > now or credit >= period or used > burst or owed > 2 ^ 51 then
        owed = 2 ^ 51
      else
        owed = owed - (now - at) * tokens
        if owed < 0 then owed = 0 end
      end
    end
    owed = owed + cost * period
    if owed <= burst * period and owed < 2 ^ 51 then
      local credit, wait = -owed % period, owed + tokens - 1
      local fraction = credit / period * 2 ^ 48
      local expires = now + (wait - wait % tokens) / tokens + 999
      reply = pack('>BI7I6I6', 0xB1, now, (owed + credit) / period, fraction - fraction % 1)
      expires = format('%d', (expires - expires % 1000) / 1000)
      if value then
        call('SET', keys[index], reply, 'PXAT', expires)
      elseif not call('SET', keys[index], reply, 'PXAT', expires, 'NX') then
        reply = nil
      end
    end
  end
  if reply then
    position = after
  else
    run = run or general(call, pack, unpack_from, format, keys, input, values, now, notes)
    reply, index, position = run(index, position)
  end
  if count == 1 then return reply end
  index, replies = index + 1, replies + 1
  values[replies] = reply
end
return table.concat(values, '', 1, replies)
