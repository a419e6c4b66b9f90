/* A Redis store's settings, from its URL and the environment. */
#ifndef PENSTOCK_REDIS_CONFIG_H
#define PENSTOCK_REDIS_CONFIG_H

#include <penstock-redis.h>
#include <stdbool.h>
#include <stddef.h>

#include "base/siphash.h"
#include "redis/local/entry.h"

/* ---- Hosts ----------------------------------------------------------------------------------- */

/* The address of a Redis or a Sentinel. */

struct host {
    char name[256];
    char port[6]; /* empty if the name is a Unix socket's path */
};

struct host_text {
    char text[sizeof(struct host)];
};

/* "name:port", for messages. `pk_host_text(...).text` lasts to the end of the statement. */
struct host_text pk_host_text(const struct host *host);

bool pk_host_equals(const struct host *one, const struct host *other);

/* Sets the address to one that a server has sent. An empty name leaves the host's name as it is.
 * Returns false, and changes nothing, if the name or the port is not valid. */
bool pk_host_from_text(struct host *host, const char *name, size_t name_size, long long port);

/* ---- The URL --------------------------------------------------------------------------------- */

enum {
    SEEDS_MAX = 16,
    SETTING_BYTES = 1024,
    PREFIX_BYTES = 64,
};

enum topology {
    STANDALONE,
    SENTINEL,
    CLUSTER,
};

struct login {
    char user[SETTING_BYTES], password[SETTING_BYTES];
};

struct redis_config {
    enum topology topology;
    struct host seeds[SEEDS_MAX];
    size_t seed_count;
    char service[256]; /* Sentinel's name for the primary */
    char database[8];
    struct login login, sentinel_login;
    bool tls;
    char tls_ca[SETTING_BYTES], tls_cert[SETTING_BYTES], tls_key[SETTING_BYTES],
        tls_name[SETTING_BYTES];
    char prefix[PREFIX_BYTES];
    int64_t timeout_ns;
    int64_t sync_ns;    /* 0 in exact mode */
    uint32_t sync_keys; /* the local table's capacity */
    bool restores;      /* what Redis loses is put back */
    penstock_on_error on_error;
    bool one_shot;
};

/* `options` may be NULL. An error message never quotes what could be a password. */
bool pk_redis_config_parse(const char *url, const penstock_redis_options *options,
                           struct redis_config *config, penstock_error *error);

/* The name of the local table's file, which differs whenever the keys in Redis do. */
struct local_name {
    char text[32];
};

struct local_name pk_redis_local_name(const struct redis_config *config, struct hash_key key);

/* ---- Keys ------------------------------------------------------------------------------------ */

/*
 * The names of Redis's keys. KEY is the hash of a client's key, and NAME that of a limiter's name.
 *
 *     PREFIX:1:{KEY}NAME          a client's record; see lua/record.lua
 *     PREFIX:1:{KEY}NAME:PERIOD   its extra key under one limit, such as a sliding log's entries
 *     PREFIX:1:{KEY}NAME:leases   the same for a cap, which has no period to speak of
 *     PREFIX:1:{KEY}NAME:account  a meter's key and its periods; see meter.c
 *     PREFIX:1:{KEY}NAME:meter    the record that counts one of those periods
 *     PREFIX:1:secrets:{NUMBER}   the key secrets in use; see lua/heartbeat.lua
 *     PREFIX:1:marker:{NUMBER}    shows whether a Redis has kept its data; see there too
 *     PREFIX:1:call:{TAG}SESSION-INDEX    a receipt; see lua/prelude.lua
 *     PREFIX:1:acts:{0000000000000000}    resets, unbans and wipes; see local_acts.c
 *     PREFIX:1:TOPIC:{0000000000000000}   a topic; see lua/topic.lua
 *
 * A cluster places a key by what is between the braces, so all limits on one client share a slot.
 */

#define KEY_LAYOUT "1"
#define ACCOUNT_SUFFIX ":account"
#define METER_SUFFIX ":meter"

/* The one topic that has no expiry, and that is put back. */
#define GRANTS_NAME "grants"

enum {
    HASH_SLOTS = 16384,
    KEY_NAME_BYTES = PREFIX_BYTES + 64,
};

/* The cluster's hash slot for the keys that have this hash between their braces. */
uint16_t pk_hash_slot(uint64_t key_hash);

/* The search takes some milliseconds. */
uint64_t pk_first_hash_in(uint16_t slot);

/* Writes the name of a record, and returns its size. */
size_t pk_key_name_record(char name[KEY_NAME_BYTES], const char *prefix, uint64_t key_hash,
                          uint64_t name_hash);

/* Lengthens a record's name of this size to that of its extra key, and returns the new size. */
size_t pk_key_name_extend(char name[KEY_NAME_BYTES], size_t size, uint64_t period_ns);

struct key_name {
    char text[KEY_NAME_BYTES];
};

struct key_name pk_key_name_with(const char *prefix, uint64_t key_hash, uint64_t name_hash,
                                 const char *suffix);

/* A key that belongs to no client: the secrets, or a topic. */
struct key_name pk_key_name_shared(const char *prefix, const char *word, uint64_t number);

struct key_name pk_key_name_receipt(const char *prefix, const struct receipt *receipt);

/* The pattern for SCAN that matches every key under a limiter's name, or under any for 0. */
struct key_name pk_key_name_pattern(const char *prefix, uint64_t name_hash);

/* ---- The key secret -------------------------------------------------------------------------- */

/* PENSTOCK_KEY_SECRET, which keys the hashes in the names of Redis's keys. */

/* Tells one secret from another without revealing either. */
struct fingerprint {
    char text[17];
};

/* The hash key that follows from the secret. Every process that has the secret gets the same. */
struct hash_key pk_secret_hash_key(void);

struct fingerprint pk_secret_fingerprint(struct hash_key key);

/* Says how this process's secret differs from another's, as the start of a message. */
const char *pk_secret_difference(const char *own_fingerprint, const char *other_fingerprint);

/* ---- Problems -------------------------------------------------------------------------------- */

/* Reporting in the store's health why decisions fail. A flood can fail many at once, so each kind
 * of report is written at most ten times a second. Everything here needs the store's mutex. */

struct problem_reporter {
    penstock_store *store;
    const struct redis_config *config;
    /* When each kind of report may next be written, on clock_ns. */
    uint64_t degraded_due_ns, damage_due_ns;
};

/* A decision is made without the Redis at `host`, which has no name if it is not yet known. */
void pk_report_degraded(struct problem_reporter *reporter, const struct host *host,
                        const char *cause);

/* The same, for a call that was sent and failed with this error. */
void pk_report_lost_call(struct problem_reporter *reporter, const penstock_error *error);

/* Redis holds or has sent data that is not ours. `key` is NULL if it is not known. */
void pk_report_damage(struct problem_reporter *reporter, const struct host *host, const char *key);

#endif
