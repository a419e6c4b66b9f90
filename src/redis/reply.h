/* What Redis's replies, and above all its errors, mean. */
#ifndef PENSTOCK_REDIS_REPLY_H
#define PENSTOCK_REDIS_REPLY_H

#include <hiredis/hiredis.h>
#include <penstock.h>

#include "redis/host.h"

/* Whether it is an error whose first word is `code`, such as "MOVED". */
bool pk_reply_is(const redisReply *reply, const char *code);

bool pk_reply_is_array(const redisReply *reply, size_t least_elements);

/* For a reply to AUTH: whether it says that the user or the password is wrong. */
bool pk_reply_is_wrong_login(const redisReply *reply);

/* Explains a reply that was not the expected one. The status is PENSTOCK_INVALID if our settings
 * are at fault, and otherwise PENSTOCK_UNAVAILABLE. */
void pk_reply_explain(const redisReply *reply, const struct host *from, penstock_error *error);

#endif
