-- A record is the Redis string for one client under one limiter's name. This is layout 1:
--
--   header   "P1", and the time at which the client's ban ends, or 0
--   states   one for each algorithm and period that the name is used with, each of five doubles:
--     tag              says whose state it is: the period, whose last two digits are zeros, plus the
--                      algorithm's number in enum script_algorithm
--     since, span      from since + span on, the state is the same as a new key's
--     value1, value2   the algorithm's own; its file says what they mean
--
-- If bans grow, the state with PAST_BANS_TAG has their count as value1. The last began at `since`.
--
-- Other states say when things were done, so that what a machine puts back or reports late undoes
-- nothing. Their tags are these:
--
--   BAN_TAG                     value1: when the ban was set   value2: when one was last lifted
--   a state's tag + RESET_TAG   since: when that state was last reset
--   a state's tag + OPEN_TAG, CLOSED_TAG, BASE_TAG or CHECKPOINT_TAG   see history.lua
--
-- A record stays a string, because a table would cost more, and each check copies out only its own
-- state.
local HEADER_FORMAT, STATE_FORMAT = '<c2d', '<ddddd'
local BAN_TAG, OPEN_TAG, CLOSED_TAG, BASE_TAG, CHECKPOINT_TAG, RESET_TAG = 1, 6, 7, 8, 9, 20
local PAST_BANS_TAG = 2
local FIXED_WINDOW, FLAG_FOUND = 1, 4

-- How long a reset or an unban is remembered. A machine that has been away for half of this puts
-- nothing back.
local ACT_KEPT = 7200000000

-- Sets the check's `banned_until` and its state, whose `since` is false if it has none. Returns
-- false if the key holds data that is not ours.
local function read_record(check)
  local key = check.key
  local record = records[key] or try('GET', key)
  check.server, check.has_ban_state = false, false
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
    elseif tag == check.tag + OPEN_TAG then
      check.server, check.is_lasting = value1, value2
    elseif tag == BAN_TAG then
      check.has_ban_state = true
    end
  end
  return true
end

-- Saves the check's ban and this state, or no state if `since` is false. It also drops the
-- record's other states that have expired.
local function save_state(check, since, span, value1, value2)
  local key, banned_until = check.key, check.banned_until
  local old, time_left, record, is_lasting = records[key], banned_until - now, nil, false
  if since then
    record = pack(HEADER_AND_STATE_FORMAT, MAGIC, banned_until, check.tag, since, span, value1, value2)
    time_left = max(time_left, since - now + span + 1 + check.extra_ttl)
  else
    record = pack(HEADER_FORMAT, MAGIC, banned_until)
  end
  for at = HEADER_SIZE + 1, #old, STATE_SIZE do
    local tag, other_since, other_span, _, other_value2 = unpack_from(STATE_FORMAT, old, at)
    if tag ~= check.tag and other_since - now + other_span >= 0 then
      record = record .. string.sub(old, at, at + STATE_SIZE - 1)
      time_left = max(time_left, other_since - now + other_span + 1)
      is_lasting = is_lasting or other_value2 == 1 and tag % 100 == FIXED_WINDOW + OPEN_TAG
    end
  end
  check.since, check.span, check.value1, check.value2 = since, span, value1, value2
  records[key], ttls[key] = record, is_lasting or time_left > 0 and ttl_ms(time_left)
end

-- What only the rarer operations need of a record.
local record_edits
local function edits()
  if record_edits then return record_edits end

  -- Returns the four numbers of the state with this tag, or zeros.
  local function find(check, tag)
    local record = records[check.key]
    for at = HEADER_SIZE + 1, #record, STATE_SIZE do
      if unpack_from('<d', record, at) == tag then return unpack_from('<dddd', record, at + 8) end
    end
    return 0, 0, 0, 0
  end

  -- Puts `states` in place of those with a tag in this range. A save_state must follow.
  local function replace(check, first_tag, last_tag, states)
    local old = records[check.key]
    local record = string.sub(old, 1, HEADER_SIZE) .. states
    for at = HEADER_SIZE + 1, #old, STATE_SIZE do
      local tag = unpack_from('<d', old, at)
      if tag < first_tag or tag > last_tag then record = record .. string.sub(old, at, at + STATE_SIZE - 1) end
    end
    records[check.key] = record
  end

  -- When the running ban was set, and when a ban was last lifted.
  local function ban_times(check)
    local _, _, banned_at, lifted_at = find(check, BAN_TAG)
    return check.banned_until > now and max(banned_at, lifted_at + 1) or 0, lifted_at
  end

  local function set_ban_times(check, banned_at, lifted_at)
    local kept_until = max(check.banned_until, lifted_at + ACT_KEPT)
    replace(check, BAN_TAG, BAN_TAG, pack(STATE_FORMAT, BAN_TAG, 0, kept_until, banned_at, lifted_at))
    check.has_ban_state = true
  end

  -- How many bans the key has had, when the last was counted, and until when they are kept.
  local function past_bans(check)
    local since, span, count = find(check, PAST_BANS_TAG)
    return since + span > now and count or 0, since, since + span
  end

  local function set_past_bans(check, count, kept_until)
    replace(check, PAST_BANS_TAG, PAST_BANS_TAG, pack(STATE_FORMAT, PAST_BANS_TAG, now, kept_until - now, count, 0))
  end

  -- Returns whether there were any. They stay if the last is later than `lifted_at`.
  local function forget_past_bans(check, lifted_at)
    local count, counted_at = past_bans(check)
    if count == 0 or counted_at > lifted_at then return false end
    replace(check, PAST_BANS_TAG, PAST_BANS_TAG, '')
    return true
  end

  local function reset_time(check)
    return (find(check, check.tag + RESET_TAG))
  end

  local function set_reset_time(check, reset_at)
    local tag, span = check.tag + RESET_TAG, ACT_KEPT
    if check.algorithm.has_history then span = max(span, check.window_end - reset_at) end
    replace(check, tag, tag, pack(STATE_FORMAT, tag, reset_at, span, 0, 0))
  end

  record_edits = {
    replace = replace, ban_times = ban_times, set_ban_times = set_ban_times,
    past_bans = past_bans, set_past_bans = set_past_bans, forget_past_bans = forget_past_bans,
    reset_time = reset_time, set_reset_time = set_reset_time,
  }
  return record_edits
end
