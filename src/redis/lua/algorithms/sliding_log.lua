-- The sliding log. Its entries are in a Redis list, the check's extra key, oldest first. Each has
-- its expiry and the running total of the costs so far, so any entry is found by binary search.
-- The state summarises the list, so most calls need no search.
--
--   state    since: the newest entry's time   span: the period
--            value1: the sum of the costs   value2: the oldest entry's expiry
--   check    used: the sum of the costs that still count   total: the newest running total
--            oldest_expiry, newest_expiry: these mean nothing while `used` is 0
--   report   the use, and the waits until the cost fits, until there is more room, and until
--            the log is empty
local SLIDING_LOG = 2

algorithm_makers[SLIDING_LOG] = function()
  local ENTRY_FORMAT, ENTRY_SIZE = '<dd', 16
  local TOTAL_MODULUS = 2 ^ 50 -- A running total wraps round here, far above any log's use.
  local PAST_END = EXACT_LIMIT -- the expiry that read_entry gives where there is no entry

  -- Returns an entry's expiry, and the sum of the costs of the entries after it.
  local function read_entry(check, index)
    local bytes = call('LINDEX', check.extra_key, index)
    if not bytes or #bytes ~= ENTRY_SIZE then return PAST_END, 0 end
    local expiry, total = unpack_from(ENTRY_FORMAT, bytes)
    return expiry, (check.total - total) % TOTAL_MODULUS
  end

  local function write_entry(check, index, expiry, total)
    call('LSET', check.extra_key, index, pack(ENTRY_FORMAT, expiry, total % TOTAL_MODULUS))
  end

  -- The index of the first entry that expires after `time` and is followed by at most `max_newer`
  -- of cost. The list's length is unknown, so the search doubles its step until it overshoots.
  local function find_entry(check, time, max_newer)
    local low, high, step = 0, nil, 1
    while low ~= high do
      local index = high and floor((low + high) / 2) or low + step - 1
      local expiry, newer = read_entry(check, index)
      if expiry > time and newer <= max_newer or expiry == PAST_END then
        high = index
      else
        low, step = index + 1, step * 2
      end
    end
    return low
  end

  local function save(check)
    local used, period = check.used, check.period
    save_state(check, used > 0 and check.newest_expiry - period, period, used, check.oldest_expiry)
  end

  local function load(check, newest_time, period, used, oldest_expiry, read_only)
    check.used = 0
    local newest = try('LINDEX', check.extra_key, -1)
    if not newest then
      check.total = 0
      return true
    end
    if type(newest) ~= 'string' or #newest ~= ENTRY_SIZE then return nil end
    local _, total = unpack_from(ENTRY_FORMAT, newest)
    check.total = total
    if newest_time and newest_time + period > now then
      check.used, check.oldest_expiry, check.newest_expiry = used, oldest_expiry, newest_time + period
    end
    if check.used > 0 and oldest_expiry <= now then -- Some of the entries have expired.
      local first = find_entry(check, now, EXACT_LIMIT)
      check.oldest_expiry = read_entry(check, first)
      if first > 0 then _, check.used = read_entry(check, first - 1) end
      if not (check.used == 0 or check.used > 0 and check.oldest_expiry < PAST_END) then return nil end
      if not read_only then
        call('LTRIM', check.extra_key, first, -1)
        save(check)
      end
    end
    return check.used <= check.tolerated
  end

  local function spend(check, _, spent_at)
    local cost, expiry = min(check.cost, check.usage_max - check.used), (spent_at or now) + check.period
    if cost <= 0 or expiry <= now then return end
    if check.used == 0 then
      call('DEL', check.extra_key)
      check.oldest_expiry, check.newest_expiry, check.total = expiry, 0, 0
    end
    check.used, check.total = check.used + cost, (check.total + cost) % TOTAL_MODULUS
    if expiry > check.newest_expiry then
      check.newest_expiry = expiry
      call('RPUSH', check.extra_key, pack(ENTRY_FORMAT, expiry, check.total))
    else
      write_entry(check, -1, check.newest_expiry, check.total)
    end
    call('PEXPIRE', check.extra_key, ttl_ms(check.newest_expiry - now))
    save(check)
  end

  -- Takes the cost off the newest entries, and returns how much that was.
  local function refund_most_recent(check)
    local refunded = min(check.cost, check.used)
    local index = find_entry(check, 0, refunded)
    local expiry = read_entry(check, index)
    if refunded == check.used or expiry == PAST_END then return refunded end
    write_entry(check, index, expiry, check.total - refunded)
    call('LTRIM', check.extra_key, 0, index)
    return refunded
  end

  -- Takes the cost off the entry made at `taken_at`, and returns how much that was.
  local function refund_take(check)
    local first = find_entry(check, check.taken_at + check.period - 1, EXACT_LIMIT)
    local index, expiry, newer = first, read_entry(check, first)
    if expiry ~= check.taken_at + check.period then return 0 end
    local entry_cost = (first > 0 and select(2, read_entry(check, first - 1)) or check.used) - newer
    local refunded = min(check.cost, entry_cost)
    while expiry ~= PAST_END do
      write_entry(check, index, expiry, check.total - newer - refunded)
      index, expiry, newer = index + 1, read_entry(check, index + 1)
    end
    if refunded == entry_cost then -- Redis removes a list's element only by value.
      call('LSET', check.extra_key, first, '')
      call('LREM', check.extra_key, -1, '')
    end
    return refunded
  end

  local function refund(check)
    if check.used == 0 then return end
    local refunded = check.taken_at < 0 and refund_most_recent(check) or refund_take(check)
    check.used, check.total = check.used - refunded, (check.total - refunded) % TOTAL_MODULUS
    check.oldest_expiry = read_entry(check, 0)
    check.newest_expiry = read_entry(check, -1)
    if check.used == 0 then call('DEL', check.extra_key) end
    save(check)
  end

  -- The time until the use has fallen to `target` or less.
  local function wait_until_use(check, target)
    if check.used <= target then return 0 end
    local expiry = check.used == target + 1 and check.oldest_expiry
      or target == 0 and check.newest_expiry
      or read_entry(check, find_entry(check, now, target))
    return max(min(expiry, check.newest_expiry) - now, 0)
  end

  local function report(check, reports_wait, is_banned)
    local count = check.count
    local remaining = is_banned and 0 or max(count - check.used, 0)
    return check.used,
      wait_until_use(check, reports_wait and check.tolerated or count),
      wait_until_use(check, max(count - remaining - 1, 0)),
      wait_until_use(check, 0)
  end

  return {load = load, spend = spend, refund = refund, report = report, has_extra_key = true}
end
