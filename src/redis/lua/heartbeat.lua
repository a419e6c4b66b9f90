#!lua
-- Finds out whether the programs that share this Redis have the same key secret. A program that
-- keeps running announces its secret's fingerprint; a one-shot command only compares its own.
--
--   KEYS[1]   a list of "FINGERPRINT:SECONDS": each announced secret, and when it last was
--   ARGV      the caller's fingerprint, and "1" to announce it
--   returns   a fingerprint that conflicts with the caller's, or ""
--
-- The first line makes Redis refuse this call whenever it would refuse a decision.

local RENEW_SECONDS, IN_USE_SECONDS, KEPT_SECONDS = 3, 10, 86400
local own, announces = ARGV[1], ARGV[2] == '1'
local now = redis.call('TIME')[1]
local list = redis.pcall('GET', KEYS[1])
local own_age, other, entries = nil, '', {own .. ':' .. now}

for fingerprint, seconds in string.gmatch(type(list) == 'string' and list or '', '(%x+):(%d+)') do
  local age = math.abs(now - seconds)
  if fingerprint == own then
    own_age = age
  elseif age < IN_USE_SECONDS or not announces then
    other, entries[#entries + 1] = fingerprint, fingerprint .. ':' .. seconds
  end
end

-- A one-shot command's secret is right if it is any of those in the list.
if not announces then return own_age and '' or other end
if not own_age or own_age >= RENEW_SECONDS then
  redis.call('SET', KEYS[1], table.concat(entries, ' '), 'EX', KEPT_SECONDS)
end
return other
