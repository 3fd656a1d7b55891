-- Requests in flight: a sorted set of holders, each with the millisecond at which
-- its lease runs out. An entry of this kind is alone in its group.

-- Runs one entry. Gives its reply, and the position after it.
local function run_place(op, position)
  local LOOK, RENEW, LEAVE, RESET = 0, 1, 4, 7 -- as a take, a charge, a refund and a reset
  local FOREIGN, REFUSED = 2, 8 -- notes in the reply
  local key, step, lease, places, cost, note = op.key, op.action, op.period, op.burst, op.cost, notes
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

  local used, admitted = 0, true
  if step == RESET then
    call('DEL', key)
  elseif step == LEAVE then
    try('ZREM', holder)
  else
    try('ZREMRANGEBYSCORE', '-inf', format('%d', now_ms))
    used = try('ZCARD')
    admitted = step == RENEW or used + cost <= places
    if admitted and (step ~= LOOK or cost > 0) then
      local lease_ms = ceil(lease / 1000)
      local ends = format('%d', now_ms + lease_ms)
      try('ZADD', ends, holder)
      used = used + 1
      if not is_refused and call('PTTL', key) < lease_ms then
        try('PEXPIREAT', ends)
        if is_refused then call('DEL', key) end -- or it would never expire
      end
    end
  end
  if is_refused then note, admitted = note + REFUSED, false end
  return pack('<BHdddddd', note, admitted and 1 or 0, used, 0, now, 0, 0, 0), after
end

