-- Looks at, takes or renews the lease. Ids stay text: they are too long for the numbers of Lua.
local lease, standbys = KEYS[1], KEYS[2]
local format, id, address, intent, own_epoch = tonumber(ARGV[1]), ARGV[2], ARGV[3], ARGV[4], ARGV[5]
local lease_ms, standby_ms = tonumber(ARGV[6]), tonumber(ARGV[7])

local stored = redis.call('HMGET', lease, 'format', 'holder', 'address', 'epoch', 'expires')
local stored_format, holder = tonumber(stored[1] or 0), stored[2] or '0'
local epoch, expires = stored[4] or '0', tonumber(stored[5] or 0)
if stored_format > format then
  return {'newer', stored_format, '', 0, {}}
end

local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local live = expires > now
redis.call('ZREMRANGEBYSCORE', standbys, '-inf', now)

local outcome
if intent == 'renew' and holder == id and epoch == own_epoch then
  outcome = 'won'
elseif intent == 'renew' and not live and tonumber(epoch) < tonumber(own_epoch) then
  outcome = 'restored'
  redis.call('HSET', lease, 'epoch', own_epoch, 'serial', 0)
elseif intent == 'take' and (holder == id or not live) then
  outcome = 'won'
  redis.call('HSET', lease, 'epoch', tonumber(epoch) + 1, 'serial', 0)
else
  redis.call('ZADD', standbys, now + standby_ms, id)
  local state = holder == '0' and 'vacant' or live and 'live' or expires == 0 and 'resigned' or 'lapsed'
  return {state, holder, stored[3] or '', now, {}}
end

redis.call('HSET', lease, 'format', format, 'holder', id, 'address', address, 'expires', now + lease_ms)
redis.call('ZREM', standbys, id)
return {outcome, redis.call('HGET', lease, 'epoch'), address, now, redis.call('ZRANGE', standbys, 0, -1)}
