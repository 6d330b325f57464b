-- Gives up the lease, or the place among the standbys.
local lease, standbys, id = KEYS[1], KEYS[2], ARGV[1]

if redis.call('HGET', lease, 'holder') == id then
  redis.call('HSET', lease, 'expires', 0)
end
redis.call('ZREM', standbys, id)
