#include "rules/engine/state.h"

#include <stdlib.h>

#include "base/clock.h"

/* Rules that count under their limits' texts are all named "default", and a host may have many. */
static struct short_text recorded_name(const penstock_rules *rules, const struct rule *rule)
{
    char limit[PENSTOCK_LIMIT_TEXT_SIZE];
    struct short_text name = short_text_of(text_of(rules->limiter_options.name));
    short_text_add(&name, text_of(rule->name_by_limit_text
                                      ? rule_limit_format(rule, &rule->plans->limits->limit, limit)
                                      : rule->name));
    return name;
}

/* ---- In a request --------------------------------------------------------------------------- */

static void describe(struct client *client, const penstock_transaction *transaction,
                     const struct matched_rule *matched)
{
    client->name.size = client->plan.size = 0;
    if (rules_name_clients(transaction->rules, transaction->ruleset) ||
        transaction->rules->keeps_names)
        client->name = key_public_name(transaction->ruleset, matched->rule,
                                       matched_key(&transaction->evaluation, matched));
    short_text_add(&client->plan, plan_name(matched->rule, matched->usual_plan));
}

static void note_refusal(const penstock_transaction *transaction,
                         const struct matched_rule *matched, uint64_t fingerprint)
{
    struct rule_counters *counters = transaction_counters(transaction, matched->rule);
    if (!counters->refused)
        counters->refused = calloc(1, sizeof *counters->refused);
    struct client *added =
        counters->refused ? hitter_counter_add(counters->refused, fingerprint) : NULL;
    if (added)
        describe(added, transaction, matched);
}

static void note_ban(struct new_bans *bans, const penstock_transaction *transaction,
                     const struct matched_rule *matched, uint64_t fingerprint)
{
    struct listed_ban ban = {.client.fingerprint = fingerprint,
                             .rule = recorded_name(transaction->rules, matched->rule),
                             .until_ns = wall_clock_ns() + (uint64_t)matched->decision.banned_ns};
    describe(&ban.client, transaction, matched);
    if (bans->listed.count < LISTED_BANS_MAX && array_reserve(&bans->listed, 1))
        array_add(&bans->listed, ban);
    else
        bans->unlisted_until_ns = max_u64(bans->unlisted_until_ns, ban.until_ns);
}

static void raise_ban(const penstock_transaction *transaction, const struct matched_rule *matched)
{
    struct short_text rule = recorded_name(transaction->rules, matched->rule), name = {0};
    if (transaction->ruleset->name_clients)
        name = key_public_name(transaction->ruleset, matched->rule,
                               matched_key(&transaction->evaluation, matched));
    events_raise(transaction->rules, transaction->ruleset,
                 (struct logged_event){
                     EVENT_BAN_STARTED, .rule = short_text(&rule), .client = short_text(&name),
                     .until_ns = wall_clock_ns() + (uint64_t)matched->decision.banned_ns});
}

void recorder_note(const penstock_transaction *transaction)
{
    const struct evaluation *evaluation = &transaction->evaluation;
    struct shard *shard = &transaction->rules->shards[transaction->reference.shard];
    for (size_t i = 0; i < evaluation->matched_rules.count; i++) {
        const struct matched_rule *matched = &evaluation->matched_rules.items[i];
        bool refuses = matched_refuses(evaluation, matched);
        bool bans = matched->decision.flags & PENSTOCK_FLAG_BAN_STARTED && !matched->rule->shadow;
        if (bans)
            raise_ban(transaction, matched);
        if ((!refuses && !bans) || !transaction->ruleset->record_activity)
            continue;
        uint64_t fingerprint = key_fingerprint(matched->rule, matched_key(evaluation, matched));
        pthread_mutex_lock(&shard->mutex);
        if (refuses)
            note_refusal(transaction, matched, fingerprint);
        if (bans)
            note_ban(&shard->new_bans, transaction, matched, fingerprint);
        pthread_mutex_unlock(&shard->mutex);
    }
}

/* ---- In the tick ---------------------------------------------------------------------------- */

static void collect_refused(penstock_rules *rules, struct client_names *names,
                            struct rule_counters *counters, struct rule_activity *activity)
{
    struct heavy_hitters *into =
        activity_hitters(&rules->recorder.unsent, activity, activity->last_minute);
    for (size_t i = 0; i < rules->shard_count; i++) {
        pthread_mutex_lock(&rules->shards[i].mutex);
        struct hitter_counter *refused = counters[i].refused;
        counters[i].refused = NULL;
        pthread_mutex_unlock(&rules->shards[i].mutex);
        for (size_t h = 0; refused && h < refused->hitters.listed.count; h++)
            refused->hitters.listed.items[h].last_s =
                rules->recorder.unsent.now_ns / PENSTOCK_SECOND;
        if (refused && names)
            client_names_take_refused(names, activity, &refused->hitters);
        if (refused)
            heavy_hitters_merge(into, &refused->hitters);
        hitter_counter_free(refused);
    }
}

static void collect_cap(struct recorder *recorder, struct short_text name, const struct rule *rule)
{
    struct activity *unsent = &recorder->unsent;
    uint64_t id = shared_cap_take_turn(rule->auto_cap);
    struct rule_activity *activity =
        id ? activity_rule(unsent, short_text(&name), rule->shadow) : NULL;
    if (!activity)
        return;
    struct cap_figures figures = shared_cap_read(rule->auto_cap);
    /* A `max` limits too, without the controller. */
    bool is_limiting = figures.is_limiting || (figures.cap && figures.in_flight >= figures.cap);
    activity->last_minute = activity_minute(unsent);
    activity_add_cap(unsent, activity,
                     (struct cap_report){id, unsent->now_ns, is_limiting, figures.cap,
                                         figures.in_flight, figures.queued, figures.latency_ns});
    recorder->has_unsent = true;
}

static void collect_rule(penstock_rules *rules, struct client_names *names, const struct rule *rule,
                         struct rule_counters *counters)
{
    struct activity *unsent = &rules->recorder.unsent;
    const atomic_counter *verdicts = counters->verdicts[rule->shadow];
    uint64_t *collected = counters->collected[rule->shadow];
    const uint64_t totals[RULE_TOTALS] = {
        [TOTAL_ALLOWED] = rule_total(rules, &verdicts[PENSTOCK_ALLOW]),
        [TOTAL_REFUSED] = rule_total(rules, &verdicts[PENSTOCK_DENY]) +
                          rule_total(rules, &verdicts[PENSTOCK_NEVER]),
        [TOTAL_BANS] = rule_total(rules, &counters->bans[rule->shadow])};
    if (rule->auto_cap)
        collect_cap(&rules->recorder, recorded_name(rules, rule), rule);
    if (memcmp(totals, collected, sizeof totals) == 0)
        return;
    struct short_text name = recorded_name(rules, rule);
    struct rule_activity *activity = activity_rule(unsent, short_text(&name), rule->shadow);
    if (!activity)
        return;
    activity->last_minute = activity_minute(unsent);
    struct minute_counts *counts = activity_counts(unsent, activity, activity->last_minute);
    counts->allowed += totals[TOTAL_ALLOWED] - collected[TOTAL_ALLOWED];
    counts->refused += totals[TOTAL_REFUSED] - collected[TOTAL_REFUSED];
    for (size_t i = 0; i < RULE_TOTALS; i++)
        activity->totals[i] += totals[i] - collected[i];
    memcpy(collected, totals, sizeof totals);
    collect_refused(rules, names, counters, activity);
    rules->recorder.has_unsent = true;
}

static void collect_bans(struct recorder *recorder, struct client_names *names, struct shard *shard)
{
    pthread_mutex_lock(&shard->mutex);
    struct new_bans bans = shard->new_bans;
    shard->new_bans = (struct new_bans){0};
    pthread_mutex_unlock(&shard->mutex);
    for (size_t i = 0; i < bans.listed.count; i++) {
        if (names)
            client_names_take_ban(names, &bans.listed.items[i]);
        activity_add_ban(&recorder->unsent, &bans.listed.items[i]);
    }
    recorder->unsent.unlisted_until_ns =
        max_u64(recorder->unsent.unlisted_until_ns, bans.unlisted_until_ns);
    recorder->has_unsent |= bans.listed.count > 0;
    array_free(&bans.listed);
}

static uint64_t requests_with(const penstock_rules *rules, enum evaluation_result result)
{
    const struct request_counters *first = &rules->shards[0].counters;
    return request_total(rules, &first->results[result]) +
           request_total(rules, &first->takes[result]);
}

static void collect_requests(penstock_rules *rules)
{
    struct recorder *recorder = &rules->recorder;
    uint64_t allowed = requests_with(rules, EVALUATION_ALLOWED) - recorder->collected_allowed;
    uint64_t refused = requests_with(rules, EVALUATION_REFUSED) - recorder->collected_refused;
    struct minute_counts *counts =
        activity_requests(&recorder->unsent, activity_minute(&recorder->unsent));
    counts->allowed += allowed;
    counts->refused += refused;
    recorder->collected_allowed += allowed;
    recorder->collected_refused += refused;
    recorder->has_unsent |= allowed || refused;
}

static void collect_faults(penstock_rules *rules)
{
    struct recorder *recorder = &rules->recorder;
    const struct request_counters *first = &rules->shards[0].counters;
    const uint64_t faults[FAULTS] = {
        [FAULT_DEGRADED] = request_total(rules, &first->degraded),
        [FAULT_UNDECIDED] = request_total(rules, &first->results[EVALUATION_FAILED]),
        [FAULT_RELOAD] = rules->failed_reloads,
        [FAULT_UNTRUSTED_PROXY] = request_total(rules, &first->ignored_forwarding)};
    for (size_t i = 0; i < FAULTS; i++) {
        recorder->has_unsent |= faults[i] != recorder->collected_faults[i];
        recorder->unsent.faults[i] += faults[i] - recorder->collected_faults[i];
        recorder->collected_faults[i] = faults[i];
    }
}

static void start_sending(penstock_rules *rules)
{
    struct recorder *recorder = &rules->recorder;
    struct version_reference reference = rules_acquire(rules, NULL);
    const struct ruleset *ruleset = reference.version->ruleset;
    recorder->unsent.now_ns = wall_clock_ns();
    if (ruleset->record_activity) {
        struct client_names *names = rules_own_names(rules, ruleset);
        for (size_t i = 0; i < ruleset->rule_count; i++)
            collect_rule(rules, names, &ruleset->rules[i], reference.version->counters[i]);
        for (size_t i = 0; i < rules->shard_count; i++)
            collect_bans(recorder, names, &rules->shards[i]);
        collect_requests(rules);
        collect_faults(rules);
    }
    rules_release(rules, reference, NULL);
    recorder->is_sending = recorder->has_unsent;
    if (recorder->is_sending) {
        struct buffer message = {0};
        activity_write(&recorder->unsent, &message);
        topic_writer_start(&recorder->writer, &message);
        buffer_free(&message);
    }
}

/* What surely did not arrive is kept for the next try, so the record covers an outage afterwards.
 */
static bool finish_sending(penstock_rules *rules, bool waits)
{
    struct recorder *recorder = &rules->recorder;
    const penstock_error *outcome = &recorder->writer.outcome;
    if (!recorder->is_sending || !topic_writer_step(&recorder->writer, waits))
        return !recorder->is_sending;
    recorder->is_sending = false;
    recorder->has_unsent = outcome->status != PENSTOCK_OK && outcome->status != PENSTOCK_TIMED_OUT;
    if (!recorder->has_unsent)
        activity_free(&recorder->unsent);
    rules_log_topic(&rules->log, penstock_rules_store(rules), "activity is not being recorded",
                    outcome, &recorder->has_warned);
    if (recorder->writer.found_damage)
        rules_log(&rules->log, PENSTOCK_LOG_WARNING,
                  "warning: a damaged part of the record of activity has been dropped");
    recorder->writer.found_damage = false;
    return true;
}

uint64_t recorder_step(penstock_rules *rules)
{
    struct recorder *recorder = &rules->recorder;
    if (!recorder->is_sending && clock_ns() >= recorder->due_ns) {
        recorder->due_ns = clock_ns() + TOPIC_INTERVAL_NS;
        start_sending(rules);
    }
    return finish_sending(rules, false) ? sub_floored(recorder->due_ns, clock_ns())
                                        : TOPIC_RETRY_NS;
}

void recorder_flush(penstock_rules *rules)
{
    finish_sending(rules, true);
    start_sending(rules);
    finish_sending(rules, true);
}

void recorder_free(struct recorder *recorder)
{
    penstock_topic_close(recorder->writer.topic);
    activity_free(&recorder->unsent);
}
