#!lua
-- The script that decides. The build joins it from these files, in this order, so each file sees
-- the top-level locals of those before it:
--
--   prelude.lua       what all the others use
--   record.lua        how a client's ban and states are stored
--   algorithms/*.lua  one file for each algorithm
--   group.lua         deciding one group of checks
--   fast_path.lua     the same for the commonest group, at less cost
--   main.lua          the loop over the groups
--
-- Each ARGV is one group, and takes its keys from KEYS in turn. script_encoding.c writes the
-- arguments and reads the replies, and does all the arithmetic that it can.
--
-- Lua's numbers are doubles, so times are microseconds and every value is a whole number below
-- 2^53. The first line makes Redis refuse the whole call on a replica or when it is out of memory.
--
-- Redis runs all of this text on every call, and making closures, tables and strings is most of
-- the cost. That is why an algorithm's functions are made only when a check needs them.

local EXACT_LIMIT = 2 ^ 53
local pack, unpack_from = struct.pack, struct.unpack
local floor, fmod, min, max = math.floor, math.fmod, math.min, math.max
local call, try, format, type = redis.call, redis.pcall, string.format, type

local KEYS, next_key = KEYS, 1
local redis_time = call('TIME')
redis_time = redis_time[1] * 1000000 + redis_time[2]

-- The time of the group that is being decided, and whether it is Redis's rather than the caller's.
local now, on_redis_clock

-- Each file in algorithms/ adds a function here, under its number in enum script_algorithm. The
-- function returns a table with these members:
--
--   load(check, since, span, value1, value2, read_only)
--       Takes the stored state (see record.lua), in which `since` is false for a new key. Works out
--       the use as of now, and keeps it in fields of the check that the algorithm names itself.
--       Returns whether the cost fits, or nil if the extra key holds data that is not ours.
--   spend(check, due_at)
--       Counts the cost, whether or not it fits, and saves the state. `due_at` is when a waiter
--       was due, or -1. A charge from a local-first node counts from the check's `taken_at`.
--   refund(check)
--       Gives back the cost of the take at `taken_at`, or the most recent use if that is -1.
--   report(check, reports_wait, is_banned)
--       Returns the four numbers from which script_encoding.c makes the decision.
--   on_refusal(check)   optional; called when a take is refused
--   has_extra_key       optional; true if the check has a key of its own after the record's
--   read_more(check, argument, at)
--       Optional. Reads two numbers of the algorithm's own, in MORE_FORMAT, that follow the check.
--   holds_time(check)   optional; false if the caller has to ask again, knowing the time
--   check_acl(key)      optional; false if this user may not run the commands that it needs
--   release(check), renew(check)   optional; they return whether the lease was held
--   tag_number          optional; the number to store its state under, if that is not its own
local algorithm_makers = {}
local MORE_FORMAT, MORE_SIZE = '<dd', 16

-- The quotient and remainder of a * b / divisor. They are exact if the quotient is below 2^53.
local function muldiv(a, b, divisor)
  local product = a * b
  if product < EXACT_LIMIT then
    local remainder = fmod(product, divisor)
    return (product - remainder) / divisor, remainder
  end
  -- Long multiplication, one bit of `a` at a time.
  local b_remainder = fmod(b, divisor)
  local b_quotient, quotient, remainder = (b - b_remainder) / divisor, 0, 0
  for bit = 52, 0, -1 do
    quotient, remainder = quotient * 2, remainder * 2
    if remainder >= divisor then quotient, remainder = quotient + 1, remainder - divisor end
    if a >= 2 ^ bit then
      a, quotient, remainder = a - 2 ^ bit, quotient + b_quotient, remainder + b_remainder
      if remainder >= divisor then quotient, remainder = quotient + 1, remainder - divisor end
    end
  end
  return quotient, remainder
end
