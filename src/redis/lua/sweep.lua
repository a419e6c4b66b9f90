#!lua flags=allow-oom
-- Deletes the record or the account at KEYS[1] if it was given no expiry, and all of it has ended.
-- record.lua and meter.c have the layouts.
local HEADER_SIZE, STATE_SIZE, OPEN_SEGMENT = 10, 40, 7
local record, time = redis.pcall('GET', KEYS[1]), redis.call('TIME')
if type(record) ~= 'string' or #record < HEADER_SIZE then return 0 end
local magic, ends_at = struct.unpack('<c2d', record)
local is_lasting = magic == 'M1'
if magic == 'P1' and #record % STATE_SIZE == HEADER_SIZE then
  for at = HEADER_SIZE + 1, #record, STATE_SIZE do
    local tag, since, span, _, value2 = struct.unpack('<ddddd', record, at)
    ends_at, is_lasting = math.max(ends_at, since + span), is_lasting or tag % 100 == OPEN_SEGMENT and value2 == 1
  end
end
return is_lasting and ends_at < time[1] * 1000000 and redis.call('DEL', KEYS[1]) or 0
