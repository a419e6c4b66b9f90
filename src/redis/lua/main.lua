-- Decides the groups that are left, in turn.
local first, without_effect = #replies + 1, ''
for i = first, #ARGV - 2 do
  local reply, has_effect = i > first and try_fast_path(ARGV[i + 2]), true
  if not reply then reply, has_effect = decide_group(ARGV[i + 2]) end
  if not has_effect then without_effect = without_effect .. string.char(i) end
  replies[i] = reply
end
write_records()
if receipt and without_effect ~= '' then call('SET', KEYS[1], receipt .. without_effect, 'EX', ARGV[2]) end
return replies
