#!lua
-- One call on a stream, which is a list: a header, and then runs of pieces. The header is
-- "GENERATION BYTES LAST_STAMP TRIMMED_STAMP". Small pieces share a run, since LINDEX walks the list.
-- A cursor's position is the stamp of the last piece that it has read.
--
-- It takes and returns what topic.lua does. It sets no expiry, so no volatile policy evicts a stream.

local APPEND, READ, TRIM = '0', '1', '2'
local PIECE, PIECE_SIZE, RUN_SIZE, PAGE_SIZE = '<I8I4I4', 16, 8192, 131072
local key, call, format = KEYS[1], redis.call, string.format
local operation, position, most, bytes = ARGV[1], tonumber(ARGV[3]), tonumber(ARGV[4]), ARGV[5]

local header = redis.pcall('LINDEX', key, 0)
if type(header) == 'table' and not string.find(header.err, 'WRONGTYPE') then return header end
local time = call('TIME')
local now = time[1] * 1000000 + time[2]
local last_piece = struct.pack(PIECE, now, 0, 0)
if not header and operation ~= APPEND then return {1, 0, 0, 0, last_piece} end
if not header then
  header = format('%d 0 0 0', now)
  call('RPUSH', key, header)
end
local generation, size, last, trimmed = string.match(tostring(header), '^(%d+) (%d+) (%d+) (%d+)$')
if not generation then return redis.error_reply('FOREIGN data') end
generation, size, last, trimmed = tonumber(generation), tonumber(size), tonumber(last), tonumber(trimmed)

-- Returns where the first piece after `stamp` starts in a run, and the stamp of the piece before it.
local function skip(run, stamp)
  local at, passed = 1, nil
  while at + PIECE_SIZE <= #run do
    local own, own_size = struct.unpack(PIECE, run, at)
    if own > stamp then break end
    at, passed = at + PIECE_SIZE + own_size, own
  end
  return at, passed
end

-- The index of the last run that starts at or before the stamp, or else 1.
local function find(stamp)
  local function is_early(index)
    local run = call('LINDEX', key, index)
    return run and #run > PIECE_SIZE and struct.unpack(PIECE, run) <= stamp
  end
  if size > RUN_SIZE * 2 and is_early(-1) then return -1 end
  local low, high = 1, math.floor(size / RUN_SIZE) + 2
  while low < high do
    local middle = math.ceil((low + high) / 2)
    if is_early(middle) then low = middle else high = middle - 1 end
  end
  return low
end

if operation == READ then
  local is_current = generation == tonumber(ARGV[2])
  if is_current and position == last then return {generation, 0, size, position, last_piece} end
  local index, at, passed = 1, 1, nil
  if is_current and position > trimmed then
    index = find(position)
    at, passed = skip(call('LINDEX', key, index) or '', position)
    -- A Redis that has restarted or taken over may hold an older stream than was read.
    if passed ~= position then
      index, at, generation = 1, 1, math.max(generation + 1, now)
      call('LSET', key, 0, format('%d %d %d %d', generation, size, last, trimmed))
    end
  end
  local reply, total = {generation, 0, size, last}, 0
  while total < PAGE_SIZE do
    local run = index ~= 0 and call('LINDEX', key, index)
    if not run then
      reply[#reply + 1] = last_piece
      return reply
    end
    reply[#reply + 1], total, index, at = string.sub(run, at), total + #run, index + 1, 1
  end
  reply[4] = select(2, skip(reply[#reply], last)) or position
  return reply
elseif operation == APPEND then
  if size + PIECE_SIZE + #bytes > most then return redis.error_reply('FULL stream') end
  last = math.max(now, last + 1)
  local piece, run = struct.pack(PIECE, last, #bytes, 0) .. bytes, size > 0 and call('LINDEX', key, -1)
  if run and #run < RUN_SIZE then call('LSET', key, -1, run .. piece) else call('RPUSH', key, piece) end
  size = size + #piece
elseif operation == TRIM then
  local stamp, runs, total = struct.unpack('<I8', bytes), 0, 0
  while total < PAGE_SIZE * 2 do
    local run = call('LINDEX', key, runs + 1)
    if not run then break end
    local at, passed = skip(run, stamp)
    trimmed, total = passed or trimmed, total + math.min(at - 1, #run)
    if at <= #run then
      call('LSET', key, runs + 1, string.sub(run, at))
      break
    end
    runs = runs + 1
  end
  call('LTRIM', key, runs, -1)
  size = math.max(size - total, 0)
end
call('LSET', key, 0, format('%d %d %d %d', generation, size, last, trimmed))
return {generation, 0, size, 0}
