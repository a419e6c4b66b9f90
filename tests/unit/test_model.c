/* Seeded random operations on groups of limits, with every field of every answer checked against
 * the plain model. */
#include <inttypes.h>

#include "model.h"

enum {
    LIMITS = 4, /* each two share a name, and so their bans */
    CAP = 3,    /* the last of them */
    KEYS = 3,
    SEEDS = SANITIZED ? 50 : 150,
    REDIS_SEEDS = SANITIZED ? 8 : 30, /* where every step is a round trip */
    STEPS = 500,
};

/* The bans that refusals have started for one key, under limits whose bans grow. */
struct past_bans {
    int count;
    int64_t forgotten_at;
};

struct world {
    uint64_t seed, first_seed;
    unsigned step;
    penstock_limiter *limiters[LIMITS];
    penstock_limiter *noise;
    struct model models[LIMITS][KEYS];
    int64_t banned_until[2][KEYS];
    struct past_bans past_bans[2][KEYS];
    int64_t times[16];   /* of recent steps, to refund by */
    uint64_t leases[32]; /* recent ones, of any key */
    int64_t promised_ns;
};

struct call {
    penstock_operation operation;
    size_t count;
    penstock_check checks[LIMITS];
    struct model *models[LIMITS];
    int64_t *bans[LIMITS];
    struct past_bans *past_bans[LIMITS];
    uint32_t flags[LIMITS];
    uint64_t lease; /* the one that the store gave */
    bool has_lease; /* in the model */
};

static const char *const keys[KEYS] = {"", "a", "a rather longer key than that"};

static uint64_t pick(struct world *world, uint64_t bound)
{
    return random_below(&world->seed, bound);
}

static void random_limit(struct world *world, penstock_limit *limit, char *text)
{
    static const uint64_t counts[] = {1, 2, 3, 7, 30, 100, 999983, 9000001, 1000000000000};
    static const int64_t leases[] = {7 * MS, SECOND, 60 * SECOND, 366 * DAY_NS};
    if (limit->algorithm == PENSTOCK_CONCURRENT)
        limit->period_ns = leases[pick(world, COUNT_OF(leases))];
    do {
        limit->count = counts[pick(world, COUNT_OF(counts))];
        limit->capacity = limit->algorithm == PENSTOCK_TOKEN_BUCKET && pick(world, 2)
                              ? counts[pick(world, COUNT_OF(counts))]
                              : limit->count;
    } while (penstock_limit_parse(penstock_limit_format(limit, text), limit, NULL) != PENSTOCK_OK);
}

static void create(struct world *world, penstock_store *store)
{
    static const int64_t periods[] = {MS, 7 * MS, SECOND, 3 * SECOND, 60 * SECOND, 366 * DAY_NS};
    static const int64_t starts[] = {0, 1798000000 * SECOND, 4102444800 * SECOND};
    static const char *const calendars[] = {"1/month", "1/month from 31 tz America/Santiago",
                                            "1/year tz Asia/Seoul", "1/week fixed-window",
                                            "1/day fixed-window tz Europe/Berlin"};
    size_t period = pick(world, COUNT_OF(periods));
    for (size_t i = 0; i < LIMITS; i++) {
        char text[PENSTOCK_LIMIT_TEXT_SIZE];
        penstock_limit limit = {.algorithm = (penstock_algorithm)pick(world, 4),
                                .period_ns = periods[(period + i) % COUNT_OF(periods)]};
        if (i == CAP)
            limit.algorithm = PENSTOCK_CONCURRENT;
        else if (i != 1 && !pick(world, 4))
            assert_ok(
                penstock_limit_parse(calendars[pick(world, COUNT_OF(calendars))], &limit, NULL));
        limit.ban_ns = pick(world, 4) || i == CAP ? 0 : limit.period_ns;
        if (i != CAP && !pick(world, 3)) {
            limit.ban_ns = (1 + (int64_t)pick(world, 20)) * MS;
            limit.ban_max_ns = limit.ban_ns + (int64_t)pick(world, 1 << pick(world, 16)) * MS;
        }
        random_limit(world, &limit, text);
        world->limiters[i] = open_limiter(store, i < 2 ? "pair" : "single", text);
        for (size_t k = 0; k < KEYS; k++)
            world->models[i][k].limit = limit;
    }
    world->noise = open_limiter(store, "pair", "1/2ms");
    now_ns = starts[pick(world, COUNT_OF(starts))];
}

/* Often to the very nanosecond that the last answer promised, or the one before. */
static void pass_time(struct world *world)
{
    const penstock_limit *limit = &world->models[pick(world, LIMITS)][0].limit;
    uint64_t period = (uint64_t)min_i64(limit->period_ns, 30 * DAY_NS);
    uint64_t kind = pick(world, 40);
    if (kind < 6 && world->promised_ns > 0 && world->promised_ns < 30 * DAY_NS)
        now_ns += world->promised_ns - (int64_t)(kind % 2) * tick_ns();
    else if (kind == 6)
        now_ns += (int64_t)pick(world, 3 * period);
    else if (kind < 32)
        now_ns += (int64_t)pick(world, min_u64(period, 60 * SECOND) / 40 + 2);
    now_ns -= now_ns % tick_ns();
    world->times[world->step % COUNT_OF(world->times)] = now_ns;
}

static uint64_t random_cost(struct world *world, uint64_t capacity)
{
    switch (pick(world, 24)) {
    case 0:
        return 0;
    case 1:
        return capacity + pick(world, 2);
    case 2:
    case 3:
        return pick(world, capacity / 2 + 2);
    default:
        return 1;
    }
}

static struct call random_call(struct world *world)
{
    static const penstock_operation rare[] = {
        PENSTOCK_PEEK,        PENSTOCK_PEEK,        PENSTOCK_CHARGE,      PENSTOCK_CHARGE,
        PENSTOCK_REFUND,      PENSTOCK_REFUND,      PENSTOCK_REFUND_TAKE, PENSTOCK_REFUND_TAKE,
        PENSTOCK_REFUND_TAKE, PENSTOCK_REFUND_TAKE, PENSTOCK_BAN,         PENSTOCK_RESET,
        PENSTOCK_RELEASE,     PENSTOCK_RELEASE,     PENSTOCK_RELEASE,     PENSTOCK_RELEASE,
        PENSTOCK_RENEW,       PENSTOCK_RENEW,       PENSTOCK_RENEW,       PENSTOCK_UNBAN};
    struct call call = {.count = pick(world, 3) ? 1 : 1 + pick(world, LIMITS)};
    call.operation = pick(world, 3) ? PENSTOCK_TAKE : rare[pick(world, COUNT_OF(rare))];
    size_t first = call.operation == PENSTOCK_RELEASE || call.operation == PENSTOCK_RENEW
                       ? CAP
                       : pick(world, LIMITS);
    for (size_t i = 0; i < call.count; i++) {
        size_t limit = (first + i) % LIMITS;
        size_t key = pick(world, 2) ? 0 : pick(world, KEYS);
        call.models[i] = &world->models[limit][key];
        call.bans[i] = &world->banned_until[limit / 2][key];
        call.past_bans[i] = &world->past_bans[limit / 2][key];
        call.checks[i] = check_of(world->limiters[limit], keys[key],
                                  random_cost(world, call.models[i]->limit.capacity));
        call.checks[i].taken_ns = world->times[pick(world, COUNT_OF(world->times))];
        call.checks[i].ban_ns = (1 + (int64_t)pick(world, 1000000)) * 1000;
        call.checks[i].lease = world->leases[pick(world, COUNT_OF(world->leases))];
        call.checks[i].flags = (uint16_t)(pick(world, 4) ? 0 : pick(world, 8));
        if (call.operation != PENSTOCK_TAKE)
            call.checks[i].flags &= PENSTOCK_CHECK_WHOLE_REFUND;
        if (limit == CAP)
            call.checks[i].cost = call.operation <= PENSTOCK_PEEK && call.checks[i].cost;
    }
    return call;
}

static void start_ban(struct call *call, size_t i, int64_t ban_ns)
{
    if (now_ns + ban_ns > *call->bans[i]) {
        *call->bans[i] = now_ns + ban_ns;
        call->flags[i] = PENSTOCK_FLAG_BAN_STARTED;
    }
}

static void start_ban_by_refusal(struct call *call, size_t i, int earlier_bans)
{
    const penstock_limit *limit = &call->models[i]->limit;
    struct past_bans *past = call->past_bans[i];
    int64_t ban_ns = limit->ban_ns;
    for (int n = 0; limit->ban_max_ns && n < earlier_bans; n++)
        ban_ns = min_i64(2 * ban_ns, limit->ban_max_ns);
    start_ban(call, i, ban_ns);
    if (limit->ban_max_ns)
        *past = (struct past_bans){
            earlier_bans + 1, max_i64(past->forgotten_at, now_ns + ban_ns + limit->ban_max_ns)};
}

/* Returns whether the take passed. */
static bool model_take(struct call *call)
{
    bool never = false, denied = false, starts_ban[LIMITS];
    int earlier_bans[LIMITS];
    for (size_t i = 0; i < call->count; i++) {
        earlier_bans[i] = call->past_bans[i]->forgotten_at > now_ns ? call->past_bans[i]->count : 0;
        bool fits = model_fits(call->models[i], now_ns, call->checks[i].cost);
        never = never || call->checks[i].cost > call->models[i]->limit.capacity;
        denied = denied || !fits || *call->bans[i] > now_ns;
        starts_ban[i] = !fits && *call->bans[i] <= now_ns && call->models[i]->limit.ban_ns &&
                        !(call->checks[i].flags & PENSTOCK_CHECK_NO_BAN);
    }
    for (size_t i = 0; i < call->count; i++) {
        bool spends = !denied && !(call->checks[i].flags & PENSTOCK_CHECK_NO_SPEND);
        bool is_cap = call->models[i]->limit.algorithm == PENSTOCK_CONCURRENT;
        if (spends && !is_cap)
            model_spend(call->models[i], now_ns, call->checks[i].cost);
        if (spends && is_cap && call->checks[i].cost) {
            model_lease(call->models[i], now_ns, call->lease);
            call->has_lease = true;
        }
        if (denied && !never && starts_ban[i])
            start_ban_by_refusal(call, i, earlier_bans[i]);
    }
    return !denied;
}

static void model_unban(struct call *call)
{
    for (size_t i = 0; i < call->count; i++)
        if (*call->bans[i] > now_ns)
            call->flags[i] = PENSTOCK_FLAG_FOUND;
    for (size_t i = 0; i < call->count; i++)
        *call->bans[i] = call->past_bans[i]->forgotten_at = 0;
}

/* Returns whether the answers are about the checks' costs, and not about a cost of 0. */
static bool model_apply(struct call *call)
{
    if (call->operation == PENSTOCK_TAKE)
        return !model_take(call);
    for (size_t i = 0; i < call->count; i++) {
        const penstock_check *check = &call->checks[i];
        struct model *model = call->models[i];
        bool is_whole = check->flags & PENSTOCK_CHECK_WHOLE_REFUND &&
                        model->limit.algorithm == PENSTOCK_TOKEN_BUCKET;
        if (model->limit.algorithm == PENSTOCK_CONCURRENT &&
            ((call->operation == PENSTOCK_RELEASE && model_release(model, now_ns, check->lease)) ||
             (call->operation == PENSTOCK_RENEW && model_renew(model, now_ns, check->lease))))
            call->flags[i] = PENSTOCK_FLAG_FOUND;
        if (call->operation == PENSTOCK_CHARGE)
            model_spend(model, now_ns, check->cost);
        if (call->operation == PENSTOCK_REFUND)
            model_refund(model, now_ns, check->cost, PENSTOCK_LATEST);
        if (call->operation == PENSTOCK_REFUND_TAKE)
            model_refund(model, now_ns, check->cost, is_whole ? PENSTOCK_LATEST : check->taken_ns);
        if (call->operation == PENSTOCK_BAN)
            start_ban(call, i, check->ban_ns);
        if (call->operation == PENSTOCK_RESET)
            model->lack = model->count = *call->bans[i] = call->past_bans[i]->forgotten_at = 0;
    }
    if (call->operation == PENSTOCK_UNBAN)
        model_unban(call);
    return call->operation == PENSTOCK_PEEK;
}

static const char *describe(const penstock_decision *d, char *text, size_t size)
{
    snprintf(text, size,
             "verdict %d flags %u remaining %" PRIu64 " retry %" PRId64 " next %" PRId64
             " reset %" PRId64 " banned %" PRId64 " time %" PRId64,
             d->verdict,
             d->flags & (PENSTOCK_FLAG_BANNED | PENSTOCK_FLAG_BAN_STARTED | PENSTOCK_FLAG_FOUND),
             d->remaining, d->retry_after_ns, d->next_ns, d->reset_ns, d->banned_ns, d->time_ns);
    return text;
}

static void compare_call(struct world *world)
{
    struct call call = random_call(world);
    penstock_decision group, each[LIMITS];
    assert_ok(penstock_decide(call.operation, call.checks, call.count, PENSTOCK_NOW, &group, each));
    call.lease = group.lease;
    bool asks = model_apply(&call);
    assert_int_equal(group.lease != 0, call.has_lease);
    if (group.lease)
        world->leases[pick(world, COUNT_OF(world->leases))] = group.lease;
    uint64_t remaining = UINT64_MAX;
    int64_t retry_ns = 0;
    for (size_t i = 0; i < call.count; i++) {
        char got[256], wanted[256], limit[PENSTOCK_LIMIT_TEXT_SIZE];
        penstock_decision expected =
            model_peek(call.models[i], now_ns, *call.bans[i], asks ? call.checks[i].cost : 0);
        expected.flags |= call.flags[i];
        if (call.operation == PENSTOCK_RESET) /* The model does not say what that finds. */
            expected.flags |= each[i].flags & PENSTOCK_FLAG_FOUND;
        if (strcmp(describe(&each[i], got, sizeof got),
                   describe(&expected, wanted, sizeof wanted)) != 0)
            fail_msg("seed %" PRIu64 " step %u operation %d on %s cost %" PRIu64 "\n%s\n%s (model)",
                     world->first_seed, world->step, call.operation,
                     penstock_limit_format(&call.models[i]->limit, limit), call.checks[i].cost, got,
                     wanted);
        remaining = min_u64(remaining, expected.remaining);
        retry_ns = max_i64(retry_ns, expected.retry_after_ns);
    }
    assert_int_equal(group.remaining, remaining);
    assert_int_equal(group.retry_after_ns, retry_ns);
    assert_int_equal(group.verdict, retry_ns == PENSTOCK_FOREVER ? PENSTOCK_NEVER
                                    : retry_ns                   ? PENSTOCK_DENY
                                                                 : PENSTOCK_ALLOW);
    world->promised_ns = retry_ns;
}

static void change_a_limit(struct world *world)
{
    char text[PENSTOCK_LIMIT_TEXT_SIZE];
    size_t i = pick(world, LIMITS);
    penstock_limit limit = world->models[i][0].limit;
    /* Usage beyond a century's worth of the new count is not modelled for windows and logs. */
    do
        random_limit(world, &limit, text);
    while (limit.algorithm != PENSTOCK_TOKEN_BUCKET && i != CAP &&
           limit.count * 20 < world->models[i][0].limit.count);
    /* In Redis a new rate applies from a key's last take, which the model does not know. */
    if (limit.algorithm == PENSTOCK_TOKEN_BUCKET && tick_ns() > 1)
        return;
    assert_ok(penstock_set_limit(world->limiters[i], text, NULL));
    for (size_t k = 0; k < KEYS; k++)
        model_change(&world->models[i][k], now_ns, &limit);
}

/* Short-lived keys, so that the table reclaims, moves and grows under the keys that are checked. */
static void make_noise(struct world *world)
{
    for (int i = 0; i < 200; i++) {
        uint64_t key = pick(world, UINT64_MAX);
        assert_true(penstock_allow(world->noise, &key, sizeof key));
    }
}

TEST(every_answer_matches_the_model)
{
    static struct world world;
    uint64_t seeds = getenv("TEST_IN_REDIS") ? REDIS_SEEDS : SEEDS;
    for (uint64_t seed = 1; seed <= seeds; seed++) {
        memset(&world, 0, sizeof world);
        world.seed = world.first_seed = seed;
        penstock_store *store = open_store("512KiB");
        create(&world, store);
        for (world.step = 0; world.step < STEPS; world.step++) {
            pass_time(&world);
            compare_call(&world);
            if (!pick(&world, 100))
                change_a_limit(&world);
            if (!pick(&world, 30) && tick_ns() == 1)
                make_noise(&world);
        }
        assert_int_equal(stats_of(world.noise).evictions + stats_of(world.noise).merges, 0);
        for (size_t i = 0; i < LIMITS; i++)
            penstock_close(world.limiters[i]);
        penstock_close(world.noise);
        penstock_store_close(store);
    }
}

/* Long logs, cut at both ends and in the middle. */
TEST(two_limits_that_ban_a_key_together_count_as_one_ban)
{
    penstock_store *store = open_store("512KiB");
    penstock_limiter *limiters[] = {open_limiter(store, "both", "1/ms ban 1ms to 1h"),
                                    open_limiter(store, "both", "1/2ms ban 2ms to 1h")};
    penstock_check checks[] = {check_of(limiters[0], "a", 1), check_of(limiters[1], "a", 1)};
    penstock_decision decision;
    int64_t expected_ns = 2 * MS;
    for (int ban = 0; ban < 300; ban++, expected_ns = min_i64(2 * expected_ns, 3600 * SECOND)) {
        for (int i = 0; i < 2; i++)
            assert_ok(penstock_decide(PENSTOCK_TAKE, checks, 2, PENSTOCK_NOW, &decision, NULL));
        assert_int_equal(decision.banned_ns, expected_ns);
        now_ns += expected_ns;
    }
    penstock_close(limiters[0]);
    penstock_close(limiters[1]);
    penstock_store_close(store);
}

TEST(a_long_log_matches_the_model)
{
    static struct model model;
    uint64_t seed = 7;
    int64_t times[64] = {0};
    penstock_limiter *limiter = open_limiter(NULL, NULL, "300/s sliding-log");
    assert_ok(penstock_get_limit(limiter, &model.limit));
    for (unsigned step = 0; step < 6000; step++) {
        now_ns += (int64_t)random_below(&seed, step % 1000 < 990 ? 3000 : 100000) * 1000;
        uint64_t cost = 1 + random_below(&seed, 2);
        if (step % 300 < 200) {
            times[step % 64] = now_ns;
            if (take(limiter, "k", cost).verdict == PENSTOCK_ALLOW)
                model_spend(&model, now_ns, cost);
        } else {
            int64_t taken = step % 50 ? times[random_below(&seed, 64)] : PENSTOCK_LATEST;
            cost = taken == PENSTOCK_LATEST ? 25 : cost;
            assert_ok(penstock_refund(limiter, "k", 1, cost, taken, NULL));
            model_refund(&model, now_ns, cost, taken);
        }
        cost = random_below(&seed, 301);
        penstock_decision got = peek(limiter, "k", cost),
                          wanted = model_peek(&model, now_ns, 0, cost);
        assert_int_equal(got.remaining, wanted.remaining);
        assert_int_equal(got.retry_after_ns, wanted.retry_after_ns);
    }
    penstock_close(limiter);
}

/* The most that was admitted in any span of this length, its end excluded. */
static size_t busiest(const int64_t *times, size_t count, int64_t span_ns)
{
    size_t most = 0;
    for (size_t first = 0, last = 0; last < count; last++) {
        while (times[last] - times[first] >= span_ns)
            first++;
        most = max_u64(most, last - first + 1);
    }
    return most;
}

TEST(a_greedy_client_gets_the_promise_and_no_more)
{
    static const struct {
        const char *limit;
        size_t total, in_a_period;
    } cases[] = {
        {"7/3s burst 4", 4 + 700 - 1, 4 + 7 - 1},
        {"7/3s fixed-window", 700, 7},
        {"7/3s sliding-log", 700, 7},
        {"7/3s sliding-counter", 7 + 99 * 6, 7},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        int64_t times[1024];
        size_t count = 0;
        penstock_limiter *limiter = open_limiter(NULL, NULL, cases[i].limit);
        while (now_ns < 300 * SECOND && count < COUNT_OF(times)) {
            penstock_decision decision = take(limiter, "k", 1);
            if (decision.verdict == PENSTOCK_ALLOW)
                times[count++] = now_ns;
            now_ns += decision.retry_after_ns;
        }
        assert_int_equal(count, cases[i].total);
        assert_int_equal(busiest(times, count, 3 * SECOND), cases[i].in_a_period);
        penstock_close(limiter);
    }
}

/* Whatever the times that are given, the answers are those of the times put in order. */
TEST(stale_times_admit_nothing_extra)
{
    for (uint64_t seed = 0; seed < 40; seed++) {
        char limit[64];
        uint64_t random = seed;
        snprintf(limit, sizeof limit, "5/s %s", algorithms[seed % 4]);
        penstock_limiter *stale = open_limiter(NULL, NULL, limit);
        penstock_limiter *ordered = open_limiter(NULL, NULL, limit);
        for (int64_t step = 0, latest = 0; step < 300; step++) {
            now_ns = step * 50 * MS + (int64_t)random_below(&random, 2 * SECOND);
            latest = max_i64(latest, now_ns);
            penstock_check check = check_of(stale, "k", 1);
            penstock_decision got;
            assert_ok(penstock_decide(PENSTOCK_TAKE, &check, 1, now_ns, &got, NULL));
            now_ns = latest;
            penstock_decision wanted = take(ordered, "k", 1);
            assert_memory_equal(&got.remaining, &wanted.remaining, 5 * sizeof(int64_t));
        }
        penstock_close(stale);
        penstock_close(ordered);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_answer_matches_the_model),
        cmocka_unit_test(two_limits_that_ban_a_key_together_count_as_one_ban),
        cmocka_unit_test(a_long_log_matches_the_model),
        cmocka_unit_test(a_greedy_client_gets_the_promise_and_no_more),
        cmocka_unit_test(stale_times_admit_nothing_extra),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
