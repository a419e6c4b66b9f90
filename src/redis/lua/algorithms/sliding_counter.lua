-- The sliding counter: this window's use, plus the previous window's use weighted by the share of
-- this window that is still to come.
--
--   state    since: the window's start   span: two periods
--            value1: its use   value2: the previous window's use
--   check    window_end, used, previous_used: of the window that holds the time
--   report   the same three
local SLIDING_COUNTER = 3

algorithm_makers[SLIDING_COUNTER] = function()
  local function save(check)
    local used, previous_used, period = check.used, check.previous_used, check.period
    save_state(check, used + previous_used > 0 and check.window_end - period, 2 * period, used, previous_used)
  end

  local function load(check, start, span, used, previous_used)
    local period = check.period
    local window_end = now - fmod(now, period) + period
    if start and start + period >= window_end then
      window_end = start + period
    elseif start and start + span == window_end then
      used, previous_used = 0, used
    else
      used, previous_used = 0, 0
    end
    check.window_end, check.used, check.previous_used = window_end, used, previous_used
    local carried, rest = muldiv(previous_used, min(window_end - now, period), period)
    return used + carried + min(rest, 1) <= check.tolerated
  end

  local function spend(check)
    local start = check.window_end - check.period
    if check.taken_at < 0 or check.taken_at >= start then
      check.used = check.used + max(min(check.cost, check.usage_max - check.used), 0)
    elseif check.taken_at >= start - check.period then
      check.previous_used = check.previous_used + max(min(check.cost, check.usage_max - check.previous_used), 0)
    end
    save(check)
  end

  -- A refund of the most recent use empties this window first, and then the previous one.
  local function refund(check)
    local taken_at, period, cost = check.taken_at, check.period, check.cost
    local taken_window_end = taken_at - fmod(taken_at, period) + period
    if taken_at < 0 or taken_window_end == check.window_end then
      cost, check.used = max(cost - check.used, 0), max(check.used - cost, 0)
    end
    if taken_at < 0 or taken_window_end + period == check.window_end then
      check.previous_used = max(check.previous_used - cost, 0)
    end
    save(check)
  end

  local function report(check)
    return check.window_end, check.used, check.previous_used, 0
  end

  return {load = load, spend = spend, refund = refund, report = report}
end
