#include "model.h"

static int128 least(int128 a, int128 b)
{
    return a < b ? a : b;
}

static int128 greatest(int128 a, int128 b)
{
    return a > b ? a : b;
}

static bool is_cap(const struct model *model)
{
    return model->limit.algorithm == PENSTOCK_CONCURRENT;
}

/* test_calendar.py checks these windows against Python's. */
static int64_t window_end(const penstock_limit *limit, int64_t time)
{
    int64_t start, end = 0;
    penstock_limit_window(limit, 0, time, &start, &end);
    return end;
}

/* How much a unit of this use counts at `now`, times the period. */
static int128 weight(const struct model *model, size_t use, int128 now)
{
    const penstock_limit *limit = &model->limit;
    int64_t period = limit->period_ns, then = model->uses[use].time;
    if (limit->calendar || is_cap(model))
        return now < model->uses[use].until ? period : 0;
    int128 windows_ago = now / period - then / period;
    if (limit->algorithm == PENSTOCK_SLIDING_LOG)
        return now - then < period ? period : 0;
    if (limit->algorithm == PENSTOCK_SLIDING_COUNTER && windows_ago == 1)
        return period - now % period;
    return windows_ago == 0 ? period : 0;
}

static int128 used(const struct model *model, int128 now)
{
    if (model->limit.algorithm == PENSTOCK_TOKEN_BUCKET)
        return greatest(model->lack - (now - model->since) * model->limit.count, 0);
    int128 sum = 0;
    for (size_t i = 0; i < model->count; i++)
        sum += weight(model, i, now) * model->uses[i].cost;
    return sum;
}

static bool fits_at(const struct model *model, int128 now, uint64_t cost)
{
    return (is_cap(model) && !cost) ||
           used(model, now) <= ((int128)model->limit.capacity - cost) * model->limit.period_ns;
}

bool model_fits(const struct model *model, int64_t now, uint64_t cost)
{
    return fits_at(model, now, cost);
}

static void set_lack(struct model *model, int64_t now, int128 lack)
{
    model->lack = least(lack, (int128)model->limit.capacity * model->limit.period_ns +
                                  (int128)model->limit.count * CENTURY_NS);
    model->since = now;
}

void model_spend(struct model *model, int64_t now, uint64_t cost)
{
    if (model->limit.algorithm == PENSTOCK_TOKEN_BUCKET) {
        set_lack(model, now, used(model, now) + (int128)cost * model->limit.period_ns);
        return;
    }
    size_t kept = 0;
    for (size_t i = 0; i < model->count; i++)
        if (model->uses[i].cost && weight(model, i, now))
            model->uses[kept++] = model->uses[i];
    assert_true(kept < MODEL_USES);
    model->uses[kept].time = now;
    model->uses[kept].cost = cost;
    model->uses[kept].until = window_end(&model->limit, now);
    model->count = kept + 1;
}

void model_lease(struct model *model, int64_t now, uint64_t lease)
{
    model_spend(model, now, 1);
    model->uses[model->count - 1].until = now + model->limit.period_ns;
    model->uses[model->count - 1].lease = lease;
}

/* The lease's expiry, or NULL if it is not held. */
static int64_t *expiry_of(struct model *model, int64_t now, uint64_t lease)
{
    for (size_t i = 0; i < model->count; i++)
        if (model->uses[i].lease == lease && now < model->uses[i].until)
            return &model->uses[i].until;
    return NULL;
}

bool model_release(struct model *model, int64_t now, uint64_t lease)
{
    int64_t *expiry = expiry_of(model, now, lease);
    if (expiry)
        *expiry = 0;
    return expiry;
}

bool model_renew(struct model *model, int64_t now, uint64_t lease)
{
    int64_t *expiry = expiry_of(model, now, lease);
    if (expiry)
        *expiry = max_i64(*expiry, now + model->limit.period_ns);
    return expiry;
}

void model_refund(struct model *model, int64_t now, uint64_t cost, int64_t taken)
{
    const penstock_limit *limit = &model->limit;
    int64_t period = limit->period_ns;
    if (limit->algorithm == PENSTOCK_TOKEN_BUCKET) {
        int128 refilled = taken == PENSTOCK_LATEST ? 0 : (int128)(now - taken) * limit->count;
        int128 back = least((int128)cost * period - refilled, used(model, now));
        set_lack(model, now, used(model, now) - greatest(back, 0));
    }
    for (size_t i = model->count; i-- > 0;) {
        int64_t time = model->uses[i].time;
        bool same = limit->algorithm == PENSTOCK_SLIDING_LOG ? time == taken
                                                             : time / period == taken / period;
        if (limit->calendar)
            same = window_end(limit, taken) == model->uses[i].until;
        if (weight(model, i, now) && (taken == PENSTOCK_LATEST || same)) {
            uint64_t back = min_u64(cost, model->uses[i].cost);
            model->uses[i].cost -= back;
            cost -= back;
        }
    }
}

void model_change(struct model *model, int64_t now, const penstock_limit *limit)
{
    int128 lack = used(model, now);
    model->limit = *limit;
    set_lack(model, now, lack);
}

static int64_t wait_for(const struct model *model, int64_t now, uint64_t cost)
{
    if (fits_at(model, now, cost))
        return 0;
    if (is_cap(model))
        return SECOND;
    int64_t too_short = 0;
    int64_t enough = model->limit.algorithm == PENSTOCK_TOKEN_BUCKET ? 2 * CENTURY_NS
                                                                     : 2 * model->limit.period_ns;
    while (enough - too_short > 1) {
        int64_t middle = too_short + (enough - too_short) / 2;
        *(fits_at(model, (int128)now + middle, cost) ? &enough : &too_short) = middle;
    }
    return (enough + tick_ns() - 1) / tick_ns() * tick_ns();
}

penstock_decision model_peek(const struct model *model, int64_t now, int64_t banned_until,
                             uint64_t cost)
{
    uint64_t capacity = model->limit.capacity;
    int64_t ban = max_i64(banned_until - now, 0);
    int128 available = (int128)capacity * model->limit.period_ns - used(model, now);
    penstock_decision decision = {
        .time_ns = now, .flags = ban ? PENSTOCK_FLAG_BANNED : 0, .banned_ns = ban};
    decision.remaining = ban ? 0 : (uint64_t)(greatest(available, 0) / model->limit.period_ns);
    decision.reset_ns = max_i64(ban, wait_for(model, now, capacity));
    decision.next_ns =
        max_i64(ban, wait_for(model, now, min_u64(decision.remaining + 1, capacity)));
    if (cost > capacity) {
        decision.verdict = PENSTOCK_NEVER;
        decision.retry_after_ns = PENSTOCK_FOREVER;
    } else {
        decision.retry_after_ns = max_i64(ban, wait_for(model, now, cost));
        decision.verdict = decision.retry_after_ns ? PENSTOCK_DENY : PENSTOCK_ALLOW;
    }
    return decision;
}
