/* From a rules file to a ruleset, and what there is to say about one. loader.h is for an extension,
 * which reads further fields of the file. */
#ifndef PENSTOCK_RULES_CONFIG_CONFIG_H
#define PENSTOCK_RULES_CONFIG_CONFIG_H

#include <penstock-rules.h>
#include <penstock.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/types.h>

#include "base/string_table.h"
#include "base/text.h"
#include "rules/config/loader.h"
#include "rules/request/request.h"
#include "rules/ruleset.h"

/* ---- Watching -------------------------------------------------------------------------------- */

/* Noticing that a rules file, or a file that it names, has changed. Looking at the files by their
 * paths also sees a rename into place, and a symbolic link that is swapped. */

/* All zeros for a file that is not there. */
struct file_version {
    uint64_t device, inode;
    int64_t birth_ns, size, changed_ns;
};

struct watched_file {
    struct file_version latest;
    bool is_replaced; /* since it was read */
};

/* All zeros watches nothing. A stamp is a hash of the files' identities, sizes and times. */
struct watch {
    struct string_table paths; /* each with its NUL */
    uint64_t read_stamp;       /* as they were when they were read */
    ARRAY_OF(struct watched_file) files;
    uint64_t looked_ns, latest_since_ns, unread_since_ns; /* on clock_ns */
    bool is_being_written; /* or may be, so it must be still before it is read */
};

/* Call it just before a file is opened, whether or not that will work. */
void watch_add(struct watch *watch, const char *path);

/* Whether the files differ from what was read, and it is time to read them. */
bool watch_sees_change(struct watch *watch);

/* After a load: a file that has been overwritten since it was opened, or NULL. */
const char *watch_overwritten_path(const struct watch *watch);

/* Forgets the files. */
void watch_clear(struct watch *watch);

/* ---- Copies of the files --------------------------------------------------------------------- */

/*
 * For a host whose workers each reload by themselves: see `is_prefork` in penstock-rules.h.
 *
 * A worker that is forked later has only its master's rules, and the files may be wrong by then. So
 * a worker that loads new files also puts a copy of them into shared memory. A process whose rules
 * are older than that copy loads it in place of the files.
 *
 * One thread of a process at a time makes these calls.
 */

/* Which state of the files a load has read. */
struct files_read {
    uint64_t stamp; /* as in struct watch */
    uint64_t at_ns; /* on clock_ns */
};

/* All zeros is ready for the first load. */
struct file_copies {
    /* Each of these is a series of files, with their paths. */
    struct buffer rules_file; /* as the first load found it */
    struct buffer named_files;

    enum {
        COPIES_UNUSED,
        COPIES_RECORDING,
        COPIES_REPLAYING
    } mode;                 /* of `named_files` */
    struct buffer *growing; /* gets the file that is being read; may be NULL */
    size_t growing_at;      /* where that file starts in it */

    struct files_read loading, in_force;
    uint64_t seen_generation;
    struct shared_copy *shared; /* NULL until file_copies_share */
    int fds[2];
    pid_t master; /* which made those */
};

/* For the loader: opens the copy of a file, or else the file. NULL with errno on failure. */
FILE *file_copies_open(struct file_copies *copies, const char *path, struct watch *watch);

/* For the loader: takes the next bytes of that file. Returns false without memory. */
bool file_copies_add(struct file_copies *copies, struct text bytes);

/* Call it before the fork. Returns false with errno on failure. */
bool file_copies_share(struct file_copies *copies);

/* Whether another process has shared a copy that is newer than the rules in force. If so, loads
 * read that copy until file_copies_end_load. */
bool file_copies_fetch(struct file_copies *copies);

/* Call these around a reload. The second shares the files that were read, unless another process
 * has been quicker, and returns false with errno if it cannot. */
void file_copies_begin_load(struct file_copies *copies);
bool file_copies_put_in_force(struct file_copies *copies, struct watch *watch);
void file_copies_end_load(struct file_copies *copies);

void file_copies_free(struct file_copies *copies);

/* ---- Loading --------------------------------------------------------------------------------- */

/* Making a ruleset from a rules file, or from a list of limits. */

/* The fields of a rules file that only `penstock serve` uses. Other hosts ignore them. */
enum server_field {
    FIELD_LISTEN,
    FIELD_API,
    FIELD_GRPC,
    FIELD_SPOE,
    FIELD_RESP,
    FIELD_TLS,
    FIELD_ENVOY_CONFIG,
    FIELD_THREADS,
    FIELD_MAX_CONNECTIONS,
    FIELD_IDLE_TIMEOUT,
    FIELD_REQUEST_TIMEOUT,
    SERVER_FIELDS,
};

struct loader;
struct node;

/* Lets the server read those fields during the load, so that a mistake in one fails the load like
 * any other mistake. */
struct ruleset_extension {
    /* `fields` has the value of each server_field, or NULL. It runs after the other top-level
     * fields are read, and may change them. */
    void (*load)(struct loader *loader, const struct node *const *fields, const void *context);

    /* It runs once the file's own rules have been read. */
    void (*add_rules)(struct loader *loader);

    /* Returns the name of a field that has changed but that a reload cannot apply, or NULL. */
    const char *(*field_that_needs_a_restart)(const struct ruleset *old, const struct ruleset *new);

    const void *context;
};

/* Where rules come from. Without a `path`, any `limits` make one rule by address, named "default".
 */
struct load_options {
    const char *path;
    const struct text *content; /* if it is not NULL, it is used in place of reading the file */
    const penstock_limit *limits;
    size_t limit_count;
    struct auto_bounds auto_bounds;            /* beside those limits */
    const char *rule_name;                     /* in place of "default"; may be NULL */
    const struct ruleset_extension *extension; /* may be NULL */
    struct watch *watch;                       /* gets each file that is read; may be NULL */
    struct file_copies *copies;                /* files are opened through it; may be NULL */
    const struct ruleset *in_force;            /* during a reload; otherwise NULL */

    /* If this is not NULL, the result is a copy of it with the routes' rules, and no file is read.
     */
    struct ruleset *base;
    const struct route_rule *routes;
    size_t route_count;

    const char *app_name; /* for an app that has no file; it replaces `path` */

    bool has_page;      /* the host shows clients to operators */
    bool has_own_clock; /* whose counts would mean nothing to another process */

    /* As in struct ruleset, and in penstock_rules_options. */
    bool is_in_host, name_by_limit_text;
    bool (*declare_variable)(void *context, penstock_text name);
    void *variable_context;
};

/* NULL on failure. */
struct ruleset *ruleset_load(const struct load_options *options, penstock_error *error);

/* Whether it can be the name of a rule in a file, or of an app. */
bool name_is_valid(struct text name);

/* Adds the name of a route's first rule, or a later one's, to an empty buffer. */
void route_name(struct buffer *out, struct text method, struct text pattern, unsigned ordinal);

/* ---- Lists of limits ------------------------------------------------------------------------- */

/* Limits that are given as texts and apply together, as with a repeated --limit. */

struct limit_list {
    penstock_limit limits[PENSTOCK_GROUP_MAX];
    size_t count;
};

/* Fails if the text is no limit, the list is full, or two limits would share their state. */
bool limit_list_add(struct limit_list *list, const char *text, penstock_error *error);

/* Whether the text's first word is "auto". Such a limit has bounds, and is no penstock_limit. */
bool limit_is_auto(struct text text);
bool auto_bounds_parse(const char *text, struct auto_bounds *bounds, penstock_error *error);
const char *auto_bounds_format(struct auto_bounds bounds, char text[PENSTOCK_LIMIT_TEXT_SIZE]);

/* ---- Stores ---------------------------------------------------------------------------------- */

/* Checking and opening a store of any kind by its URL, including Redis. */

/* Checks the URL without opening the store. */
bool store_url_is_valid(const char *url, penstock_error *error);

/* Returns NAME if the whole URL is ${NAME}, and otherwise empty text. */
struct text store_url_variable(const char *url);

/* Whether the store is visible only to the process that opens it. */
bool store_is_private(const char *url);

/* The host and port of an http or https URL, which may be shown. Empty for any other text. */
struct text webhook_host(struct text url);

/* Whether the URL names a state file that does not exist. */
bool store_is_missing_file(const char *url);

/* Whether two valid URLs name one store. Any two of memory do. */
bool store_urls_match(const char *url, const char *other);

/* The `size` that a valid URL of memory or a file gives, or 0. */
uint64_t store_url_size(const char *url);

/* Adds a pattern for glob, in which the folder stands only for itself. */
void store_pattern_in(struct buffer *out, const char *folder, const char *pattern);

/* Adds the URL of the state file at this path. */
void store_url_of_file(struct buffer *url, struct text path);

/* Adds the URL to `out`. A relative file path gets `folder`, which ends in a slash, in front of it.
 */
void store_url_resolve(struct buffer *out, const char *url, struct text folder);

enum store_use {
    STORE_FOR_SERVER,
    STORE_FOR_COMMAND,  /* short-lived; see one_shot in penstock-redis.h */
    STORE_FOR_OPERATOR, /* the same, but patient, and it ignores how the servers fall back or sync
                         */
};

struct store_options {
    enum store_use use;
    bool must_exist;          /* as in penstock_store_options */
    const char *local_folder; /* as in penstock_redis_options */
    uint64_t secret[2];       /* as in penstock_store_options */
};

penstock_store *store_open(const char *url, struct store_options options, penstock_error *error);
penstock_store *store_open_memory(uint64_t size_bytes, penstock_error *error);

/* Opens a memory store with room for as many limits as the store at `url`, without touching that.
 */
penstock_store *store_open_scratch(const char *url, penstock_error *error);

/* Fills in `error` for a call on the store that failed with `status`. If the store reports a
 * problem with that status, its fuller message is used. */
void store_describe_failure(penstock_store *store, penstock_status status, penstock_error *error);

/* ---- The default store ----------------------------------------------------------------------- */

/*
 * A rules file without `store` counts in a state file of its own, in the state folder. If that file
 * cannot be used, one of the same name in shared memory stands in for it: the fallback.
 *
 * The names and places are stored data. A change to them would lose every such store.
 */

#define SYSTEM_STATE_FOLDER_PARENT "/var/lib"
#define SYSTEM_STATE_FOLDER SYSTEM_STATE_FOLDER_PARENT "/penstock"
#define STATE_FOLDER_IN_HOME "/.local/state/penstock"
#define FALLBACK_PREFIX "/dev/shm/penstock-"
#define THROTTLE_STORE_SUFFIX ".throttle" /* of the file beside it that CL.THROTTLE counts in */
#define DEFAULT_STORE_PATTERN "default[-.]*.state"

/* Such a path, like /dev/stdin, is the same for every app, so no store is named after it. */
bool rules_path_is_stream(const char *path);

/* Adds the file's name, which comes from `name` or, if that is NULL, from the rules' path. */
void default_store_name(struct buffer *out, const char *name, const char *rules_path);

/* Adds the state folder's path, and creates nothing. `system_prefix` is as in
 * penstock_rules_options. */
bool state_folder_choose(struct buffer *out, const char *system_prefix, penstock_error *error);

/* Machines that map one file there do not see each other's changes. */
bool folder_is_on_network(const char *path);

/* Creates what is missing of a folder. */
bool state_folder_make(const char *folder, mode_t mode, penstock_error *error);

/* Creates an empty file at `path`, which is in `folder`, unless it exists. The file is private,
 * except in a folder that is set up for a group to share. */
bool default_store_create(const char *folder, const char *path, penstock_error *error);

void fallback_folder_of(struct buffer *out, uid_t user, const char *name);
bool fallback_folder_is_private(const char *folder, uid_t user);

/* ---- Refusals -------------------------------------------------------------------------------- */

/* The field `refusal`: the status, type and body that a rule refuses with. */

enum placeholder {
    PLACEHOLDER_RULE,
    PLACEHOLDER_RETRY_AFTER,
    PLACEHOLDER_LIMIT,
    PLACEHOLDER_PLAN,
    PLACEHOLDERS,
};

/* Adds a refusal's own body or header, with a value for each placeholder. */
void refusal_write(struct buffer *out, struct text template, enum escaping escaping,
                   const struct text values[PLACEHOLDERS]);

/* ---- Tests ----------------------------------------------------------------------------------- */

/* The field `tests`. Every load checks it, and `penstock check` runs it. */

struct expectation {
    uint64_t status;  /* 0 for any */
    const char *rule; /* NULL for any */
    bool has_retry_after;
    uint64_t retry_after_s;
};

struct test_step {
    unsigned line;
    int64_t after_ns; /* passes before the request */
    uint64_t repeat;  /* 0 if the step has no request */
    penstock_request request;
    penstock_response response;
    struct text request_body, response_body;
    bool stays_in_flight;
    struct expectation expected;
};

struct rules_test {
    const char *name; /* may be NULL */
    struct test_step *steps;
    size_t step_count;
};

/* ---- Warnings -------------------------------------------------------------------------------- */

/* Likely mistakes in a ruleset that is valid. */

/* Calls `warn` with one line of text for each. */
void ruleset_warn(const struct ruleset *ruleset, void (*warn)(void *context, const char *line),
                  void *context);

/* The same for what goes wrong only behind these kinds of proxy. See unenforced.c. */
void ruleset_warn_of_proxies(const struct ruleset *ruleset, unsigned kinds,
                             void (*warn)(void *context, const char *line), void *context);

/* ---- What proxies cannot enforce ------------------------------------------------------------- */

/*
 * What a proxy's check cannot enforce of a rule.
 *
 * A server may serve only backends, or only show the page, and then none of this matters. So
 * nothing is reported until a proxy has asked. From then on it is reported for as long as the
 * server runs.
 */

/* Each is a bit, so that they make a set. */
enum proxy_kind {
    PROXY_OVER_HTTP = 1, /* it asks before a request, and tells nothing more */
    PROXY_OVER_SPOE = 2, /* HAProxy, which also gives variables and reports the response */
};

enum unenforced_part {
    UNENFORCED_BODY,
    UNENFORCED_COUNT_ON,
    UNENFORCED_CAP,
    UNENFORCED_REFUND_ON,
    UNENFORCED_FINAL_COST,
    UNENFORCED_VARIABLE,
    UNENFORCED_PARTS
};

/* The parts of a rule that some of these kinds of proxy cannot enforce, with a bit for each. */
unsigned unenforced_parts(const struct ruleset *ruleset, const struct rule *rule, unsigned kinds);

/* Adds the reason for those parts to `out`, in words that can follow the rule's name and a colon.
 */
void unenforced_explain(unsigned parts, struct buffer *out);

/* ---- Describing ------------------------------------------------------------------------------ */

/* A ruleset in plain words, as `penstock check` prints it. */

void ruleset_describe(const struct ruleset *ruleset, FILE *out);

#endif
