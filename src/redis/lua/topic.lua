#!lua
-- One call on a topic, which is a list: a header, and then the pieces of the topic's bytes. The
-- header is "GENERATION SUMMARY_BYTES APPENDED_BYTES". A cursor's position counts pieces.
--
--   KEYS[1]   the list
--   ARGV      the operation, the cursor's generation and position, the most bytes, the bytes, and
--             "1" if the topic must have no expiry
--   returns   the header's three numbers, the position at the end, and after a read the pieces
--
-- It needs no command that deciding does not.

local APPEND, READ, COMPACT = '0', '1', '2'
local KEPT_MS = 400 * 86400000
local key, call, format = KEYS[1], redis.call, string.format
local operation, position, most, bytes = ARGV[1], tonumber(ARGV[3]), tonumber(ARGV[4]), ARGV[5]

local header = redis.pcall('LINDEX', key, 0)
if type(header) == 'table' and not string.find(header.err, 'WRONGTYPE') then return header end
if not header and operation ~= APPEND then return {0, 0, 0, 0} end
local time = call('TIME')
local now = time[1] * 1000000 + time[2]
if not header then
  header = format('%d 0 0', now)
  call('RPUSH', key, header)
end
local generation, summary, appended = string.match(tostring(header), '^(%d+) (%d+) (%d+)$')
if not generation then return redis.error_reply('FOREIGN data') end
generation, summary, appended = tonumber(generation), tonumber(summary), tonumber(appended)
local is_current = generation == tonumber(ARGV[2])

-- Release 1.1 gave every topic an expiry. PERSIST would need a permission, so the list is made anew.
local is_lasting = ARGV[6] == '1'
if is_lasting and call('PEXPIRE', key, format('%d', KEPT_MS), 'XX') == 1 then
  local pieces = {}
  while call('LINDEX', key, #pieces) do pieces[#pieces + 1] = call('LINDEX', key, #pieces) end
  call('DEL', key)
  for _, piece in ipairs(pieces) do call('RPUSH', key, piece) end
end

-- Adds the pieces after `position` to a table, and returns their size.
local function read_rest(pieces)
  local size = 0
  while true do
    local piece = call('LINDEX', key, position + 1)
    if not piece then return size end
    pieces[#pieces + 1], position, size = piece, position + 1, size + #piece
  end
end

if operation == READ then
  local reply = {generation, summary, appended, 0}
  position = is_current and position or 0
  read_rest(reply)
  reply[4] = position
  return reply
elseif operation == APPEND then
  if summary + appended + #bytes > most then return redis.error_reply('FULL topic') end
  call('RPUSH', key, bytes)
  appended = appended + #bytes
elseif operation == COMPACT and is_current and position > 0 then
  local last_read = position
  local rest = read_rest({})
  if #bytes + rest <= most then
    call('LSET', key, last_read, bytes)
    call('LTRIM', key, last_read - 1, -1)
    generation, summary, appended = math.max(generation + 1, now), #bytes, rest
  end
end
call('LSET', key, 0, format('%d %d %d', generation, summary, appended))
if not is_lasting then call('PEXPIRE', key, format('%d', KEPT_MS)) end
return {generation, summary, appended, 0}
