penstock(1)

# NAME

penstock - decide who may go ahead and who must wait

# SYNOPSIS

*penstock serve* [_RULES_ | *--limit* _LIMIT_...] [_OPTION_]...

*penstock check* [*--strict*] [_RULES_] [*--envoy-config* _PATH_]

*penstock explain* _RULES_ [_OPTION_]... _URL_

*penstock replay* (*--limit* _LIMIT_... | *--rules* _RULES_ | *--suggest*) [_OPTION_]... _FILE_...

*penstock top* _WHERE_ [*--rule* _NAME_] [*--shadow*] [*--json*]

*penstock* (*bans* | *grants*) _WHERE_ [*--json*]

*penstock* (*status* | *unban* | *reset*) _WHERE_ _WHO_ [*--json*]

*penstock reset --all* (*--rules* _RULES_ | *--store* _URL_) [*--yes*]

*penstock grant* _WHERE_ _WHO_ (*--plan* _NAME_ *--for* _DURATION_ | *--revoke*)

*penstock usage --rules* _RULES_ [*--period* _PERIOD_] [*--rule* _NAME_] [*--key* _ID_] [*--csv* | *--json*]

*penstock events --rules* _RULES_ [*--follow*] [*--after* _ID_]

*penstock* (*backup* | *restore*) _FILE_ *--rules* _RULES_ [*--store* _STORE_]

*penstock* (*take* | *peek* | *reset* | *pace*) _WHAT_ [*--cost* _N_]

*penstock ban* (_WHAT_ | _WHERE_ _WHO_) *--for* _DURATION_ [*--yes*]

*penstock wait* _WHAT_ [*--cost* _N_] [*--timeout* _DURATION_] [*--* _COMMAND_...]

# DESCRIPTION

Penstock is a rate limiter. Here a limit of one an hour allows the first call.
It refuses the second, which prints the seconds to wait:

```
$ penstock take 1/h; echo "exit $?"
exit 0
$ penstock take 1/h; echo "exit $?"
3599.991832112
exit 1
```

A _LIMIT_ is _COUNT_/_PERIOD_ [_ALGORITHM_] [*burst* _N_] [*ban* _DURATION_ [*to* _DURATION_]], as in
"100/min burst 20". The algorithms are token-bucket (the default), fixed-window,
sliding-log and sliding-counter. The units are ms, s, min, h, d and week.

With "ban 15min to 7d", each further ban of a key lasts twice as long, up to 7 days.
The key starts over after 7 days without a ban, or when it is unbanned or reset.

A period can also be a calendar month or year, as in "1000/month from 15 tz
Asia/Seoul". A cap on work in flight is _COUNT_ *concurrent* [*lease* _DURATION_].

A _STORE_ is *memory:*, *file:*_PATH_ or *redis://*_HOST_. Its options follow as a
query, as in "memory:?size=256MiB".

Every command takes *--help*.

## serve

```
penstock serve --limit '100/min burst 20'
```

The server tells a reverse proxy whether each request may pass, and it serves a
JSON API, metrics and a page for operators. SIGHUP makes it reload the rules.
SIGTERM makes it answer the requests that are in flight, and then exit. Options
override the rules file.

*--limit* _LIMIT_
	Apply this limit to each client address, in place of a rules file.

*--listen* _ADDR_, *--api* _ADDR_
	Where checks and API calls come in: _HOST_:_PORT_ or *unix:*_PATH_. The
	defaults are 127.0.0.1:4290 and 127.0.0.1:4291.

*--spoe* _ADDR_
	Where HAProxy's checks come in. There is no such listener by default.

*--resp* _ADDR_
	Where Redis clients call *CL.THROTTLE* _key max_burst count period_ [_quantity_]
	and *PENSTOCK.TAKE* _rule key_ [_cost_]. With this, the rules are optional.

*--tls-cert* _FILE_, *--tls-key* _FILE_
	Serve TLS with this certificate chain and key, in PEM. Each reload reads them
	again. If they are wrong then, the old ones stay in force.

*--tls-client-ca* _FILE_
	Demand a client certificate that one of these CAs has signed.

*--tls-listeners* _NAMES_
	The listeners that have TLS, out of listen, api, grpc, spoe and resp, with
	commas between them. The default is all.

*--envoy-config* _PATH_, *--grpc* _ADDR_
	Serve Envoy from a file of envoyproxy/ratelimit, or a folder of them. The
	address is 127.0.0.1:4293 by default.

*--trust* _CIDR_
	Believe the X-Forwarded headers of proxies in this network. The default is
	loopback.

*--store* _STORE_, *--threads* _N_
	Where the counts are kept, and how many threads answer requests. The defaults
	are the rules file's own state file, or memory for *--limit*, and the number of
	cores.

## check

```
penstock check /etc/penstock/rules.yaml
```

*check* validates a rules file, warns of likely mistakes, prints the rules in
plain words, and runs the file's tests. It exits 1 if a test fails.

*--strict*
	Exit 1 if there is a warning, too.

*--envoy-config* _PATH_
	Validate a file of envoyproxy/ratelimit, or a folder of them.

## explain

```
penstock explain rules.yaml -H 'Authorization: Bearer KEY' /v1/items
```

*explain* prints the rules that a request would match, with each one's key, plan,
cost and limits. It needs no server and no store.

*-X*, *--request* _METHOD_; *-H*, *--header* '_NAME_: _TEXT_'
	The request's method, and one of its headers.

*-d*, *--data* _TEXT_
	Its body, or with @_FILE_ that file's. The method is then POST by default.

*--ip* _ADDRESS_, *--var* _NAME_=_TEXT_
	Where the request comes from, and the value of var:NAME.

## replay

```
penstock replay --limit '60/min burst 20' --suggest access.log
```

*replay* shows what limits would have done to the traffic in access logs. It reads
the logs of nginx, Apache, Caddy, Traefik, HAProxy, Envoy, IIS, AWS, Cloudflare and
Heroku, and logs in JSON, plain or gzipped. A _FILE_ of - is standard input.

*--suggest*
	Find limits that leave 99%, 99.9% and all of the clients untouched. With
	*--rules*, do so for the key of each rule. If a few networks send much of the
	traffic from many addresses, list them and suggest a limit by network.

*--compare*
	Try the limit's count and period under all four algorithms.

*--decisions*, *--json*
	Print a line for each request, or the summary as JSON.

*--html* _FILE_
	Also write the findings as one page.

*--format* _FORMAT_, *--trust* _CIDR_
	Give the log's nginx log_format or Apache LogFormat, and the proxies whose
	X-Forwarded-For is believed.

*--field* _ROLE_=_KEY_
	Say where a JSON log has the client, time, method, path, request, host, status
	or duration.

*--time-format* _PATTERN_, *--tz* _ZONE_
	Give a strptime pattern for the log's times, and the zone of those that name none.

*--store* _STORE_
	Decide in that store, under a temporary name.

## top, bans, status, unban, grant and grants

```
penstock status --rules /etc/penstock/rules.yaml --ip 192.0.2.1
```

*top* shows who was refused most in the last five minutes, by all that share the
store. With *--shadow*, it shows whom the shadow rules would have refused. *bans*
lists who is banned. *status* shows
what a client has left under each rule. *unban* lifts their bans, and keeps their
usage. *grant* gives them the limits of a named override for a time. *grants* lists
those, and what was last done by hand.

_WHERE_ is *--rules* _RULES_ for a state file or Redis, *--app* _NAME_ for an app with no
rules file, or *--api* _ADDR_ for a running
server. _WHO_ is *--ip* _ADDRESS_, *--key* _KEY_ or *--fingerprint* _HEX_, and optionally
*--rule* _NAME_. *--var* _NAME_=_TEXT_ gives a variable of the client's requests, and
*status* also takes *--plan* _NAME_. With *--rules*, *--store* _STORE_ replaces the file's store.
For a rule by network, _ADDRESS_ can be a network. *ban*, *reset* and *grant* change
a network only if it or its rule is named.

If the rules have a customers file, a _KEY_ that is not in it, and that no rule has
counted lately, is an error: "no such customer". Add *--rule* for a key of another kind.

## usage, events, backup and restore

```
penstock usage --rules rules.yaml --period previous --csv
```

*usage* prints what each customer has used under the rules that have *meter: true*.
_PERIOD_ is *current* (the default), *previous*, or a date that the period contains.

*events* prints alerts, bans and overloads as JSON lines. *--follow* keeps printing
new ones, and *--after* _ID_ starts after that event.

*backup* saves the rules' quotas, metered usage, bans and grants, and the events,
while requests go on. *restore* loads them into an empty state file or Redis.

## take, peek, wait, pace, ban and reset

```
penstock wait '5/s sliding-log' --name their-api -- ./fetch-one
```

*take* spends the cost if the limit allows it, and otherwise prints the seconds to
wait. *peek* gives the same answer, but spends nothing. *wait* sleeps until it can
take, and then runs the command. *pace* copies its input to its output, and waits
for one take before each line. *ban* makes the limit refuse a key for a time.
*reset* forgets a key's usage and its ban. *reset --all* forgets every count, ban and
grant: in Redis all under the prefix, and in a state file those of the rules. Neither
changes a bill.

If many clients share the key, as under a global rule, *ban* says how many it shuts
out. On a terminal it then asks, unless it has *--yes*.

Under a cap, *wait* holds a lease for as long as its command runs. *take* and *pace*
reject a cap.

_WHAT_ is (_LIMIT_ [*--name* _NAME_] | (*--rules* _RULES_ | *--app* _NAME_) *--rule* _NAME_)
\[*--key* _KEY_... | *--ip* _ADDRESS_] [*--var* _NAME_=_TEXT_]... [*--plan* _NAME_]
\[*--store* _STORE_]. With *--rules*, the
commands reach a running server's counts. The rule may be one that an app writes
beside a route. *--ip* names a client that a server
counts by its address, such as one whose requests lack the rule's key.

# EXIT STATUS

The status is 0 if the command worked or the limit allowed it, 1 if the limit
refused or the wait timed out, and 2 after an error. When it has a command to run,
*wait* exits as *timeout*(1) does.

# ENVIRONMENT

*PENSTOCK_API_TOKEN*
	The bearer token that the API demands. Without it, the API listens only on
	loopback or on a Unix socket. A command with *--api* sends this token. The
	same holds for *--resp*, whose clients send it in AUTH.

*PENSTOCK_API_TLS_CA*, *PENSTOCK_API_TLS_CERT*, *PENSTOCK_API_TLS_KEY*
	For a command with *--api* https://_HOST_:_PORT_, the PEM files of the CA to
	trust in place of the system's, and of a client certificate and its key.

*PENSTOCK_REDIS_USER*, *PENSTOCK_REDIS_PASSWORD*, *PENSTOCK_REDIS_SENTINEL_PASSWORD*
	Credentials for Redis, if they are not in the store's URL.

*PENSTOCK_KEY_SECRET*
	A secret for the hashes in the names of Redis keys. It keeps those who can
	read Redis from finding clients' addresses.

*PENSTOCK_WEBHOOK_SECRET*
	The secret with which *serve* signs what it posts to the rules' webhook.

*PENSTOCK_STORE*
	The store of a rules file that names none.

*STATE_DIRECTORY*, *XDG_STATE_HOME*
	Where the default stores are. See FILES.

*NO_COLOR*
	Turns colour off.

# FILES

_$XDG_STATE_HOME/penstock/state_, or _~/.local/state/penstock/state_
	The default store of take, peek, wait, pace, ban and reset, for a _LIMIT_.

_default-NAME.state_, or _default.HASH.state_
	The store of a rules file that names none. It is in _$STATE_DIRECTORY_, or else in
	that same folder. nginx's is in _/var/lib/penstock_. The commands for operators
	also find those of other users.

# SEE ALSO

*penstock.yaml*(5), *libpenstock*(3), and the manual in _/usr/share/doc/penstock_.
Start with _protect-a-site.md_, _sell-an-api.md_ or _budget-a-model.md_.
