/* A Redis store's settings, from its URL and the environment. */
#ifndef PENSTOCK_REDIS_CONFIG_H
#define PENSTOCK_REDIS_CONFIG_H

#include <penstock-redis.h>

#include "redis/host.h"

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
    int64_t sync_ns; /* 0 in exact mode */
    uint32_t sync_keys;
    penstock_on_error on_error;
    bool one_shot;
};

/* An error message never quotes a part of the URL that could be a password. */
penstock_status pk_redis_config_parse(const char *url, bool one_shot, struct redis_config *config,
                                      penstock_error *error);

#endif
