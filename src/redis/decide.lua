#!lua
-- Decides groups of checks. Each ARGV is one group, and takes its keys from KEYS in turn: for each
-- check the record of its name and key and then, for a sliding log, the list of its entries.
-- script.c writes the arguments and reads the replies, and does all the arithmetic that it can.
--
-- Numbers are doubles, so times are microseconds and every value stays a whole number below 2^53.
-- The first line makes Redis refuse the whole call on a replica or when it is out of memory.

local TAKE, PEEK, CHARGE, REFUND, BAN, RESET, WAIT = 0, 1, 2, 3, 5, 6, 7
local BUCKET, WINDOW, LOG, COUNTER, NOTHING = 0, 1, 2, 3, 4
local BAN_STARTED, FOUND = 2, 4
local EXACT = 2 ^ 53
local pack, unpack_from, floor, min, max = struct.pack, struct.unpack, math.floor, math.min, math.max

-- The quotient and remainder of a * b / c, exactly as long as the quotient is below 2^53.
local function muldiv(a, b, c)
  local product = a * b
  if product < EXACT then
    local remainder = math.fmod(product, c)
    return (product - remainder) / c, remainder
  end
  local part = math.fmod(b, c)
  local whole, quotient, remainder = (b - part) / c, 0, 0
  for bit = 52, 0, -1 do
    quotient, remainder = quotient * 2, remainder * 2
    if remainder >= c then quotient, remainder = quotient + 1, remainder - c end
    if a >= 2 ^ bit then
      a, quotient, remainder = a - 2 ^ bit, quotient + whole, remainder + part
      if remainder >= c then quotient, remainder = quotient + 1, remainder - c end
    end
  end
  return quotient, remainder
end

-- A record is "P1", the end of a ban, and a state for each algorithm and period. A state is
-- {time, span, x, y}, and the same as a new key's from time + span on. Records are read once and
-- written at the end of the call. A foreign value reads as false.
local records = {}

local function read_record(key)
  local blob = redis.pcall('GET', key)
  if not blob then return {ban = 0, states = {}} end
  if type(blob) ~= 'string' or #blob % 40 ~= 10 or string.sub(blob, 1, 2) ~= 'P1' then return false end
  local record = {ban = unpack_from('<d', blob, 3), states = {}}
  for at = 11, #blob, 40 do
    local kind, time, span, x, y = unpack_from('<ddddd', blob, at)
    if not (min(kind, time, span, x, y) >= 0 and kind + time + span + x + y < 4 * EXACT) then return false end
    record.states[kind] = {time, span, x, y}
  end
  return record.ban >= 0 and record.ban < EXACT and record
end

-- A key outlasts its state by a second, for a waiter that is late; and by an hour under a caller's
-- time, which need not keep pace with Redis's.
local function lifetime_ms(record, left)
  return floor(left / 1000) + (record.on_clock and 1000 or 3600000)
end

local function write_record(key, record)
  local blob, left = pack('<c2d', 'P1', record.ban), record.ban - record.now
  for kind, state in pairs(record.states) do
    local lasts = state[1] - record.now + state[2]
    if lasts > 0 or state[2] == 0 and lasts == 0 and state[3] > 0 then
      blob, left = blob .. pack('<ddddd', kind, state[1], state[2], state[3], state[4]), max(left, lasts, 1)
    end
  end
  if left > 0 then
    redis.call('SET', key, blob, 'PX', lifetime_ms(record, left))
  else
    redis.call('DEL', key)
  end
end

local function put(check, state)
  check.record.states[check.kind] = state
  check.record.changed = true
end

-- Each algorithm has:
--   view(check, state, now)  sets the check's a, b, c and d to its use as of now, and returns whether
--                            the cost fits; nil for a foreign value
--   spend, refund(check, now)
local algorithms = {}

algorithms[NOTHING] = {view = function() return true end, spend = function() end, refund = function() end}

-- The state is {when it was written, the time to fill, and x / y of a microsecond more, y = count}.
-- The check has its cost, what it tolerates and the deepest debt in the same form.
local function keep_bucket(check, now, span, part)
  if part >= check.count then span, part = span + 1, part - check.count end
  if part < 0 then span, part = span - 1, part + check.count end
  if span < 0 then span, part = 0, 0 end
  if span > check.most or span == check.most and part > check.most_part then
    span, part = check.most, check.most_part
  end
  check.a, check.b = span, part
  put(check, {now, span, part, check.count})
end

algorithms[BUCKET] = {
  view = function(check, state, now)
    if not state then return true end
    local span, part = state[2], state[3]
    if state[4] ~= check.count then -- The new count applies from the last use.
      local rest
      span, rest = muldiv(span, state[4], check.count)
      rest, part = muldiv(1, rest + part, check.count)
      span, check.converted = min(span + rest, check.most), true
    end
    check.c, check.d = span - (now - state[1]), part -- below 0 once it is full
    if check.c >= 0 then check.a, check.b = check.c, part end
    return check.a < check.tolerated or check.a == check.tolerated and check.b <= check.tolerated_part
  end,
  spend = function(check, now, due)
    local span, part = check.a, check.b
    if due >= 0 and check.c < 0 then -- A waiter counts from when it was due, at most a token back.
      local token = floor(check.period / check.count)
      local late = max(min(now - due, token), 0)
      span = -late
      if check.c >= span or check.c == span - 1 and late < token then span, part = check.c, check.d end
    end
    keep_bucket(check, now, span + check.cost, part + check.cost_part)
  end,
  refund = function(check, now)
    local span = check.taken < 0 and check.cost or check.cost - (now - check.taken)
    if span >= 0 and check.taken <= now then
      keep_bucket(check, now, check.a - span, check.b - check.cost_part)
    end
  end,
}

-- The state is {the window's start, one or two periods, its use, the previous window's}. Both
-- algorithms view it as a = the window's end, b = its use, c = the previous window's.
local function keep_window(check)
  local span = check.algorithm == COUNTER and 2 * check.period or check.period
  put(check, check.b + check.c > 0 and {check.a - check.period, span, check.b, check.c} or nil)
end

algorithms[WINDOW] = {
  view = function(check, state, now)
    local period = check.period
    check.a = now - math.fmod(now, period) + period
    if state and state[1] + period >= check.a then
      check.a, check.b, check.c = state[1] + period, state[3], state[4]
    elseif state and state[1] + state[2] == check.a then
      check.c = state[3]
    end
    local carried, rest = muldiv(check.c, min(check.a - now, period), period)
    return check.b + carried + min(rest, 1) <= check.tolerated
  end,
  spend = function(check)
    check.b = check.b + max(min(check.cost, check.most - check.b), 0)
    keep_window(check)
  end,
  refund = function(check)
    local ends = check.taken - math.fmod(check.taken, check.period) + check.period
    local cost = check.cost
    if check.taken < 0 or ends == check.a then
      cost, check.b = max(cost - check.b, 0), max(check.b - cost, 0)
    end
    if check.taken < 0 or ends + check.period == check.a then check.c = max(check.c - cost, 0) end
    keep_window(check)
  end,
}
algorithms[COUNTER] = algorithms[WINDOW]

-- The entries, each an expiry and a cost, are in a list. The state is {the newest one's time, the
-- period, their sum, the oldest one's expiry}, so most calls need not read the list.

-- Calls visit(expiry, cost, index) from `index` on, toward the newest if that is 0 or more and else
-- toward the oldest, until it returns true. Returns false for a foreign entry.
local function walk(list, index, visit)
  local step, size = index < 0 and -1 or 1, 4
  repeat
    local far = index + step * (size - 1)
    local entries, wanted = redis.call('LRANGE', list, min(index, far), max(index, far)), size
    for i = step > 0 and 1 or #entries, step > 0 and #entries or 1, step do
      if #entries[i] ~= 16 then return false end
      local expiry, cost = unpack_from('<dd', entries[i])
      if visit(expiry, cost, index) then return true end
      index = index + step
    end
    size = min(size * 2, 512)
  until #entries < wanted
  return true
end

local function keep_log(check)
  put(check, check.a > 0 and {check.newest - check.period, check.period, check.a, check.oldest} or nil)
end

-- The time until at most `stay` of the log's use still counts.
local function log_wait(check, now, stay)
  local go, sum, found = check.a - stay, 0, check.newest
  if go <= 0 then return 0 end
  if go == 1 then return check.oldest - now end
  if stay > 0 then
    walk(check.list, go <= stay and check.expired or -1, function(expiry, cost)
      sum, found = sum + cost, expiry
      return go <= stay and sum >= go or go > stay and sum > stay
    end)
  end
  return max(found - now, 0)
end

algorithms[LOG] = {
  view = function(check, state, now, peeks)
    local kind = redis.call('TYPE', check.list).ok
    if kind ~= 'list' and kind ~= 'none' then return nil end
    check.expired, check.newest = 0, 0
    if state and kind == 'list' and state[1] + state[2] > now then
      check.a, check.oldest, check.newest = state[3], state[4], state[1] + state[2]
    end
    if check.a > 0 and check.oldest <= now then
      local sound = walk(check.list, 0, function(expiry, cost, index)
        check.oldest, check.expired = expiry, index
        if expiry > now then return true end
        check.a = check.a - cost
      end)
      if not sound or check.a ~= check.a then return nil end
      if check.oldest <= now or check.a < 0 then check.a = 0 end
      if not peeks then
        redis.call('LTRIM', check.list, check.expired, -1)
        check.expired = 0
        keep_log(check)
      end
    end
    return check.a <= check.tolerated
  end,
  spend = function(check, now)
    local cost = min(check.cost, check.most - check.a)
    if cost <= 0 then return end
    if check.a == 0 then
      redis.call('DEL', check.list)
      check.oldest, check.newest = now + check.period, 0
    end
    check.a, check.newest = check.a + cost, max(check.newest, now + check.period)
    redis.call('RPUSH', check.list, pack('<dd', check.newest, cost))
    redis.call('PEXPIRE', check.list, lifetime_ms(check.record, check.newest - now))
    keep_log(check)
  end,
  refund = function(check)
    local left, wanted, emptied = min(check.cost, check.a), check.taken + check.period, 0
    walk(check.list, -1, function(expiry, cost, index)
      if left == 0 or check.taken >= 0 and expiry < wanted then return true end
      if check.taken >= 0 and expiry > wanted then return false end
      local back = min(left, cost)
      left, check.a, emptied = left - back, check.a - back, emptied + (back == cost and 1 or 0)
      redis.call('LSET', check.list, index, back == cost and '' or pack('<dd', expiry, cost - back))
    end)
    if emptied > 0 then redis.call('LREM', check.list, -emptied, '') end
    walk(check.list, 0, function(expiry) check.oldest = expiry return true end)
    walk(check.list, -1, function(expiry) check.newest = expiry return true end)
    keep_log(check)
  end,
}

local function ban(check, now, span)
  if now + span > check.record.ban then
    check.record.ban, check.record.changed, check.flags = now + span, true, BAN_STARTED
  end
end

local function reset(check, now)
  local record = check.record
  local state = record.states[check.kind]
  if check.was_banned or state and state[1] + state[2] > now then check.flags = FOUND end
  if check.list then redis.call('DEL', check.list) end
  record.ban, check.a, check.b, check.c = 0, 0, 0, 0
  put(check, nil)
  if check.algorithm ~= LOG then algorithms[check.algorithm].view(check, nil, now) end
end

local function apply(operation, check, now, due, passed)
  local algorithm = algorithms[check.algorithm]
  if passed or operation == CHARGE then
    if check.cost + check.cost_part > 0 then algorithm.spend(check, now, due) end
  elseif operation == TAKE or operation == WAIT then
    if check.converted then keep_bucket(check, now, check.a, check.b) end
    if operation == TAKE and check.ban > 0 and not check.fits and not check.was_banned then
      ban(check, now, check.ban)
    end
  elseif operation == REFUND then
    algorithm.refund(check, now)
  elseif operation == BAN then
    ban(check, now, check.ban)
  elseif operation == RESET then
    reset(check, now)
  end
end

local function report(check, now, asks)
  local banned = max(check.record.ban - now, 0)
  if check.algorithm == LOG then
    local remaining = banned > 0 and 0 or max(check.count - check.a, 0)
    check.b = log_wait(check, now, asks and check.tolerated or check.count)
    check.c = log_wait(check, now, max(check.count - remaining - 1, 0))
    check.d = log_wait(check, now, 0)
  end
  if check.algorithm == BUCKET then check.c, check.d = 0, 0 end
  return pack('<dddddd', banned, check.flags, check.a, check.b, check.c, check.d)
end

local clock = redis.call('TIME')
clock = clock[1] * 1000000 + clock[2]
local next_key = 1

local function read_check(argument, at)
  local algorithm, period, count, cost, cost_part, tolerated, tolerated_part, most, most_part, span, taken =
    unpack_from('<ddddddddddd', argument, at)
  local key, list = KEYS[next_key], algorithm == LOG and KEYS[next_key + 1]
  next_key = next_key + (list and 2 or 1)
  if records[key] == nil then records[key] = read_record(key) end
  return {
    record = records[key], list = list, algorithm = algorithm, kind = period + algorithm,
    period = period, count = count, cost = cost, cost_part = cost_part, tolerated = tolerated,
    tolerated_part = tolerated_part, most = most, most_part = most_part, ban = span, taken = taken,
    flags = 0, a = 0, b = 0, c = 0, d = 0, fits = false, was_banned = false,
  }
end

-- Returns the time, whether a take passed, and each check's report; or 0 for a foreign value.
local function decide(argument)
  local operation, given, due = unpack_from('<ddd', argument)
  local now, checks = given < 0 and clock or given, {}
  local passed = operation == TAKE or operation == WAIT
  for at = 25, #argument, 88 do checks[#checks + 1] = read_check(argument, at) end
  for i = 1, #checks do
    local check = checks[i]
    local record = check.record
    if not record then return 0 end
    check.fits = algorithms[check.algorithm].view(check, record.states[check.kind], now, operation == PEEK)
    if check.fits == nil then return 0 end
    if operation ~= PEEK then record.now, record.on_clock = now, given < 0 end
    check.was_banned = record.ban > now
    passed = passed and check.fits and not check.was_banned
  end
  for i = 1, #checks do apply(operation, checks[i], now, due, passed) end
  local asks = operation == PEEK or (operation == TAKE or operation == WAIT) and not passed
  local reply = pack('<dd', now, passed and 1 or 0)
  for i = 1, #checks do reply = reply .. report(checks[i], now, asks) end
  return reply
end

local replies = {}
for i = 1, #ARGV do replies[i] = decide(ARGV[i]) end
for key, record in pairs(records) do
  if record and record.changed then write_record(key, record) end
end
return replies
