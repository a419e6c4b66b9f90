-- Each file in algorithms/ adds a function here, under its number in enum script_algorithm. The
-- function returns a table with these members:
--
--   load(check, since, span, value1, value2, read_only)
--       Takes the stored state (see record.lua), in which `since` is false for a new key. Works out
--       the use as of now, and keeps it in fields of the check that the algorithm names itself.
--       Returns whether the cost fits, or nil if the extra key holds data that is not ours.
--   spend(check, due_at, spent_at)
--       Counts the cost, whether or not it fits, and saves the state. `due_at` is when a waiter
--       was due, or -1. Use that is reported late began at the check's `taken_at`, and ended at
--       `spent_at`, which is otherwise nil.
--   refund(check)
--       Gives back the cost of the take at `taken_at`, or the most recent use if that is -1.
--   report(check, reports_wait, is_banned)
--       Returns the four numbers from which script_encoding.c makes the decision.
--   on_refusal(check)   optional; called when a take is refused
--   has_extra_key       optional; true if the check has a key of its own after the record's
--   read_more(check, argument, at)
--       Optional. Reads the algorithm's own numbers, which follow the check. Returns where they end.
--   holds_time(check)   optional; false if the caller has to ask again, knowing the time
--   check_acl(key)      optional; false if this user may not run the commands that it needs
--   release(check), renew(check)   optional; they return whether the lease was held
--   has_history         optional; true if history.lua keeps its use
--   tag_number          optional; the number to store its state under, if that is not its own
local algorithm_makers = {}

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
