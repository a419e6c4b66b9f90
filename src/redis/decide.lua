#!lua
-- Decides groups of checks. Each ARGV is one group, and takes its keys from KEYS in turn: for each
-- check the record of its name and key and then, for a sliding log, the list of its entries.
-- script.c writes the arguments and reads the replies, and does all the arithmetic that it can.
--
-- Numbers are doubles, so times are microseconds and every value stays a whole number below 2^53.
-- The first line makes Redis refuse the whole call on a replica or when it is out of memory.

local TAKE, PEEK, CHARGE, REFUND, BAN, RESET, WAIT, UNDO = 0, 1, 2, 3, 5, 6, 7, 8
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

-- A state from the future was written before Redis's clock was set back, and how much time has
-- passed since is unknown. It is waited for if that at most doubles the wait, or adds a second.
local function is_too_far_ahead(time, span)
  return on_clock and time - now > max(span, 1000000)
end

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
    if kind == check.kind and (time <= now or not is_too_far_ahead(time, span)) then
      check.time, check.span, check.x, check.y = time, span, x, y
    end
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
    left = max(left, time - now + span + 1 + check.lingers)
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
--   spend   counts the cost; from the check's `taken` if it has one, as local-first mode's charges do
--   refund
local algorithms = {}

algorithms[NOTHING] = {view = function() return true end, spend = function() end, refund = function() end}

-- The state is (when it was written, the time to fill, and x / y of a microsecond more, y = count).
-- The check has its cost, what it tolerates and the deepest debt in the same form.
local function keep_bucket(check, span, part)
  if part >= check.count then span, part = span + 1, part - check.count end
  if part < 0 then span, part = span - 1, part + check.count end
  if span < 0 then -- It is full, but another node's charge may yet need to know since when.
    check.a, check.b = 0, 0
    return put(check, check.lingers > 0 and now + span, 0, part, check.count)
  end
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
    elseif check.taken >= 0 then
      span, part, check.lingers = min(check.taken - now, 0), 0, 2 * max(now - check.taken, 1)
      if check.time and check.c >= span then span, part = check.c, check.d end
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
    local start = check.a - check.period
    if check.taken < 0 or check.taken >= start then
      check.b = check.b + max(min(check.cost, check.most - check.b), 0)
    elseif check.algorithm == COUNTER and check.taken >= start - check.period then
      check.c = check.c + max(min(check.cost, check.most - check.c), 0)
    end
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

-- The entries are in a list, each with its expiry and the running total of the costs, so that any
-- question is a binary search. The state is (the newest one's time, the period, their sum, the
-- oldest one's expiry), so most calls need no search.
local TOTALS = 2 ^ 50 -- a total wraps round here, far above any sum

-- An entry's expiry and the sum of the newer ones' costs. Past the end, the expiry is EXACT.
local function entry(check, index)
  local bytes = call('LINDEX', check.list, index)
  if not bytes or #bytes ~= 16 then return EXACT, 0 end
  local expiry, total = unpack_from('<dd', bytes)
  return expiry, (check.total - total) % TOTALS
end

local function set_entry(check, index, expiry, total)
  call('LSET', check.list, index, pack('<dd', expiry, total % TOTALS))
end

-- The index of the first entry that outlasts `time` and has at most `sum` after it.
local function find(check, time, sum)
  local low, high, step = 0, nil, 1
  while low ~= high do
    local index = high and floor((low + high) / 2) or low + step - 1
    local expiry, newer = entry(check, index)
    if expiry > time and newer <= sum or expiry == EXACT then high = index else low, step = index + 1, step * 2 end
  end
  return low
end

local function keep_log(check)
  put(check, check.a > 0 and check.newest - check.period, check.period, check.a, check.oldest)
end

-- The time until at most `stay` of the log's use still counts.
local function log_wait(check, stay)
  if check.a <= stay then return 0 end
  local expiry = check.a == stay + 1 and check.oldest or stay == 0 and check.newest or entry(check, find(check, now, stay))
  return max(min(expiry, check.newest) - now, 0)
end

-- These two return how much they gave back.
local function refund_newest(check)
  local back = min(check.cost, check.a)
  local index = find(check, 0, back)
  local expiry = entry(check, index)
  if back == check.a or expiry == EXACT then return back end
  set_entry(check, index, expiry, check.total - back)
  call('LTRIM', check.list, 0, index)
  return back
end

local function refund_take(check)
  local first = find(check, check.taken + check.period - 1, EXACT)
  local index, expiry, newer = first, entry(check, first)
  if expiry ~= check.taken + check.period then return 0 end
  local cost = (first > 0 and select(2, entry(check, first - 1)) or check.a) - newer
  local back = min(check.cost, cost)
  while expiry ~= EXACT do
    set_entry(check, index, expiry, check.total - newer - back)
    index, expiry, newer = index + 1, entry(check, index + 1)
  end
  if back == cost then
    call('LSET', check.list, first, '')
    call('LREM', check.list, -1, '')
  end
  return back
end

algorithms[LOG] = {
  view = function(check, peeks)
    local last = try('LINDEX', check.list, -1)
    if last and (type(last) ~= 'string' or #last ~= 16) then return nil end
    check.total = last and unpack_from('<d', last, 9) or 0
    if last and check.time and check.time + check.span > now then
      check.a, check.oldest, check.newest = check.x, check.y, check.time + check.span
    end
    if check.a > 0 and check.oldest <= now then
      local first = find(check, now, EXACT)
      check.oldest = entry(check, first)
      if first > 0 then check.a = select(2, entry(check, first - 1)) end
      if not (check.a >= 0 and (check.a == 0 or check.oldest < EXACT)) then return nil end
      if not peeks then
        call('LTRIM', check.list, first, -1)
        keep_log(check)
      end
    end
    return check.a <= check.tolerated
  end,
  spend = function(check)
    local cost, expiry = min(check.cost, check.most - check.a), now + check.period
    if cost <= 0 then return end
    if check.a == 0 then
      call('DEL', check.list)
      check.oldest, check.newest, check.total = expiry, 0, 0
    end
    check.a, check.total = check.a + cost, (check.total + cost) % TOTALS
    if expiry > check.newest then
      check.newest = expiry
      call('RPUSH', check.list, pack('<dd', expiry, check.total))
    else
      set_entry(check, -1, check.newest, check.total)
    end
    call('PEXPIRE', check.list, lifetime(check.newest - now))
    keep_log(check)
  end,
  refund = function(check)
    if check.a == 0 then return end
    local back = check.taken < 0 and refund_newest(check) or refund_take(check)
    check.a, check.total = check.a - back, (check.total - back) % TOTALS
    check.oldest, check.newest = entry(check, 0), (entry(check, -1))
    if check.a == 0 then call('DEL', check.list) end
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
  elseif operation == REFUND or operation == UNDO then
    if operation == UNDO then check.taken = min(check.taken, now) end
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
  check.kind, check.converted, check.lingers = check.period + check.algorithm, false, 0
  check.flags, check.a, check.b, check.c, check.d = 0, 0, 0, 0, 0
  return check
end

-- Reads the check's state and views it. Returns the key that has a foreign value, if one does. A
-- reset removes such a value instead.
local function load_check(check, operation)
  if not read_record(check, check.key) then
    if operation ~= RESET then return check.key end
    records[check.key], lifetimes[check.key] = NO_RECORD, false
    check.banned_until, check.time, check.flags = 0, false, FOUND
  end
  check.fits = algorithms[check.algorithm].view(check, operation == PEEK)
  if check.fits ~= nil then return end
  if operation ~= RESET then return check.list end
  check.flags = FOUND
end

-- Returns each check's report, or a list of one key that has a foreign value.
local function decide(argument)
  local operation, given, due = unpack_from('<ddd', argument)
  local takes = operation == TAKE or operation == WAIT
  local passed = takes
  on_clock, check_count = given < 0, (#argument - 24) / 88
  now = on_clock and clock or given
  for i = 1, check_count do checks[i] = read_check(argument, i * 88 - 63, checks[i] or {}) end
  for i = 1, check_count do
    local check = checks[i]
    local foreign = load_check(check, operation)
    if foreign then return {foreign} end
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
    if not (time >= 0 and time <= now and fill >= 0 and x >= 0 and x < y) then return end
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
