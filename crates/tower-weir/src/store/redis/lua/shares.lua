-- Who goes first when a shared bucket is short. bucket/turn.rs and limiter/sharing/usage.rs are
-- the same in Rust, and explain the floor.
--
-- A client's usage fades by e in each `memory`. It is stored as the time at which it is 1, so it
-- needs no time of its own, and the later of two is the higher. The clients are spread over pages
-- of 8. The `top` is the usage of the heaviest client that is still being admitted.
--
-- Their keys are not among KEYS, since a Cluster refuses a call of which only some keys exist while
-- their slot migrates. Meanwhile all clients may count as new.

-- Reads the turn of a take from the input. Gives it, and the position after it. With a `cost`, it
-- has the `floor` that the take must leave, and may have a function to `record` its admission.
local function read_turn(input, position, key, now, rate, period, burst, cost)
  local PAGES, ENTRY_BYTES, PAGE_BYTES, SPREAD = 1024, 12, 96, 0.75
  local unpack_from = struct.unpack
  local since, early, client, weight, tier, last_tier, claims, flags, ceiling, after =
    unpack_from('<dI4I4HBBBBI4', input, position)
  local turn = {
    since = since, early = early, client = client, weight = weight, tier = tier, last_tier = last_tier,
    claims = claims > 0, adapts = flags % 2 == 1, may_wait = flags % 4 >= 2,
    insists = flags >= 4, ceiling = ceiling,
    usage = 0, floor = 0, record = false,
  }
  if cost == 0 or cost > burst then return turn, after end
  if client == 0 then
    if tier > 0 then turn.floor = (burst - cost) / 2 * tier / last_tier end
    return turn, after
  end

  local exp, memory = math.exp, math.min(math.max(burst / rate * period, 5e6), 86400e6)
  local top_key, page_key = key .. ':top', string.format('%s:%d', key, client % PAGES)
  local found, id = redis.pcall('MGET', top_key, page_key), input:sub(position + 12, position + 15)
  local top, page = found[1], found[2]
  -- No usage is higher than this, unless it is damaged or the clock has gone back.
  local highest = now + 40 * memory
  top = top and #top == 8 and unpack_from('>d', top) or 0
  if not (top <= highest) then top = 0 end -- luacheck: ignore 581
  if not page or #page % ENTRY_BYTES ~= 0 then page = '' end
  local at, usage, heaviness = page:find(id, 1, true), 0, 0
  at = at and at % ENTRY_BYTES == 1 and at
  local own = at and unpack_from('>d', page, at + 4)
  if own and own <= highest then
    usage, heaviness = exp((own - now) / memory), 1 / (1 + exp(4 * (top - own) / memory) / 2)
  end
  turn.floor = (burst - cost) / 2 * (tier + SPREAD * heaviness) / (last_tier + SPREAD)
  turn.usage = now + memory * math.log(usage + 1 / weight) -- a large cost makes no claim weaker

  function turn.record(tokens, admissions)
    own = tokens == 1 and turn.usage or now + memory * math.log(math.max(usage + tokens / weight, 1e-9))
    if not at and #page >= PAGE_BYTES then
      local least
      for start = 1, #page, ENTRY_BYTES do
        local other = unpack_from('>d', page, start + 4)
        if not least or other < least then at, least = start, other end
      end
    end
    if at and #page > ENTRY_BYTES then
      page = page:sub(1, at - 1) .. page:sub(at + ENTRY_BYTES)
    elseif at then
      page = ''
    end
    local kept_ms = string.format('%d', memory * 6 / 1000)
    redis.pcall('SET', page_key, id .. struct.pack('>d', own) .. page, 'PX', kept_ms)
    redis.pcall('SET', top_key, struct.pack('>d', math.max(top - admissions * memory / 50, own)), 'PX', kept_ms)
  end
  return turn, after
end

