-- The token bucket. Every amount is the time that it takes to refill: whole microseconds, and a
-- fraction in units of 1 / count of a microsecond. The deficit is what the bucket lacks of full.
--
--   state    since: when it was written   span: the deficit then
--            value1: the deficit's fraction   value2: the count that the fraction is in
--   check    deficit, deficit_fraction: as of now
--            signed_deficit, signed_fraction: the same, but it falls below 0 once the bucket is full,
--            and so tells for how long it has been full
--   report   the deficit and its fraction
algorithm_makers[TOKEN_BUCKET] = function()
  local function save(check, deficit, fraction)
    local count = check.count
    if fraction >= count then deficit, fraction = deficit + 1, fraction - count end
    if fraction < 0 then deficit, fraction = deficit - 1, fraction + count end
    if deficit < 0 then
      -- It is full. A late charge from another local-first node may need to know since when.
      check.deficit, check.deficit_fraction = 0, 0
      return save_state(check, check.extra_ttl > 0 and now + deficit, 0, fraction, count)
    end
    if deficit > check.usage_max or deficit == check.usage_max and fraction > check.usage_max_fraction then
      deficit, fraction = check.usage_max, check.usage_max_fraction
    end
    check.deficit, check.deficit_fraction = deficit, fraction
    save_state(check, deficit + fraction > 0 and now, deficit, fraction, count)
  end

  local function load(check, written_at, deficit, fraction, stored_count)
    if not written_at then
      check.deficit, check.deficit_fraction = 0, 0
      check.signed_deficit, check.signed_fraction = 0, 0
      return true
    end
    if stored_count ~= check.count then -- The limit has changed. It applies from the last use.
      local rest
      deficit, rest = muldiv(deficit, stored_count, check.count)
      rest, fraction = muldiv(1, rest + fraction, check.count)
      deficit = min(deficit + rest, check.usage_max)
    end
    deficit = deficit - (now - written_at)
    check.signed_deficit, check.signed_fraction = deficit, fraction
    if deficit < 0 then deficit, fraction = 0, 0 end
    check.deficit, check.deficit_fraction = deficit, fraction
    return deficit < check.tolerated or deficit == check.tolerated and fraction <= check.tolerated_fraction
  end

  local function spend(check, due_at)
    local deficit, fraction, signed_deficit = check.deficit, check.deficit_fraction, check.signed_deficit
    if due_at >= 0 and signed_deficit < 0 then
      -- A waiter counts from when it was due, so that its lateness does not add up. It goes back
      -- by one token at most, and not to before the bucket became full.
      local interval = floor(check.period / check.count)
      local late = max(min(now - due_at, interval), 0)
      deficit = -late
      if signed_deficit >= deficit or signed_deficit == deficit - 1 and late < interval then
        deficit, fraction = signed_deficit, check.signed_fraction
      end
    elseif check.taken_at >= 0 then
      -- A local-first node's charge counts from when the use began. The state is kept for longer,
      -- because other nodes' charges are likely to be as late.
      deficit, fraction = min(check.taken_at - now, 0), 0
      check.extra_ttl = 2 * max(now - check.taken_at, 1)
      if check.since and signed_deficit >= deficit then
        deficit, fraction = signed_deficit, check.signed_fraction
      end
    end
    save(check, deficit + check.cost, fraction + check.cost_fraction)
  end

  -- What has refilled since the take is not given back a second time.
  local function refund(check)
    local taken_at = check.taken_at
    local amount = taken_at < 0 and check.cost or check.cost - (now - taken_at)
    if amount >= 0 and taken_at <= now then
      save(check, check.deficit - amount, check.deficit_fraction - check.cost_fraction)
    end
  end

  -- A state in an old count is saved in the new one, so that the wait that is reported holds.
  local function on_refusal(check)
    local stored_count = check.since and check.value2
    if stored_count and stored_count ~= check.count then
      save(check, check.deficit, check.deficit_fraction)
    end
  end

  local function report(check)
    return check.deficit, check.deficit_fraction, 0, 0
  end

  return {load = load, spend = spend, refund = refund, on_refusal = on_refusal, report = report}
end
