-- The part of Redis's script environment that is simplest in Lua. It gives the function that
-- runs a script.

local try, type, error, pcall, rawset, globals = redis.pcall, type, error, pcall, rawset, _G

redis.REDIS_VERSION_NUM = 0x070000
function redis.error_reply(text) return { err = text } end
function redis.status_reply(text) return { ok = text } end
function redis.setresp(version) assert(version == 2, 'only RESP2 is simulated') end

function redis.call(...)
  local reply = try(...)
  if type(reply) == 'table' and reply.err then error(reply) end
  return reply
end

-- As in Redis. It also keeps one seed from leaving anything to the next.
setmetatable(globals, {
  __index = function(_, name)
    error("Script attempted to access nonexistent global variable '" .. name .. "'", 2)
  end,
  __newindex = function() error('Attempt to modify a readonly table', 2) end,
})

return function(script, keys, arguments)
  rawset(globals, 'KEYS', keys)
  rawset(globals, 'ARGV', arguments)
  local is_done, result = pcall(script)
  if is_done or type(result) == 'table' then return result end
  return { err = 'ERR ' .. tostring(result) }
end
