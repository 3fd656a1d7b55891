-- Stores one instance's summary of one minute. summaries.rs describes the keys.

local index, summary = KEYS[2], KEYS[3]
local instance, text, kept, most_bytes = unpack(ARGV)

local instances = redis.call('MGET', index)[1] or ''
if not instances:find(instance, 1, true) then
  if #instances >= tonumber(most_bytes) then return {} end
  instances = instances .. instance .. ' '
end
redis.call('SET', summary, text, 'PX', kept)
redis.call('SET', index, instances, 'PX', kept)
return {}
