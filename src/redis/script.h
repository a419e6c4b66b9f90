/* Writing calls of the script in lua/, and reading its replies. Nothing here needs the mutex. */
#ifndef PENSTOCK_REDIS_SCRIPT_H
#define PENSTOCK_REDIS_SCRIPT_H

#include "redis/connection.h"
#include "redis/request.h"

/* The build makes these from lua/. */
extern const unsigned char pk_redis_script[], pk_redis_probe[], pk_redis_heartbeat[],
    pk_redis_topic[];

/* Adds one call for `count` consecutive parts of a list, which are all in one slot. If `sha` is
 * NULL the call carries the script's text. */
void pk_script_add_call(struct connection *connection, const char *sha, struct request_part *first,
                        size_t count);

/* Reads a part's reply into its checks. Returns false if the reply makes no sense, or reports a key
 * that holds data which is not ours. */
bool pk_script_read_reply(struct request_part *part, const redisReply *reply);

/* The name of that key, if the reply reports one; otherwise NULL. */
const char *pk_script_foreign_key(const redisReply *reply);

/* Whether the reply says that the ACL lacks a command for caps. The script has changed nothing. */
bool pk_script_lacks_permission(const redisReply *reply);

/* Whether the reply says that Redis's time, which it gives, is outside a check's calendar window.
 * The script has changed nothing. */
bool pk_script_missed_window(const redisReply *reply, uint64_t *time_ns);

#endif
