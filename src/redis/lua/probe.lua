#!lua flags=no-writes
-- Fails unless this user may run every command that deciding needs, on a key named like KEYS[1].
-- The numbers say how many arguments each command needs for Redis to accept it.
for command, arguments in pairs({
  GET = 1, SET = 2, DEL = 1, PEXPIRE = 2, RPUSH = 2, LINDEX = 2, LSET = 3, LTRIM = 3, LREM = 3,
}) do
  if not redis.acl_check_cmd(command, unpack({KEYS[1], '0', '0'}, 1, arguments)) then
    return redis.error_reply('NOPERM this user may not run ' .. command .. ' on ' .. KEYS[1])
  end
end
return 1
