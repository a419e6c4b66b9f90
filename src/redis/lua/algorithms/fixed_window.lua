-- The fixed window, counted from the epoch or on a calendar. The caller works out calendar windows.
--
--   state    since: the window's end minus the period   span: the period   value1: its use   value2: 0
--   check    window_start   new_end: the end of the window that a new key would be in
--            window_end, used: of the key's window, which it keeps even if the calendar changes
--   report   the window's end and its use
local FIXED_WINDOW, CALENDAR_WINDOW = 1, 6

algorithm_makers[FIXED_WINDOW] = function()
  local function save(check)
    local since = max(check.window_end - check.period, 0)
    save_state(check, check.used > 0 and since, check.window_end - since, check.used, 0)
  end

  local function load_window(check, since, span, used)
    if since and since + span > now then
      check.window_end, check.used = since + span, used
    else
      check.window_end, check.used = check.new_end, 0
    end
    return check.used <= check.tolerated
  end

  local function load(check, since, span, used)
    check.new_end = now - fmod(now, check.period) + check.period
    local fits = load_window(check, since, span, used)
    check.window_start = check.window_end - check.period
    return fits
  end

  local function spend(check)
    if check.taken_at < 0 or check.taken_at >= check.window_start then
      check.used = check.used + max(min(check.cost, check.usage_max - check.used), 0)
    end
    save(check)
  end

  local function refund(check)
    local taken_at = check.taken_at
    if taken_at < 0 or taken_at >= check.window_start and taken_at < check.window_end then
      check.used = max(check.used - check.cost, 0)
    end
    save(check)
  end

  local function report(check)
    return check.window_end, check.used, 0, 0
  end

  return {load = load, spend = spend, refund = refund, report = report}, load_window
end

algorithm_makers[CALENDAR_WINDOW] = function()
  local algorithm, load_window = algorithm_makers[FIXED_WINDOW]()
  algorithm.load, algorithm.tag_number = load_window, FIXED_WINDOW

  function algorithm.read_more(check, argument, at)
    check.window_start, check.new_end = unpack_from(MORE_FORMAT, argument, at)
  end

  function algorithm.holds_time(check)
    return now >= check.window_start and now < check.new_end
  end

  return algorithm
end
