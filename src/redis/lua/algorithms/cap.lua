-- The cap on work in flight. Its leases are a sorted set, the check's extra key, in which a member
-- is a lease's id and its score is that lease's expiry. It keeps no state in the record.
--
--   check    lease_id, lease_duration: from the argument   used: how many leases are held
--   report   how many leases are held
local CAP = 5

algorithm_makers[CAP] = function()
  local function read_more(check, argument, at)
    local _
    check.lease_id, check.lease_duration, _, at = unpack_from('<ddd', argument, at)
    return at
  end

  -- Redis does not undo a script that fails halfway, so the ACL is asked before anything is written.
  local is_permitted
  local function check_acl(key)
    is_permitted = is_permitted or redis.acl_check_cmd('ZCOUNT', key, '0', '0')
      and redis.acl_check_cmd('ZADD', key, '0', '0') and redis.acl_check_cmd('ZSCORE', key, '0')
      and redis.acl_check_cmd('ZREM', key, '0') and redis.acl_check_cmd('ZREMRANGEBYSCORE', key, '0', '0')
    return is_permitted
  end

  local function load(check)
    check.used = 0
    local held = try('ZCOUNT', check.extra_key, now + 1, '+inf')
    if type(held) ~= 'number' then return nil end
    check.used = held
    return check.tolerated == check.count or held <= check.tolerated
  end

  -- GT leaves a later expiry as it is. A key that has none yet needs NX instead.
  local function hold(check)
    local ttl = ttl_ms(check.lease_duration)
    call('ZADD', check.extra_key, 'GT', now + check.lease_duration, check.lease_id)
    if call('PEXPIRE', check.extra_key, ttl, 'GT') == 0 then call('PEXPIRE', check.extra_key, ttl, 'NX') end
  end

  local function drop_expired(check)
    call('ZREMRANGEBYSCORE', check.extra_key, '-inf', now)
  end

  local function spend(check)
    drop_expired(check)
    hold(check)
    check.used = check.used + 1
  end

  local function release(check)
    drop_expired(check)
    local found = call('ZREM', check.extra_key, check.lease_id)
    check.used = check.used - found
    return found == 1
  end

  local function renew(check)
    drop_expired(check)
    local found = call('ZSCORE', check.extra_key, check.lease_id)
    if found then hold(check) end
    return found
  end

  local function report(check)
    return check.used, 0, 0, 0
  end

  return {
    read_more = read_more, check_acl = check_acl, load = load, spend = spend, refund = release,
    release = release, renew = renew, report = report, has_extra_key = true,
  }
end
