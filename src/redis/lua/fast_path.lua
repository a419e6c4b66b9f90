-- Decides the commonest group without making a table: one take that a token bucket allows, for a
-- key that has no ban and no other state. It stores and returns just what decide_group would. For
-- any other group it returns nothing.
local function try_fast_path(argument)
  if #argument ~= GROUP_HEADER_SIZE + CHECK_SIZE then return end
  local operation, given_time, _, algorithm_number, period, count, cost, cost_fraction, tolerated,
    tolerated_fraction = unpack_from('<dddddddddd', argument)
  if operation ~= TAKE or algorithm_number ~= TOKEN_BUCKET or cost + cost_fraction == 0 then return end
  local key, deficit, fraction = KEYS[next_key], 0, 0
  local tag = period + TOKEN_BUCKET
  local record = records[key] or try('GET', key) or EMPTY_RECORD
  on_redis_clock, records[key] = given_time < 0, record
  now = on_redis_clock and redis_time or given_time
  if record ~= EMPTY_RECORD then
    if type(record) ~= 'string' or #record ~= HEADER_SIZE + STATE_SIZE then return end
    local magic, banned_until, stored_tag, written_at, stored_deficit, stored_fraction, stored_count =
      unpack_from(HEADER_AND_STATE_FORMAT, record)
    if magic ~= MAGIC or banned_until ~= 0 or stored_tag ~= tag or stored_count ~= count then return end
    if not (written_at >= 0 and written_at <= now and stored_deficit >= 0
            and stored_fraction >= 0 and stored_fraction < count) then
      return
    end
    local elapsed = now - written_at
    if stored_deficit >= elapsed then deficit, fraction = stored_deficit - elapsed, stored_fraction end
  end
  if deficit > tolerated or deficit == tolerated and fraction > tolerated_fraction then return end
  deficit, fraction, next_key = deficit + cost, fraction + cost_fraction, next_key + 1
  if fraction >= count then deficit, fraction = deficit + 1, fraction - count end
  records[key] = pack(HEADER_AND_STATE_FORMAT, MAGIC, 0, tag, now, deficit, fraction, count)
  ttls[key] = ttl_ms(deficit + 1)
  return pack(RESULT_FORMAT, now, 0, FLAG_PASSED, deficit, fraction, 0, 0)
end

local replies = {}
for i = 3, #ARGV do
  local reply = try_fast_path(ARGV[i])
  if not reply then break end
  replies[i - 2] = reply
end
if #replies + 2 >= #ARGV then
  write_records()
  return replies
end
