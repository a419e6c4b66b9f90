-- A record is the Redis string for one client under one limiter's name. This is layout 1:
--
--   header   "P1", and the time at which the client's ban ends, or 0
--   states   one for each algorithm and period that the name is used with, each of five doubles:
--     tag              says whose state it is; see state_tag
--     since, span      from since + span on, the state is the same as a new key's
--     value1, value2   the algorithm's own; its file says what they mean
--
-- A record stays a string, because a table would cost more, and each check copies out only its own
-- state. Changes collect in `records`, and main.lua writes them to Redis at the end of the call.
local MAGIC, HEADER_FORMAT, HEADER_SIZE = 'P1', '<c2d', 10
local STATE_FORMAT, STATE_SIZE = '<ddddd', 40
local HEADER_AND_STATE_FORMAT = '<c2dddddd'
local EMPTY_RECORD = pack(HEADER_FORMAT, MAGIC, 0)

-- By key: each record that this call has read, and for those that it has changed, the time to live
-- in milliseconds, or false to delete the key.
local records, ttls = {}, {}

-- A period's last two digits are zeros, which leaves them for the algorithm's number.
-- The numbers are those of enum script_algorithm in script_encoding.c.
local function state_tag(algorithm_number, period)
  return period + algorithm_number
end

-- Sets the check's `banned_until` and its state, whose `since` is false if it has none. Returns
-- false if the key holds data that is not ours.
local function read_record(check)
  local key = check.key
  local record = records[key] or try('GET', key)
  if not record then
    records[key], check.banned_until, check.since = EMPTY_RECORD, 0, false
    return true
  end
  if type(record) ~= 'string' or #record % STATE_SIZE ~= HEADER_SIZE then return false end
  local magic, banned_until = unpack_from(HEADER_FORMAT, record)
  if magic ~= MAGIC or not (banned_until >= 0 and banned_until < EXACT_LIMIT) then return false end
  records[key], check.banned_until, check.since = record, banned_until, false
  for at = HEADER_SIZE + 1, #record, STATE_SIZE do
    local tag, since, span, value1, value2 = unpack_from(STATE_FORMAT, record, at)
    if not (since >= 0 and span >= 0 and value1 >= 0 and value2 >= 0
            and since + span + value1 + value2 < 4 * EXACT_LIMIT) then
      return false
    end
    -- A state from the future was written before Redis's clock was set back. It is kept if that at
    -- most doubles the client's wait, or adds at most a second to it. Otherwise it is ignored.
    if tag == check.tag
        and (since <= now or not on_redis_clock or since - now <= max(span, 1000000)) then
      check.since, check.span, check.value1, check.value2 = since, span, value1, value2
    end
  end
  return true
end

-- The time to live of a key whose contents matter for `time_left` more. A second is added for a
-- waiter that is late. An hour is added if the caller gives the times, as they may lag Redis's.
local function ttl_ms(time_left)
  return format('%d', time_left / 1000 + (on_redis_clock and 1000 or 3600000))
end

-- Saves the check's ban and this state, or no state if `since` is false. It also drops the
-- record's other states that have expired.
local function save_state(check, since, span, value1, value2)
  local key, banned_until = check.key, check.banned_until
  local old, time_left, record = records[key], banned_until - now, nil
  if since then
    record = pack(HEADER_AND_STATE_FORMAT, MAGIC, banned_until, check.tag, since, span, value1, value2)
    time_left = max(time_left, since - now + span + 1 + check.extra_ttl)
  else
    record = pack(HEADER_FORMAT, MAGIC, banned_until)
  end
  for at = HEADER_SIZE + 1, #old, STATE_SIZE do
    local tag, other_since, other_span = unpack_from(STATE_FORMAT, old, at)
    if tag ~= check.tag and other_since - now + other_span >= 0 then
      record = record .. string.sub(old, at, at + STATE_SIZE - 1)
      time_left = max(time_left, other_since - now + other_span + 1)
    end
  end
  check.since, check.span, check.value1, check.value2 = since, span, value1, value2
  records[key], ttls[key] = record, time_left > 0 and ttl_ms(time_left)
end
