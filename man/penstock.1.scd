penstock(1)

# NAME

penstock - decide who may go ahead and who must wait

# SYNOPSIS

*penstock serve* (_RULES_ | *--limit* _LIMIT_...) [_OPTION_]...

*penstock check* _RULES_

*penstock replay* (*--limit* _LIMIT_... | *--rules* _RULES_ | *--suggest*) [_OPTION_]... _FILE_...

*penstock* (*take* | *peek* | *reset* | *pace*) _WHAT_ [*--cost* _N_]

*penstock ban* _WHAT_ *--for* _DURATION_

*penstock wait* _WHAT_ [*--cost* _N_] [*--timeout* _DURATION_] [*--* _COMMAND_...]

# DESCRIPTION

A _LIMIT_ is _COUNT_/_PERIOD_ [_ALGORITHM_] [*burst* _N_] [*ban* _DURATION_], as in
"100/min burst 20". The algorithms are token-bucket (the default), fixed-window,
sliding-log and sliding-counter. The units are ms, s, min, h and d.

A _STORE_ is *memory:*, *file:*_PATH_ or *redis://*_HOST_, with options as a query.

Every command takes *--help*.

## serve

Answers reverse proxies' checks and a JSON API. SIGHUP reloads the rules, and
SIGTERM answers what is in flight and exits. Options override the rules file.

*--listen* _ADDR_, *--api* _ADDR_
	Where checks and API calls come in: _HOST_:_PORT_ or *unix:*_PATH_. The
	defaults are 127.0.0.1:4290 and 127.0.0.1:4291.

*--trust* _CIDR_
	Believe X-Forwarded headers from here, in place of loopback.

*--store* _STORE_, *--threads* _N_
	The defaults are memory, and the number of cores.

## check

Validates a rules file, warns of likely mistakes, and prints it in plain words.

## replay

Shows what limits would have done to access logs of nginx, Apache, Caddy or
Traefik, plain or gzipped. - is standard input.

*--suggest*
	Find limits that leave 99%, 99.9% and all of the clients untouched.

*--compare*
	Try the limit's count and period under all four algorithms.

*--decisions*, *--json*
	Print a line for each request, or the summary as JSON.

*--html* _FILE_
	Also write the findings as one page.

*--format* _FORMAT_, *--trust* _CIDR_
	The log's nginx log_format, and the proxies whose X-Forwarded-For counts.

*--store* _STORE_
	Decide there, under a throwaway name.

## take, peek, wait, pace, ban and reset

*take* spends of a limit or prints the seconds to wait, and *peek* does the same
without spending. *wait* sleeps until it can take, and then runs the command.
*pace* copies its input, taking once for each line. *ban* refuses a key for a
time, and *reset* forgets its use and its ban.

_WHAT_ is (_LIMIT_ [*--name* _NAME_] | *--rules* _RULES_ *--rule* _NAME_)
\[*--key* _KEY_... | *--ip* _ADDRESS_] [*--store* _STORE_]. With *--rules*, the
commands reach a running server's counts. *--ip* names a client that a server
counts by its address, such as one whose requests lack the rule's key.

# EXIT STATUS

0 if done or allowed, 1 if refused or timed out, and 2 for an error. With a
command, *wait* exits as *timeout*(1) does.

# ENVIRONMENT

*PENSTOCK_API_TOKEN*
	The bearer token that the API demands. It is needed beyond loopback.

*PENSTOCK_REDIS_USER*, *PENSTOCK_REDIS_PASSWORD*, *PENSTOCK_REDIS_SENTINEL_PASSWORD*
	Credentials that are not in the store's URL.

*PENSTOCK_KEY_SECRET*
	Keys the hashes in the names of Redis keys.

*NO_COLOR*
	Turns colour off.

# FILES

_$XDG_STATE_HOME/penstock/state_, or _~/.local/state/penstock/state_
	The default store of take and its kin.

# SEE ALSO

*penstock.yaml*(5), *libpenstock*(3), and the manual in _/usr/share/doc/penstock_.
