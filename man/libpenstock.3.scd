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

The example lets each client make 20 calls at once, and 100 a minute after that.
_penstock.h_ and _penstock-redis.h_ give each call's units, ownership and errors.

*penstock_open*, *penstock_close*, *penstock_set_limit*, *penstock_clear*, *penstock_stop*
	Manage a limiter, which applies one limit to each of any number of keys.

*penstock_allow*, *penstock_take*, *penstock_peek*, *penstock_charge*, *penstock_refund*, *penstock_ban*, *penstock_unban*, *penstock_reset*
	Decide for one key, or change what it has used.

*penstock_release*, *penstock_renew*
	End or extend the lease that a take got under a cap such as "3 concurrent".

*penstock_post*
	Charge, refund, release or renew without waiting for the network.

*penstock_decide*, *penstock_combine*
	Decide a group of checks, which spends only if all of them allow it, and sum up
	several decisions as one.

*penstock_batch*, *penstock_allow_batch*
	Make many independent decisions in one call.

*penstock_wait*, *penstock_wait_until*
	Sleep until a take passes.

*penstock_waiter_start*, *penstock_submit*, *penstock_waiter_step*
	Wait or decide in steps that never block, for event loops.

*penstock_store_open*, *penstock_redis_open*, *penstock_store_open_any*
	Open a store that limiters can share: in memory, in a file or in Redis.

*penstock_redis_has_scheme*, *penstock_store_url_kind*, *penstock_store_check_url*, *penstock_redis_check_url*
	Find out which kind of store a URL names, and validate it without opening it.

*penstock_store_url_path*
	Get the path of the state file that a URL names.

*penstock_store_open_with*, *penstock_store_flags*
	Open a state file without creating or converting it, and learn how it was opened.

*penstock_store_set_size*
	Change the ceiling of a store in memory or in a file.

*penstock_store_needs_sync*, *penstock_store_sync*, *penstock_store_remove_if_expired*
	Write a state file's changes to the disk, or remove a file that holds nothing.

*penstock_store_remove_if_copied*
	Remove a state file whose metered usage has been copied to another.

*penstock_store_open_shared*
	Open a store in memory that is shared with the processes forked afterwards.

*penstock_redis_clear*
	Remove every count, ban and grant under a Redis store's prefix.

*penstock_redis_urls_match*
	Find out whether two Redis URLs lead to the same counts.

*penstock_store_retain*, *penstock_store_is_remote*
	Get another handle to a store, and ask whether it waits for the network.

*penstock_store_problems*, *penstock_store_stats*
	List what keeps a store's decisions from being exact, and read how full it is.

*penstock_set_limits*, *penstock_store_make_room*
	Change many limits at once, and make room for a new set of them.

*penstock_limit_window*, *penstock_limits_share_usage*
	Find the start and the end of a window, and whether two limits share a count.

*penstock_limit_describe*, *penstock_limit_warning*
	Put a limit into plain words, and say how it may surprise its user, as
	*penstock check* does.

*penstock_address_key*, *penstock_fingerprint*
	Make the key for a client's address, and get the store's hash of a key.

*penstock_meter_open*, *penstock_meter_add*, *penstock_meter_prefetch*, *penstock_meter_flush*, *penstock_meter_list*, *penstock_meter_close*
	Keep each key's total for each period, to bill from.

*penstock_list*, *penstock_store_secret*
	List a limiter's bans and its counts in fixed windows, and get the secret that
	hashes a file's keys.

*penstock_topic_open*, *penstock_topic_start*, *penstock_topic_finish*, *penstock_topic_rewind*, *penstock_topic_close*
	Append to, read and compact a string of bytes that all users of a store share.

# RETURN VALUE

A call's *penstock_status* says whether it worked, and its *penstock_decision*
says what was decided. A refusal is not an error.

# ATTRIBUTES

Every call is thread-safe, except that a handle must not be in use while it is
closed. A file or Redis store works in both parent and child after *fork*(2).

# SEE ALSO

*penstock*(1), *libpenstock-rules*(3), and _/usr/share/doc/penstock/library.md_.
