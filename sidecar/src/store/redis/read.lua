-- The rows of a table from one position up to another, or only those with one key.
local index, from, to, key = KEYS[1], ARGV[1], ARGV[2], ARGV[3]

local found = {}
for _, position in ipairs(redis.call('ZRANGEBYSCORE', index, from, '(' .. to)) do
  local hash = index .. ':' .. position
  if key then
    local value = redis.call('HGET', hash, key)
    found[#found + 1] = {position, value and {key, value} or {}}
  else
    found[#found + 1] = {position, redis.call('HGETALL', hash)}
  end
end
return found
