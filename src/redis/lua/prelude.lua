#!lua
-- The script that decides. The build joins it from these files, in this order, so each file sees
-- the top-level locals of those before it:
--
--   prelude.lua       what all the others use
--   fast_path.lua     the commonest group, at little cost; if all are such, the call ends there
--   record.lua        how a client's ban and states are stored
--   algorithm.lua     what an algorithm provides
--   history.lua       the versions of a quota's count
--   algorithms/*.lua  one file for each algorithm
--   tasks.lua         what a machine reports afterwards, or puts back
--   group.lua         deciding one group of checks
--   main.lua          the loop over the remaining groups
--
-- ARGV[1] and ARGV[2] are for the call's receipt. Each further ARGV is one group, and takes its keys
-- from KEYS in turn. script_encoding.c writes the arguments and reads the replies, and does all the
-- arithmetic that it can.
--
-- Lua's numbers are doubles, so times are microseconds and every value is a whole number below
-- 2^53. The first line makes Redis refuse the whole call on a replica or when it is out of memory.
--
-- Redis runs all of this text on every call, and making closures, tables and strings is most of
-- the cost. That is why an algorithm's functions are made only when a check needs them, and why
-- the build replaces the constants that are not indented by their values.

local EXACT_LIMIT = 9007199254740992
local pack, unpack_from = struct.pack, struct.unpack
local floor, fmod, min, max = math.floor, math.fmod, math.min, math.max
local call, try, format, type = redis.call, redis.pcall, string.format, type

local KEYS, ARGV, next_key = KEYS, ARGV, 1
local redis_time = call('TIME')
redis_time = redis_time[1] * 1000000 + redis_time[2]

-- The time of the group that is being decided, and whether it is Redis's rather than the caller's.
local now, on_redis_clock

-- A receipt tells a caller who never got the reply what the call has done. It has the call's
-- sequence number, its time, and a byte for each group that had no effect. The key is used again
-- for a later call. A time of 0 says that the caller has given the call up, so it must not run.
local RECEIPT_FORMAT, RECEIPT_SIZE = '<dd', 16
local receipt
if ARGV[1] and ARGV[1] ~= '' then
  local sequence = unpack_from('<d', ARGV[1])
  receipt, next_key = pack(RECEIPT_FORMAT, sequence, redis_time), 2
  local old = call('SET', KEYS[1], receipt, 'EX', ARGV[2], 'GET')
  if old and #old >= RECEIPT_SIZE and unpack_from('<d', old) >= sequence then
    call('SET', KEYS[1], old, 'EX', ARGV[2])
    return redis.error_reply('GIVENUP by its caller')
  end
end

-- group.lua describes the arguments and results, and record.lua the records.
local GROUP_HEADER_SIZE, CHECK_SIZE, RESULT_FORMAT = 24, 104, '<ddddddd'
local TAKE, TOKEN_BUCKET, FLAG_PASSED = 0, 0, 1
local MAGIC, HEADER_SIZE, STATE_SIZE, HEADER_AND_STATE_FORMAT = 'P1', 10, 40, '<c2dddddd'
local EMPTY_RECORD = 'P1\0\0\0\0\0\0\0\0'

-- By key: each record that this call has read, and for those that it has changed, the time to live
-- in milliseconds, or true for no expiry, or false to delete the key.
local records, ttls = {}, {}

-- The time to live of a key whose contents matter for `time_left` more. A second is added for a
-- waiter that is late. An hour is added if the caller gives the times, as they may lag Redis's.
local function ttl_ms(time_left)
  return format('%d', time_left / 1000 + (on_redis_clock and 1000 or 3600000))
end

-- Each record is written once, at the end of the call.
local function write_records()
  for key, ttl in next, ttls do
    if ttl == true then
      call('SET', key, records[key])
    elseif ttl then
      call('SET', key, records[key], 'PX', ttl)
    else
      call('DEL', key)
    end
  end
end
