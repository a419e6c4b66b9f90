-- What a machine does on its own account, and not for a caller. A task is a group of one check,
-- followed by numbers of its own; script_encoding.c lists them. Each function here takes the check,
-- the argument and where those numbers start. It returns the check's outcome. FLAG_FOUND says that
-- Redis lacked a quota's reset, or an unban.
local REPORT, REPORT_BAN, RESOLVE, ANNOUNCE, LABEL = 12, 13, 14, 15, 16

local function make_tasks()
  local edit = edits()

  local function save(check)
    save_state(check, check.since, check.span, check.value1, check.value2)
  end

  local function reload(check)
    check.algorithm.load(check, check.since, check.span, check.value1, check.value2)
  end

  -- Only a window can tell which of its use came after a reset.
  local function reset_late(check, reset_at)
    edit.set_reset_time(check, reset_at)
    if check.tag % 100 == FIXED_WINDOW and check.since and check.since > reset_at then return save(check) end
    if check.extra_key then call('DEL', check.extra_key) end
    save_state(check, false)
    reload(check)
  end

  local function change(check, apply, cost, fraction, taken_at, spent_at)
    if cost + fraction <= 0 then return end
    check.cost, check.cost_fraction, check.taken_at = cost, fraction, taken_at
    apply(check, -1, spent_at)
    reload(check)
  end

  -- A reset, and then the refunds and the use that followed it. The check's cost is that use.
  local function report(check, argument, at)
    local task, refund_fraction, refunded_at, previous, restores, has_base = {known = {}}
    task.reset_at, task.last_at, task.refunded, refund_fraction, refunded_at, previous, restores, has_base, at =
      unpack_from('<dddddddd', argument, at)
    task.restores = restores == 1
    while at < #argument do
      local segment = {is_base = has_base == 1 and #task.known == 0}
      segment.start, segment.last, segment.amount, at = unpack_from('<ddd', argument, at)
      task.known[#task.known + 1] = segment
    end
    if check.algorithm.has_history then return history().report(check, task) end

    local reset_at = task.reset_at + task.last_at > 0 and edit.reset_time(check) or 0
    if task.reset_at > reset_at then reset_late(check, task.reset_at) end
    if task.last_at <= reset_at then return 0 end
    local algorithm, cost, fraction, since = check.algorithm, check.cost, check.cost_fraction, check.taken_at
    change(check, previous > 0 and algorithm.spend or algorithm.refund, math.abs(previous), 0, since - check.period)
    change(check, algorithm.refund, task.refunded, refund_fraction, refunded_at)
    change(check, algorithm.spend, cost, fraction, since, min(task.last_at, now))
    return 0
  end

  -- Of a ban and an unban, the later stands. Returns 1 if this has started or lengthened a ban.
  local function report_ban(check, argument, at)
    local banned_until, banned_at, lifted_at = unpack_from('<ddd', argument, at)
    local own_banned_at, own_lifted_at = edit.ban_times(check)
    if lifted_at > own_lifted_at then check.flags = FLAG_FOUND end
    lifted_at = max(lifted_at, own_lifted_at)
    if own_banned_at <= lifted_at then check.banned_until, own_banned_at = 0, 0 end
    local bans = banned_at > lifted_at and banned_until > max(check.banned_until, now)
    if bans then check.banned_until, own_banned_at = banned_until, max(own_banned_at, banned_at) end
    edit.forget_past_bans(check, lifted_at)
    edit.set_ban_times(check, own_banned_at, lifted_at)
    save(check)
    return bans and 1 or 0
  end

  -- Returns when a group of an earlier call had its effect, or 0 if it had none and now never will.
  -- The receipt is the next key. A later call replaces it only after its caller has had the reply.
  local function resolve(_, argument, at)
    local sequence, group, kept_seconds = unpack_from('<ddd', argument, at)
    local key = KEYS[next_key - 1]
    local stored, stored_sequence, ran_at = call('GET', key), 0, 0
    if stored and #stored >= RECEIPT_SIZE then stored_sequence, ran_at = unpack_from(RECEIPT_FORMAT, stored) end
    if stored_sequence > sequence then return now end
    if stored_sequence == sequence then
      return string.find(stored, string.char(group + 1), RECEIPT_SIZE + 1, true) and 0 or ran_at
    end
    call('SET', key, pack(RECEIPT_FORMAT, sequence, 0), 'EX', format('%d', kept_seconds))
    return 0
  end

  -- Appends a deliberate act to the list that heartbeat.lua reads, after its sequence number.
  local function announce(_, argument, at)
    local ACTS_MAX, key = 10000, KEYS[next_key - 1]
    local newest = try('LINDEX', key, -1)
    local is_ours = type(newest) == 'string' and #newest >= 8
    if newest and not is_ours then call('DEL', key) end
    call('RPUSH', key, pack('<d', is_ours and unpack_from('<d', newest) + 1 or now) .. string.sub(argument, at))
    call('LTRIM', key, -ACTS_MAX, -1)
    call('PEXPIRE', key, ttl_ms(ACT_KEPT))
    return 0
  end

  -- Lists a period in a meter's account, which is the next key. meter.c has the layout. A period
  -- that is there keeps its times, and the later of the two limits. Whichever of two periods comes
  -- first, the later one starts no earlier than the other has ended.
  local function label(_, argument, at)
    local PERIOD_FORMAT, PERIOD_SIZE, key = '<ddddddd', 56, KEYS[next_key - 1]
    local start, ends, next_end, kept_until, limit, limit_at, kind, opened_at, key_at =
      unpack_from(PERIOD_FORMAT .. 'd', argument, at)
    local name, old, others, last_kept = string.sub(argument, key_at), try('GET', key), '', 0
    local first = HEADER_SIZE + 2 + #name
    if type(old) ~= 'string' or string.sub(old, 1, 2) ~= 'M1' then old = '' end
    local known_start
    for i = first, #old - PERIOD_SIZE + 1, PERIOD_SIZE do
      local its_start, its_end, its_next, its_kept, its_limit, its_limit_at, its_kind = unpack_from(PERIOD_FORMAT, old, i)
      if its_end == ends and its_kind == kind then
        known_start, next_end, kept_until = its_start, its_next, its_kept
        if its_limit_at >= limit_at then limit, limit_at = its_limit, its_limit_at end
      elseif its_kept > now or #old - i < 14 * PERIOD_SIZE then
        if its_kind == kind and ends <= now and ends < its_end then its_start = max(its_start, ends) end
        if its_kind == kind and its_end <= opened_at and its_end < ends then start = max(start, its_end) end
        others = others .. pack(PERIOD_FORMAT, its_start, its_end, its_next, its_kept, its_limit, its_limit_at, its_kind)
        last_kept = max(last_kept, its_kept)
      end
    end
    call('SET', key, pack('<c2dB', 'M1', max(last_kept, kept_until), #name) .. name .. string.sub(others, -63 * PERIOD_SIZE)
      .. pack(PERIOD_FORMAT, known_start or start, ends, next_end, kept_until, limit, limit_at, kind))
    return 0
  end

  return {[REPORT] = report, [REPORT_BAN] = report_ban, [RESOLVE] = resolve, [ANNOUNCE] = announce, [LABEL] = label}
end
