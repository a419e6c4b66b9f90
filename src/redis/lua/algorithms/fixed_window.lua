-- The fixed window, counted from the epoch or on a calendar. The caller works out a quota's windows.
--
--   state    since: the window's end minus the period   span: the period   value1: its use   value2: 0,
--            or for a quota its version; see history.lua
--   check    window_start   new_end: the end of the window that a new key would be in
--            window_end, used: of the key's window, which it keeps even if the calendar changes
--   report   the window's end and its use
local QUOTA = 6

algorithm_makers[FIXED_WINDOW] = function()
  local function change(check, amount)
    local since, used, last = max(check.window_end - check.period, 0), check.used + amount, 0
    if check.algorithm.has_history and on_redis_clock then
      if amount == 0 then return end
      local may_add = check.used > 0 and check.value2 > 0 and check.server == server_id()
        and check.is_lasting >= check.wants_lasting
      if not may_add then return history().change(check, amount) end
      last = max(now, check.value2 + 1)
    end
    check.used = used
    save_state(check, used + last > 0 and since, check.window_end - since, used, last)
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
      change(check, max(min(check.cost, check.usage_max - check.used), 0))
    end
  end

  local function refund(check)
    local taken_at = check.taken_at
    if taken_at < 0 or taken_at >= check.window_start and taken_at < check.window_end then
      check.outcome = max(check.cost - check.used, 0)
      change(check, check.outcome - check.cost)
    end
  end

  local function report(check)
    return check.window_end, check.used, 0, 0
  end

  return {load = load, spend = spend, refund = refund, report = report}, load_window
end

algorithm_makers[QUOTA] = function()
  local algorithm, load_window = algorithm_makers[FIXED_WINDOW]()
  algorithm.load, algorithm.tag_number, algorithm.has_history = load_window, FIXED_WINDOW, true

  function algorithm.read_more(check, argument, at)
    check.window_start, check.new_end, check.wants_lasting, at = unpack_from('<ddd', argument, at)
    return at
  end

  function algorithm.holds_time(check)
    return now >= check.window_start and now < check.new_end
  end

  return algorithm
end
