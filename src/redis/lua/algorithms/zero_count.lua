-- A limit whose count is 0, under any algorithm. It has no use to keep, but its key can be banned.
-- The C side refuses every cost above 0, whatever the script reports.
local ZERO_COUNT = 4

algorithm_makers[ZERO_COUNT] = function()
  local function do_nothing() end
  return {
    load = function() return true end,
    spend = do_nothing,
    refund = do_nothing,
    report = function() return 0, 0, 0, 0 end,
  }
end
