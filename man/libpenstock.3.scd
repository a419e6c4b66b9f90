libpenstock(3)

# NAME

libpenstock - an exact, bounded rate limiter

# SYNOPSIS

```
#include <penstock.h>

penstock_error error;
penstock_limiter *api = penstock_open("100/min burst 20", NULL, &error);
if (!api) { fprintf(stderr, "%s\\n", error.message); return 1; }
if (penstock_allow(api, client, strlen(client))) serve(); else refuse();
penstock_close(api);
```

Link with *pkg-config --cflags --libs penstock*, or *penstock-redis*.

# DESCRIPTION

_penstock.h_ and _penstock-redis.h_ give each call's units, ownership and errors.

*penstock_open*, *penstock_close*, *penstock_set_limit*, *penstock_stop*
	A limiter applies one limit to each of any number of keys.

*penstock_allow*, *penstock_take*, *penstock_peek*, *penstock_charge*, *penstock_refund*, *penstock_ban*, *penstock_reset*
	Operations on one key.

*penstock_decide*, *penstock_batch*, *penstock_allow_batch*
	A group that is all or nothing, and many independent decisions.

*penstock_wait*, *penstock_wait_until*
	Sleep until a take passes.

*penstock_waiter_start*, *penstock_submit*, *penstock_waiter_step*
	Wait or decide in steps that never block, for event loops.

*penstock_store_open*, *penstock_redis_open*
	A store that limiters share: in memory, in a file or in Redis.

*penstock_store_problems*, *penstock_store_stats*
	What keeps a store's decisions from being exact, and how full it is.

*penstock_set_limits*, *penstock_store_make_room*
	Change many limits at once, and make room for a new set of them.

*penstock_limit_describe*, *penstock_limit_warning*
	A limit in plain words, and how it may surprise its user, as *penstock check*
	prints them.

# RETURN VALUE

A call's *penstock_status* says whether it worked, and its *penstock_decision*
says what was decided. A refusal is not an error.

# ATTRIBUTES

Every call is thread-safe, except that a handle must not be in use while it is
closed. A file store works in both parent and child after *fork*(2).

# SEE ALSO

*penstock*(1), and _/usr/share/doc/penstock/library.md_.
