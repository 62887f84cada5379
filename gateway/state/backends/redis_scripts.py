"""The Lua scripts of the Valkey backend. Each write is one script, and so is atomic."""

GET = """
local expires = redis.call('ZSCORE', KEYS[2], ARGV[1])
if expires and tonumber(expires) <= tonumber(ARGV[2]) then return false end
return redis.call('HGET', KEYS[1], ARGV[1])
"""

# While a snapshot is read, the last key is a hash of its owner and of each changed row as it was before. A
# field is the table's key, a space and the row's key. A value is the expiry time, a space and the row's
# value, or is empty if there was no row.
_WRITE_ROW = """
local undo_log = KEYS[#KEYS]
local has_snapshot = redis.call('EXISTS', undo_log) == 1
local function write(values, expiries, key, value, expires)
  local old = has_snapshot and redis.call('HGET', values, key)
  local undo_entry = old and (redis.call('ZSCORE', expiries, key) or '') .. ' ' .. old or ''
  if value == '' then
    redis.call('HDEL', values, key)
    redis.call('ZREM', expiries, key)
  else
    redis.call('HSET', values, key, value)
    redis.call('ZADD', expiries, expires, key)
  end
  if has_snapshot then redis.call('HSETNX', undo_log, values .. ' ' .. key, undo_entry) end
end
local function remove(values, expiries, keys)
  for _, key in ipairs(keys) do write(values, expiries, key, '') end
end
"""

# At `maxmemory`, the server rejects a script only if its first write can allocate memory. This script starts
# with a deletion, so that a block or a sign-out still succeeds.
PUT = (
    _WRITE_ROW
    + """
local values, expiries, revision = unpack(KEYS)
local key, value, expires, condition, expected, now, limit, next_revision = unpack(ARGV)
remove(values, expiries, redis.call('ZRANGEBYSCORE', expiries, '-inf', now))
local old = redis.call('HGET', values, key)
if condition == 'absent' and old or condition == 'equal' and old ~= expected then return {0} end
remove(values, expiries, {key})
if value ~= '' then
  remove(values, expiries, redis.call('ZRANGE', expiries, 0, -limit))
  write(values, expiries, key, value, expires)
end
redis.call('SET', revision, next_revision)
return {1, old or nil}
"""
)

# KEYS has a hash of values and a sorted set of expiry times for each table, and ARGV[1] is the time.
_READ_ROW = """
local function read(table_index, key)
  local expires = redis.call('ZSCORE', KEYS[2 * table_index + 2], key)
  if expires and tonumber(expires) <= tonumber(ARGV[1]) then return '' end
  return redis.call('HGET', KEYS[2 * table_index + 1], key) or ''
end
"""

GET_MANY = (
    _READ_ROW
    + """
local values = {}
for i = 2, #ARGV, 2 do values[#values + 1] = read(ARGV[i], ARGV[i + 1]) end
return values
"""
)

# The rows are computed in Python, so the update applies only if none that it read has changed. The key before
# the undo log is a receipt that makes the script idempotent, for a retry after a lost response.
UPDATE_ROWS = (
    _READ_ROW
    + _WRITE_ROW
    + """
local receipt, table_count = KEYS[#KEYS - 1], (#KEYS - 2) / 2
if redis.call('EXISTS', receipt) == 1 then return 1 end
local first_write = 3 + table_count + 3 * ARGV[2]
for i = 3 + table_count, first_write - 1, 3 do
  if redis.sha1hex(read(ARGV[i], ARGV[i + 1])) ~= ARGV[i + 2] then return 0 end
end
redis.call('SET', receipt, 1, 'EX', 600)
for i = first_write, #ARGV, 4 do
  local table_index, key, value, expires = unpack(ARGV, i, i + 3)
  write(KEYS[2 * table_index + 1], KEYS[2 * table_index + 2], key, value, expires)
end
for table_index = 0, table_count - 1 do
  local values, expiries = KEYS[2 * table_index + 1], KEYS[2 * table_index + 2]
  remove(values, expiries, redis.call('ZRANGEBYSCORE', expiries, '-inf', ARGV[1], 'LIMIT', 0, 1000))
  remove(values, expiries, redis.call('ZRANGE', expiries, 0, -1 - ARGV[3 + table_index]))
end
return 1
"""
)

# Returns each table's row count. Its first write is a deletion, so that a full server can be exported.
BEGIN_SNAPSHOT = """
local undo_log, owner, row_counts = KEYS[#KEYS], ARGV[1], {}
if (redis.call('HGET', undo_log, 'owner') or owner) ~= owner then return false end
redis.call('DEL', undo_log)
redis.call('HSET', undo_log, 'owner', owner)
redis.call('EXPIRE', undo_log, ARGV[2])
for i = 1, #KEYS - 1 do row_counts[i] = redis.call('HLEN', KEYS[i]) end
return row_counts
"""

# Returns the next cursor, and one page of the table's unchanged rows or of its rows in the undo log.
SCAN_SNAPSHOT = """
local values, expiries, undo_log = unpack(KEYS)
local owner, ttl, source, cursor, count = unpack(ARGV)
if redis.call('HGET', undo_log, 'owner') ~= owner then return false end
redis.call('EXPIRE', undo_log, ttl)
local prefix, rows = values .. ' ', {}
local page = redis.call('HSCAN', source == 'table' and values or undo_log, cursor, 'COUNT', count)
for i = 1, #page[2], 2 do
  local key, value = page[2][i], page[2][i + 1]
  if source == 'table' then
    if redis.call('HEXISTS', undo_log, prefix .. key) == 0 then
      rows[#rows + 1] = {key, redis.call('ZSCORE', expiries, key) or '', value}
    end
  elseif value ~= '' and key:sub(1, #prefix) == prefix then
    local space = value:find(' ', 1, true)
    rows[#rows + 1] = {key:sub(#prefix + 1), value:sub(1, space - 1), value:sub(space + 1)}
  end
end
return {page[1], rows}
"""

END_SNAPSHOT = """
if redis.call('HGET', KEYS[1], 'owner') == ARGV[1] then redis.call('UNLINK', KEYS[1]) end
"""

# Each window is one sorted set, so that beyond MAX_COUNTERS the keys with the lowest counts are evicted.
ACQUIRE_LEASES = """
local previous_counts = {}
for n, window in ipairs(KEYS) do
  local key, period, limit, size, min_used = unpack(ARGV, n * 5 - 3, n * 5 + 1)
  local used = math.max(redis.call('ZSCORE', window, key) or 0, min_used)
  if used < tonumber(limit) then
    redis.call('ZADD', window, math.min(used + size, limit), key)
    redis.call('ZREMRANGEBYRANK', window, 0, -1 - ARGV[1])
    redis.call('EXPIRE', window, period + 60)
  end
  previous_counts[n] = used
end
return previous_counts
"""

# KEYS[1] marks the migration as done, and the rest are (old key, new key) pairs. The script uses COPY,
# because many servers deny RESTORE as part of @dangerous.
MIGRATE = """
if redis.call('EXISTS', KEYS[1]) == 1 then return end
for i = 2, #KEYS, 2 do
  if redis.call('EXISTS', KEYS[i]) == 1 and redis.call('COPY', KEYS[i], KEYS[i + 1]) == 1 then
    redis.call('SET', KEYS[1], 1)
  end
end
"""

# Adds the sorted set of buckets that release 0.2.0 wrote to the table of buckets, and deletes it.
MIGRATE_HISTORY = """
local history, values, expiries = unpack(KEYS)
-- A script that fails is not rolled back, so a damaged bucket must not raise an error.
local function decode(text)
  local numbers = {}
  if text and text:find('^%[%d[%d,]*%]$') then
    for number in text:gmatch('%d+') do numbers[#numbers + 1] = tonumber(number) end
  end
  return numbers
end
local members = redis.call('ZRANGE', history, 0, -1)
if #members > 0 then redis.call('DEL', history) end
for _, member in ipairs(members) do
  local old = decode(member)
  if old[1] then
    local bucket = decode(redis.call('HGET', values, old[1]))
    for outcome = 2, #old do bucket[outcome] = (bucket[outcome] or 0) + old[outcome] end
    bucket[1] = old[1]
    redis.call('HSET', values, old[1], cjson.encode(bucket))
    redis.call('ZADD', expiries, old[1] + 90000, old[1])
  end
end
"""
