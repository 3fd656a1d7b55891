-- Gives the time, how many fingerprints it found, and all of them after noting the caller's.
-- fingerprints.rs describes the key.

local own, occasion, kept = ARGV[2], ARGV[3], ARGV[4]
local MOST = 8
local now, lines = digits(clock()), {}

for line in (redis.call('MGET', KEYS[2])[1] or ''):gmatch('[%w_/-]+ %d+') do lines[#lines + 1] = line end
local found = #lines
if occasion == 'serving' or (occasion == 'starting' and #lines == 0) then
  local new = { own .. ' ' .. now }
  for _, line in ipairs(lines) do
    if #new < MOST and line:sub(1, #own + 1) ~= own .. ' ' then new[#new + 1] = line end
  end
  lines = new
  redis.call('SET', KEYS[2], table.concat(lines, '\n'), 'PX', kept)
end
return { now, tostring(found), unpack(lines) }
