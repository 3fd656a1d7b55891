-- Who gets a place when they are short. limiter/sharing/places.rs is the same in Rust, and explains it.
--
-- The state is one value beside the holders. Each client that has a share also has a set of its own.
-- As in shares.lua, these keys are not among KEYS.

local STATE, STATE_BYTES, STATE_KEPT_MS = '>ddddddddddd', 88, '60000'
local CONTESTED, LEAST_TRUSTED = 10e6, 250e3

local function read_state(key)
  local value, state, claim = redis.pcall('MGET', key .. ':state')[1], {}, { tokens = 1 }
  if not value or #value ~= STATE_BYTES then value = string.rep('\0', STATE_BYTES) end
  state.ceiling, state.top, state.contested_at, state.pressed_at, state.least, state.least_client, state.least_at,
    claim.since, claim.tier, claim.usage, claim.ends = unpack_from(STATE, value)
  if claim.ends > now and claim.ends <= now + CLAIM_RENEWED + CLAIM_GRACE then state.claim = claim end
  state.stored = value
  return state
end

local function write_state(key, state, is_renewed)
  local claim = state.claim or { since = 0, tier = 0, usage = 0, ends = 0 }
  local value = pack(STATE, state.ceiling, state.top, state.contested_at, state.pressed_at, state.least,
    state.least_client, state.least_at, claim.since, claim.tier, claim.usage, claim.ends)
  if is_renewed or value ~= state.stored then redis.pcall('SET', key .. ':state', value, 'PX', STATE_KEPT_MS) end
end

local function is_within(time, since) return since <= now and now < since + time end

local function headroom(places) return max(1, floor(places / 25)) end

-- The places that a request must leave free, if its client has `held` of them.
local function places_kept(state, turn, places, held)
  local kept, is_contested = 0, is_within(CONTESTED, state.contested_at)
  if held > 0 and is_contested then
    kept = floor(headroom(places) * (state.top > turn.usage and turn.usage / state.top or 1) + 0.5)
  end
  local is_another = state.least_client ~= turn.client and is_within(LEAST_TRUSTED, state.least_at)
  if held > 0 and is_another and turn.usage > state.least then kept = kept + 1 end
  if turn.tier > 0 then
    local step = max(1, floor(places / 20 / turn.last_tier))
    if is_within(CONTESTED, state.pressed_at) then step = 2 * step + 1 end
    kept = kept + turn.tier * (is_contested and step + headroom(places) + 1 or step)
  end
  return min(kept, places - 1)
end

-- Notes that a request got a place, which leaves `free` ones, or was refused.
local function note_request(state, turn, places, free, is_admitted)
  if not is_admitted and turn.tier < turn.last_tier then state.pressed_at = now end
  if turn.client == 0 then return end
  local needs_headroom = not is_admitted or (free < headroom(places) and is_within(CONTESTED, state.contested_at))
  if needs_headroom and turn.usage < 0.75 * state.top then state.contested_at = now end
  if is_admitted then
    state.top = state.top < 2 ^ 20 and max(state.top * 0.98, turn.usage) or turn.usage
  elseif turn.usage <= state.least or turn.client == state.least_client
    or not is_within(LEAST_TRUSTED, state.least_at) then
    state.least, state.least_client, state.least_at = turn.usage, turn.client, now
  end
end

