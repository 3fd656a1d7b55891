return run
end)() end -- of `general`

-- The usual entry is worked out here, in line, at a third of the cost: a take or a charge that fits,
-- with small numbers, on a bucket whose first count has its schedule and rate. Its reply is the
-- first 44 bytes of the value that it wrote.
-- A take that would be usual but does not fit is denied here too, unless it is in a group or in turn.
--
-- A group first has a trial, with no writes. If all of its entries are usual, they are run again one
-- by one. Should a key then turn out to be of another type, `run` takes over, and the rest still fit.
local PLAIN, WITH_TAIL, HEAD = 0xB200, 0xB201, '>Hc16I6I6I7I7'
local index, position, replies, count, run = 1, 1, 0, #keys, nil
local all_alike = length == 52 -- one entry stands for all
local action, flags, times, terms, rate, period, burst, cost, after, is_plain, has_more
local is_trial, group_index, group_position
local passed_until = 0 -- the last entry of the last group that has passed its trial
local has_no_old_keys -- of format 1, for any key that is missing; nil until one is
if not IMPORTS or options >= ASKING then has_no_old_keys = not IMPORTS end
local fresh, fresh_expiry -- what that one entry makes of a missing key
while index <= count do
  if not (all_alike and action) then
    action, flags, times, terms, rate, period, burst, cost, after = unpack_from(ENTRY, input, position)
    local is_reread = flags % 16 >= 8 -- REREAD
    has_more = flags % 32 >= 16 -- MORE
    flags = flags - flags % 32 + flags % 8 -- without those two
    -- A take or a charge, with WINDOWED (1), CALENDAR (2) and NUMBERED (4), or else with IN_TURN (32).
    is_plain = action <= 1 and flags <= 32 and notes == 0 and cost > 0
    if has_more and not is_trial and index > passed_until then
      is_trial, group_index, group_position = true, index, position
    end
    if is_reread and is_plain then
      values[index] = call('MGET', keys[index])[1]
      -- The look for old keys, below, may have passed over a key that has been deleted since.
      is_plain = values[index] ~= false
    end
  end
  local value, reply, next_position, is_usual = values[index], nil, after, false
  if not value and has_no_old_keys == nil and is_plain then
    if index == count then
      has_no_old_keys = redis.pcall('PTTL', ARGV[index + 1] or keys[index]:sub(1, -3)) == -2 -- needs no table
    else
      local old, missing, sub, given = {}, 0, string.sub, ARGV
      for other = index, count do
        if not values[other] then
          missing, old[missing + 1] = missing + 1, given[other + 1] or sub(keys[other], 1, -3)
        end
      end
      old = redis.pcall('MGET', unpack(old))
      has_no_old_keys = not old.err
      for other = 1, missing do
        if old[other] then has_no_old_keys = false end
      end
    end
  end

  if fresh and not value then
    reply = call('SET', keys[index], fresh, UNIT, fresh_expiry, 'NX') and fresh
  elseif is_plain and (value and #value >= 44 or not value and has_no_old_keys) then
    local used, credit, at, made, kept_ms = 0, 0, now, now, 0
    local ends_ms, tail, turn
    local used_before, credit_before -- as of now, if the count is a usual one
    is_usual = true
    if value then
      local kind, stored_terms, bytes
      kind, stored_terms, used, credit, at, made = unpack_from(HEAD, value)
      if kind == PLAIN then
        bytes = 44
      elseif kind == WITH_TAIL and #value > 53 then
        kept_ms, bytes = unpack_from('>I6I3', value, 45)
      end
      is_usual = stored_terms == terms and at <= now and at >= connected and #value == bytes
    end

    if flags % 2 == 0 then
      local missing = used * period - credit -- in 1 / period tokens
      is_usual = is_usual and missing < 2 ^ 51 and credit < period
      missing = missing - (now - at) * rate
      missing = missing > 0 and missing or 0
      credit_before = -missing % period
      used_before = is_usual and (missing + credit_before) / period
      missing = missing + cost * times * period
      is_usual = is_usual and missing <= burst * period and missing < 2 ^ 51
      if flags >= 32 and is_usual then
        turn, next_position = read_turn(input, after, keys[index], now, rate, period, burst, cost)
        is_usual = missing + turn.floor * period <= burst * period
      end
      credit = -missing % period
      used, missing = (missing + credit) / period, missing + rate - 1
      ends_ms = now + (missing - missing % rate) / rate + 999
      ends_ms = (ends_ms - ends_ms % 1000) / 1000
    else
      local start = now - now % period
      local ends = start + period
      if flags % 4 >= 2 then
        local skipped
        start, ends, skipped, next_position = unpack_from('<ddH', input, after)
        next_position = next_position + skipped
      end
      is_usual = is_usual and used <= rate and start <= now and now < ends
      if at < start then used = 0 end
      used_before, credit_before = is_usual and credit >= now_ms and used, 0
      used = used + cost * times
      ends_ms = ends + 999
      ends_ms = (ends_ms - ends_ms % 1000) / 1000
      if credit > ends_ms then ends_ms = credit end
      credit, is_usual = ends_ms, is_usual and used <= burst and used <= rate
    end

    if flags % 8 >= 4 and is_usual then
      -- Only a first receipt, or one that replaces this writer's last, is written here.
      local number, deadline
      number, deadline, next_position = unpack_from('<dd', input, next_position)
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
          tail = #value == 72 and pack('>I6I3c1c8I6I4', kept_ms, 72, 'R', writer, number, ends_s)
            or pack('>I6', kept_ms) .. value:sub(51, start + 7)
            .. pack('>I6I4', number, ends_s) .. value:sub(start + 18)
        end
      end
      is_usual = tail and now <= deadline
    elseif kept_ms >= now_ms then
      tail = value:sub(45)
    end

    if is_usual and not is_trial then
      reply = pack(HEAD, tail and WITH_TAIL or PLAIN, terms, used, credit, now, made)
      local stored = tail and reply .. tail or reply
      local expiry = format('%d', (ends_ms > kept_ms and ends_ms or kept_ms) - origin_ms)
      if value then
        call('SET', keys[index], stored, UNIT, expiry)
      else
        if all_alike then fresh, fresh_expiry = reply, expiry end
        reply = call('SET', keys[index], stored, UNIT, expiry, 'NX') and reply
      end
      if turn and reply then
        if turn.record then turn.record(cost * times, times) end
        reply = reply .. pack('<d', math.ceil(turn.floor - credit / period))
      end
    elseif action == 0 and flags < 4 and not (is_trial or has_more)
      and used_before and used_before > 0 and used_before + cost > burst then
      reply = pack('<BHddddddd', 0, 0, used_before, credit_before, now, rate, at, made, 0) -- as `reply_for` does
    end
  end

  if is_trial and is_usual and has_more then
    index, position = index + 1, next_position
  elseif is_trial and is_usual then
    is_trial, passed_until, index, position = false, index, group_index, group_position
  else
    if not reply then
      if is_trial then is_trial, index, position = false, group_index, group_position end
      run = run or general(call, pack, unpack_from, format, keys, input, values, ENTRY, now, now_ms, read_turn,
        notes, UNIT, origin_ms, IMPORTS, options >= ASKING, writer, connected, broke)
      reply, index, next_position = run(index, position)
    end
    if count == 1 then return reply end
    if not all_alike then position = next_position end
    index, replies = index + 1, replies + 1
    values[replies] = reply
  end
end
return table.concat(values, '', 1, replies)
