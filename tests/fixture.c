/* Prints one key's decision under every rule, on a clock of its own that keeps the store's contents
 * from ever expiring. With "fill", it first makes the takes that a release's fixtures hold. With
 * "record", it prints the store's topics instead, as they stood at the last action by hand.
 * "record-2.0" adds what that release began to record.
 *
 *     fixture RULES.yaml STORE [fill | record | record-2.0] */
#include <inttypes.h>
#include <stdio.h>

#include "fleet/events.h"
#include "fleet/fleet.h"
#include "rules/config/config.h"
#include "rules/engine/engine.h"
#include "rules/request/request.h"

static int64_t now_ns = 1798156800 * PENSTOCK_SECOND;

static int64_t read_now(__attribute__((unused)) void *unused)
{
    return now_ns;
}

static void evaluate(struct evaluation *evaluation, const struct ruleset *ruleset,
                     const struct rule *rule, penstock_operation operation)
{
    struct text parts[KEY_PARTS_MAX];
    for (size_t i = 0; i < KEY_PARTS_MAX; i++)
        parts[i] = TEXT("192.0.2.1");
    evaluation_begin(evaluation, operation, false);
    const struct plan *plan = key_from_parts(ruleset, rule, (struct texts){parts, rule->key_parts},
                                             &evaluation->keys, NULL);
    evaluation_add(evaluation, rule, plan, 0);
    evaluation_step(evaluation);
}

static void print_standing(const struct ruleset *ruleset, bool fills)
{
    struct evaluation evaluation = {0};
    for (int round = 0; round < 20; round++, now_ns += 200 * PENSTOCK_SECOND)
        for (size_t r = 0; fills && r < ruleset->rule_count; r++)
            evaluate(&evaluation, ruleset, &ruleset->rules[r], PENSTOCK_TAKE);
    for (size_t r = 0; r < ruleset->rule_count; r++) {
        evaluate(&evaluation, ruleset, &ruleset->rules[r], PENSTOCK_PEEK);
        const struct matched_rule *matched = &evaluation.matched_rules.items[0];
        for (size_t i = 0; i < matched->plan->count; i++) {
            const penstock_decision *result = &matched_results(&evaluation, matched)[i];
            printf("%s %s: %" PRIu64 " left, more in %" PRId64 " ms, full in %" PRId64 " ms\n",
                   matched->plan->limits[i].policy.bytes, verdict_name(result->verdict),
                   result->remaining, result->next_ns / PENSTOCK_MILLISECOND,
                   result->reset_ns / PENSTOCK_MILLISECOND);
        }
    }
    evaluation_free(&evaluation);
}

/* The clients are addresses, so a fingerprint can be checked against its client's name. */
static void print_client(const struct ruleset *ruleset, const char *what,
                         const struct short_text *rule_name, const struct client *client,
                         uint64_t number)
{
    const struct rule *rule = ruleset_find(ruleset, short_text(rule_name));
    bool fits = rule && key_fingerprint(rule, short_text(&client->name)) == client->fingerprint;
    printf("%.*s %s %.*s%s: %" PRIu64 "\n", rule_name->size, rule_name->bytes, what,
           client->name.size, client->name.bytes, fits ? ", by its fingerprint" : "", number);
}

static void print_activity(const struct ruleset *ruleset, const struct activity *activity)
{
    for (size_t i = 0; i < activity->bans.count; i++) {
        const struct listed_ban *ban = &activity->bans.items[i];
        if (ban->until_ns <= activity->now_ns)
            continue;
        print_client(ruleset, "has whole hours of ban left for", &ban->rule, &ban->client,
                     (ban->until_ns - activity->now_ns) / (3600 * PENSTOCK_SECOND));
    }
    for (size_t r = 0; r < activity->rules.count; r++) {
        struct rule_activity *rule = activity->rules.items[r];
        uint64_t refused_lately = 0;
        for (size_t i = 0; i < COUNTED_MINUTES; i++)
            refused_lately += rule->counts[i].refused;
        printf("%.*s%s: %" PRIu64 " allowed, %" PRIu64 " refused (%" PRIu64 " lately), %" PRIu64
               " bans\n",
               rule->name.size, rule->name.bytes, rule->is_shadow ? " (shadow)" : "",
               rule->totals[TOTAL_ALLOWED], rule->totals[TOTAL_REFUSED], refused_lately,
               rule->totals[TOTAL_BANS]);
        for (size_t i = 0; i < HITTER_MINUTES; i++) {
            struct heavy_hitters *hitters = &rule->hitters[i].hitters;
            heavy_hitters_trim(hitters, HITTERS_MAX);
            for (size_t h = 0; h < hitters->listed.count; h++)
                print_client(ruleset, "refused", &rule->name, &hitters->listed.items[h].client,
                             hitters->listed.items[h].seen);
        }
    }
}

static void print_requests_and_caps(const struct activity *activity)
{
    struct minute_counts sum = {0};
    for (size_t i = 0; i < COUNTED_MINUTES; i++) {
        sum.allowed += activity->requests[i].allowed;
        sum.refused += activity->requests[i].refused;
    }
    printf("requests: %" PRIu64 " allowed, %" PRIu64 " refused; %" PRIu64 " failed reloads\n",
           sum.allowed, sum.refused, activity->faults[FAULT_RELOAD]);
    for (size_t r = 0; r < activity->rules.count; r++) {
        const struct rule_activity *rule = activity->rules.items[r];
        for (size_t i = 0; i < rule->caps.count; i++) {
            const struct cap_report *report = &rule->caps.items[i];
            printf("%.*s: a cap of %" PRIu64 ", %" PRIu64 " in flight, %s\n", rule->name.size,
                   rule->name.bytes, report->cap, report->in_flight,
                   report->is_limiting ? "limiting" : "not limiting");
        }
    }
}

static bool print_webhook(penstock_store *store, penstock_error *error)
{
    struct webhook_state state = {0};
    penstock_topic_result result;
    penstock_topic *topic = penstock_topic_open(store, WEBHOOK_TOPIC, error);
    bool is_read = topic && topic_read(topic, &result, error);
    if (is_read) {
        webhook_state_read(&state, &result);
        printf("webhook: %s, %s; %s\n", state.holder.has_backlog ? "a backlog" : "no backlog",
               state.last_notice_ns ? "unread events" : "no unread events",
               state.holder.problem.message);
    }
    penstock_topic_close(topic);
    return is_read;
}

static bool print_record(const struct ruleset *ruleset, penstock_store *store, bool is_of_2_0,
                         penstock_error *error)
{
    struct grants grants = {0};
    struct activity activity = {0};
    penstock_topic_result result;
    penstock_topic *topic = penstock_topic_open(store, ACTIVITY_TOPIC, error);
    bool is_read =
        topic && grants_fetch(&grants, store, error) && topic_read(topic, &result, error);
    for (size_t i = 0; i < grants.latest.count; i++) {
        const struct action *action = &grants.latest.items[i];
        print_client(ruleset, action_word(action->kind), &action->rule, &action->client,
                     action->duration_ns);
        activity.now_ns = action->time_ns;
    }
    is_read = is_read && activity_read(&activity, topic_text(&result));
    print_activity(ruleset, &activity);
    if (is_of_2_0) {
        print_requests_and_caps(&activity);
        is_read = is_read && print_webhook(store, error);
    }
    activity_free(&activity);
    grants_free(&grants);
    penstock_topic_close(topic);
    return is_read;
}

int main(int argc, char **argv)
{
    penstock_error error = {.message =
                                "usage: fixture RULES.yaml STORE [fill | record | record-2.0]"};
    const char *mode = argc > 3 ? argv[3] : "";
    struct ruleset *ruleset =
        argc > 2 ? ruleset_load(&(struct load_options){.path = argv[1]}, &error) : NULL;
    penstock_store *store =
        ruleset ? store_open(argv[2], (struct store_options){.use = STORE_FOR_COMMAND}, &error)
                : NULL;
    bool worked =
        store &&
        ruleset_open(ruleset, (penstock_options){.store = store, .clock = read_now}, &error);
    if (worked && text_starts_with(text_of(mode), TEXT("record")))
        worked = print_record(ruleset, store, strcmp(mode, "record-2.0") == 0, &error);
    else if (worked)
        print_standing(ruleset, strcmp(mode, "fill") == 0);
    if (!worked)
        fprintf(stderr, "%s\n", error.message);
    ruleset_free(ruleset);
    penstock_store_close(store);
    return worked ? 0 : 2;
}
