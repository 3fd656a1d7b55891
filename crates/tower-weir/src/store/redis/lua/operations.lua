-- What each action does to a bucket. bucket/op.rs and stored.rs are the same in Rust.

local TAKE, CHARGE, REPORT, REFUND, PAUSE, RESUME, RESET, RESTORE, RECOUNT = 0, 1, 3, 4, 5, 6, 7, 8, 10
local ARGUMENTS = { [REPORT] = '<dddd', [REFUND] = '<dd', [PAUSE] = '<dd', [RECOUNT] = '<d',
  [RESTORE] = '<dddddddddddd' }
local FOREIGN, LATER_FORMAT = 2, 32 -- notes in the reply

local function has(flags, flag) return flags % (2 * flag) >= flag end

-- The latest count that differs from the operation's only in its anchor or zone, if it was last
-- written in the operation's window.
local function count_alike(bucket, op)
  local latest
  for _, other in ipairs(op.windows and bucket.counts or {}) do
    local is_alike = other.schedule:sub(1, 7) == op.schedule:sub(1, 7)
      and op.windows.number(other.at) == op.windows.number(now)
    if is_alike and other.at > (latest and latest.at or 0) then latest = other end
  end
  return latest
end

-- A count for a schedule that has none. It starts from format 1, or from a count that is alike.
-- That one has made its own import, so the higher of the two is taken.
local function new_count(bucket, op)
  local count = { schedule = op.schedule, rate = op.rate, used = 0, credit = 0, at = now, made = now }
  count.ends_ms, count.written = 0, 0
  local is_imported, is_foreign = import(bucket, count, op)
  local alike = count_alike(bucket, op)
  if alike and alike.used > count.used then
    count.used, count.rate, count.awaits_import = alike.used, max(alike.rate, op.rate), alike.awaits_import
    note_inherited(count, alike, op)
  end
  return count, is_imported, is_foreign
end

-- The part of the excess that has not refilled. A smooth one is kept only while its refunds may come.
local function excess_left(count, op)
  if not count.excess or (not op.windows and (now - count.excess_at) / op.period * op.rate > op.burst) then return 0 end
  return (refilled(count.excess, 0, count.excess_at, op.windows and 2 ^ 48 or count.rate, op))
end

local function raise_excess(count, op, tokens)
  if tokens > 0 then count.excess, count.excess_at = min(excess_left(count, op) + tokens, 2 ^ 47), now end
end

local function lower_excess(count, tokens)
  count.excess = count.excess > tokens and count.excess - tokens or nil
end

-- A copy of the operation's count as it is now, with when it was `written`. Also gives whether
-- it must be stored even if the operation changes nothing, and whether the old key is foreign.
local function current_count(bucket, op)
  local count
  for _, stored in ipairs(bucket.counts) do
    if stored.schedule == op.schedule then
      count = { written = stored.at }
      for field, value in pairs(stored) do count[field] = value end
    end
  end
  if not count then return new_count(bucket, op) end
  local is_repaired = count.at > now + CLOCK_JITTER
  if is_repaired then set_back(count, op) end
  count.rate = max(count.rate, op.rate)
  count.used, count.credit = refilled(count.used, count.credit, count.at, count.rate, op)
  -- A restore tells states apart by their times, and without TIME the clock is too coarse for that.
  count.at = max(count.at + (notes == 0 and 0 or 1), now)
  if count.used == 0 then count.rate = op.rate end
  if excess_left(count, op) == 0 then count.excess = nil end
  if count.excess and op.windows and count.used < op.burst then
    -- A larger quota has room for it.
    local moved = min(count.excess, op.burst - count.used)
    count.used = count.used + moved
    lower_excess(count, moved)
  end
  if not count.awaits_import then return count, is_repaired end
  local is_imported, is_foreign = import(bucket, count, op)
  return count, is_repaired or is_imported, is_foreign
end

-- Puts a count first, where main.lua looks. Of too many, the one that ends soonest goes.
local function put_count(bucket, count, op)
  local MOST_COUNTS = 4
  local ends = refilled_at(count.used, count.credit, count.at, count.rate, op.period, op.windows)
  count.ends_ms, count.written = max(count.ends_ms, ceil_ms(ends)), count.at
  for index = #bucket.counts, 1, -1 do
    if bucket.counts[index].schedule == count.schedule then table.remove(bucket.counts, index) end
  end
  if #bucket.counts >= MOST_COUNTS then
    local soonest = 1
    for index, other in ipairs(bucket.counts) do
      if other.ends_ms < bucket.counts[soonest].ends_ms then soonest = index end
    end
    table.remove(bucket.counts, soonest)
  end
  table.insert(bucket.counts, 1, count)
end

-- The tokens that a take must leave for others.
local function kept_from(bucket, count, op)
  if op.cost == 0 then return 0 end
  local kept = op.turn and ceil(op.turn.floor - count.credit / op.period) or 0
  return goes_before(bucket.claim, op.turn) and kept + bucket.claim.tokens or kept
end

-- How many of `times` takes fit. If none does, also how long until one would, if that can be said.
-- One that waits is timed by its own quota's rate.
local function room_for(bucket, count, op, times)
  if op.cost > op.burst or (bucket.marks and bucket.marks.paused_until > count.at) then return 0 end
  local used = count.used + op.kept
  if used + op.cost * times <= op.burst then return times end
  if used + op.cost <= op.burst then return floor((op.burst - used) / op.cost) end
  if not op.turn then return 0 end
  local due = refilled_at(used + op.cost - op.burst, count.credit, count.at, op.rate, op.period, op.windows) - count.at
  if due <= op.turn.early then return 1 end
  return 0, due
end

-- Notes what a take in turn has come to. Gives whether the bucket has changed.
local function end_turn(bucket, op, times, due)
  local claim = bucket.claim
  if times > 0 and op.turn.record then op.turn.record(op.cost * times, times) end
  bucket.claim = next_claim(claim, op.turn, op.cost, due, times > 0)
  return bucket.claim ~= claim
end

-- Adds tokens that were spent earlier. If the fallback admitted them, those beyond the burst are
-- set aside as the excess: it denies nobody, and the refunds of their requests come off it.
local function report(count, op, credit, lapses, is_capped)
  if count.at > lapses or op.cost == 0 then return end
  local most = max(count.used, is_capped and op.burst or ceiling(count, op))
  local had_credit = count.credit
  add(count, op.cost, credit, op.period)
  if count.used <= most then return end
  -- To the nearest token, since refunds come off it whole.
  local beyond = count.used - most - floor((count.credit - had_credit) / op.period + 0.5)
  if is_capped then raise_excess(count, op, beyond) end
  count.used, count.credit = most, had_credit
end

local function refund(bucket, count, op, taken_at, lapses)
  if count.at > lapses or (bucket.marks and taken_at < bucket.marks.reset_at) then return end
  local excess = count.excess and (op.windows or taken_at <= count.excess_at) and excess_left(count, op) or 0
  if excess > 0 then lower_excess(count, min(op.cost, excess)) end
  -- What finds nothing to come off is in the reply. Redis may have lost it, and be about to get it back.
  op.kept = max(op.cost - excess - count.used, 0)
  add(count, -max(op.cost - excess, 0), 0, op.period)
end

local function pause(bucket, length, decided_at)
  local marks, ends = bucket.marks, now + length
  decided_at = min(decided_at, now)
  if length == 0 or (marks and (decided_at < marks.cleared_at or ends <= marks.paused_until)) then return false end
  marks = marks_until(bucket, ceil_ms(ends))
  marks.paused_until, marks.paused_at = ends, decided_at
  return true
end

-- The mark stays, so that no late write and no restore brings back what has been ended.
local function resume(bucket)
  local marks = marks_until(bucket, now_ms + HOUR_MS)
  marks.paused_until, marks.cleared_at = 0, now
  return marks
end

local function reset(bucket, op)
  local marks = resume(bucket)
  for _, count in ipairs(bucket.counts) do marks.kept_ms = max(marks.kept_ms, count.ends_ms) end
  marks.reset_at, bucket.counts = now, {}
  redis.pcall('DEL', old_key(op))
end

-- Gives whether the bucket has changed.
local function apply(bucket, count, op, times, ...)
  local CAPPED, DENIED, TOTAL = 1, 2, 3 -- kinds of report
  local action, used, credit, excess = op.action, count.used, count.credit, count.excess
  if action == TAKE then
    count.used = used + op.cost * times
  elseif action == CHARGE then
    report(count, op, 0, now + CLOCK_JITTER, false)
  elseif action == REPORT then
    local returned, lapses, kind, more = ...
    local is_outdated = kind == DENIED and used <= op.burst and bucket.marks and bucket.marks.reset_at > 0
    if kind == TOTAL then
      if count.at <= lapses and op.cost > used then count.used, count.credit = op.cost, returned end
    elseif not is_outdated then
      report(count, op, returned, lapses, kind == CAPPED)
      raise_excess(count, op, more)
    end
  elseif action == REFUND then
    refund(bucket, count, op, ...)
  elseif action == PAUSE then
    return pause(bucket, ...)
  elseif action == RESUME then
    resume(bucket)
    return true
  elseif action == RESET then
    reset(bucket, op)
    return true
  elseif action == RECOUNT then
    if op.turn.record then op.turn.record(..., 0) end
  else
    local restore_count, restore_marks = define_restore()
    local is_restored = restore_count(bucket, count, op, ...)
    if is_restored then put_count(bucket, count, op) end
    return restore_marks(bucket, select(7, ...)) or is_restored
  end
  local is_changed = count.used ~= used or count.credit ~= credit or count.excess ~= excess
  if is_changed then
    note_possible_loss(count, op, used, credit, excess)
    if action == REFUND then note_refund(count, used - count.used, ...) end
    if action == REPORT and select(3, ...) == TOTAL then note_total(count, op, count.used - used) end
    if action == TAKE or count.used <= op.burst then count.rate = op.rate end
    put_count(bucket, count, op)
  end
  return is_changed
end

local function load(value)
  if not value then return new_bucket(), notes end
  local is_whole, bucket = pcall(decode, value)
  if is_whole then return bucket, notes end
  return new_bucket(), notes + (is_of_a_later_format(value) and LATER_FORMAT or FOREIGN)
end

-- Gives whether the key was of another type.
local function save(bucket, key, is_there)
  local value, ends_ms = encode(bucket)
  if not value then
    call('DEL', key)
    return false
  end
  local expiry = format('%d', max(ends_ms, origin_ms + 1) - origin_ms)
  if not is_there and call('SET', key, value, UNIT, expiry, 'NX') then return false end
  call('SET', key, value, UNIT, expiry)
  return not is_there
end

local function reply_for(bucket, count, note, times, kept)
  local HAS_MARKS, HAS_KEPT = 4, 128 -- notes
  local marks = bucket.marks
  local written = max(count.written, marks and marks.reset_at or 0)
  local reply = pack('<BHddddddd', note + (marks and HAS_MARKS or 0) + (kept > 0 and HAS_KEPT or 0), times,
    count.used, count.credit, count.at, count.rate, written, count.written > 0 and count.made or 0, count.excess or 0)
  if kept > 0 then reply = reply .. pack('<dd', kept, 0) end
  if not marks then return reply end
  return reply .. pack('<ddddd', marks.paused_until, marks.paused_at, marks.cleared_at, marks.reset_at, marks.kept_ms)
end

-- Runs entry `index` and the rest of its group. Each take lowers `times` to what it has room
-- for on the way down, and writes on the way back up.
local function run(index, position, times)
  local WINDOWED, CALENDAR, NUMBERED, REREAD, MORE, IN_TURN, PLACES = 1, 2, 4, 8, 16, 32, 128 -- an entry's flags
  local LATE, WAS_LOST = 16, 64 -- notes
  local action, flags, asked, terms, rate, period, burst, cost, number, deadline
  action, flags, asked, terms, rate, period, burst, cost, position = unpack_from(ENTRY, input, position)
  local op = {
    key = keys[index], index = index, action = action, schedule = terms:sub(1, 10),
    rate = rate, period = period, burst = burst, cost = cost, kept = 0,
  }
  if has(flags, CALENDAR) then
    op.windows, position = read_calendar(position, period)
  elseif has(flags, WINDOWED) then
    op.windows = windows_from_epoch(period)
  end
  if has(flags, NUMBERED) then number, deadline, position = unpack_from('<dd', input, position) end
  if has(flags, IN_TURN) then
    local has_floor = not (has(flags, PLACES) or has(flags, WINDOWED))
    op.turn, position = read_turn(input, position, op.key, now, rate, period, burst, has_floor and cost or 0)
  end
  if has(flags, PLACES) then
    run_place = run_place or define_places()
    local reply, after = run_place(op, position)
    return reply, index, after
  end
  local arguments = {}
  if ARGUMENTS[action] then
    arguments = { unpack_from(ARGUMENTS[action], input, position) }
    position = table.remove(arguments)
  end

  local value = values[index]
  if has(flags, REREAD) then value = call('MGET', op.key)[1] end
  local bucket, note = load(value)
  local count, is_repaired, is_old_foreign = current_count(bucket, op)
  if is_repaired then put_count(bucket, count, op) end

  local room, due
  times = has(note, LATER_FORMAT) and 0 or times or asked
  if number and number <= last_applied(bucket) then
    times = 0
  elseif number and now > deadline then
    times, note = 0, note + LATE
  elseif action == TAKE then
    op.kept = kept_from(bucket, count, op)
    room, due = room_for(bucket, count, op, asked)
    times = min(times, room)
  elseif action == CHARGE and goes_before(bucket.claim) then
    op.kept = bucket.claim.tokens -- so that its instance overdraws no more of them
  end
  local last, rest = index, ''
  if has(flags, MORE) then rest, last, position, times = run(index + 1, position, times) end

  local must_save = times > 0 and apply(bucket, count, op, times, unpack(arguments))
  if action == TAKE and op.turn and end_turn(bucket, op, times, due) then must_save = true end
  if number and times > 0 then add_receipt(bucket, number, deadline) end
  must_save = must_save or is_repaired or has(note, FOREIGN) or (number and times > 0)
  if bucket.marks and (action == RESET or action == RESTORE) then count = current_count(bucket, op) end
  local is_of_another_type = must_save and not has(note, LATER_FORMAT) and save(bucket, op.key, value)
  if (is_of_another_type or is_old_foreign) and not has(note, FOREIGN) then note = note + FOREIGN end
  if op.was_lost then note = note + WAS_LOST end
  return reply_for(bucket, count, note, times, op.kept) .. rest, last, position, times
end

