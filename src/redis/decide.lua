#!lua
-- Decides groups of checks. Each ARGV is one group, and takes its keys from KEYS in turn: for each
-- check the record of its name and key and then, for a sliding log, the list of its entries.
-- script.c writes the arguments and reads the replies, and does all the arithmetic that it can.
--
-- Numbers are doubles, so times are microseconds and every value stays a whole number below 2^53.
-- The first line makes Redis refuse the whole call on a replica or when it is out of memory.

local TAKE, PEEK, CHARGE, REFUND, BAN, RESET, WAIT = 0, 1, 2, 3, 5, 6, 7
local BUCKET, WINDOW, LOG, COUNTER, NOTHING = 0, 1, 2, 3, 4
local PASSED, BAN_STARTED, FOUND = 1, 2, 4
local EXACT = 2 ^ 53
local pack, unpack_from, floor, min, max = struct.pack, struct.unpack, math.floor, math.min, math.max
local call, try, format, type, next = redis.call, redis.pcall, string.format, type, next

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

-- A record is "P1", the end of a ban, and a state for each algorithm and period: its kind, and then
-- time, span, x and y. A state is the same as a new key's from time + span on.
--
-- Making tables and strings is most of a script's cost, so a record stays a string, and each check
-- copies out only its own state. `records` has those of this call, which are written at its end.
local NO_RECORD = pack('<c2d', 'P1', 0)
local records, lifetimes = {}, {}
local now, on_clock -- of the group that is being decided

-- Sets the check's state, if it has one. False for a foreign value.
local function read_record(check, key)
  local record = records[key] or try('GET', key)
  if not record then
    records[key], check.banned_until, check.time = NO_RECORD, 0, false
    return true
  end
  if type(record) ~= 'string' or #record % 40 ~= 10 then return false end
  local magic, banned_until = unpack_from('<c2d', record)
  if magic ~= 'P1' or not (banned_until >= 0 and banned_until < EXACT) then return false end
  records[key], check.banned_until, check.time = record, banned_until, false
  for at = 11, #record, 40 do
    local kind, time, span, x, y = unpack_from('<ddddd', record, at)
    if not (time >= 0 and span >= 0 and x >= 0 and y >= 0 and time + span + x + y < 4 * EXACT) then return false end
    if kind == check.kind then check.time, check.span, check.x, check.y = time, span, x, y end
  end
  return true
end

-- A key outlasts its state by a second, for a waiter that is late; and by an hour under a caller's
-- time, which need not keep pace with Redis's.
local function lifetime(left)
  return format('%d', left / 1000 + (on_clock and 1000 or 3600000))
end

-- Writes the check's ban and its state, which has no time if it is a new key's. Other states that
-- have expired are dropped.
local function put(check, time, span, x, y)
  local key, banned_until = check.key, check.banned_until
  local old, left, record = records[key], banned_until - now, nil
  if time then
    record = pack('<c2dddddd', 'P1', banned_until, check.kind, time, span, x, y)
    if time - now + span >= left then left = time - now + span + 1 end
  else
    record = pack('<c2d', 'P1', banned_until)
  end
  for at = 11, #old, 40 do
    local kind, since, lasting = unpack_from('<ddd', old, at)
    if kind ~= check.kind and since - now + lasting >= 0 then
      record, left = record .. string.sub(old, at, at + 39), max(left, since - now + lasting + 1)
    end
  end
  check.time, check.span, check.x, check.y = time, span, x, y
  records[key], lifetimes[key] = record, left > 0 and lifetime(left)
end

-- Each algorithm has:
--   view    sets the check's a, b, c and d to its use as of now, and returns whether the cost fits;
--           nil for a foreign value
--   spend, refund
local algorithms = {}

algorithms[NOTHING] = {view = function() return true end, spend = function() end, refund = function() end}

-- The state is (when it was written, the time to fill, and x / y of a microsecond more, y = count).
-- The check has its cost, what it tolerates and the deepest debt in the same form.
local function keep_bucket(check, span, part)
  if part >= check.count then span, part = span + 1, part - check.count end
  if part < 0 then span, part = span - 1, part + check.count end
  if span < 0 then span, part = 0, 0 end
  if span > check.most or span == check.most and part > check.most_part then
    span, part = check.most, check.most_part
  end
  check.a, check.b = span, part
  put(check, span + part > 0 and now, span, part, check.count)
end

algorithms[BUCKET] = {
  view = function(check)
    if not check.time then return true end
    local span, part = check.span, check.x
    if check.y ~= check.count then -- The new count applies from the last use.
      local rest
      span, rest = muldiv(span, check.y, check.count)
      rest, part = muldiv(1, rest + part, check.count)
      span, check.converted = min(span + rest, check.most), true
    end
    check.c, check.d = span - (now - check.time), part -- below 0 once it is full
    if check.c >= 0 then check.a, check.b = check.c, part end
    return check.a < check.tolerated or check.a == check.tolerated and check.b <= check.tolerated_part
  end,
  spend = function(check, due)
    local span, part = check.a, check.b
    if due >= 0 and check.c < 0 then -- A waiter counts from when it was due, at most a token back.
      local token = floor(check.period / check.count)
      local late = max(min(now - due, token), 0)
      span = -late
      if check.c >= span or check.c == span - 1 and late < token then span, part = check.c, check.d end
    end
    keep_bucket(check, span + check.cost, part + check.cost_part)
  end,
  refund = function(check)
    local span = check.taken < 0 and check.cost or check.cost - (now - check.taken)
    if span >= 0 and check.taken <= now then
      keep_bucket(check, check.a - span, check.b - check.cost_part)
    end
  end,
}

-- The state is (the window's start, one or two periods, its use, the previous window's). Both
-- algorithms view it as a = the window's end, b = its use, c = the previous window's.
local function keep_window(check)
  local span = check.algorithm == COUNTER and 2 * check.period or check.period
  put(check, check.b + check.c > 0 and check.a - check.period, span, check.b, check.c)
end

algorithms[WINDOW] = {
  view = function(check)
    local period = check.period
    check.a = now - math.fmod(now, period) + period
    if check.time and check.time + period >= check.a then
      check.a, check.b, check.c = check.time + period, check.x, check.y
    elseif check.time and check.time + check.span == check.a then
      check.c = check.x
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

-- The entries, each an expiry and a cost, are in a list. The state is (the newest one's time, the
-- period, their sum, the oldest one's expiry), so most calls need not read the list.

-- Calls visit(expiry, cost, index) from `index` on, toward the newest if that is 0 or more and else
-- toward the oldest, until it returns true. Returns false for a foreign entry.
local function walk(list, index, visit)
  local step, size = index < 0 and -1 or 1, 4
  repeat
    local far = index + step * (size - 1)
    local entries, wanted = call('LRANGE', list, min(index, far), max(index, far)), size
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
  put(check, check.a > 0 and check.newest - check.period, check.period, check.a, check.oldest)
end

-- The time until at most `stay` of the log's use still counts.
local function log_wait(check, stay)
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
  view = function(check, peeks)
    local kind = call('TYPE', check.list).ok
    if kind ~= 'list' and kind ~= 'none' then return nil end
    check.expired, check.newest = 0, 0
    if check.time and kind == 'list' and check.time + check.span > now then
      check.a, check.oldest, check.newest = check.x, check.y, check.time + check.span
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
        call('LTRIM', check.list, check.expired, -1)
        check.expired = 0
        keep_log(check)
      end
    end
    return check.a <= check.tolerated
  end,
  spend = function(check)
    local cost = min(check.cost, check.most - check.a)
    if cost <= 0 then return end
    if check.a == 0 then
      call('DEL', check.list)
      check.oldest, check.newest = now + check.period, 0
    end
    check.a, check.newest = check.a + cost, max(check.newest, now + check.period)
    call('RPUSH', check.list, pack('<dd', check.newest, cost))
    call('PEXPIRE', check.list, lifetime(check.newest - now))
    keep_log(check)
  end,
  refund = function(check)
    local left, wanted, emptied = min(check.cost, check.a), check.taken + check.period, 0
    walk(check.list, -1, function(expiry, cost, index)
      if left == 0 or check.taken >= 0 and expiry < wanted then return true end
      if check.taken >= 0 and expiry > wanted then return false end
      local back = min(left, cost)
      left, check.a, emptied = left - back, check.a - back, emptied + (back == cost and 1 or 0)
      call('LSET', check.list, index, back == cost and '' or pack('<dd', expiry, cost - back))
    end)
    if emptied > 0 then call('LREM', check.list, -emptied, '') end
    walk(check.list, 0, function(expiry) check.oldest = expiry return true end)
    walk(check.list, -1, function(expiry) check.newest = expiry return true end)
    keep_log(check)
  end,
}

-- The checks of the group in hand. Their tables are used again for the next.
local checks, check_count = {}, 0

-- A ban belongs to the record, which other checks of the group may share.
local function set_ban(check, banned_until)
  for i = 1, check_count do
    if checks[i].key == check.key then checks[i].banned_until = banned_until end
  end
end

local function ban(check)
  if now + check.ban > check.banned_until then
    set_ban(check, now + check.ban)
    check.flags = BAN_STARTED
    put(check, check.time, check.span, check.x, check.y)
  end
end

local function reset(check)
  if check.was_banned or check.time and check.time + check.span > now then check.flags = FOUND end
  if check.list then call('DEL', check.list) end
  set_ban(check, 0)
  put(check, false)
  check.a, check.b, check.c = 0, 0, 0
  algorithms[check.algorithm].view(check)
end

local function apply(operation, check, due, passed)
  if passed or operation == CHARGE then
    if check.cost + check.cost_part > 0 then algorithms[check.algorithm].spend(check, due) end
  elseif operation == TAKE or operation == WAIT then
    if check.converted then keep_bucket(check, check.a, check.b) end
    if operation == TAKE and check.ban > 0 and not check.fits and not check.was_banned then ban(check) end
  elseif operation == REFUND then
    algorithms[check.algorithm].refund(check)
  elseif operation == BAN then
    ban(check)
  elseif operation == RESET then
    reset(check)
  end
end

local function report(check, passed, asks)
  local banned = check.banned_until > now and check.banned_until - now or 0
  local b, c, d = check.b, check.algorithm == COUNTER and check.c or 0, 0
  if check.algorithm == LOG then
    local remaining = banned > 0 and 0 or max(check.count - check.a, 0)
    b = log_wait(check, asks and check.tolerated or check.count)
    c, d = log_wait(check, max(check.count - remaining - 1, 0)), log_wait(check, 0)
  end
  return pack('<ddddddd', now, banned, check.flags + (passed and PASSED or 0), check.a, b, c, d)
end

local clock = call('TIME')
clock = clock[1] * 1000000 + clock[2]
local KEYS, next_key = KEYS, 1

local function read_check(argument, at, check)
  check.algorithm, check.period, check.count, check.cost, check.cost_part, check.tolerated,
    check.tolerated_part, check.most, check.most_part, check.ban, check.taken = unpack_from('<ddddddddddd', argument, at)
  check.key, check.list = KEYS[next_key], check.algorithm == LOG and KEYS[next_key + 1]
  next_key = next_key + (check.list and 2 or 1)
  check.kind, check.converted = check.period + check.algorithm, false
  check.flags, check.a, check.b, check.c, check.d = 0, 0, 0, 0, 0
  return check
end

-- Returns each check's report, or 0 for a foreign value.
local function decide(argument)
  local operation, given, due = unpack_from('<ddd', argument)
  local takes = operation == TAKE or operation == WAIT
  local passed = takes
  on_clock, check_count = given < 0, (#argument - 24) / 88
  now = on_clock and clock or given
  for i = 1, check_count do checks[i] = read_check(argument, i * 88 - 63, checks[i] or {}) end
  for i = 1, check_count do
    local check = checks[i]
    if not read_record(check, check.key) then return 0 end
    check.fits = algorithms[check.algorithm].view(check, operation == PEEK)
    if check.fits == nil then return 0 end
    check.was_banned = check.banned_until > now
    passed = passed and check.fits and not check.was_banned
  end
  for i = 1, check_count do apply(operation, checks[i], due, passed) end
  local asks = operation == PEEK or takes and not passed
  local reply = report(checks[1], passed, asks)
  for i = 2, check_count do reply = reply .. report(checks[i], passed, asks) end
  return reply
end

-- The commonest group, without the tables: one take that a token bucket allows, for a key that has
-- no other state. Returns nothing for any other group.
local function short_cut(argument)
  if #argument ~= 112 then return end
  local operation, given, _, algorithm, period, count, cost, cost_part, tolerated, tolerated_part =
    unpack_from('<dddddddddd', argument)
  if operation ~= TAKE or algorithm ~= BUCKET or cost + cost_part == 0 then return end
  local key, span, part = KEYS[next_key], 0, 0
  local record = records[key] or try('GET', key) or NO_RECORD
  on_clock, records[key] = given < 0, record
  now = on_clock and clock or given
  if record ~= NO_RECORD then
    if type(record) ~= 'string' or #record ~= 50 then return end
    local magic, banned_until, kind, time, fill, x, y = unpack_from('<c2dddddd', record)
    if magic ~= 'P1' or banned_until ~= 0 or kind ~= period or y ~= count then return end
    if not (time >= 0 and fill >= 0 and x >= 0 and x < y) then return end
    if fill >= now - time then span, part = fill - (now - time), x end
  end
  if span > tolerated or span == tolerated and part > tolerated_part then return end
  span, part, next_key = span + cost, part + cost_part, next_key + 1
  if part >= count then span, part = span + 1, part - count end
  records[key], lifetimes[key] = pack('<c2dddddd', 'P1', 0, period, now, span, part, count), lifetime(span + 1)
  return pack('<ddddddd', now, 0, PASSED, span, part, 0, 0)
end

local replies, ARGV = {}, ARGV
for i = 1, #ARGV do replies[i] = short_cut(ARGV[i]) or decide(ARGV[i]) end
for key, milliseconds in next, lifetimes do
  if milliseconds then call('SET', key, records[key], 'PX', milliseconds) else call('DEL', key) end
end
return replies
