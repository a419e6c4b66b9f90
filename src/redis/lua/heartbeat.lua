#!lua
-- The one command that an idle process sends. It finds out whether this Redis can decide, whether it
-- has lost data, what others have done on purpose, and whether they have the same key secret.
--
--   KEYS      the secrets and the marker; on the Redis that has them, also the acts, the grants,
--             and some records that should exist
--   ARGV      the caller's secret's fingerprint; "1" unless the caller is a one-shot command; the
--             marker's identity as the caller knows it; the last act that it has read; for each
--             of those records, the start of a segment that it should have, or 0
--   returns   as probe.c lists it
--
-- The first line makes Redis refuse this call whenever it would refuse a decision.

local own, keeps_running = ARGV[1], ARGV[2] == '1'
local time, format = redis.call('TIME'), string.format
local now, now_us = tonumber(time[1]), time[1] * 1000000 + time[2]

local function text_at(...)
  local reply = redis.pcall(...)
  return type(reply) == 'string' and reply or ''
end

-- The secrets are a list of "FINGERPRINT:SECONDS": each one in use, and when it was last announced.
-- Returns a fingerprint that conflicts with the caller's, or "".
local function other_secret()
  local RENEW_SECONDS, IN_USE_SECONDS, KEPT_SECONDS = 3, 10, 86400
  local own_age, other, entries = nil, '', {own .. ':' .. now}
  for fingerprint, seconds in string.gmatch(text_at('GET', KEYS[1]), '(%x+):(%d+)') do
    local age = math.abs(now - seconds)
    if fingerprint == own then
      own_age = age
    elseif age < IN_USE_SECONDS or not keeps_running then
      other, entries[#entries + 1] = fingerprint, fingerprint .. ':' .. seconds
    end
  end
  -- A one-shot command's secret is right if it is any of those in the list.
  if not keeps_running then return own_age and '' or other end
  if not own_age or own_age >= RENEW_SECONDS then
    redis.call('SET', KEYS[1], table.concat(entries, ' '), 'EX', KEPT_SECONDS)
  end
  return other
end

-- The marker is "CREATED_US SWEPT_SECONDS". Its identity changes when Redis has lost it, and when
-- another process has taken Redis's place; see history.lua. Also returns 1 if the caller is to sweep.
local function read_marker()
  local SWEEP_SECONDS, KEPT_SECONDS = 86400, 40 * 86400
  local created, swept = string.match(text_at('GET', KEYS[2]), '^(%d+) (%d+)$')
  local sweeps = swept and math.abs(now - swept) >= SWEEP_SECONDS
  if sweeps or not created then
    created = created or format('%d', now_us)
    redis.call('SET', KEYS[2], created .. ' ' .. now, 'EX', KEPT_SECONDS)
  end
  return string.sub(redis.sha1hex(created .. tostring(redis)), 1, 16), sweeps and 1 or 0
end

local function evictions()
  if not redis.acl_check_cmd('INFO', 'stats') then return -1 end
  return tonumber(string.match(text_at('INFO', 'stats'), 'evicted_keys:(%d+)')) or -1
end

-- Returns the acts after the cursor, how many are left, and 1 if some were dropped unread.
local function read_acts(cursor)
  local ACTS_MAX, READ_MAX = 10000, 500
  local newest = text_at('LINDEX', KEYS[3], -1)
  local last = #newest >= 8 and struct.unpack('<d', newest)
  if not last or last == cursor then return '', 0, 0 end
  local oldest = text_at('LINDEX', KEYS[3], 0)
  local first, acts = #oldest >= 8 and struct.unpack('<d', oldest) or last, {}
  local from = cursor >= first and cursor < last and cursor + 1 or first
  local to = math.min(last, from + READ_MAX - 1)
  for sequence = from, to do acts[#acts + 1] = text_at('LINDEX', KEYS[3], sequence - last - 1) end
  local has_missed = cursor > 0 and cursor + 1 < first and last - first + 1 >= ACTS_MAX
  return table.concat(acts), last - to, has_missed and 1 or 0
end

local other = other_secret()
if not keeps_running then return {other, now_us} end
local identity, sweeps = read_marker()
if not KEYS[3] then return {other, now_us, identity, sweeps, evictions()} end
local grants, missing = text_at('LINDEX', KEYS[4], 0), 0
local next_start = string.gmatch(ARGV[5], '%d+')
for i = 5, #KEYS do
  local record, start = text_at('GET', KEYS[i]), tonumber(next_start())
  if not string.find(record, start > 0 and struct.pack('<d', start) or 'P1', 1, true) then missing = missing + 1 end
end
local cursor = identity == ARGV[3] and tonumber(ARGV[4]) or 0
return {other, now_us, identity, sweeps, evictions(), grants, missing, read_acts(cursor)}
