-- Forgets the denials that count towards a ban.

redis.call('DEL', KEYS[2])
return {}
