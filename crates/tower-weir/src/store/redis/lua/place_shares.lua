-- Who gets a place when they are short. limiter/sharing/places.rs is the same in Rust, and explains it.
--
-- The state is one value beside the holders. Each client that has a share also has a set of its own.
-- As in shares.lua, these keys are not among KEYS.

-- This file and places.lua are the body of one function, so that only a call with places makes their closures.
local function define_places()

local STATE, STATE_BYTES, STATE_KEPT_MS = '>dddddddddddddd', 112, '60000'
local CONTESTED, TOP_TRUSTED, LEAST_TRUSTED, BETWEEN_PRESSURES = 10e6, 1e6, 250e3, 1e6

local function state_of(value)
  local state, claim = {}, { tokens = 1 }
  if not value or #value ~= STATE_BYTES then value = string.rep('\0', STATE_BYTES) end
  state.ceiling, state.top, state.top_tier, state.top_at, state.contested_at, state.pressure, state.pressed_at,
    state.least, state.least_client, state.least_at,
    claim.since, claim.tier, claim.usage, claim.ends = unpack_from(STATE, value)
  if claim.ends > now and claim.ends <= now + CLAIM_RENEWED + CLAIM_GRACE then state.claim = claim end
  state.stored = value
  return state
end

-- If Redis has no ceiling, it takes the one that the instance has `known`.
local function read_state(key, known)
  local state = state_of(redis.pcall('MGET', key .. ':state')[1])
  if state.ceiling == 0 then state.ceiling = known end
  return state
end

-- Its ceiling is above any quota, so that no instance puts its own back.
local function reset_state()
  local state = state_of()
  state.ceiling = 2 ^ 48
  return state
end

local function write_state(key, state, is_renewed)
  local claim = state.claim or { since = 0, tier = 0, usage = 0, ends = 0 }
  local value = pack(STATE, state.ceiling, state.top, state.top_tier, state.top_at, state.contested_at,
    state.pressure, state.pressed_at, state.least, state.least_client, state.least_at,
    claim.since, claim.tier, claim.usage, claim.ends)
  if is_renewed or value ~= state.stored then redis.pcall('SET', key .. ':state', value, 'PX', STATE_KEPT_MS) end
end

local function is_within(time, since) return since <= now and now < since + time end

local function headroom(places) return max(floor(places / 25), min(floor(places / 8), 3), 1) end

local function pressure(state, places)
  local is_sound = state.pressure > 0 and state.pressed_at <= now
  return is_sound and min(state.pressure, places) * math.exp((state.pressed_at - now) / CONTESTED) or 0
end

-- The places that a request must leave free.
local function places_kept(state, turn, places)
  local kept, room = 0, is_within(CONTESTED, state.contested_at) and headroom(places) or 0
  if turn.tier > 0 then
    local step, part = turn.may_wait and 0 or headroom(places), turn.tier / turn.last_tier
    kept = min(turn.tier * step, floor(floor(places / 2) * part)) + floor(pressure(state, places) * part + 0.5)
  end
  if turn.client > 0 and turn.tier > state.top_tier and is_within(TOP_TRUSTED, state.top_at) then
    kept = kept + room + 1
  elseif turn.is_busy and turn.tier == state.top_tier then
    kept = kept + floor(room * (state.top > turn.usage and turn.usage / state.top or 1) + 0.5)
    local is_another = state.least_client ~= turn.client and is_within(LEAST_TRUSTED, state.least_at)
    if is_another and turn.usage > state.least then kept = kept + 1 end
  end
  return min(kept, places - 1)
end

-- Notes that a request got a place, which leaves `free` ones, or did not.
local function note_request(state, turn, places, free, is_admitted)
  local is_refused = not is_admitted and not turn.may_wait
  if is_refused and turn.tier < turn.last_tier and not is_within(BETWEEN_PRESSURES, state.pressed_at) then
    state.pressure, state.pressed_at = min(pressure(state, places) + max(places / 50, 2), places / 2), now
  end
  if turn.client == 0 then return end
  if is_admitted and turn.tier ~= state.top_tier
    and (turn.tier > state.top_tier or not is_within(TOP_TRUSTED, state.top_at)) then
    state.top, state.top_tier = 0, turn.tier
  end
  if turn.tier ~= state.top_tier then return end
  local is_tight = is_admitted and free < headroom(places) and is_within(CONTESTED, state.contested_at)
  local is_light = not turn.is_busy or turn.usage < 0.75 * state.top
  if (is_refused or is_tight and not turn.may_wait) and is_light then state.contested_at = now end
  if is_admitted then
    state.top, state.top_at = state.top < 2 ^ 20 and max(state.top * 0.98, turn.usage) or turn.usage, now
  elseif turn.usage <= state.least or turn.client == state.least_client
    or not is_within(LEAST_TRUSTED, state.least_at) then
    state.least, state.least_client, state.least_at = turn.usage, turn.client, now
  end
end

