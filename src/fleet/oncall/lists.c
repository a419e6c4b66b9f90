/* The lists of bans and of grants. */
#include <stdlib.h>

#include "base/clock.h"
#include "fleet/oncall/call.h"

typedef ARRAY_OF(struct listed_ban) ban_array;

static bool copy_bans(const struct call *call, ban_array *bans, bool *is_complete)
{
    struct activity *activity = activity_lock(call->oncall, call->error);
    if (!activity)
        return false;
    activity_trim_bans(activity);
    for (size_t i = 0; i < activity->bans.count; i++)
        array_add(bans, activity->bans.items[i]);
    *is_complete = call->ruleset->record_activity && !call->oncall->is_damaged &&
                   activity->unlisted_until_ns <= activity->now_ns;
    activity_unlock(call->oncall);
    return !bans->failed;
}

static penstock_limiter *limiter_of(const struct call *call, const struct listed_ban *ban)
{
    const struct rule *rule = ruleset_find(call->ruleset, short_text(&ban->rule));
    return rule && !rule->shadow ? rule->limiter : NULL;
}

/* The record knows only how bans started. The store knows which of them have been lifted, for the
 * rules that we have. */
static bool add_running_bans(const struct call *call, const struct listed_ban *bans, size_t count,
                             json_t **rows)
{
    penstock_check checks[PENSTOCK_GROUP_MAX];
    penstock_decision each[PENSTOCK_GROUP_MAX] = {0}, *next = each;
    size_t check_count = 0;
    for (const struct listed_ban *ban = bans; ban < bans + count; ban++)
        if (limiter_of(call, ban))
            checks[check_count++] = check_for(limiter_of(call, ban), &ban->client);
    if (check_count && !decide_in_store(PENSTOCK_PEEK, checks, check_count, each, call->error))
        return false;
    for (const struct listed_ban *ban = bans; ban < bans + count; ban++) {
        const penstock_decision *decision = limiter_of(call, ban) ? next++ : NULL;
        int64_t left_ns = capped_i64(sub_floored(ban->until_ns, wall_clock_ns()));
        if (decision && !(decision->flags & PENSTOCK_FLAG_BANNED))
            continue;
        left_ns = decision ? min_i64(left_ns, decision->retry_after_ns) : left_ns;
        add_item(rows, client_row(short_text(&ban->rule), &ban->client,
                                  json_pack("{so}", "remaining", seconds_or_null(left_ns))));
    }
    return true;
}

json_t *call_bans(const struct call *call)
{
    ban_array bans = {0};
    uint64_t limit;
    bool is_complete;
    json_t *rows = json_array();
    bool ok = has_only(call->request, "the query", "limit", call->error) &&
              call_limit(call, &limit) && copy_bans(call, &bans, &is_complete);
    size_t done = 0;
    while (ok && done < bans.count && json_array_size(rows) < limit) {
        size_t count =
            min_u64(min_u64(bans.count - done, PENSTOCK_GROUP_MAX), limit - json_array_size(rows));
        ok = add_running_bans(call, bans.items + done, count, &rows);
        done += count;
    }
    json_t *answer = ok ? json_pack("{sO sI sb}", "bans", rows, "more",
                                    json_count(bans.count - done), "complete", is_complete)
                        : NULL;
    json_decref(rows);
    array_free(&bans);
    return answer;
}

static int newest_first(const void *a, const void *b)
{
    return compare_u64(((const struct action *)b)->time_ns, ((const struct action *)a)->time_ns);
}

static json_t *list_grants(action_array *granted, uint64_t limit)
{
    json_t *rows = json_array();
    if (granted->count)
        qsort(granted->items, granted->count, sizeof *granted->items, newest_first);
    for (size_t i = 0; i < min_u64(granted->count, limit); i++) {
        const struct action *grant = &granted->items[i];
        int64_t left_ns = capped_i64(sub_floored(action_until_ns(grant), wall_clock_ns()));
        add_item(&rows, client_row(short_text(&grant->rule), &grant->client,
                                   json_pack("{so so}", "plan",
                                             printable_or_null(short_text(&grant->client.plan)),
                                             "remaining", seconds_or_null(left_ns))));
    }
    return rows;
}

static json_t *list_actions(const action_array *latest, uint64_t limit)
{
    json_t *rows = json_array();
    for (size_t i = 0; i < min_u64(latest->count, limit); i++) {
        const struct action *action = &latest->items[latest->count - 1 - i];
        struct text plan =
            action->kind == ACTION_GRANT ? short_text(&action->client.plan) : TEXT("");
        int64_t duration_ns =
            action->duration_ns ? capped_i64(action->duration_ns) : PENSTOCK_FOREVER;
        add_item(&rows, client_row(short_text(&action->rule), &action->client,
                                   json_pack("{ss sI so so}", "action", action_word(action->kind),
                                             "time", json_count(action->time_ns / PENSTOCK_SECOND),
                                             "plan", printable_or_null(plan), "for",
                                             seconds_or_null(duration_ns))));
    }
    return rows;
}

json_t *call_grants(const struct call *call)
{
    struct grants grants = {0};
    uint64_t limit;
    bool ok = has_only(call->request, "the query", "limit", call->error) &&
              call_limit(call, &limit) && call_fetch_grants(call, &grants);
    json_t *answer = ok ? json_pack("{so sI so}", "grants", list_grants(&grants.granted, limit),
                                    "more", json_count(sub_floored(grants.granted.count, limit)),
                                    "actions", list_actions(&grants.latest, limit))
                        : NULL;
    grants_free(&grants);
    return answer;
}
