-- Requests in flight: a sorted set of holders, each with the millisecond at which
-- its lease runs out. An entry of this kind is alone in its group.

-- The fleet's ceiling in thousandths of a place, which is never above the quota.
local function ceiling_of(state, places)
  return state.ceiling >= 1000 and min(state.ceiling, places * 1000) or places * 1000
end

-- Moves the ceiling by up to `step` towards `wanted`, if that is the way that it points.
local function adjust(state, places, wanted, step)
  local from = ceiling_of(state, places)
  state.ceiling = step > 0 and max(from, min(from + step, wanted)) or min(from, max(from + step, wanted))
end

-- Runs one entry. Gives its reply, and the position after it.
local function run_place(op, position)
  local ENTER, RENEW, LEAVE, RESET, ADJUST = 0, 1, 4, 7, 9 -- as a take, a charge, a refund and a reset
  local FOREIGN, REFUSED, HAS_KEPT = 2, 8, 128 -- notes in the reply
  -- Two renewals. The end of a place can miss its client's set while their slot migrates.
  local OWN_LEASE_MS = 10e3
  local key, step, turn, places, cost, note = op.key, op.action, op.turn, op.burst, op.cost, notes
  local known, wanted, by = turn and turn.ceiling or 0, nil, nil
  if step == ADJUST then known, wanted, by, position = unpack_from('<ddd', input, position) end
  local holder, after = unpack_from('c8', input, position)
  local is_refused = false

  -- These commands are not in the ACL line that buckets need. If one is refused,
  -- this entry fails and the rest of the call does not.
  local function try(command, ...)
    if is_refused then return 0 end
    local reply = redis.pcall(command, key, ...)
    if type(reply) ~= 'table' then return reply end
    if reply.err:find('WRONGTYPE') then
      call('DEL', key)
      note = note + FOREIGN
    elseif reply.err:find('user executing') or reply.err:find('permission') then
      is_refused = true
      return 0
    end
    return call(command, key, ...)
  end

  -- The same on the set of its client's own holders, if it has a share.
  local own_key = turn and turn.client > 0 and format('%s:%d', key, turn.client)
  local function try_own(command, ...)
    local reply = own_key and not is_refused and redis.pcall(command, own_key, ...)
    return type(reply) == 'number' and reply or 0
  end

  local function lease()
    local lease_ms = ceil(op.period / 1000)
    local ends = format('%d', now_ms + lease_ms)
    try('ZADD', ends, holder)
    if not is_refused and call('PTTL', key) < lease_ms then
      try('PEXPIREAT', ends)
      if is_refused then call('DEL', key) end -- or it would never expire
    end
    ends = format('%d', now_ms + min(lease_ms, OWN_LEASE_MS))
    try_own('ZADD', ends, holder)
    try_own('PEXPIREAT', ends)
  end

  local used, kept, ceiling, admitted = 0, 0, 0, true
  if step == RESET then
    call('DEL', key)
    write_state(key, reset_state(), true)
  elseif step == LEAVE then
    try('ZREM', holder)
    try_own('ZREM', holder)
  elseif step == ADJUST then
    local state = read_state(key, known)
    adjust(state, places, wanted, by)
    write_state(key, state, true)
  else
    local run_out, open = format('%d', now_ms), places
    try('ZREMRANGEBYSCORE', '-inf', run_out)
    used = try('ZCARD')
    local state = step == ENTER and (turn or cost == 0) and read_state(key, known)
    if state and (not turn or turn.adapts) then
      ceiling = ceiling_of(state, places)
      open = floor(ceiling / 1000)
    end
    if state and cost > 0 then
      try_own('ZREMRANGEBYSCORE', '-inf', run_out)
      local held = try_own('ZCARD')
      turn.usage, turn.is_busy = own_key and (held + 1) / turn.weight or 0, held > 0 or turn.insists
      kept = places_kept(state, turn, open)
    end
    if step == ENTER and cost > 0 and goes_before((state or read_state(key, 0)).claim, turn) then kept = kept + 1 end
    admitted = step == RENEW or used + kept + cost <= open
    if admitted and cost > 0 then
      lease()
      used = used + 1
    end
    if state and turn then
      if cost > 0 then note_request(state, turn, open, open - used, admitted) end
      state.claim = next_claim(state.claim, turn, 1, not admitted and 0 or nil, admitted)
      write_state(key, state, cost > 0 and open < places)
    end
    kept = kept + places - open
  end
  if is_refused then note, admitted = note + REFUSED, false end
  return pack('<BHddddddddd', note + HAS_KEPT, admitted and 1 or 0, used, 0, now, 0, 0, 0, 0, kept, ceiling), after
end

return run_place
end -- of `define_places`
local run_place -- what that gives, once an entry has needed it

