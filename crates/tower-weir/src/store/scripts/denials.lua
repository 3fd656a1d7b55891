-- Counts a client's denials, and says when they have earned a ban. bans.rs describes the keys.
--
-- ARGV[2]  how many denials to add.
-- ARGV[3]  how many earn a ban,
-- ARGV[4]  within this time.
-- ARGV[5]  for how long the caller is left to start the ban, while no other may.

local denials = KEYS[2]
local count, after, within = tonumber(ARGV[2]), tonumber(ARGV[3]), tonumber(ARGV[4])
local ENTRY, ENTRY_BYTES, SLICES, EARNED = '>I6I4', 10, 60, '!'

local now = clock()
local log = redis.call('MGET', denials)[1]
if log == EARNED then return { 'banned' } end

local times, counts, total = {}, {}, count
for position = 1, log and #log - ENTRY_BYTES + 1 or 0, ENTRY_BYTES do
  local at, denied = struct.unpack(ENTRY, log, position)
  if at > now - within then
    times[#times + 1], counts[#counts + 1] = at, denied
    total = total + denied
  end
end
if total >= after then
  redis.call('SET', denials, EARNED, 'PX', ARGV[5])
  return { 'earned' }
end

local last = #times
if last > 0 and now - times[last] < within / SLICES then
  counts[last] = counts[last] + count
else
  times[last + 1], counts[last + 1] = now, count
end
local entries = {}
for index, at in ipairs(times) do entries[index] = struct.pack(ENTRY, at, counts[index]) end
redis.call('SET', denials, table.concat(entries), 'PX', digits(within))
return {}
