-- Applies a batch behind the fence. Returns the previous serial, or nothing if the fence is closed.
-- The keys that it builds share the lease's hash tag, and so its slot in a cluster.
local lease, id, epoch, serial = KEYS[1], ARGV[1], ARGV[2], ARGV[3]

local stored = redis.call('HMGET', lease, 'holder', 'epoch', 'serial')
if stored[1] ~= id or stored[2] ~= epoch or tonumber(stored[3]) >= tonumber(serial) then
  return false
end
redis.call('HSET', lease, 'serial', serial)

-- Each operation is a name, a table's index, a position, a count, and that many arguments.
local at = 4
while at <= #ARGV do
  local operation, index, position = ARGV[at], ARGV[at + 1], ARGV[at + 2]
  local last = at + 3 + tonumber(ARGV[at + 3])
  if operation == 'DROP' then
    for _, old in ipairs(redis.call('ZRANGEBYSCORE', index, '-inf', '(' .. position)) do
      redis.call('UNLINK', index .. ':' .. old)
    end
    redis.call('ZREMRANGEBYSCORE', index, '-inf', '(' .. position)
  else
    redis.call('ZADD', index, position, position)
    redis.call(operation, index .. ':' .. position, unpack(ARGV, at + 4, last))
  end
  at = last + 1
end
return stored[3]
