-- A quota's count is a sum of segments. A segment is a run of changes that one Redis process made
-- to one copy of the record. So when Redis loses the record, or falls back to an older copy, what
-- it counts from then on goes into a new segment. Two copies of a count can then be merged in any
-- order, any number of times: of each segment, the later version wins. local/history.c does
-- the same for a machine's own copy.
--
--   start    when it began, which identifies it
--   last     its version: the time of its last change, and always above the version before
--   amount   the sum of its changes, which refunds can make negative
--
-- A reset ends every segment that had started by then. Past SEGMENTS_MAX, the two oldest are joined
-- into a base, which stands for all that started no later than it. If another copy has later
-- versions of those, and they add up to more, the base takes their sum. So a base hides whatever
-- had not been put back when it was made. That is why nothing but a loss or another Redis process
-- may start a segment: it then takes four of those in a row to make such a base.
--
-- A reset from an outage may arrive after use that followed it. So before a segment takes in late
-- use, it keeps its version and its amount as a checkpoint, which tells what the reset has ended.
--
-- Each is a state in the record, whose `since` is the segment's start. It ends with the window.
--
--   CLOSED_TAG, BASE_TAG   value1: last   value2: the amount plus AMOUNT_BIAS
--   CHECKPOINT_TAG         the same
--   OPEN_TAG               the newest. value1: the Redis process that may add to it
--                          value2: 1 if the record must have no expiry
--                          Its `last` is value2 of the count's own state, and its amount is what
--                          the others leave of the count. Release 1.1 writes a `last` of 0.

-- Tells this Redis process from others, by where its allocator has put Lua's state. Asking Redis
-- for its run id would need a permission, and cost ten times as much.
local this_server
local function server_id()
  this_server = this_server or (tonumber(string.sub(tostring(redis), 8)) or 0) % 4294967291 + 1
  return this_server
end

local history_calls
local function history()
  if history_calls then return history_calls end
  local SEGMENTS_MAX, CHECKPOINTS_MAX, AMOUNT_BIAS = 4, 3, 2 ^ 50
  local edit = edits()

  local function by_start(a, b) return a.start < b.start end

  local function find(segments, start)
    for _, segment in ipairs(segments) do
      if segment.start == start then return segment end
    end
  end

  local function total(segments)
    local sum = 0
    for _, segment in ipairs(segments) do sum = sum + segment.amount end
    return max(sum, 0)
  end

  -- Returns the segments, oldest first, with their `checkpoints` and the last reset's `reset_at`.
  local function read(check)
    local segments, record = {reset_at = edit.reset_time(check), checkpoints = {}}, records[check.key]
    if not (check.since and check.since + check.span > now) then return segments end
    local open = {start = segments.reset_at + 1, last = check.value2, amount = check.value1}
    for at = HEADER_SIZE + 1, #record, STATE_SIZE do
      local tag, start, span, value1, value2 = unpack_from(STATE_FORMAT, record, at)
      local role = start + span == check.window_end and tag - check.tag
      if role == OPEN_TAG then
        open.start, open.server, segments.is_lasting = start, value1, value2 == 1
      elseif role == CLOSED_TAG or role == BASE_TAG then
        local amount = value2 - AMOUNT_BIAS
        segments[#segments + 1] = {start = start, last = value1, amount = amount, is_base = role == BASE_TAG}
        open.amount = open.amount - amount
      elseif role == CHECKPOINT_TAG then
        table.insert(segments.checkpoints, {start = start, last = value1, amount = value2 - AMOUNT_BIAS})
      end
    end
    if open.last == 0 then open.last = now end
    segments[#segments + 1] = open
    return segments
  end

  local function write(check, segments)
    while #segments > SEGMENTS_MAX do
      local oldest = table.remove(segments, 1)
      local base = segments[1]
      base.amount, base.last, base.is_base = base.amount + oldest.amount, max(base.last, oldest.last), true
    end
    local states, window_end, open = '', check.window_end, segments[#segments]
    local function add_state(role, segment, value1, value2)
      local start = min(segment.start, window_end)
      states = states .. pack(STATE_FORMAT, check.tag + role, start, window_end - start,
        value1 or segment.last, value2 or segment.amount + AMOUNT_BIAS)
    end
    for _, segment in ipairs(segments) do
      if segment == open then
        add_state(OPEN_TAG, open, open.server or 0, segments.is_lasting and 1 or check.wants_lasting)
      else
        add_state(segment.is_base and BASE_TAG or CLOSED_TAG, segment)
      end
    end
    for i = max(#segments.checkpoints - CHECKPOINTS_MAX, 0) + 1, #segments.checkpoints do
      local checkpoint = segments.checkpoints[i]
      if find(segments, checkpoint.start) then add_state(CHECKPOINT_TAG, checkpoint) end
    end
    edit.replace(check, check.tag + OPEN_TAG, check.tag + CHECKPOINT_TAG, states)
    local since = max(window_end - check.period, 0)
    check.used = min(total(segments), check.usage_max)
    save_state(check, open and since, window_end - since, check.used, open and open.last)
  end

  -- The changes date from between `first_at` and `last_at`. A `first_at` of 0 makes no checkpoint.
  local function add(segments, amount, first_at, last_at)
    local newest, after_reset = segments[#segments], segments.reset_at + 1
    if newest and newest.server == server_id() then
      if amount ~= 0 and newest.last <= first_at then
        table.insert(segments.checkpoints, {start = newest.start, last = newest.last, amount = newest.amount})
      end
      newest.amount, newest.last = newest.amount + amount, max(newest.last + 1, last_at)
    elseif amount ~= 0 then
      segments[#segments + 1] = {
        start = max(now, after_reset, newest and newest.start + 1 or 0),
        last = max(last_at, after_reset), amount = amount, server = server_id(),
      }
    end
  end

  local function keep(segments, is_kept)
    for i = #segments, 1, -1 do
      if not is_kept(segments[i]) then table.remove(segments, i) end
    end
  end

  -- What a segment had at the time of a reset, as far as that is known: by the resetting machine,
  -- or from a checkpoint.
  local function amount_at(reset_at, segment, checkpoints, known)
    local latest = segment.start <= reset_at and find(known, segment.start)
    for _, checkpoint in ipairs(checkpoints) do
      if checkpoint.start == segment.start and checkpoint.last <= reset_at
          and not (latest and latest.last > checkpoint.last) then
        latest = checkpoint
      end
    end
    return latest and latest.amount or 0
  end

  -- A segment that went on past a late reset loses only what it had by then. So do its later
  -- checkpoints, which another reset may need.
  local function reset_late(check, segments, reset_at, known)
    local checkpoints = {}
    for i, segment in ipairs(segments) do
      local start, ended = segment.start, amount_at(reset_at, segment, segments.checkpoints, known)
      if segment.last > reset_at and (start <= reset_at or ended ~= 0) then
        segment.amount, segment.last = max(segment.amount - ended, 0), segment.last + 1
        if start <= reset_at then segment.start, segment.server, segment.is_base = reset_at + i, false, false end
      end
      for _, old in ipairs(segments.checkpoints) do
        if old.start == start and old.last > reset_at then
          table.insert(checkpoints, {start = segment.start, last = old.last, amount = max(old.amount - ended, 0)})
        end
      end
    end
    segments.checkpoints = checkpoints
    segments.reset_at = reset_at
    edit.set_reset_time(check, reset_at)
    check.flags = FLAG_FOUND
  end

  local function base_start(segments)
    return segments[1] and segments[1].is_base and segments[1].start or 0
  end

  local function update_base(base, others)
    local amount, last = 0, 0
    for _, segment in ipairs(others) do
      if segment.start <= base.start then amount, last = amount + segment.amount, max(last, segment.last) end
    end
    if last > base.last and amount > base.amount then base.amount, base.last = amount, last end
  end

  local function merge(segments, known)
    local own_base, known_base = base_start(segments), base_start(known)
    if known_base > own_base then
      update_base(known[1], segments)
      keep(segments, function(s) return s.start > known_base end)
    elseif own_base > 0 then
      update_base(segments[1], known)
    end
    for _, segment in ipairs(known) do
      local own = find(segments, segment.start)
      if segment.start > own_base and not own then
        segments[#segments + 1] = segment
      elseif segment.start > own_base and segment.last > own.last then
        own.last, own.amount, own.server = segment.last, segment.amount, false
      end
    end
  end

  -- Applies a task of tasks.lua. Returns by how much it has raised the count by putting back.
  local function report(check, task)
    local segments, is_current = read(check), check.new_end > now
    local function is_live(segment) return min(segment.start, segment.last) > segments.reset_at end
    if task.reset_at > segments.reset_at then reset_late(check, segments, task.reset_at, task.known) end
    keep(segments, is_live)
    local before = total(segments)
    if task.restores and is_current then
      keep(task.known, is_live)
      merge(segments, task.known)
    end
    table.sort(segments, by_start)
    local used = total(segments)
    if is_current and task.last_at > segments.reset_at then
      local kept = max(used - task.refunded, 0)
      add(segments, kept + max(min(check.cost, check.usage_max - kept), 0) - used, check.taken_at, task.last_at)
    end
    write(check, segments)
    return max(used - before, 0)
  end

  local function change(check, amount)
    local segments = read(check)
    add(segments, amount, 0, now)
    write(check, segments)
  end

  -- The reset dates from after every segment, even if a clock has been set back.
  local function reset(check)
    local segments = read(check)
    local reset_at = max(now, segments.reset_at)
    for _, segment in ipairs(segments) do reset_at = max(reset_at, segment.start, segment.last) end
    edit.set_reset_time(check, reset_at)
    write(check, {checkpoints = {}})
  end

  history_calls = {change = change, reset = reset, report = report}
  return history_calls
end
