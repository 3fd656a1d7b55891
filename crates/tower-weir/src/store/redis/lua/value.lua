-- A bucket as a table, and as it is stored. docs/reference/stored-format.md has the layout.

local FORMAT, LAST_FORMAT, HEAD_BYTES = 0xB2, 0xBF, 44
local PLAIN, HAS_TAIL, IS_SPECIAL = 0, 1, 2 -- main.lua leaves a special value to these functions
local HEAD, COUNT, TAIL = '>BBc10I6I6I6I7I7', '>c10I6I6I6I7I7', '>I6I3'
local SMOOTH, NO_SCHEDULE = 1, '\0\0\0\0\0\0\0\0\0\0'
local GAP, MARKS, CLAIM = '>I7I7I6I6I6I7I6i6I6', '>I7I7I7I7I6', '>I7BdI6I7'

local LONGEST = 9e15 -- no time and no refill reaches this, but a damaged one

local function new_bucket() return { counts = {}, receipts = '', kept_ms = 0 } end

-- When a smooth count is zero by its own rate. It is nil for a windowed one.
local function smooth_end_ms(count)
  local kind, period = unpack_from('>BI6', count.schedule)
  if kind ~= SMOOTH then return nil end
  assert(count.credit < period)
  return ceil_ms(refilled_at(count.used, count.credit, count.at, count.rate, period))
end

local function add_count(bucket, schedule, rate, used, credit, at, made)
  if schedule == NO_SCHEDULE then return nil end
  assert(rate > 0 and at < 2 ^ 53 and used / rate * unpack_from('>I6', schedule, 2) < LONGEST)
  local count = { schedule = schedule, rate = rate, used = used, credit = credit, at = at, made = made }
  count.ends_ms = smooth_end_ms(count)
  -- A window has no credit, and its end cannot be worked out without its calendar.
  if not count.ends_ms then count.credit, count.ends_ms = 0, credit end
  if count.ends_ms >= now_ms or bucket.kept_ms >= now_ms then bucket.counts[#bucket.counts + 1] = count end
  return count
end

-- Each record of the tail is a letter and its fields. H, X, U, B and G are of the count before them.
local function read_tail(bucket, count, value, position)
  while position <= #value do
    local letter = value:sub(position, position)
    position = position + 1
    if letter == 'R' then
      bucket.receipts = value:sub(position)
      return assert(#bucket.receipts % RECEIPT_BYTES == 0)
    elseif letter == 'C' then
      count, position = add_count(bucket, unpack_from(COUNT, value, position)), position + HEAD_BYTES - 2
    elseif letter == 'H' then
      local held_ms
      held_ms, position = unpack_from('>I6', value, position)
      count.ends_ms = max(count.ends_ms, held_ms)
    elseif letter == 'X' then
      count.excess, count.excess_at, position = unpack_from('>I6I7', value, position)
    elseif letter == 'U' then
      count.awaits_import = true
    elseif letter == 'B' or letter == 'G' then
      local gap = { letter = letter }
      gap.from, gap.to, gap.used, gap.credit, gap.excess, gap.at, gap.refunded, gap.lead, gap.kept_ms, position =
        unpack_from(GAP, value, position)
      assert(max(gap.from, gap.to, gap.at) < LONGEST)
      count.gaps = count.gaps or {}
      if gap.kept_ms >= now_ms then count.gaps[#count.gaps + 1] = gap end
    elseif letter == 'W' then
      local claim = {}
      claim.since, claim.tier, claim.usage, claim.tokens, claim.ends, position = unpack_from(CLAIM, value, position)
      if claim.ends > now and claim.ends <= now + CLAIM_RENEWED + CLAIM_GRACE then bucket.claim = claim end
    else
      assert(letter == 'M')
      local marks = {}
      marks.paused_until, marks.paused_at, marks.cleared_at, marks.reset_at, marks.kept_ms, position =
        unpack_from(MARKS, value, position)
      assert(max(marks.paused_until, marks.paused_at, marks.cleared_at, marks.reset_at) < LONGEST)
      if marks.kept_ms >= now_ms then bucket.marks = marks end
    end
  end
end

-- It raises an error for anything but a whole value of this format.
local function decode(value)
  local bucket = new_bucket()
  local version, flags, schedule, rate, used, credit, at, made, position = unpack_from(HEAD, value)
  local length = HEAD_BYTES
  if flags ~= PLAIN then bucket.kept_ms, length, position = unpack_from(TAIL, value, position) end
  assert(version == FORMAT and flags <= IS_SPECIAL and length == #value)
  local first = add_count(bucket, schedule, rate, used, credit, at, made)
  if bucket.kept_ms >= now_ms then
    read_tail(bucket, first, value, position)
    for index = #bucket.counts, 1, -1 do
      if bucket.counts[index].ends_ms < now_ms then table.remove(bucket.counts, index) end
    end
  end
  return bucket
end

local function is_of_a_later_format(value)
  local version = value:byte(1) or 0
  return version > FORMAT and version <= LAST_FORMAT
end

-- Gives the value and its expiry, or nil if nothing is left to keep.
local function encode(bucket)
  local head, tail, flags, kept_ms = nil, '', HAS_TAIL, bucket.kept_ms
  for _, count in ipairs(bucket.counts) do
    local own_end_ms = smooth_end_ms(count)
    local packed = pack(COUNT, count.schedule, count.rate, count.used,
      own_end_ms and count.credit or count.ends_ms, count.at, count.made)
    local records = head and 'C' .. packed or ''
    head = head or packed
    if own_end_ms and own_end_ms < count.ends_ms then records = records .. 'H' .. pack('>I6', count.ends_ms) end
    if count.excess then records = records .. 'X' .. pack('>I6I7', count.excess, count.excess_at) end
    if count.awaits_import then records = records .. 'U' end
    if count.excess or count.awaits_import then flags = IS_SPECIAL end
    if records ~= '' then kept_ms = max(kept_ms, count.ends_ms) end
    for _, gap in ipairs(count.gaps or {}) do
      -- Without this record, the time before the count was made would be a gap again.
      if gap.letter == 'B' then gap.kept_ms = count.ends_ms end
      records = records .. gap.letter
        .. pack(GAP, gap.from, gap.to, gap.used, gap.credit, gap.excess, gap.at, gap.refunded, gap.lead, gap.kept_ms)
      kept_ms = max(kept_ms, gap.kept_ms)
    end
    tail = tail .. records
  end
  local marks = bucket.marks
  if marks then
    tail = tail .. 'M'
      .. pack(MARKS, marks.paused_until, marks.paused_at, marks.cleared_at, marks.reset_at, marks.kept_ms)
    flags, kept_ms = IS_SPECIAL, max(kept_ms, marks.kept_ms)
  end
  local claim = bucket.claim
  if claim then
    tail = tail .. 'W' .. pack(CLAIM, claim.since, claim.tier, claim.usage, claim.tokens, claim.ends)
    flags, kept_ms = IS_SPECIAL, max(kept_ms, ceil_ms(claim.ends))
  end
  if bucket.receipts ~= '' then tail = tail .. 'R' .. bucket.receipts end
  local ends_ms = head and bucket.counts[1].ends_ms or 0
  if tail == '' then return head and pack('BB', FORMAT, PLAIN) .. head, ends_ms end
  head = pack('BB', FORMAT, flags) .. (head or pack(COUNT, NO_SCHEDULE, 0, 0, 0, 0, 0))
  return head .. pack(TAIL, kept_ms, HEAD_BYTES + 9 + #tail) .. tail, max(ends_ms, kept_ms)
end

-- The bucket's marks, which are then kept until this time at least.
local function marks_until(bucket, kept_ms)
  bucket.marks = bucket.marks or { paused_until = 0, paused_at = 0, cleared_at = 0, reset_at = 0, kept_ms = 0 }
  bucket.marks.kept_ms = max(bucket.marks.kept_ms, kept_ms)
  return bucket.marks
end

