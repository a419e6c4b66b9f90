-- Deciding one group of checks, all or nothing. The argument and the reply are packed doubles, and
-- request.h has a struct for each of these three:
--
--   group header   the operation, the caller's time or -1, and when a waiter was due or -1
--   check          the algorithm's number, and the ten numbers that new_check lists first;
--                  two for a ban that grows; then three more, if the algorithm has read_more
--   result         for each check: the time, the time left of its ban, flags, and the four numbers
--                  of its algorithm's report. Then, if the caller keeps more of it, the check's
--                  outcome and the record; their size, times FLAG_SIZE, is added to the flags.
--
-- The outcome of a refund is how much it could not give back. tasks.lua has the others.
local GROUP_HEADER_FORMAT, CHECK_FORMAT = '<ddd', '<ddddddddddd'

-- WAIT is a waiter's take, which starts no ban. UNDO is the refund of a take that must not stand.
local PEEK, CHARGE, REFUND, BAN, RESET, WAIT, UNDO, RELEASE, RENEW, UNBAN = 1, 2, 3, 5, 6, 7, 8, 9, 10, 11
local FLAG_BAN_STARTED, FLAG_SIZE = 2, 8

-- The algorithms that this call has made so far, by number.
local algorithms, tasks = {}, nil

-- The checks of the group that is being decided. The next group uses the same tables again.
local checks, check_count = {}, 0

-- Naming the fields here sizes the table once, which costs much less than letting it grow.
local function new_check()
  return {
    -- From the argument. Only a token bucket's amounts have fractions.
    period = 0, count = 0,
    cost = 0, cost_fraction = 0,
    tolerated = 0, tolerated_fraction = 0, -- the greatest use at which the cost still fits
    usage_max = 0, usage_max_fraction = 0, -- where debt stops growing
    ban_duration = 0,
    taken_at = 0,                          -- for a refund, or a charge of earlier use; otherwise -1
    algorithm = false, tag = 0, key = false, extra_key = false,

    flags = 0, outcome = 0,
    extra_ttl = 0, -- how long the state is kept after it has become the same as a new key's
    fits = false, was_banned = false,
    -- read_record adds the ban and the stored state, and the algorithm adds its own fields.
  }
end

-- Reads the check that starts at byte `at` of the argument, and takes its keys from KEYS.
-- Returns where the next check starts.
local function read_check(check, argument, at)
  local number
  number, check.period, check.count, check.cost, check.cost_fraction, check.tolerated,
    check.tolerated_fraction, check.usage_max, check.usage_max_fraction, check.ban_duration,
    check.taken_at = unpack_from(CHECK_FORMAT, argument, at)
  local algorithm = algorithms[number]
  if not algorithm then
    algorithm = algorithm_makers[number]()
    algorithms[number] = algorithm
  end
  check.algorithm, check.tag = algorithm, check.period + (algorithm.tag_number or number)
  check.key, check.extra_key, next_key = KEYS[next_key], false, next_key + 1
  if algorithm.has_extra_key then check.extra_key, next_key = KEYS[next_key], next_key + 1 end
  check.flags, check.outcome, check.extra_ttl = 0, 0, 0
  if check.ban_duration > 0 then
    check.ban_max, check.past_bans_kept = unpack_from('<dd', argument, at + CHECK_SIZE - 16)
  end
  return algorithm.read_more and algorithm.read_more(check, argument, at + CHECK_SIZE) or at + CHECK_SIZE
end

-- Reads the check's state, and finds out whether its cost fits. If one of its keys holds data that
-- is not ours, this returns that key; but a reset goes on, and removes the data.
local function load_check(check, operation)
  if not read_record(check) then
    if operation ~= RESET then return check.key end
    records[check.key], ttls[check.key] = EMPTY_RECORD, false
    check.banned_until, check.since, check.flags = 0, false, FLAG_FOUND
  end
  check.fits = check.algorithm.load(check, check.since, check.span, check.value1, check.value2, operation == PEEK)
  if check.fits ~= nil then return end
  if operation ~= RESET then return check.extra_key end
  check.flags = FLAG_FOUND
end

-- A ban belongs to the record, which other checks of the group may share.
local function set_ban(check, banned_until)
  local banned_at, lifted_at = edits().ban_times(check)
  for i = 1, check_count do
    if checks[i].key == check.key then checks[i].banned_until = banned_until end
  end
  if not on_redis_clock then return end
  if banned_until > 0 then return edits().set_ban_times(check, max(now, lifted_at + 1), lifted_at) end
  edits().set_ban_times(check, 0, max(now, banned_at, lifted_at))
end

local function ban(check)
  if now + check.ban_duration > check.banned_until then
    set_ban(check, now + check.ban_duration)
    check.flags = FLAG_BAN_STARTED
    save_state(check, check.since, check.span, check.value1, check.value2)
  end
end

-- Doubles the ban for each that the key has had, and counts this one. Another check of the group may
-- have counted it already.
local function grow_ban(check)
  local count, counted_at, kept_until = edits().past_bans(check)
  if count > 0 and counted_at == now then count = count - 1 end
  check.ban_duration = min(check.ban_duration * 2 ^ count, check.ban_max)
  if check.past_bans_kept == 0 then return end
  edits().set_past_bans(check, count + 1, max(kept_until, now + check.ban_duration + check.past_bans_kept))
  save_state(check, check.since, check.span, check.value1, check.value2)
end

local function reset(check)
  local has_history = check.algorithm.has_history
  if check.was_banned or check.since and check.since + check.span > now and not (has_history and check.used == 0) then
    check.flags = FLAG_FOUND
  end
  if check.algorithm.release and check.used > 0 then check.flags = FLAG_FOUND end
  if check.extra_key then call('DEL', check.extra_key) end
  if edits().forget_past_bans(check, math.huge) then check.flags = FLAG_FOUND end
  set_ban(check, 0)
  if on_redis_clock and has_history then
    history().reset(check)
  elseif on_redis_clock then
    edits().set_reset_time(check, now)
  end
  save_state(check, false)
  check.algorithm.load(check, false)
end

local function apply(operation, check, due_at, passed)
  local algorithm = check.algorithm
  if passed or operation == CHARGE then
    if check.cost + check.cost_fraction > 0 then algorithm.spend(check, due_at) end
  elseif operation == TAKE or operation == WAIT then
    if algorithm.on_refusal then algorithm.on_refusal(check) end
    if operation == TAKE and check.ban_duration > 0 and not check.fits and not check.was_banned then
      if check.ban_max > 0 then grow_ban(check) end
      ban(check)
    end
  elseif operation == REFUND or operation == UNDO then
    if operation == UNDO then check.taken_at = min(check.taken_at, now) end
    algorithm.refund(check)
  elseif operation == BAN then
    ban(check)
  elseif operation == RESET then
    reset(check)
  elseif operation == UNBAN and (edits().forget_past_bans(check, math.huge) or check.was_banned or on_redis_clock) then
    set_ban(check, 0)
    check.flags = check.was_banned and FLAG_FOUND or 0
    save_state(check, check.since, check.span, check.value1, check.value2)
  elseif operation == RELEASE or operation == RENEW then
    local change = operation == RELEASE and algorithm.release or algorithm.renew
    if change and change(check) then check.flags = FLAG_FOUND end
  end
end

local function result_of(check, passed, reports_wait, is_task)
  local ban_left = check.banned_until > now and check.banned_until - now or 0
  local flags, algorithm = check.flags + (passed and FLAG_PASSED or 0), check.algorithm
  local a, b, c, d = algorithm.report(check, reports_wait, ban_left > 0)
  if not (on_redis_clock and (algorithm.has_history or check.has_ban_state or is_task)) then
    return pack(RESULT_FORMAT, now, ban_left, flags, a, b, c, d)
  end
  local record = records[check.key]
  return pack('<ddddddddc0', now, ban_left, flags + (8 + #record) * FLAG_SIZE, a, b, c, d, check.outcome, record)
end

-- Returns the checks' results as one string. If the group cannot be decided, it returns a list of one
-- key that holds data that is not ours; an empty list if the ACL lacks a command; or the time, if
-- that is outside a quota's window. The second result is true if the group had its effect.
local function decide_group(argument)
  local operation, given_time, due_at = unpack_from(GROUP_HEADER_FORMAT, argument)
  local is_take = operation == TAKE or operation == WAIT
  local passed = is_take
  on_redis_clock, check_count = given_time < 0, 0
  now = on_redis_clock and redis_time or given_time
  local at, is_task = GROUP_HEADER_SIZE + 1, operation >= REPORT
  while at < #argument do
    check_count = check_count + 1
    checks[check_count] = checks[check_count] or new_check()
    at = read_check(checks[check_count], argument, at)
    if is_task then break end
  end
  if operation >= RESOLVE then next_key = next_key + 1 end
  for i = 1, check_count do
    local check = checks[i]
    local algorithm = check.algorithm
    if algorithm.holds_time and not is_task and not algorithm.holds_time(check) then return now end
    if algorithm.check_acl and not algorithm.check_acl(check.extra_key) then return {} end
    local foreign_key = load_check(check, operation)
    if foreign_key then return {foreign_key} end
    check.was_banned = check.banned_until > now
    passed = passed and check.fits and not check.was_banned
  end
  if is_task then
    tasks = tasks or make_tasks()
    checks[1].outcome = tasks[operation](checks[1], argument, at)
  else
    for i = 1, check_count do apply(operation, checks[i], due_at, passed) end
  end
  local reports_wait = operation == PEEK or is_take and not passed
  local reply = result_of(checks[1], passed, reports_wait, is_task)
  for i = 2, check_count do reply = reply .. result_of(checks[i], passed, reports_wait) end
  return reply, passed or not is_take
end
