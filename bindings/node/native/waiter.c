/* Groups, and the calls on them that end later. A group is an array with a limiter, a key and a
 * cost for each check. */
#include "addon.h"

enum {
    WAIT = -1 /* in place of an operation */
};

struct group {
    size_t count;
    struct limiter *limiters[PENSTOCK_GROUP_MAX];
    penstock_check checks[PENSTOCK_GROUP_MAX];
};

static penstock_status group_read(napi_env env, struct group *group, napi_value array,
                                  napi_value amount)
{
    group->count = 0;
    for (uint32_t i = 0; i < length_of(env, array) && group->count < PENSTOCK_GROUP_MAX; i += 3) {
        struct limiter *limiter = handle_in(env, item_of(env, array, i));
        if (!limiter || limiter->is_closed)
            return PENSTOCK_STOPPED;
        penstock_text key = copy_text(env, item_of(env, array, i + 1), false);
        if (!key.bytes)
            return PENSTOCK_NO_MEMORY;
        group->limiters[group->count] = limiter;
        penstock_check *check = &group->checks[group->count++];
        *check = (penstock_check){.limiter = limiter->limiter,
                                  .key = key.bytes,
                                  .key_size = key.size,
                                  .cost = (uint64_t)number_in(env, item_of(env, array, i + 2))};
        set_amount(env, check, amount);
    }
    return group->count ? PENSTOCK_OK : PENSTOCK_INVALID;
}

static void group_free_keys(struct group *group)
{
    for (size_t i = 0; i < group->count; i++)
        free((void *)group->checks[i].key);
}

struct waiter {
    penstock_waiter *waiter; /* NULL once it has ended */
    struct wakeup wakeup;
    size_t count;
    struct limiter *limiters[];
};

static void end(struct waiter *self)
{
    penstock_waiter_free(self->waiter);
    self->waiter = NULL;
    while (self->count)
        limiter_end_use(self->limiters[--self->count]);
}

static void finalize(UNUSED napi_env env, void *waiter, UNUSED void *hint)
{
    end(waiter);
    wakeup_end(&((struct waiter *)waiter)->wakeup);
    free(waiter);
}

static penstock_status begin(struct waiter *self, int operation, const struct group *group)
{
    for (; self->count < group->count; self->count++)
        limiter_begin_use(self->limiters[self->count] = group->limiters[self->count]);
    if (operation != WAIT)
        return penstock_submit((penstock_operation)operation, group->checks, group->count,
                               PENSTOCK_NOW, wakeup_send, &self->wakeup, &self->waiter);
    int64_t deadline_ns, timeout_ns = group->checks->taken_ns;
    if (__builtin_add_overflow(penstock_now(group->checks->limiter), timeout_ns, &deadline_ns))
        deadline_ns = PENSTOCK_FOREVER;
    return penstock_waiter_start(group->checks, group->count, deadline_ns, wakeup_send,
                                 &self->wakeup, &self->waiter);
}

/* (operation, group, amount, token). The amount of a wait is its timeout in nanoseconds. */
static napi_value start(napi_env env, napi_callback_info call)
{
    napi_value arguments[4];
    get_arguments(env, call, arguments, 4);
    struct group group;
    penstock_status status = group_read(env, &group, arguments[1], arguments[2]);
    struct waiter *self = calloc(1, sizeof *self + group.count * sizeof(struct limiter *));
    if (self)
        self->wakeup = wakeup_begin(env, arguments[3]);
    if (status == PENSTOCK_OK)
        status = self ? begin(self, (int)number_in(env, arguments[0]), &group) : PENSTOCK_NO_MEMORY;
    group_free_keys(&group);
    if (status == PENSTOCK_OK)
        return new_handle(env, self, finalize);
    if (self)
        finalize(env, self, NULL);
    return throw_status(env, status);
}

/* (waiter) gives the milliseconds to sleep, or -1 for no limit. At the end it writes the results,
 * and gives undefined. */
static napi_value step(napi_env env, napi_callback_info call)
{
    napi_value argument;
    get_arguments(env, call, &argument, 1);
    struct waiter *self = handle_in(env, argument);
    if (!self)
        return NULL;
    penstock_decision decisions[1 + PENSTOCK_GROUP_MAX];
    penstock_status status = penstock_waiter_step(self->waiter, decisions, decisions + 1);
    if (status == PENSTOCK_PENDING)
        return new_number(env, penstock_waiter_timeout_ms(self->waiter));
    if (status != PENSTOCK_OK)
        return throw_status(env, status);
    for (size_t i = 0; i <= self->count; i++)
        write_result(&self->wakeup.instance->results[i], &decisions[i]);
    return NULL;
}

/* (waiter) */
static napi_value end_waiter(napi_env env, napi_callback_info call)
{
    napi_value argument;
    get_arguments(env, call, &argument, 1);
    struct waiter *self = handle_in(env, argument);
    if (self)
        end(self);
    return NULL;
}

/* (operation, group, amount). It never throws: if it fails, a lease just expires. */
static napi_value post(napi_env env, napi_callback_info call)
{
    napi_value arguments[3];
    get_arguments(env, call, arguments, 3);
    struct group group;
    if (group_read(env, &group, arguments[1], arguments[2]) == PENSTOCK_OK)
        penstock_post((penstock_operation)number_in(env, arguments[0]), group.checks, group.count);
    group_free_keys(&group);
    return NULL;
}

const struct function waiter_functions[] = {
    {"startWaiter", start}, {"stepWaiter", step}, {"endWaiter", end_waiter}, {"post", post}, {0}};
