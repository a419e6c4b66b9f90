/*
 * Penstock's rules engine: enforce a rules file in your own server.
 *
 *     penstock_error error;
 *     penstock_rules *rules = penstock_rules_load("rules.yaml", NULL, &error);
 *     if (!rules || penstock_rules_open(rules, NULL, &error) != PENSTOCK_OK)
 *         return fail(error.message);
 *
 *     penstock_request request = {.method = method, .target = target, .peer = peer};
 *     penstock_transaction *transaction = penstock_rules_decide(rules, &request);
 *     const penstock_answer *answer = penstock_transaction_answer(transaction);
 *     unsigned status = answer->status == 200 ? serve(answer) : refuse(answer);
 *     penstock_transaction_finish(transaction, &(penstock_response){.status = status});
 *
 * Your program, the host, describes a request, delivers the answer, and reports how the request
 * ended. The engine does the rest, and gives the same answers in every host.
 *
 * The conventions of penstock.h hold, and these as well:
 *
 * Threads   Any number of threads may use one penstock_rules. One thread at a time uses a
 *           transaction.
 * fork      Rules can be loaded and opened before a fork, while no other thread is in a call, and
 *           used after it. The store "memory:" is then copied, so that each process counts alone;
 *           the default store, "file:" and penstock_store_open_shared are shared. The counters
 *           and the caps on held requests are per process.
 * Effects   The engine never prints, exits or handles a signal, and ignores the locale. It starts
 *           threads only to talk to Redis, to wait for the disk, and to wake a request that
 *           is queued under `limit: auto`.
 */
#ifndef PENSTOCK_RULES_H
#define PENSTOCK_RULES_H

#include <penstock.h>

#ifdef __cplusplus
extern "C" {
#endif

#ifdef __GNUC__
#pragma GCC visibility push(default)
#endif

/* Any bytes, with no NUL after them. `bytes` may be NULL if `size` is 0. */
typedef struct penstock_text {
    const char *bytes;
    size_t size;
} penstock_text;

typedef struct penstock_header {
    penstock_text name, value;
} penstock_header;

/* ---- Rules ---------------------------------------------------------------------------------- */

typedef struct penstock_rules penstock_rules;
typedef struct penstock_shared_metrics penstock_shared_metrics;

typedef enum penstock_log_level {
    PENSTOCK_LOG_NOTICE = 0,  /* a reload, a recovery, or something done by hand */
    PENSTOCK_LOG_REFUSAL = 1, /* a client was refused or banned, or would have been */
    PENSTOCK_LOG_WARNING = 2, /* a likely mistake in the rules or around them */
    PENSTOCK_LOG_ERROR = 3    /* a reload failed, or the store has a problem */
} penstock_log_level;

/* Receives one line, without a time or a newline. It runs on the thread that called the engine, and
 * must not call it in turn. Lines about requests are rate limited, and never hold a secret key. */
typedef void penstock_log(void *context, penstock_log_level level, const char *line);

typedef struct penstock_rules_options {
    /* A store's URL, in place of the one in the file. */
    const char *store;

    /* Goes in front of each rule's name in the store, so that rules of one name can count apart. */
    const char *name_prefix;

    /* For penstock_rules_from_limits: each limit counts under its own text in the store, and not
     * under "default". So rules that have a limit in common share its counts, and no others. */
    bool name_by_limit_text;

    penstock_log *log;
    void *log_context;

    /* It is called once with the NAME of each var:NAME, during every load or reload. If it returns
     * false, the file is refused as using a variable that the host does not have. */
    bool (*declare_variable)(void *context, penstock_text name);
    void *variable_context;

    /* As in penstock_options. With a clock of your own, a file without `store` counts in memory. */
    int64_t (*clock)(void *context);
    void *clock_context;

    /* For a host that reloads by loading its rules anew: the rules that these will replace. The
     * load then refuses what a reload would, such as a customers file that has been cut short, and
     * logs the old and the new number of customers. It keeps no reference to them. */
    penstock_rules *previous;

    /* The rules also count into these, which must outlast them. */
    penstock_shared_metrics *shared_metrics;

    /* For a master that loads the rules, and forks workers which reload them. A reload then reads
     * only the customers and keys files, and the rules file stays as it was. With `watch: true`,
     * the workers keep the last good files in shared memory. A new worker should call
     * penstock_rules_reload_if_changed before its first request, which loads those. */
    bool is_prefork;

    /* For a host that the system starts as root, such as nginx. Unless STATE_DIRECTORY is set, its
     * state folder is /var/lib/penstock or, if it cannot write there, "penstock" in this folder. */
    const char *system_prefix;

    /* For penstock_rules_from_limits: the rule's name, in place of "default". */
    const char *rule_name;

    uint64_t reserved[3];
} penstock_rules_options;

/* Reads and checks a rules file, the files that it names, and the environment variables that it
 * uses. It logs likely mistakes, and touches no store. Returns NULL on failure, with the file and
 * line in the message. */
penstock_rules *penstock_rules_load(const char *path, const penstock_rules_options *options,
                                    penstock_error *error);

/* The same for one rule, named "default", that applies limits such as "100/min burst 20" to each
 * client address. */
penstock_rules *penstock_rules_from_limits(const char *const *limits, size_t count,
                                           const penstock_rules_options *options,
                                           penstock_error *error);

/* The same for an app that has no file, and so has only the rules that it adds beside its routes.
 * Its default store is named after `name`. Characters other than letters, digits, - _ and . become
 * hyphens. */
penstock_rules *penstock_rules_for_app(const char *name, const penstock_rules_options *options,
                                       penstock_error *error);

/* For a host that uses several files. Fails if the two name one store and have a rule's name in
 * common, since those rules would share their counts. Any "memory:" is taken for the same store. */
penstock_status penstock_rules_check_conflicts(penstock_rules *rules, penstock_rules *other,
                                               penstock_error *error);

/* Opens the rules' store, or uses `store` if that is not NULL; you keep your handle to it. Call it
 * once, before the first request. If it fails, it can be called again.
 *
 * A file without `store` has the one that PENSTOCK_STORE names, or else a state file of its own:
 * the default store. If that cannot be used, shared memory stands in, and the log and the metrics
 * say so. */
penstock_status penstock_rules_open(penstock_rules *rules, penstock_store *store,
                                    penstock_error *error);

/* Opens the rules on the store of `other`, and leaves it to those to log that store's health. */
penstock_status penstock_rules_open_same_store(penstock_rules *rules, penstock_rules *other,
                                               penstock_error *error);

/* Reads the file again, and keeps counts, bans and counters. Other threads go on deciding
 * meanwhile, so call it on a thread that can afford to wait. A transaction that has started stays
 * with the old rules. If the file is wrong or names another store, the old rules stay in force.
 * A store's size may change. */
penstock_status penstock_rules_reload(penstock_rules *rules, penstock_error *error);

/* Reloads if the rules say `watch: true`, and a file that they came from has changed and has then
 * been still for half a second. A file that keeps growing, or keeps being replaced, is read once a
 * second. Call it about five times a second, as you would the reload itself. */
penstock_status penstock_rules_reload_if_changed(penstock_rules *rules, penstock_error *error);

/* For a process that may fork workers, which reload the rules file too. If the rules say `watch:
 * true`, the workers then keep the last good files in shared memory, as with `is_prefork`. */
penstock_status penstock_rules_share_reloads(penstock_rules *rules, penstock_error *error);

/*
 * Does the engine's periodic work, and returns the milliseconds within which to call it again,
 * which are from 1 to 1000. It never waits for the network. After a fork, each process has to call
 * it.
 *
 * It renews the leases of the requests in flight, adds to the store's record of activity, fetches
 * new grants, starts the bans that had to wait for other requests to end, has a thread write
 * changed quotas' counts and bans to the disk, and logs changes in the store's health. Requests
 * are decided without it too, but one that outlasts its lease then stops counting against its cap,
 * and `penstock top` sees nothing.
 */
int penstock_rules_tick(penstock_rules *rules);

/* For a test suite: forgets the counts and bans of all the rules, in every process that shares the
 * store. A route that is added afterwards is cleared as it is added. It waits for Redis. */
penstock_status penstock_rules_clear(penstock_rules *rules, penstock_error *error);

/* Frees the rules, whose transactions must have finished. It first records their last activity, and
 * waits for Redis or the disk. NULL is ignored. */
void penstock_rules_close(penstock_rules *rules);

/* The URL of the store that the rules name. It may hold a password, and lasts as long as they do.
 */
const char *penstock_rules_store_url(const penstock_rules *rules);

enum {
    PENSTOCK_RULES_NAME_PROXIES = 1,  /* the file has trusted_proxies or client_header */
    PENSTOCK_RULES_WATCH = 2,         /* it says `watch: true` */
    PENSTOCK_RULES_DEFAULT_STORE = 4, /* nothing names a store, so the file has its own */
    PENSTOCK_RULES_AUTO = 8,          /* some rule has `limit: auto` */
    PENSTOCK_RULES_READ_BODIES = 16   /* some rule reads a request's body */
};

/* Which of those hold for the rules in force; 0 for NULL. A host that has its own way to find the
 * client should leave that to the rules if they name proxies. */
unsigned penstock_rules_flags(penstock_rules *rules);

/* The store in use, which the rules own. NULL until they are open. */
penstock_store *penstock_rules_store(const penstock_rules *rules);

typedef void penstock_text_sink(void *context, penstock_text text);

/* Passes this process's counters and the store's to `sink`, as one text in Prometheus's format. */
penstock_status penstock_rules_metrics(penstock_rules *rules, penstock_text_sink *sink,
                                       void *context);

/* Counters that all of a host's processes add to, and that outlast any of them. Make them before
 * the fork, and give them to each penstock_rules in its options. Rules of one name count together,
 * if a rule of that name was loaded before the fork. Returns NULL on failure. */
penstock_shared_metrics *penstock_shared_metrics_new(penstock_error *error);

/* Like penstock_rules_metrics, for all the processes. It lists the rules of the `count` open
 * penstock_rules, and adds up the figures of their stores. */
penstock_status penstock_shared_metrics_write(penstock_shared_metrics *metrics,
                                              penstock_rules *const *rules, size_t count,
                                              penstock_text_sink *sink, void *context);

/* Frees this process's handle. NULL is ignored. */
void penstock_shared_metrics_free(penstock_shared_metrics *metrics);

/* ---- Limits beside routes ------------------------------------------------------------------- */

/* A rule that an app writes beside a route. It has the file's store, proxies, refusal and
 * customers, and applies only to a request that names it. */
typedef struct penstock_route {
    /* The rule is named after these, as in POST:/users/{id}, so its counts outlast a deploy. The
     * method may be empty for any, or a list such as GET,POST. */
    penstock_text method, pattern;

    /* Unless it is empty, the rule has this name instead. Routes with one name share their counts,
     * and must have the same fields. */
    penstock_text name;

    /* A JSON object with the rule's fields, such as {"limit": ["5/min"], "wait": "1s"}. It cannot
     * have match, unless, meter, alert_at, auto, a list of costs or a source in the body. */
    penstock_text fields;

    bool has_key; /* the host gives each request's key, in place of the field `key` */

    /* The limit's place among those of its route, from 1; 0 counts as 1. Limits at different places
     * are different rules, even if their fields are equal. The second one's name ends in #2, or in
     * the next number if another rule has that. It plays no part if there is a `name`. */
    uint32_t ordinal;

    uint64_t reserved[4];
} penstock_route;

/* Adds the rule to open rules, and gives the number by which requests name it. Adding it again
 * gives the same number. It reads no file and never waits for the network, so it can be called at a
 * route's first request; but it does wait for a reload that is under way. The rule outlasts
 * reloads. */
penstock_status penstock_rules_add_route(penstock_rules *rules, const penstock_route *route,
                                         uint64_t *number, penstock_error *error);

typedef struct penstock_route_call {
    uint64_t number;

    /* For `has_key`: any number of parts. One that is an IP address counts as a client's address
     * does, so an IPv6 network is one client. If all are empty, the rule's if_missing applies. */
    const penstock_text *key;
    size_t key_parts;

    uint64_t reserved[4];
} penstock_route_call;

/* ---- Requests ------------------------------------------------------------------------------- */

/* Finds the next value of `name`, where the host keeps it, and returns false if there is none.
 * `*cursor` is 0 for the first value of a name, and is then yours to remember your place in. The
 * bytes must stay where they are until the call into the engine returns. */
typedef bool penstock_lookup(void *context, penstock_text name, size_t *cursor,
                             penstock_text *value);

/* How far a request's headers are believed about where it came from. */
typedef enum penstock_forwarding {
    /* If the peer is one of the rules' trusted_proxies, X-Forwarded-For or client_header names the
     * client. This suits an application, behind a proxy or not. */
    PENSTOCK_FORWARDING_CLIENT = 0,

    /* The peer is the client. This suits a host that has already looked behind its proxies. */
    PENSTOCK_FORWARDING_NONE = 1,

    /* A trusted peer is asking about a request of its own client, so X-Forwarded-Method, -Host and
     * -Uri count too. This suits only a service for auth_request and the like. */
    PENSTOCK_FORWARDING_REQUEST = 2
} penstock_forwarding;

/* What the host will be able to tell of a request's end. */
typedef enum penstock_reporting {
    PENSTOCK_REPORTS_END = 0,

    /* The host is only asked before the request. Caps, and rules that have count_on or read a body,
     * are then left out. Other rules take their cost for good, and one with refund_on starts no
     * ban. */
    PENSTOCK_REPORTS_NOTHING = 1
} penstock_reporting;

/* A request's flags. The first two matter only under `limit: auto`. */
enum {
    /* The host does not know yet whether it will go to a backend. See
     * penstock_transaction_ask_for_slot. */
    PENSTOCK_REQUEST_DEFERS_SLOT = 1,
    /* The host takes one request at a time, so it is never queued. */
    PENSTOCK_REQUEST_CANNOT_QUEUE = 2,
    /* The host does what "Bodies" below describes. Without this, a request that meets a rule which
     * reads bodies is refused with 501. */
    PENSTOCK_REQUEST_OFFERS_BODY = 4
};

/* The engine reads a request during the call that starts its transaction, and keeps none of it. */
typedef struct penstock_request {
    penstock_text method;
    penstock_text host;   /* as in the Host header */
    penstock_text target; /* the path and the query, as they were sent */

    /* The other end of the connection: as a socket's address or, if that is NULL, as text. A Unix
     * socket, or empty text, stands for 127.0.0.1 and is always trusted. */
    const struct sockaddr *peer;
    penstock_text peer_text;
    penstock_forwarding forwarding;
    penstock_reporting reporting;

    /* Give the headers as an array, or give `find_header`. That is asked only for the names which
     * the rules use. They are in lower case, and it must compare them without regard to case. */
    const penstock_header *headers;
    size_t header_count;
    penstock_lookup *find_header;

    /* Supplies the value of a rule's var:NAME. It is asked only when such a rule is tried, and
     * only for the first value. An empty value counts as none. */
    penstock_lookup *find_variable;

    void *context; /* for those two */

    /* For a request that meets one rules file several times, as in an app and then in its router:
     * the unfinished transactions that have let it through. A rule that applied in any of them is
     * passed over, so each rule counts the request once. */
    const struct penstock_transaction *const *earlier;
    size_t earlier_count;

    uint64_t flags;

    /* If it is not NULL, only that route's rule applies. Give the request's other transactions as
     * `earlier`, and undo them if this one refuses it. */
    const penstock_route_call *route;

    uint64_t reserved[2];
} penstock_request;

enum {
    PENSTOCK_ANSWER_HELD = 1,     /* the request was held before it was answered */
    PENSTOCK_ANSWER_SHADOW = 2,   /* a shadow rule would have refused it */
    PENSTOCK_ANSWER_DEGRADED = 4, /* the store failed, and on_error decided it */
    PENSTOCK_ANSWER_SHED = 8,     /* it is refused because the backend is overloaded */
    PENSTOCK_ANSWER_AUTO = 16,    /* it is allowed under `limit: auto`; see the calls for that */
    PENSTOCK_ANSWER_MEASURED = 32 /* its cost is in its response; see "Bodies" below */
};

/* It belongs to the transaction. Later versions may add members at the end. */
typedef struct penstock_answer {
    /* 200 lets the request go ahead. Otherwise this is the status to respond with: past a
     * limit 429 or the rules' own 4xx, 403 for a request that cannot be counted, or 503 if the
     * backend is overloaded or the store could not decide. 100 asks for the request's body. */
    unsigned status;
    unsigned flags;

    /* To add to the response, whether that is the refusal or your own. */
    const penstock_header *headers;
    size_t header_count;

    /* Of the refusal; both are empty with a status of 200. */
    penstock_text content_type, body;

    /* For your log: the rule that refused the request, else the one that held it, else a shadow
     * rule that would have refused it. NULL if there is none. */
    const char *rule;

    /* What Retry-After says, in whole seconds; 0 without that header. */
    uint64_t retry_after_s;

    /* Unless `edit_text` is empty, it replaces `edit_size` bytes of the request's body, from
     * `edit_offset` on. The response may then lose an event, and so needs a new Content-Length. */
    uint64_t edit_offset, edit_size;
    penstock_text edit_text;
} penstock_answer;

/* How a request ended. */
typedef struct penstock_response {
    unsigned status;

    /* For final_cost, as in penstock_request. Only the first value of a name is read, and
     * `find_header` gets the name as the rules spell it. */
    const penstock_header *headers;
    size_t header_count;
    penstock_lookup *find_header, *find_variable;
    void *context;

    uint64_t reserved[6];
} penstock_response;

/* ---- Transactions --------------------------------------------------------------------------- */

/* One request's way through the rules, from its arrival to its end. Without memory, the calls that
 * make one return NULL. Every other call accepts that, and treats it as a request answered by 503.
 */
typedef struct penstock_transaction penstock_transaction;

/* Decides a request. It blocks while Redis is asked, and while a rule with `wait` holds it. */
penstock_transaction *penstock_rules_decide(penstock_rules *rules, const penstock_request *request);

/* The same in steps, for an event loop. Step the transaction at once, and then again whenever
 * `wake` has been called or its timeout has passed. penstock.h says what `wake` may do. */
penstock_transaction *penstock_rules_start(penstock_rules *rules, const penstock_request *request,
                                           penstock_wake *wake, void *context);

/* Returns PENSTOCK_OK once there is an answer, and PENSTOCK_PENDING until then. It never blocks,
 * and an early step does no harm. */
penstock_status penstock_transaction_step(penstock_transaction *transaction);

/* Milliseconds until a pending transaction wants its next step, rounded up. */
int penstock_transaction_timeout_ms(const penstock_transaction *transaction);

/* Whether a pending transaction is being held by a rule, and does not just await the store. */
bool penstock_transaction_is_held(const penstock_transaction *transaction);

/* Stops holding a request, as a host that is shutting down must. Step it afterwards. While the
 * store is being asked this does nothing, so repeat it until there is an answer. */
void penstock_transaction_end_hold(penstock_transaction *transaction);

/* The answer, which lasts until the transaction is finished. NULL while it is pending. */
const penstock_answer *penstock_transaction_answer(penstock_transaction *transaction);

/* Reports how the request ended. That releases its leases, and charges or refunds as the rules say.
 * Call it once the response has been sent, or with NULL if there was none; the request then keeps
 * what it took. It never waits for the network, and only the first call counts. */
void penstock_transaction_settle(penstock_transaction *transaction,
                                 const penstock_response *response);

/* Settles a transaction, and frees it. A request that is still pending spends nothing, and its
 * `wake` is not called after this returns. */
void penstock_transaction_finish(penstock_transaction *transaction,
                                 const penstock_response *response);

/* ---- The decision, for the app -------------------------------------------------------------- */

/* A column's name is in lower case, with _ for a space or a hyphen. A value can hold a line break,
 * so check it before you put it in a header. */
typedef struct penstock_cell {
    const char *column, *value;
} penstock_cell;

typedef struct penstock_rule_decision {
    const char *name;
    const char *plan; /* whose limits applied; NULL if it has no name */

    /* The least that any of the rule's limits has left after this request, such as "41" or "49.25".
     * A cap counts only if it is the rule's one limit. NULL if there is no limit, or no figure. */
    const char *remaining;
    const char *currency; /* of that; NULL unless it is money */
} penstock_rule_decision;

/* Later versions may add members at the end. */
typedef struct penstock_request_decision {
    /* The customer's row, without `key` and `key_sha256`. NULL if the request has no known key. */
    const penstock_cell *customer;
    size_t cell_count;

    /* The enforced rules that applied: those that count by customer, and then the others. */
    const penstock_rule_decision *rules;
    size_t rule_count;

    const char *plan;                 /* of the first of those that has one, or NULL */
    const char *remaining, *currency; /* likewise, but never of a hidden rule */
} penstock_request_decision;

/* Copies what the rules have found out about a request. The copy outlasts the transaction and the
 * rules, and any thread may read it. Returns NULL until the limits have decided, and without
 * memory.
 */
penstock_request_decision *
penstock_transaction_copy_decision(const penstock_transaction *transaction);

/* NULL is ignored. */
void penstock_request_decision_free(penstock_request_decision *decision);

/* ---- Bodies --------------------------------------------------------------------------------- */

/* If a rule needs the body of a request with PENSTOCK_REQUEST_OFFERS_BODY, and no other refuses it,
 * the answer has the status 100, and nothing is spent. Pass the body, even an empty one, and keep
 * it for the app. Then step the transaction again. If the new answer has PENSTOCK_ANSWER_MEASURED,
 * make its edit to the body, set Accept-Encoding to "identity", and pass the response's body. */

/* Takes the next bytes, without the framing of chunks. Returns false once the request is sure to be
 * refused, so that the rest need not be read. */
bool penstock_transaction_add_body(penstock_transaction *transaction, penstock_text bytes);

/* `request` describes the same request as at the start. */
void penstock_transaction_end_body(penstock_transaction *transaction,
                                   const penstock_request *request);

/* The same, but it also waits for the answer, as penstock_rules_decide does. Use it for a
 * transaction which that call started. */
void penstock_transaction_decide_body(penstock_transaction *transaction,
                                      const penstock_request *request);

/* Reads the next bytes of the response's body, and returns those to send in their place. These are
 * the very same unless the answer has an edit, and last until the next call. A response that is
 * settled before a call with `is_last` counts as one whose client has hung up, unless its
 * Content-Length shows that it was whole. */
penstock_text penstock_transaction_pass_response(penstock_transaction *transaction,
                                                 penstock_text bytes, bool is_last);

/* ---- Under `limit: auto` --------------------------------------------------------------------- */

/* A request that such a rule allows has a slot, and its time in the slot is what the cap goes by.
 * By default that lasts until the transaction is settled. These calls keep slow clients out of it.
 * A host can leave out the two reports unless the answer has PENSTOCK_ANSWER_AUTO. */

/* Says that the request is waiting for its body, and later that it no longer is. That time is not
 * the backend's. Call it around the whole upload, or around each read. */
void penstock_transaction_report_upload(penstock_transaction *transaction, bool is_under_way);

/* Says that the response's header is ready, which frees the slot. `status` is the backend's, or 0
 * if the request has not reached one. */
void penstock_transaction_report_status(penstock_transaction *transaction, unsigned status);

/* For a request with PENSTOCK_REQUEST_DEFERS_SLOT that was allowed, and is now on its way to a
 * backend. If this returns true, the transaction is pending again. Step it, and get its answer
 * anew. */
bool penstock_transaction_ask_for_slot(penstock_transaction *transaction);

/* Gives back all that an allowed request has taken. Call it if another transaction sheds the
 * request, or if a route's rule refuses it. */
void penstock_transaction_undo(penstock_transaction *transaction);

/* ---- Deciding by a rule and a key ----------------------------------------------------------- */

/* One key of one rule, for work that is no HTTP request. The rule's `match` and `unless` play no
 * part. The key gets the plan, the grant, the billing day and the cost that a request would. */
typedef struct penstock_rule_check {
    penstock_text rule; /* its name */

    /* A text for each part of the rule's key. A key that is made of variables needs none. */
    const penstock_text *key;
    size_t key_parts;

    /* These two count unless their `bytes` are NULL. */
    penstock_text address; /* in place of a key, for a client that is counted by its address */
    penstock_text plan;    /* in place of the key's own; empty for the rule's own limits */

    const penstock_header *variables; /* the values of var:NAME */
    size_t variable_count;

    uint64_t cost; /* in place of the rule's, if `has_cost` is set; in millionths of a currency */
    bool has_cost;
    bool adds_to_take; /* in a charge, as PENSTOCK_CHECK_ADDS_TO_TAKE */

    int64_t wait_ns;  /* how long a take may be held; the rule's own `wait` does not apply */
    int64_t taken_ns; /* for PENSTOCK_REFUND_TAKE and `adds_to_take`: the take's time_ns */
    int64_t ban_ns;   /* for PENSTOCK_BAN */

    uint64_t reserved[4];
} penstock_rule_check;

/*
 * Applies an operation to 1 to PENSTOCK_GROUP_MAX checks, all or nothing, and keeps none of them.
 * It blocks as penstock_rules_decide does. Returns NULL for a wrong argument, or without memory.
 *
 * The tick renews a take's leases, and finishing the transaction releases them, so the operation
 * cannot be PENSTOCK_RENEW or PENSTOCK_RELEASE. No response is read: charge or refund by another
 * call.
 */
penstock_transaction *penstock_rules_decide_checks(penstock_rules *rules,
                                                   penstock_operation operation,
                                                   const penstock_rule_check *checks, size_t count,
                                                   penstock_error *error);

/* The same in steps, as with penstock_rules_start. */
penstock_transaction *penstock_rules_start_checks(penstock_rules *rules,
                                                  penstock_operation operation,
                                                  const penstock_rule_check *checks, size_t count,
                                                  penstock_wake *wake, void *context,
                                                  penstock_error *error);

/* Gives the decision of the enforced rules together, and in `each` those of the first `count`
 * checks. A shadow rule's is only in `each`. An unlimited key has UINT64_MAX remaining. Returns
 * PENSTOCK_PENDING until the transaction is decided, or the status with which the store failed. */
penstock_status penstock_transaction_decision(const penstock_transaction *transaction,
                                              penstock_decision *decision, penstock_decision *each,
                                              size_t count);

#ifdef __GNUC__
#pragma GCC visibility pop
#endif

#ifdef __cplusplus
}
#endif

#endif
