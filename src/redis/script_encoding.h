/* The script's arguments and results, as lua/group.lua packs them. Every number is a double, and
 * every time is in microseconds. No other C in this folder tells the algorithms apart. */
#ifndef PENSTOCK_REDIS_SCRIPT_ENCODING_H
#define PENSTOCK_REDIS_SCRIPT_ENCODING_H

#include "redis/request.h"

/* The script's times in microseconds, plus a century, must stay below 2^53. This is in 2150. */
#define TIME_MAX_NS INT64_C(5680000000000000000)

/* A group's argument is this, and then a struct script_check for each of its checks. */
struct script_group {
    double operation;
    double time_us; /* -1 for Redis's clock */
    double due_us;  /* -1 unless it is a waiter's take */
};

/* For a token bucket, the time that refills an amount: whole microseconds, and a fraction in units
 * of 1 / count of a microsecond. For the others, the amount itself and no fraction. */
struct script_amount {
    double whole, fraction;
};

struct script_check {
    double algorithm;
    double period_us, count;
    struct script_amount cost;
    struct script_amount tolerated; /* the greatest usage at which the cost still fits */
    struct script_amount usage_max; /* where debt stops growing */
    double ban_us;
    double taken_us; /* -1 for the most recent take */
};

/* Follows the struct script_check of a calendar window or a cap. */
union script_more {
    struct {
        double start_us, end_us;
    } window;
    struct {
        double id, duration_us;
    } lease;
};

/* A group's reply is one of these for each of its checks. */
struct script_result {
    double time_us;
    double banned_us;
    double flags;
    double report[4]; /* the algorithm's own; its Lua file says what they are */
};

struct script_group pk_script_encode_group(const struct request_part *part);
struct script_check pk_script_encode_check(const struct request_part *part,
                                           const struct redis_check *check);

/* Returns false if the check has no such part. */
bool pk_script_encode_more(const struct redis_check *check, union script_more *more);

/* Whether the script takes a second key for a check under this rate. */
bool pk_script_has_extra_key(const struct rate *rate);

/* Sets the check's result, and the part's `passed`. Returns false if a number is out of range. */
bool pk_script_decode_result(const struct script_result *result, struct request_part *part,
                             struct redis_check *check);

#endif
