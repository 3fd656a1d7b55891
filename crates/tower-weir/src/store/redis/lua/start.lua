-- Runs a batch of operations on buckets. script.rs joins the files of this folder into one
-- script, and describes its arguments. reply.rs describes its reply.
--
-- Lua has only doubles. Every count and time here is an integer below 2^53. Times are
-- microseconds on Redis's clock, but for those whose names end in `_ms`.

local call, pack, unpack_from, format = redis.call, struct.pack, struct.unpack, string.format
local keys, input = KEYS, ARGV[1]
local ENTRY = '<BBHc16dddd'
local LEAD, REFUSES_TIME, ASKING = 1, 2, 4 -- options
local NO_TIME = 1 -- a note in the reply
local IMPORTS = true -- script.rs also makes a script without

local length, options, writer, connected, broke = #input, 0, nil, 0, 0
if length % 2 == 1 then
  length = length - 25
  options, writer, connected, broke = unpack_from('<Bc8dd', input, length + 1)
end
if options % REFUSES_TIME == LEAD then keys = { unpack(KEYS, 2) } end

local notes, now = 0
local time = options % ASKING < REFUSES_TIME and redis.pcall('TIME')
if time and time[1] then
  now = time[1] * 1e6 + time[2]
else
  -- The same clock to 1 ms: the time left to a known expiry, set on the first
  -- key and then undone.
  local key, FAR = keys[1], '9000000000000'
  local value, left = call('MGET', key)[1], call('PTTL', key)
  if not value and left > 0 and redis.pcall('PEXPIREAT', key, FAR) == 1 then -- it holds places
    now = (FAR - call('PTTL', key)) * 1000
    call('PEXPIREAT', key, format('%d', now / 1000 + left))
  else
    local ttl = format('%d', math.max(left, 1))
    if redis.pcall('SET', key, value or '', 'PXAT', FAR).err then
      call('SET', key, value or '', 'PX', ttl)
      call('PEXPIREAT', key, FAR)
    end
    now = (FAR - call('PTTL', key)) * 1000
    if value then call('SET', key, value, 'PX', ttl) else call('DEL', key) end
  end
  notes = NO_TIME
end
local now_ms = (now - now % 1000) / 1000

-- Redis 6.0 has no PXAT, and a script learns the version only from 7.0 on. Before
-- that, an expiry is given from now, which makes it late by the script's own time.
local UNIT, origin_ms = 'PXAT', 0
if not redis.REDIS_VERSION_NUM then UNIT, origin_ms = 'PX', now_ms end

-- One command reads every key. It takes a key of another type for a missing one,
-- which shows when `SET NX` then fails.
local values = call('MGET', unpack(keys))

-- Lua makes closures anew for every call, and most calls need none. So the files from here to
-- main.lua are the body of one function, which takes what it needs as arguments.
local function general(call, pack, unpack_from, format, keys, input, values, ENTRY, now, now_ms, read_turn,
                       notes, UNIT, origin_ms, IMPORTS, is_asking, writer, connected, broke)
local max, min, floor, ceil = math.max, math.min, math.floor, math.ceil
-- A closure finds each local that it uses by a walk through all that are in use, but copies those
-- of an outer function at once. For the same reason, a constant stands in the function that needs it.
return (function()

