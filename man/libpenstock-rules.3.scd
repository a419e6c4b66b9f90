libpenstock-rules(3)

# NAME

libpenstock-rules - enforce a Penstock rules file in your own server

# SYNOPSIS

```
#include <penstock-rules.h>

penstock_error error;
penstock_rules *rules = penstock_rules_load("rules.yaml", NULL, &error);
if (!rules || penstock_rules_open(rules, NULL, &error) != PENSTOCK_OK)
    return fail(error.message);

penstock_request request = {.method = method, .target = target, .peer = peer};
penstock_transaction *transaction = penstock_rules_decide(rules, &request);
const penstock_answer *answer = penstock_transaction_answer(transaction);
unsigned status = answer->status == 200 ? serve(answer) : refuse(answer);
penstock_transaction_finish(transaction, &(penstock_response){.status = status});
```

Link with *pkg-config --cflags --libs penstock-rules*.

# DESCRIPTION

Your program describes a request, delivers the answer, and reports how the
request ended. The library finds the client, matches the rules, counts, and
writes the answer's status, headers and body. These are the same answers that
*penstock serve* gives. _penstock-rules.h_ describes each call in full.

*penstock_rules_load*, *penstock_rules_from_limits*
	Read and check rules. They touch no store.

*penstock_rules_for_app*, *penstock_rules_add_route*
	Make rules for an app that has no file, and add a limit that is written beside a route.

*penstock_rules_clear*
	Forget all counts and bans, in a test suite.

*penstock_rules_check_conflicts*
	Make sure that two files on one store have no rule's name in common.

*penstock_rules_open*, *penstock_rules_open_same_store*, *penstock_rules_reload*, *penstock_rules_close*
	Open the store, read the file again while requests go on, and free it all.

*penstock_rules_store*, *penstock_rules_store_url*
	Get the store that is in use, and the URL that the rules name.

*penstock_rules_flags*
	Ask whether the rules name their own proxies, and whether they have *watch* or
	*limit: auto*.

*penstock_rules_decide*
	Decide a request, and block until there is an answer.

*penstock_rules_start*, *penstock_transaction_step*, *penstock_transaction_timeout_ms*
	Decide a request in steps that never block, for an event loop.

*penstock_rules_decide_checks*, *penstock_rules_start_checks*, *penstock_transaction_decision*
	Decide by a rule's name and a key, for work that is no HTTP request.

*penstock_transaction_is_held*, *penstock_transaction_end_hold*
	Ask whether a rule is holding a request, and make it stop.

*penstock_transaction_answer*
	Read the answer's status, headers and body.

*penstock_transaction_copy_decision*, *penstock_request_decision_free*
	Copy the customer's row, the plan and what is left, for the app to read.

*penstock_transaction_add_body*, *penstock_transaction_end_body*, *penstock_transaction_decide_body*
	Pass the body of a request with *PENSTOCK_REQUEST_OFFERS_BODY*, if its answer has
	the status 100. The last of these also waits for the new answer.

*penstock_transaction_pass_response*
	Pass the response's body, if the answer has *PENSTOCK_ANSWER_MEASURED*.

*penstock_transaction_finish*, *penstock_transaction_settle*
	Report how the request ended. The first also frees the transaction.

*penstock_transaction_report_upload*, *penstock_transaction_report_status*
	Under *limit: auto*, say when a request waits for its body, and when the
	response's header is ready, which frees its slot. They are needed only if the
	answer has *PENSTOCK_ANSWER_AUTO*.

*penstock_transaction_ask_for_slot*
	Get the slot of a request that was started with *PENSTOCK_REQUEST_DEFERS_SLOT*.
	A host that takes one request at a time sets *PENSTOCK_REQUEST_CANNOT_QUEUE*.

*penstock_transaction_undo*
	Give back what a request has spent, if another transaction answers it with
	*PENSTOCK_ANSWER_SHED*.

*penstock_rules_tick*
	Do the periodic work: renew leases, record activity, fetch grants, start the
	bans that had to wait, and log changes in the store's health. Call it in each
	process, again within the milliseconds that it returns.

*penstock_rules_reload_if_changed*, *penstock_rules_metrics*
	Reload rules that have *watch*, and write metrics for Prometheus.

*penstock_rules_share_reloads*
	Before a fork, let later workers start from the last good files that others
	have loaded.

*penstock_shared_metrics_new*, *penstock_shared_metrics_write*, *penstock_shared_metrics_free*
	Keep and write one set of metrics for all the workers of a pre-fork host.

# RETURN VALUE

An answer's status is 200 if the request may go ahead. Otherwise it is the
status to respond with: 429 or the rules' own status past a limit, another 4xx
for a request that cannot be counted, and a 5xx if it is shed or cannot be decided.
The status 100 asks for the body, if the request has offered it.

# ATTRIBUTES

Any number of threads may use one set of rules. One thread at a time uses a
transaction.

Rules can be loaded and opened before *fork*(2), and used after it. The processes
share their counts if the store is the default one, a file, Redis, or one from
*penstock_store_open_shared*.

The library never prints, exits or handles a signal, and ignores the locale.

# SEE ALSO

*penstock.yaml*(5), *libpenstock*(3), and _/usr/share/doc/penstock/embedding.md_.
