-- Ends a bucket's pause, and forgets the denials that count towards a ban. The bucket is
-- left as it would have been at the end of the pause.

local bucket, denials = KEYS[2], KEYS[3]
local LAYOUT, FORMAT, PAUSE_MARK = '>BI7I6I6', 0xB1, 2 ^ 55

redis.call('DEL', denials)
local level = redis.call('MGET', bucket)[1]
if not level or #level ~= 20 then return {} end

local format, at, used, fraction = struct.unpack(LAYOUT, level)
local now = clock() * 1000
if format ~= FORMAT or at - PAUSE_MARK <= now then return {} end

if used == 0 then
  redis.call('DEL', bucket)
else
  local left = digits(math.max(redis.call('PTTL', bucket), 1))
  redis.call('SET', bucket, struct.pack(LAYOUT, FORMAT, now, used, fraction), 'PX', left)
end
return {}
