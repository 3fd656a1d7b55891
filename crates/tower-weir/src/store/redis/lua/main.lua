return run
end -- of `general`

-- The usual entry is worked out here, in line: a take or a charge that is alone in its group and
-- fits, with small numbers, on a bucket whose first count has its schedule and rate. Its reply
-- is the first 44 bytes of the value that it wrote.
local PLAIN, WITH_TAIL, HEAD = 0xB200, 0xB201, '>Hc16I6I6I7I7'
local WINDOWED, NUMBERED, SMALL = 1, 4, 2 ^ 51
local index, position, replies, count, run = 1, 1, 0, #keys, nil
local all_alike = #input == 52 -- one entry stands for all
local action, flags, times, terms, rate, period, burst, cost, after
local has_no_old_keys -- of format 1, for any key that is missing; nil until one is
while index <= count do
  if all_alike and action then
    position = 1
  else
    action, flags, times, terms, rate, period, burst, cost, after = unpack_from(ENTRY, input, position)
  end
  local value, reply = values[index], nil
  if not value and has_no_old_keys == nil and flags <= NUMBERED + WINDOWED then
    local old = {}
    for other = index, count do
      if not values[other] then old[#old + 1] = keys[other]:sub(1, -3) end
    end
    old = options < ASKING and redis.pcall('MGET', unpack(old))
    has_no_old_keys = old and not old.err
    for other = 1, has_no_old_keys and #old or 0 do
      if old[other] then has_no_old_keys = false end
    end
  end

  local is_usual = action <= 1 and flags <= NUMBERED + WINDOWED and flags % NUMBERED <= WINDOWED
    and notes == 0 and cost > 0
  local used, credit, at, made, kept_ms = 0, 0, now, now, 0
  if not value then
    is_usual = is_usual and has_no_old_keys
  elseif is_usual and #value >= 44 then
    local kind, stored_terms, length
    kind, stored_terms, used, credit, at, made = unpack_from(HEAD, value)
    if kind == WITH_TAIL and #value > 53 then kept_ms, length = unpack_from('>I6I3', value, 45) end
    is_usual = stored_terms == terms and at <= now and at >= connected
      and #value == (kind == PLAIN and 44 or length)
  else
    is_usual = false
  end

  local ends_ms
  if is_usual and flags % 2 == WINDOWED then
    local start = now - now % period
    is_usual = used <= rate
    used = (at < start and 0 or used) + cost * times
    ends_ms = start + period + 999
    ends_ms = (ends_ms - ends_ms % 1000) / 1000
    if credit > ends_ms then ends_ms = credit end
    credit, is_usual = ends_ms, is_usual and used <= burst and used <= rate
  elseif is_usual then
    local missing = used * period - credit -- in 1 / period tokens
    is_usual = missing < SMALL and credit < period
    missing = missing - (now - at) * rate
    missing = (missing > 0 and missing or 0) + cost * times * period
    is_usual = is_usual and missing <= burst * period and missing < SMALL
    credit = -missing % period
    used, missing = (missing + credit) / period, missing + rate - 1
    ends_ms = now + (missing - missing % rate) / rate + 999
    ends_ms = (ends_ms - ends_ms % 1000) / 1000
  end

  local tail, next_position = nil, after
  if is_usual and flags >= NUMBERED then
    -- Only a first receipt, or one that replaces this writer's last, is written here.
    local number, deadline
    number, deadline, next_position = unpack_from('<dd', input, after)
    local ends_s = (deadline - deadline % 1e6) / 1e6 + 1
    if kept_ms < now_ms then
      kept_ms = ends_s * 1000
      tail = pack('>I6I3c1c8I6I4', kept_ms, 72, 'R', writer, number, ends_s)
    else
      local start = value:find(writer, 54, true)
      local last, last_ends_s = number, 0
      if start and start + 17 <= #value then last, last_ends_s = unpack_from('>I6I4', value, start + 8) end
      if last < number then
        if ends_s < last_ends_s then ends_s = last_ends_s end
        if kept_ms < ends_s * 1000 then kept_ms = ends_s * 1000 end
        tail = pack('>I6', kept_ms) .. value:sub(51, start + 7)
          .. pack('>I6I4', number, ends_s) .. value:sub(start + 18)
      end
    end
    is_usual = tail and now <= deadline
  elseif is_usual and kept_ms >= now_ms then
    tail = value:sub(45)
  end

  if is_usual then
    reply = pack(HEAD, tail and WITH_TAIL or PLAIN, terms, used, credit, now, made)
    local stored = tail and reply .. tail or reply
    local expiry = format('%d', (ends_ms > kept_ms and ends_ms or kept_ms) - origin_ms)
    if value then
      call('SET', keys[index], stored, UNIT, expiry)
    elseif not call('SET', keys[index], stored, UNIT, expiry, 'NX') then
      reply = nil
    end
  end
  if reply then
    position = next_position
  else
    run = run or general(call, pack, unpack_from, format, keys, input, values, ENTRY, now, now_ms,
      notes, UNIT, origin_ms, options >= ASKING, writer, connected, broke)
    reply, index, position = run(index, position)
  end
  if count == 1 then return reply end
  index, replies = index + 1, replies + 1
  values[replies] = reply
end
return table.concat(values, '', 1, replies)
