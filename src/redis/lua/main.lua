-- Decides each group in turn, and then writes each record that has changed, once.
local replies, ARGV = {}, ARGV
for i = 1, #ARGV do replies[i] = try_fast_path(ARGV[i]) or decide_group(ARGV[i]) end
for key, ttl in next, ttls do
  if ttl then call('SET', key, records[key], 'PX', ttl) else call('DEL', key) end
end
return replies
