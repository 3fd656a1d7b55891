-- Requests in flight: a sorted set of holders, each with the millisecond at which
-- its lease runs out. An entry of this kind is alone in its group.

-- Runs one entry. Gives its reply, and the position after it.
local function run_place(key, input, position, now, note)
  local LOOK, RENEW, LEAVE, RESET = 0, 1, 2, 3 -- a look with a cost is an entry
  local FOREIGN, REFUSED = 2, 8 -- notes in the reply
  local flags, _, _, lease, places, cost, holder, after =
    struct.unpack('<BHddddc8', input, position)
  local step, now_ms = flags % 4, math.floor(now / 1000)
  local is_refused = false

  -- These commands are not in the ACL line that buckets need. If one is refused,
  -- this entry fails and the rest of the call does not.
  local function try(command, ...)
    if is_refused then return 0 end
    local reply = redis.pcall(command, key, ...)
    if type(reply) ~= 'table' then return reply end
    if reply.err:find('WRONGTYPE') then
      redis.call('DEL', key)
      note = note + FOREIGN
    elseif reply.err:find('user executing') or reply.err:find('permission') then
      is_refused = true
      return 0
    end
    return redis.call(command, key, ...)
  end

  local used, admitted = 0, true
  if step == RESET then
    redis.call('DEL', key)
  elseif step == LEAVE then
    try('ZREM', holder)
  else
    try('ZREMRANGEBYSCORE', '-inf', string.format('%d', now_ms))
    used = try('ZCARD')
    admitted = step == RENEW or used + cost <= places
    if admitted and (step ~= LOOK or cost > 0) then
      local lease_ms = math.ceil(lease / 1000)
      local ends = string.format('%d', now_ms + lease_ms)
      try('ZADD', ends, holder)
      if not is_refused and redis.call('PTTL', key) < lease_ms then
        try('PEXPIREAT', ends)
        if is_refused then redis.call('DEL', key) end -- or it would never expire
      end
    end
  end
  if is_refused then note, admitted = note + REFUSED, false end
  return struct.pack('<BHddd', note, admitted and 1 or 0, used, 0, now), after
end

