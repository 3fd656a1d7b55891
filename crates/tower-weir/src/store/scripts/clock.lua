-- Redis's time in milliseconds. Where TIME is refused, ARGV[1] stands in for it: the
-- caller's own clock, set by what the buckets' script has told it.
local function clock()
  local time = redis.pcall('TIME')
  return time[1] and time[1] * 1000 + math.floor(time[2] / 1000) or tonumber(ARGV[1])
end

local function digits(number) return string.format('%d', number) end

