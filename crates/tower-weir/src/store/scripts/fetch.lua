-- The values of the keys, with an empty text for each that is missing.

local values = redis.call('MGET', unpack(KEYS, 2))
for index = 1, #KEYS - 1 do values[index] = values[index] or '' end
return values
