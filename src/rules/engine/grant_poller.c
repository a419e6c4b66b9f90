#include "rules/engine/state.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/error.h"
#include "fleet/fleet.h"

static void copy_actions(action_array *to, const action_array *from)
{
    for (size_t i = 0; i < from->count; i++)
        array_add(to, from->items[i]);
}

static bool has_action(const struct grants *grants, const struct action *action)
{
    for (size_t i = 0; i < grants->latest.count; i++) {
        const struct action *known = &grants->latest.items[i];
        if (known->time_ns == action->time_ns && client_compare(known, action) == 0)
            return true;
    }
    return false;
}

static void discard(struct grants *grants)
{
    if (grants)
        grants_free(grants);
    free(grants);
}

static void log_action(penstock_rules *rules, struct action action)
{
    client_array known = {0};
    client_names_list(&rules->names, &known);
    client_fill_name(&action.client, &known);
    array_free(&known);
    rules_log_action(&rules->log, &action);
}

static void put_in_force(penstock_rules *rules, struct grants *grants)
{
    struct grants *old = rules->grant_poller.grants;
    for (struct shard *shard = rules->shards; shard < rules->shards + rules->shard_count; shard++) {
        pthread_mutex_lock(&shard->grants.mutex);
        shard->grants.grants = grants->granted.count ? grants : NULL;
        pthread_mutex_unlock(&shard->grants.mutex);
    }
    for (size_t i = 0; old && i < grants->latest.count; i++)
        if (!has_action(old, &grants->latest.items[i]))
            log_action(rules, grants->latest.items[i]);
    rules->grant_poller.grants = grants;
    discard(old);
}

static void take_in(penstock_rules *rules, const penstock_topic_result *result,
                    penstock_error *outcome)
{
    struct grant_poller *poller = &rules->grant_poller;
    if (poller->grants && !result->size && !result->is_from_start)
        return;
    /* A Redis that has lost its data gives the grants from the start. */
    rules->route_lister.may_be_lost |= poller->grants && result->is_from_start;
    struct grants *grants = calloc(1, sizeof *grants);
    if (grants && poller->grants && !result->is_from_start) {
        copy_actions(&grants->granted, &poller->grants->granted);
        copy_actions(&grants->ended, &poller->grants->ended);
        copy_actions(&grants->latest, &poller->grants->latest);
    }
    if (grants && !grants_read(grants, topic_text(result)))
        rules_log(&rules->log, PENSTOCK_LOG_WARNING,
                  "warning: the list of grants is damaged, and some may be lost");
    if (grants && !grants_lack_memory(grants)) {
        put_in_force(rules, grants);
        return;
    }
    discard(grants);
    penstock_topic_rewind(poller->topic);
    pk_fail_plainly(outcome, PENSTOCK_NO_MEMORY);
}

uint64_t grant_poller_step(penstock_rules *rules, bool waits)
{
    struct grant_poller *poller = &rules->grant_poller;
    if (!poller->is_reading && clock_ns() >= poller->due_ns) {
        poller->due_ns = clock_ns() + TOPIC_INTERVAL_NS;
        poller->is_reading =
            penstock_topic_start(poller->topic, PENSTOCK_TOPIC_READ, NULL, 0) == PENSTOCK_OK;
    }
    if (poller->is_reading) {
        penstock_topic_result result;
        penstock_error outcome = {.status = PENSTOCK_OK};
        penstock_status status = penstock_topic_finish(poller->topic, waits, &result, &outcome);
        if (status == PENSTOCK_PENDING)
            return TOPIC_RETRY_NS;
        poller->is_reading = false;
        if (status == PENSTOCK_OK)
            take_in(rules, &result, &outcome);
        rules_log_topic(&rules->log, penstock_rules_store(rules), "new grants do not apply here",
                        &outcome, &poller->has_warned);
    }
    return sub_floored(poller->due_ns, clock_ns());
}

void grant_poller_catch_up(penstock_rules *rules)
{
    pthread_mutex_lock(&rules->tick_mutex);
    if (rules->grant_poller.is_reading)
        grant_poller_step(rules, true);
    rules->grant_poller.due_ns = 0;
    grant_poller_step(rules, true);
    pthread_mutex_unlock(&rules->tick_mutex);
}

void grant_poller_free(struct grant_poller *poller)
{
    penstock_topic_close(poller->topic);
    discard(poller->grants);
}
