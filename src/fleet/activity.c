#include "fleet/fleet.h"

#include <stdlib.h>

static struct short_text key_of(struct text name, bool is_shadow)
{
    struct short_text key = short_text_of(is_shadow ? TEXT("s") : TEXT("e"));
    short_text_add(&key, name);
    return key;
}

struct rule_activity *activity_find_rule(const struct activity *activity, struct text name,
                                         bool is_shadow)
{
    struct short_text key = key_of(name, is_shadow);
    uint32_t number = string_table_find(&activity->rule_keys, short_text(&key));
    return number == NO_STRING ? NULL : activity->rules.items[number];
}

struct rule_activity *activity_rule(struct activity *activity, struct text name, bool is_shadow)
{
    struct rule_activity *known = activity_find_rule(activity, name, is_shadow);
    if (known)
        return known;
    struct short_text key = key_of(name, is_shadow);
    bool has_room =
        activity->rules.count < RECORDED_RULES_MAX && array_reserve(&activity->rules, 1);
    struct rule_activity *rule = has_room ? calloc(1, sizeof *rule) : NULL;
    if (!rule || string_table_add(&activity->rule_keys, short_text(&key)) == NO_STRING) {
        free(rule);
        activity->lacks_rules = true;
        return NULL;
    }
    rule->name = short_text_of(name);
    rule->is_shadow = is_shadow;
    return activity->rules.items[activity->rules.count++] = rule;
}

static struct minute_counts *counts_in(const struct activity *activity, struct minute_counts *ring,
                                       uint64_t minute)
{
    minute = min_u64(minute, activity_minute(activity));
    struct minute_counts *counts = &ring[minute % COUNTED_MINUTES];
    if (minute + COUNTED_MINUTES <= activity_minute(activity))
        return NULL;
    if (counts->minute != minute)
        *counts = (struct minute_counts){.minute = minute};
    return counts;
}

struct minute_counts *activity_counts(const struct activity *activity, struct rule_activity *rule,
                                      uint64_t minute)
{
    return counts_in(activity, rule->counts, minute);
}

struct minute_counts *activity_requests(struct activity *activity, uint64_t minute)
{
    return counts_in(activity, activity->requests, minute);
}

struct heavy_hitters *activity_hitters(const struct activity *activity, struct rule_activity *rule,
                                       uint64_t minute)
{
    minute = min_u64(minute, activity_minute(activity));
    struct minute_hitters *slot = &rule->hitters[minute % HITTER_MINUTES];
    if (minute + HITTER_MINUTES <= activity_minute(activity))
        return NULL;
    if (slot->minute != minute) {
        array_free(&slot->hitters.listed);
        *slot = (struct minute_hitters){.minute = minute};
    }
    return &slot->hitters;
}

void activity_add_cap(struct activity *activity, struct rule_activity *rule,
                      struct cap_report report)
{
    size_t kept = 0;
    report.time_ns = min_u64(report.time_ns, activity->now_ns);
    if (!cap_report_is_fresh(&report, activity->now_ns))
        return;
    for (size_t i = 0; i < rule->caps.count; i++) {
        struct cap_report old = rule->caps.items[i];
        if (old.id == report.id && old.time_ns > report.time_ns)
            report = old;
        else if (old.id != report.id && cap_report_is_fresh(&old, activity->now_ns))
            rule->caps.items[kept++] = old;
    }
    rule->caps.count = kept;
    if (kept < CAP_REPORTS_MAX)
        array_add(&rule->caps, report);
    activity->lacks_rules |= kept == CAP_REPORTS_MAX || rule->caps.failed;
}

struct cap_totals activity_caps(const struct activity *activity, const struct rule_activity *rule)
{
    struct cap_totals totals = {0};
    for (size_t i = 0; i < rule->caps.count; i++) {
        const struct cap_report *report = &rule->caps.items[i];
        if (!cap_report_is_fresh(report, activity->now_ns))
            continue;
        totals.machines++;
        totals.limiting += report->is_limiting != 0;
        totals.cap = add_capped(totals.cap, report->cap);
        totals.in_flight = add_capped(totals.in_flight, report->in_flight);
        totals.queued = add_capped(totals.queued, report->queued);
        totals.latency_ns = max_u64(totals.latency_ns, report->latency_ns);
    }
    return totals;
}

static int latest_first(const void *a, const void *b)
{
    const struct listed_ban *first = a, *second = b;
    return first->until_ns == second->until_ns ? client_compare(a, b)
                                               : compare_u64(second->until_ns, first->until_ns);
}

void activity_trim_bans(struct activity *activity)
{
    struct listed_ban *bans = activity->bans.items;
    size_t kept = 0;
    if (!activity->bans.count)
        return;
    qsort(bans, activity->bans.count, sizeof *bans, client_compare);
    for (size_t i = 0; i < activity->bans.count; i++) {
        bool is_repeat = kept && client_compare(&bans[kept - 1], &bans[i]) == 0;
        if (bans[i].until_ns > (is_repeat ? bans[kept - 1].until_ns : activity->now_ns)) {
            kept += !is_repeat;
            bans[kept - 1] = bans[i];
        }
    }
    qsort(bans, kept, sizeof *bans, latest_first);
    if (kept > LISTED_BANS_MAX)
        activity->unlisted_until_ns =
            max_u64(activity->unlisted_until_ns, bans[LISTED_BANS_MAX].until_ns);
    activity->bans.count = min_u64(kept, LISTED_BANS_MAX);
}

void activity_add_ban(struct activity *activity, const struct listed_ban *ban)
{
    if (activity->bans.count >= LISTED_BANS_MAX * 3 / 2)
        activity_trim_bans(activity);
    array_add(&activity->bans, *ban);
    if (activity->bans.failed)
        activity->unlisted_until_ns = max_u64(activity->unlisted_until_ns, ban->until_ns);
}

void activity_free(struct activity *activity)
{
    for (size_t r = 0; r < activity->rules.count; r++) {
        for (size_t i = 0; i < HITTER_MINUTES; i++)
            array_free(&activity->rules.items[r]->hitters[i].hitters.listed);
        array_free(&activity->rules.items[r]->caps);
        free(activity->rules.items[r]);
    }
    array_free(&activity->rules);
    array_free(&activity->bans);
    string_table_free(&activity->rule_keys);
    *activity = (struct activity){.now_ns = activity->now_ns};
}
