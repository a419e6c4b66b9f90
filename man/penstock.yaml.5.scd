penstock.yaml(5)

# NAME

penstock.yaml - the rules of a Penstock server

# DESCRIPTION

```
rules:
  - name: per-client
    limit: 100/min burst 20
  - name: login
    match: {method: POST, path: /login}
    limit: 5/min sliding-log ban 15min
```

Every rule that matches a request applies, as one group: if any refuses, none
spends. *penstock check* prints a file in plain words.

# THE FILE

*rules*
	The list of rules.

*unless*
	A match, or a list of them, that no rule applies to.

*store*, *listen*, *api*, *threads*
	As the options of *penstock serve*. A change needs a restart. A store of
	${NAME} is read from that environment variable.

*trusted_proxies*
	The networks whose X-Forwarded headers count. The default is loopback.

*client_header*
	A header, such as CF-Connecting-IP or Forwarded, that gives the client's
	address in place of X-Forwarded-For. It counts only if the peer is trusted,
	and so is the last hop of X-Forwarded-For if there is one.

*ipv6_prefix*
	How many bits of an IPv6 address make a client. The default is 64.

*ratelimit_headers*
	The form of the RateLimit fields: draft-10 (the default), draft-12 or none.

*x_ratelimit_headers*
	Also send X-RateLimit-Limit, -Remaining and -Reset.

*max_connections*, *max_held*, *max_held_per_key*
	The defaults are 16384, 4096 and 256.

*idle_timeout*, *request_timeout*
	The defaults are 3min and 10s.

A field whose name starts with x- is ignored here, so it can hold YAML anchors.
In any map, << merges in the fields of another.

# A RULE

*name*
	What its counts are kept under.

*limit*
	A limit, a list of them, or unlimited.

*match*, *unless*
	Any of method, host, path, ip and header (a map of names), each with a value
	or a list. All must fit. A star stands for any text.

*key*
	ip (the default), header:NAME, cookie:NAME, query:NAME, host, path, global or
	caller; or a list of them.

*ignore_case*
	Read A to Z in the key as a to z.

*if_missing*
	For a request without the key: ip (the default), skip or deny.

*cost*
	What a request spends. The default is 1.

*overrides*
	A list of other limits, each with *limit*, and with *keys*, a *keys_file* or a
	*name*. The first that lists the key wins.

*wait*
	Hold a request up to this long rather than refuse it.

*shadow*
	Count and report, but never enforce.

# SEE ALSO

*penstock*(1), and _/usr/share/doc/penstock/rules.md_.
