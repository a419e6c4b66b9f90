-- The fixed window.
--
--   state    since: the window's start   span: the period   value1: its use   value2: 0
--   check    window_end, used: of the window that holds the time
--   report   the window's end and its use
local FIXED_WINDOW = 1

algorithm_makers[FIXED_WINDOW] = function()
  local function save(check)
    save_state(check, check.used > 0 and check.window_end - check.period, check.period, check.used, 0)
  end

  local function load(check, start, _, used)
    local period = check.period
    local window_end = now - fmod(now, period) + period
    if start and start + period >= window_end then window_end = start + period else used = 0 end
    check.window_end, check.used = window_end, used
    return used <= check.tolerated
  end

  local function spend(check)
    if check.taken_at < 0 or check.taken_at >= check.window_end - check.period then
      check.used = check.used + max(min(check.cost, check.usage_max - check.used), 0)
    end
    save(check)
  end

  local function refund(check)
    local taken_at, period = check.taken_at, check.period
    if taken_at < 0 or taken_at - fmod(taken_at, period) + period == check.window_end then
      check.used = max(check.used - check.cost, 0)
    end
    save(check)
  end

  local function report(check)
    return check.window_end, check.used, 0, 0
  end

  return {load = load, spend = spend, refund = refund, report = report}
end
