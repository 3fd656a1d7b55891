-- Sets or clears one rule. rules.rs describes the keys and the reply.
--
-- ARGV[2]  the field: a digest and a limit.
-- ARGV[3]  what the rule is, or nothing to clear it.
-- ARGV[4]  for how long.
-- ARGV[5]  the stamp of this change.
-- ARGV[6]  the most rules that may be in force.

local rules, changes, ends = KEYS[2], KEYS[3], KEYS[4]
local field, effect, length, stamp, most = unpack(ARGV, 2)
local CHANGES_KEPT, PURGED_AT_ONCE, MARGIN = 10000, 100, 60000

local now = clock()
if effect == '' and redis.call('PTTL', rules) == -2 then return { 'done', digits(now), '' } end

local refusal = missing_grants({
  { 'hget', '' }, { 'hset', '', '', '' }, { 'hdel', '' }, { 'hlen' }, { 'hscan', 0 },
  { 'zadd', 'no number', '' }, { 'zrem', '' }, { 'zrangebyscore', 0, 0 },
  { 'zremrangebyscore', 0, 0 }, { 'pexpireat', 1 },
})
if refusal then return refusal end

local mark = redis.call('HGET', rules, 'mark')
if not mark then redis.call('DEL', rules, changes, ends) end

local ended = redis.call('ZRANGEBYSCORE', ends, '-inf', digits(now), 'LIMIT', 0, PURGED_AT_ONCE)
if #ended > 0 then
  redis.call('HDEL', rules, unpack(ended))
  redis.call('ZREM', ends, unpack(ended))
end

local old = redis.call('HGET', rules, field)
local expires = now + math.max(redis.call('PTTL', rules), length + MARGIN)
local line = field
if effect ~= '' then
  -- One field is the mark.
  if not old and redis.call('HLEN', rules) > tonumber(most) then return { 'full' } end
  local value = digits(now + length) .. ' ' .. effect
  redis.call('HSET', rules, field, value)
  redis.call('ZADD', ends, digits(now + length), field)
  line = field .. ' ' .. value
elseif old then
  redis.call('HDEL', rules, field)
  redis.call('ZREM', ends, field)
else
  return { 'done', digits(now), '' }
end

local version = (mark and mark:match('^%d+') or 0) + 1
mark = digits(version) .. ':' .. stamp
redis.call('HSET', rules, 'mark', mark)
redis.call('ZADD', changes, digits(version), mark .. ' ' .. line)
redis.call('ZREMRANGEBYSCORE', changes, '-inf', digits(version - CHANGES_KEPT))
for _, key in ipairs({ rules, changes, ends }) do redis.call('PEXPIREAT', key, digits(expires)) end
return { 'done', digits(now), old and field .. ' ' .. old or '' }
