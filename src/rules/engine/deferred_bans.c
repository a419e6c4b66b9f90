/* Repeating the refusals whose bans are deferred. state.h says why there are such. */
#include "base/clock.h"
#include "rules/engine/state.h"

#define STEP_NS (100 * (uint64_t)PENSTOCK_MILLISECOND)
#define LIFETIME_NS (300 * (uint64_t)PENSTOCK_SECOND)

static void deferred_ban_free(struct deferred_ban *ban)
{
    penstock_transaction_finish(ban->check, NULL);
    buffer_free(&ban->ticket);
    free(ban);
}

/* The tick comes by itself. */
static void ignore_wake(__attribute__((unused)) void *context)
{
}

/* NULL if the refusal cannot be repeated. */
static penstock_transaction *start_check(penstock_rules *rules, const struct deferred_ban *ban)
{
    penstock_transaction *check =
        ban->ticket.failed ? NULL : transaction_begin(rules, ignore_wake, NULL);
    if (!check)
        return NULL;
    struct text ticket = buffer_text(&ban->ticket);
    evaluation_begin(&check->evaluation, PENSTOCK_TAKE, false);
    check->evaluation.ending = ENDING_BY_TICKET;
    check->evaluation.rechecks_ban = check->is_request = true;
    check->client = ban->client;
    struct matched_rule *matched = ticket_read_rule(&ticket, check->ruleset, &check->evaluation);
    if (matched && matched->defers_bans) {
        matched->check_flags |= PENSTOCK_CHECK_NO_SPEND;
        return check;
    }
    penstock_transaction_finish(check, NULL);
    return NULL;
}

/* Returns whether it is still undecided. The checks get rarer, down to one a second. */
static bool step(penstock_rules *rules, struct deferred_ban *ban, uint64_t now_ns)
{
    uint64_t age_ns = sub_floored(now_ns, ban->refused_ns);
    if (!ban->check && now_ns < ban->next_check_ns)
        return true;
    if (!ban->check && age_ns < LIFETIME_NS)
        ban->check = start_check(rules, ban);
    if (!ban->check)
        return false;
    if (penstock_transaction_step(ban->check) == PENSTOCK_PENDING)
        return true;
    bool is_undecided = ban->check->evaluation.matched_rules.items->awaits_settlement;
    penstock_transaction_finish(ban->check, NULL);
    ban->check = NULL;
    ban->next_check_ns = now_ns + min_u64(age_ns / 2, PENSTOCK_SECOND);
    return is_undecided;
}

uint64_t deferred_bans_step(penstock_rules *rules)
{
    struct deferred_bans *bans = &rules->deferred_bans;
    uint64_t now_ns = clock_ns();
    pthread_mutex_lock(&bans->mutex);
    for (size_t i = bans->count; i-- > 0;) {
        struct deferred_ban *ban = bans->items[i];
        pthread_mutex_unlock(&bans->mutex);
        bool is_undecided = step(rules, ban, now_ns);
        if (!is_undecided)
            deferred_ban_free(ban);
        pthread_mutex_lock(&bans->mutex);
        if (!is_undecided) {
            bans->items[i] = bans->items[--bans->count];
            bans->fingerprints[i] = bans->fingerprints[bans->count];
        }
    }
    uint64_t wait_ns = bans->count ? STEP_NS : UINT64_MAX;
    pthread_mutex_unlock(&bans->mutex);
    return wait_ns;
}

void deferred_bans_free(struct deferred_bans *bans)
{
    while (bans->count)
        deferred_ban_free(bans->items[--bans->count]);
    pthread_mutex_destroy(&bans->mutex);
}
