#include "redis/connection.h"

#include <string.h>

#include "base/error.h"

bool pk_reply_is(const redisReply *reply, const char *code)
{
    return reply->type == REDIS_REPLY_ERROR && strcspn(reply->str, " ") == strlen(code) &&
           strncmp(reply->str, code, strlen(code)) == 0;
}

bool pk_reply_is_array(const redisReply *reply, size_t least_elements)
{
    return reply->type == REDIS_REPLY_ARRAY && reply->elements >= least_elements;
}

static bool error_has(const redisReply *reply, const char *text)
{
    return pk_reply_is(reply, "ERR") && strstr(reply->str, text);
}

/* Redis sends this in place of the first reply, even if the command was AUTH. */
static bool has_too_many_clients(const redisReply *reply)
{
    return error_has(reply, "max number of clients");
}

/* Before Redis 7 a script could not start with "#!", and before Redis 6 AUTH took no user. */
static bool is_too_old(const redisReply *reply)
{
    return error_has(reply, "unexpected symbol near '#'") ||
           error_has(reply, "wrong number of arguments for 'auth'");
}

/* Explains the errors that our settings cause and whose own text is no help. NULL for others. */
static const char *wrong_setup_in(const redisReply *reply)
{
    if (pk_reply_is(reply, "NOAUTH"))
        return "it needs a password";
    if (pk_reply_is(reply, "CROSSSLOT") || pk_reply_is(reply, "MOVED"))
        return "it is part of a cluster; write redis+cluster://";
    return is_too_old(reply) ? "it is too old; Penstock needs Redis 7 or later, or Valkey" : NULL;
}

void pk_reply_explain(const redisReply *reply, const struct host *from, penstock_error *error)
{
    struct host_text host = pk_host_text(from);
    bool is_our_fault =
        pk_reply_is(reply, "NOPERM") || (pk_reply_is(reply, "ERR") && !has_too_many_clients(reply));
    if (reply->type != REDIS_REPLY_ERROR)
        pk_fail(error, PENSTOCK_UNAVAILABLE, "Redis at %s: its reply makes no sense", host.text);
    else if (wrong_setup_in(reply))
        pk_fail(error, PENSTOCK_INVALID, "Redis at %s: %s", host.text, wrong_setup_in(reply));
    else
        pk_fail(error, is_our_fault ? PENSTOCK_INVALID : PENSTOCK_UNAVAILABLE,
                "Redis at %s: it says %s", host.text, pk_quote(reply->str).text);
}

bool pk_reply_is_wrong_login(const redisReply *reply)
{
    return !has_too_many_clients(reply) && !is_too_old(reply) &&
           (pk_reply_is(reply, "WRONGPASS") || pk_reply_is(reply, "ERR"));
}
