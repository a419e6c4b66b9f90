#include <inttypes.h>
#include <stdio.h>

#include "base/clock.h"
#include "fleet/oncall/call.h"

bool oncall_open(struct oncall *oncall, penstock_rules *rules, penstock_error *error)
{
    oncall->rules = rules;
    oncall->topic = penstock_topic_open(penstock_rules_store(rules), ACTIVITY_TOPIC, error);
    if (oncall->topic)
        pthread_mutex_init(&oncall->mutex, NULL);
    return oncall->topic;
}

void oncall_close(struct oncall *oncall)
{
    if (oncall->topic)
        pthread_mutex_destroy(&oncall->mutex);
    penstock_topic_close(oncall->topic);
    activity_free(&oncall->activity);
}

static void read_activity(struct oncall *oncall)
{
    penstock_topic_result result;
    if (!topic_read(oncall->topic, &result, &oncall->failure)) {
        /* Otherwise each caller in line would wait for a stalled store in turn. */
        bool was_slow = oncall->failure.status == PENSTOCK_TIMED_OUT ||
                        oncall->failure.status == PENSTOCK_UNAVAILABLE;
        oncall->retry_ns = was_slow ? clock_ns() + PENSTOCK_SECOND : 0;
        return;
    }
    if (result.is_from_start) {
        activity_free(&oncall->activity);
        oncall->is_damaged = false;
    }
    oncall->activity.now_ns = wall_clock_ns();
    oncall->is_damaged |= !activity_read(&oncall->activity, topic_text(&result));
    oncall->failure.status = PENSTOCK_OK;
}

struct activity *activity_lock(struct oncall *oncall, penstock_error *error)
{
    pthread_mutex_lock(&oncall->mutex);
    if (clock_ns() >= oncall->retry_ns)
        read_activity(oncall);
    if (oncall->failure.status == PENSTOCK_OK)
        return &oncall->activity;
    pk_fail(error, PENSTOCK_UNAVAILABLE, "cannot read the record of activity: %s",
            oncall->failure.message);
    activity_unlock(oncall);
    return NULL;
}

void activity_unlock(struct oncall *oncall)
{
    pthread_mutex_unlock(&oncall->mutex);
}

bool call_fetch_grants(const struct call *call, struct grants *grants)
{
    penstock_error cause;
    return grants_fetch(grants, penstock_rules_store(call->oncall->rules), &cause) ||
           pk_fail(call->error, PENSTOCK_UNAVAILABLE, "cannot read the grants: %s", cause.message);
}

bool call_flag(const struct call *call, const char *name, bool *flag)
{
    const json_t *value = member(call->request, name);
    *flag = json_is_true(value) || text_equal(text_in(value), TEXT("true"));
    return !value || *flag || json_is_false(value) || text_equal(text_in(value), TEXT("false")) ||
           pk_fail(call->error, PENSTOCK_INVALID, "\"%s\" is true or false", name);
}

bool call_limit(const struct call *call, uint64_t *limit)
{
    const json_t *value = member(call->request, "limit");
    *limit = UINT64_MAX;
    return !value || text_to_u64(text_in(value), limit) ||
           pk_fail(call->error, PENSTOCK_INVALID, "\"limit\" is a whole number of rows");
}

json_t *client_row(struct text rule, const struct client *client, json_t *more)
{
    char fingerprint[17];
    snprintf(fingerprint, sizeof fingerprint, "%016" PRIx64, client->fingerprint);
    json_t *row =
        json_pack("{so so ss}", "rule", printable_or_null(rule), "client",
                  printable_or_null(short_text(&client->name)), "fingerprint", fingerprint);
    if (json_object_update_new(row, more) == 0)
        return row;
    json_decref(row);
    return NULL;
}
