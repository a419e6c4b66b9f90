penstock.yaml(5)

# NAME

penstock.yaml - the rules that Penstock enforces

# DESCRIPTION

```
rules:
  - name: per-client
    limit: 100/min burst 20
  - name: login
    match: {method: POST, path: /login}
    limit: 5/min sliding-log ban 15min
```

*penstock check* prints what a file means:

```
$ penstock check rules.yaml
rules.yaml has 2 rules.
Forwarding headers are believed from 127.0.0.0/8 or ::1.
Counts will be kept in /home/you/.local/state/penstock/...

per-client: all requests.
  For each client address: 100 every 1min, up to 20 at once.

login: POST requests for /login.
  For each client address: 5 in any 1min, then a ban of 15min.
```

Every rule that matches a request applies to it. If any rule refuses the request,
the request spends nothing under the others.

# THE FILE

*rules*
	The list of rules.

*unless*
	A match, or a list of matches, for the requests that no rule applies to.

*store*, *listen*, *api*, *threads*
	These are the same as the options of *penstock serve*. Changing one needs a
	restart. If the store is ${NAME}, Penstock reads it from that environment
	variable. A reload does apply a new size of the store.

*name*
	Without *store*, the counts are kept in a state file that is named after this, or
	else after the rules file's path. PENSTOCK_STORE replaces that default.

*customers*
	A CSV *file*, and the source to look its rows up *by*. The column key holds
	that value, or the column key_sha256 holds its SHA-256. Of a list of sources, the
	first that a request has applies.

*refusal*
	The *status* (400 to 499), *content_type* and *body* of a refusal. The body can
	have {rule}, {limit}, {plan} and {retry_after}. A rule can have its own. It can also
	have *headers*, or the *style* openai or anthropic.

*unknown_key*
	The same fields, for a request that lacks its key under *if_missing: deny*. The
	status is then 401 by default.

*prices*
	For each pattern of models, the price of a million tokens: *input*, and if they
	differ *cached_input*, *cache_write* and *output*. The first that fits applies.

*max_body*
	The largest body that a rule reads. The default is 64MiB.

*watch*
	Make a server or the middleware reload when the rules or their files change. The nginx
	module reloads only the customers and keys files.

*webhook*
	A URL to which *penstock serve* posts events.

*spoe*, *resp*, *envoy_config*, *grpc*
	The same as those options of *penstock serve*. Changing *spoe*, *resp* or *grpc*
	needs a restart.

*tls*
	TLS for *penstock serve*, as a map or a list of maps. *cert* and *key* are PEM
	files. With *client_ca*, clients need a certificate that it has signed.
	*listeners* names some of listen, api, grpc, spoe and resp; the default is all.

*forwarded_headers*
	With *x-original*, read a check's request from the headers of ingress-nginx.

*name_clients*
	Let addresses, customers' ids and the keys of rules with *show_key* go into a
	state file or Redis, for *penstock top* to show.

*record_activity*
	With *false*, keep no record for *penstock top* and the page.

*tests*
	Requests for *penstock check* to try. Each has a *request*, and can have
	*response*, *repeat*, *in_flight*, *after* and *expect*. A test can also be a
	list of such *steps*.

*trusted_proxies*
	The networks whose X-Forwarded headers Penstock believes. The default is
	loopback.

*client_header*
	A header, such as CF-Connecting-IP or Forwarded, that gives the client's
	address in place of X-Forwarded-For. Penstock believes it only if the peer is
	trusted, and the last address in X-Forwarded-For, if any, is trusted too.

*ipv6_prefix*
	How many bits of an IPv6 address identify a client. The default is 64.

*ratelimit_headers*
	The form of the RateLimit fields: draft-10 (the default), draft-12 or none.

*x_ratelimit_headers*
	Also send X-RateLimit-Limit, -Remaining and -Reset.

*max_connections*, *max_held*, *max_held_per_key*
	The most connections, held requests, and held requests on one key. The
	defaults are 16384, 4096 and 256.

*idle_timeout*, *request_timeout*
	How long a connection may be idle, and how long a client may take to send a
	request or read an answer. The defaults are 3min and 10s.

Penstock ignores a top-level field whose name starts with x-, so such a field can
hold YAML anchors. In any map, << copies in the fields of another map.

# A RULE

*name*
	The name that the rule's counts are kept under.

*limit*
	A limit, a list of them, or unlimited. It can name a currency, as in
	50 USD/month. *auto* [*min* _N_] [*max* _N_] caps the requests in flight at what the
	backend can serve, and sheds the rest with 503. It needs the nginx module or the
	middleware.

*priority*
	Under *auto*, which requests go first: high, normal (the default) or low. It can
	also be a source, or a list of items that each have a *match* and a *priority*.

*request_start*
	Under *auto*, the header:NAME in which a trusted proxy says when it got the request.

*match*, *unless*
	The requests that the rule applies to, and those that it leaves out. A match
	can have method, host, path, ip, and the maps header, var, json and form. Each
	takes a value or a list, and a request must fit all of them. A star stands for any text.

*key*
	What the rule counts by: ip (the default), network, header:NAME, cookie:NAME,
	query:NAME, var:NAME, bearer, auth:SCHEME, basic_user, customer:COLUMN, host,
	json:PATH, form:NAME, model, path, global or caller. It can also be a list of
	those. In the nginx module, var:NAME is nginx's $NAME. network is the client's
	/24, or its /48 in IPv6; network:16/32 gives other lengths.

*ignore_case*
	Read A to Z in the key as a to z.

*show_key*
	The key is no secret, as with a user's name, so *penstock top*, the page and
	replay may show it. A state file or Redis also needs *name_clients*. It is an
	error on a credential, such as bearer.

*if_missing*
	What happens to a request that lacks the key. ip (the default) counts it by its
	address, skip leaves it out of this rule, and deny answers 403.

*cost*
	What a request spends: a number, a source such as var:NAME, or a list of items
	that each have a *match* and a *cost*. The default is 1. With tokens, input_tokens,
	output_tokens or price, it is what a model's response says that it used.

*plan*, *billing_day*
	The sources of the name of the override to use, and of the day on which the
	key's month starts. That can be a number, a date or a Unix time.

*base_plan*
	A name for the rule's own limit, by which a plan can choose it.

*refund_on*, *count_on*
	Statuses, such as [404, 5xx]. The cost is given back for those of refund_on. It
	is charged only for those of count_on.

*final_cost*
	The response's header:NAME, or a var:NAME, that corrects the cost afterwards.

*meter*
	Keep each client's total for 14 periods of the rule's quota, for *penstock usage*.

*alert_at*
	Shares of the quota, such as [80%, 100%], at which an event is raised.

*overage*
	With *allow*, requests pass beyond the quota. An override can have it too.

*limit_from*
	The source of a client's own limit, in which only the amount may differ.

*hidden*
	Never name the rule to a client.

*on_error*
	What the rule does while the store fails: local, allow or deny.

*overrides*
	A list of other limits for particular keys. Each override has a *limit*, and
	*keys*, a *keys_file* or a *name*. The first override that lists a key applies.

*wait*
	Hold a request for up to this long, instead of refusing it.

*shadow*
	Count requests, but never refuse one. The metrics, the log and
	*penstock top --shadow* show what the rule would have refused.

# SEE ALSO

*penstock*(1), and _/usr/share/doc/penstock/rules.md_.
