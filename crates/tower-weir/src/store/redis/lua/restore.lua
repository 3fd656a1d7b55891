-- Putting back what Redis has lost, from what an instance last saw.
--
-- After a loss a count's history has a gap: from the state that Redis kept, if any, to the
-- first write after the loss. A state that was written inside a gap is one that was lost. It
-- takes the place of the state at the start of the gap, under all that was used since, and the
-- gap shrinks. So the newest state wins, and to restore one twice does nothing.
--
-- The time before a count was made is such a gap (B). The others (G) are noted by the first
-- write on a new connection, since a restart or a failover ends the old ones.
--
-- A window's excess is part of its state, since a larger quota would find it. See `report`.

local GAP_KEPT_MS = 600e3
local MOST_LEAD, NO_TOTAL = 2 ^ 46, -2 ^ 47

local function add_gap(count, letter, from, to, used, credit, excess)
  local MOST_GAPS = 4
  local gaps = count.gaps or {}
  if #gaps >= MOST_GAPS then table.remove(gaps, gaps[1].letter == 'B' and 2 or 1) end
  local gap = { letter = letter, from = from, to = to, used = used, credit = credit, at = now }
  gap.excess, gap.refunded, gap.lead, gap.kept_ms = excess or 0, 0, NO_TOTAL, now_ms + GAP_KEPT_MS
  table.insert(gaps, letter == 'B' and 1 or #gaps + 1, gap)
  count.gaps = gaps
  return gap
end

-- For a new count that starts from format 1. If it is made again after a loss, the state that is
-- restored has those tokens in it.
local function note_start(count, op)
  if not is_long_lived(count, op) then return end
  count.gaps = nil
  add_gap(count, 'B', 0, count.made, count.used, count.credit)
end

-- For one that starts from the count `alike`, whose history it goes on with.
local function note_inherited(count, alike, op)
  if not is_long_lived(count, op) then return end
  count.gaps = {}
  for index, gap in ipairs(alike.gaps or {}) do
    count.gaps[index] = {}
    for field, value in pairs(gap) do count.gaps[index][field] = value end
    count.gaps[index].excess = 0
  end
  if not (count.gaps[1] and count.gaps[1].letter == 'B') then add_gap(count, 'B', 0, alike.made, 0, 0) end
  add_gap(count, 'G', alike.at, count.made, count.used, count.credit)
end

-- For tokens that someone else's total has added. That has counted what Redis may have lost, so the
-- higher of the two is to stand. A gap's `lead` is how far the total is above the count without it.
local function note_total(count, op, tokens)
  if not is_long_lived(count, op) then return end
  local first = count.gaps and count.gaps[1]
  if not (first and first.letter == 'B') then add_gap(count, 'B', 0, count.made, 0, 0) end
  for _, gap in ipairs(count.gaps) do gap.lead = min(max(gap.lead, 0) + tokens, MOST_LEAD) end
end

-- For a write that found `used`, `credit` and `excess`. One gap serves all who reconnect after one break.
local function note_possible_loss(count, op, used, credit, excess)
  local RECONNECTED_WITHIN = 30e6
  if count.written == 0 or count.written >= connected or not is_long_lived(count, op) then return end
  local last = count.gaps and count.gaps[#count.gaps]
  if last and last.to > max(broke, now - RECONNECTED_WITHIN) then return end
  add_gap(count, 'G', count.written, now, used, credit, op.windows and excess)
end

-- If a reset turns out to lie in a gap, it had erased the tokens that were taken before the gap.
-- Their refunds are then undone, or they would come off what was used since.
local function note_refund(count, tokens, taken_at)
  for _, gap in ipairs(count.gaps or {}) do
    if taken_at <= gap.from then gap.refunded = min(gap.refunded + tokens, 2 ^ 47) end
  end
end

-- For a count that is ahead of the clock, as after a failover. States from before that are not
-- lost, though they look newer, and an empty gap says so.
local function set_back(count, op)
  if is_long_lived(count, op) then
    local gap = add_gap(count, 'G', min(count.at, LONGEST - 1), 0, 0, 0)
    gap.to, gap.kept_ms = gap.from, min(ceil_ms(count.at) + GAP_KEPT_MS, count.ends_ms)
  end
  count.at, count.made = now, min(count.made, now)
end

-- The rest is the body of one function, so that only a restore makes its closures.
local function define_restore()

-- What a restore that adds `tokens` changes, beside any total. They may be negative.
local function beside_totals(count, gap, tokens)
  local lead = gap.lead
  for _, each in ipairs(count.gaps) do
    if each.lead ~= NO_TOTAL then each.lead = max(min(each.lead - tokens, MOST_LEAD), -MOST_LEAD) end
  end
  return lead == NO_TOTAL and tokens or max(tokens - lead, 0) - max(-lead, 0)
end

-- Adds `tokens`, which may be negative. Gives those that it could not take off, as a negative number:
-- a larger quota has moved them into the count.
local function add_excess(count, tokens)
  if tokens == 0 then return 0 end
  local excess = min((count.excess or 0) + tokens, 2 ^ 47)
  count.excess, count.excess_at = excess > 0 and excess or nil, now
  return min(excess, 0)
end

-- The gap that a state written at this time was lost in, if it was lost.
local function gap_around(count, written, excess)
  local gaps = count.gaps or {}
  for _, gap in ipairs(gaps) do
    if gap.from < written and written < gap.to then return gap end
  end
  if count.written == 0 then
    count.gaps = nil
    return add_gap(count, 'B', 0, max(count.made, written + 1), count.used, 0, excess)
  end
  if written < count.made then
    return not (gaps[1] and gaps[1].letter == 'B') and add_gap(count, 'B', 0, count.made, 0, 0)
  end
  local is_known = written <= count.written or (gaps[#gaps] and written <= gaps[#gaps].from)
  if is_known then return nil end
  return add_gap(count, 'G', count.written, max(now, written + 1), count.used, count.credit, excess)
end

local function restore_count(bucket, count, op, written, used, credit, at, rate, kept_ms, _, _, _, reset_at, _, excess)
  if written <= (bucket.marks and bucket.marks.reset_at or 0) then return false end
  if count.written == 0 and kept_ms < now_ms then return false end
  local gap = gap_around(count, written, op.windows and count.excess)
  if not gap then return false end
  count.rate = max(count.rate, rate)
  used, credit = refilled(used, credit, at, count.rate, op)
  local replaced, replaced_credit = refilled(gap.used, gap.credit, gap.at, count.rate, op)
  if reset_at > gap.from then replaced, gap.refunded = max(replaced - gap.refunded, 0), 0 end
  local window = op.windows and op.windows.number(now)
  excess = window and op.windows.number(at) == window and excess or 0
  local more_excess = excess - (window and op.windows.number(gap.at) == window and gap.excess or 0)
  local more = beside_totals(count, gap, used - replaced)
  add(count, more + add_excess(count, more_excess), credit - replaced_credit, op.period)
  op.was_lost = used + more_excess > replaced
  gap.from, gap.used, gap.credit, gap.excess, gap.at = written, used, credit, excess, now
  count.ends_ms = max(count.ends_ms, kept_ms)
  return true
end

-- A reset that was lost erases what came before it, also where that has been restored already.
local function restore_reset(bucket, reset_at)
  for index = #bucket.counts, 1, -1 do
    local count = bucket.counts[index]
    if count.at < reset_at then table.remove(bucket.counts, index) end
    for _, gap in ipairs(count.gaps or {}) do
      if gap.from < reset_at and reset_at < gap.to then
        local less = beside_totals(count, gap, min(gap.refunded - gap.used, 0))
        add(count, less + add_excess(count, -gap.excess), 0, 2 ^ 53)
        gap.from, gap.used, gap.credit, gap.excess, gap.refunded = reset_at, 0, 0, 0, 0
      end
    end
  end
end

-- Each mark is the later of the two, and a pause holds unless it was cleared afterwards.
local function restore_marks(bucket, paused_until, paused_at, cleared_at, reset_at, kept_ms)
  if kept_ms < now_ms then return false end
  local was_kept_ms = bucket.marks and bucket.marks.kept_ms or 0
  local marks = marks_until(bucket, kept_ms)
  local is_changed = kept_ms > was_kept_ms
  if cleared_at > marks.cleared_at then
    marks.cleared_at, is_changed = cleared_at, true
    if marks.paused_at < cleared_at then marks.paused_until = 0 end
  end
  if reset_at > marks.reset_at then
    marks.reset_at, is_changed = reset_at, true
    restore_reset(bucket, reset_at)
  end
  if paused_at >= marks.cleared_at and paused_until > marks.paused_until then
    marks.paused_until, marks.paused_at, is_changed = paused_until, paused_at, true
  end
  return is_changed
end

return restore_count, restore_marks
end -- of `define_restore`

