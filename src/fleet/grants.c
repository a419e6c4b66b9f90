#include "fleet/fleet.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/packing.h"

enum entry_kind {
    ENTRY_GRANT = 1,  /* starts a grant, or ends one */
    ENTRY_ACTION = 2, /* only tells what was done */
};

/* Longer than a machine may be out of touch with Redis, and still put back what Redis has lost. */
#define ENDED_KEPT_NS (UINT64_C(2) * 3600 * PENSTOCK_SECOND)

const char *action_word(enum action_kind kind)
{
    static const char *const words[ACTION_KINDS] = {
        [ACTION_BAN] = "banned",    [ACTION_UNBAN] = "unbanned", [ACTION_RESET] = "reset",
        [ACTION_GRANT] = "granted", [ACTION_REVOKE] = "revoked",
    };
    return words[kind];
}

static void write_entry(struct buffer *out, enum entry_kind kind, const struct action *action)
{
    size_t mark = pack_entry(out, kind);
    client_pack(out, &action->client);
    pack_text(out, short_text(&action->rule));
    pack_number(out, action->kind);
    pack_number(out, action->time_ns);
    pack_number(out, action->duration_ns);
    pack_entry_end(out, mark);
}

static void read_entry(void *context, unsigned kind, struct text entry)
{
    struct grants *grants = context;
    struct action action = {.client = client_unpack(&entry),
                            .order = grants->granted.count + grants->latest.count};
    action.rule = short_text_of(unpack_text(&entry));
    uint64_t action_kind = unpack_number(&entry);
    action.time_ns = unpack_number(&entry);
    action.duration_ns = unpack_number(&entry);
    if (action_kind >= ACTION_KINDS)
        return;
    action.kind = (enum action_kind)action_kind;
    if (kind == ENTRY_GRANT)
        array_add(&grants->granted, action);
    else if (kind == ENTRY_ACTION)
        array_add(&grants->latest, action);
}

/* Times settle the order, because what Redis has lost is appended again after newer entries. */
static int by_time(const void *one, const void *other)
{
    const struct action *a = one, *b = other;
    return a->time_ns != b->time_ns ? compare_u64(a->time_ns, b->time_ns)
                                    : compare_u64(a->order, b->order);
}

static int by_client_then_time(const void *a, const void *b)
{
    int by_client = client_compare(a, b);
    return by_client ? by_client : by_time(a, b);
}

/* Of the entries for one key the last counts, and one that revokes has no duration. */
static void keep_running_grants(struct grants *grants)
{
    action_array *granted = &grants->granted;
    struct action *items = granted->items;
    uint64_t now_ns = wall_clock_ns();
    size_t kept = 0;
    qsort(items, granted->count, sizeof *items, by_client_then_time);
    for (size_t i = 0; i < granted->count; i++) {
        if (i + 1 < granted->count && client_compare(&items[i], &items[i + 1]) == 0)
            continue;
        items[i].order = 0;
        if (items[i].duration_ns && action_until_ns(&items[i]) > now_ns)
            items[kept++] = items[i];
        else if (add_capped(action_until_ns(&items[i]), ENDED_KEPT_NS) > now_ns)
            array_add(&grants->ended, items[i]);
    }
    granted->count = kept;
}

static bool is_repeated(const struct action *earlier, size_t count, const struct action *action)
{
    while (count && earlier[--count].time_ns == action->time_ns)
        if (earlier[count].kind == action->kind && client_compare(&earlier[count], action) == 0)
            return true;
    return false;
}

static void keep_each_once(action_array *latest)
{
    size_t kept = 0;
    qsort(latest->items, latest->count, sizeof *latest->items, by_time);
    for (size_t i = 0; i < latest->count; i++) {
        if (!is_repeated(latest->items, kept, &latest->items[i])) {
            latest->items[kept] = latest->items[i];
            latest->items[kept++].order = 0;
        }
    }
    latest->count = kept;
}

bool grants_read(struct grants *grants, struct text topic)
{
    for (size_t i = 0; i < grants->ended.count; i++)
        array_add(&grants->granted, grants->ended.items[i]);
    grants->ended.count = 0;
    bool is_sound = messages_read(topic, read_entry, grants);
    if (grants->granted.count)
        keep_running_grants(grants);
    if (grants->latest.count)
        keep_each_once(&grants->latest);
    if (grants->latest.count > ACTIONS_KEPT) {
        memmove(grants->latest.items, grants->latest.items + grants->latest.count - ACTIONS_KEPT,
                ACTIONS_KEPT * sizeof(struct action));
        grants->latest.count = ACTIONS_KEPT;
    }
    return is_sound;
}

bool grants_fetch(struct grants *grants, penstock_store *store, penstock_error *error)
{
    penstock_topic *topic = penstock_topic_open(store, GRANTS_TOPIC, error);
    penstock_topic_result result;
    bool ok = topic && topic_read(topic, &result, error);
    if (ok)
        grants_read(grants, topic_text(&result));
    penstock_topic_close(topic);
    return ok && (!grants_lack_memory(grants) || pk_fail_plainly(error, PENSTOCK_NO_MEMORY));
}

static bool summarize(struct text topic, struct buffer *out)
{
    struct grants grants = {0};
    bool is_sound = grants_read(&grants, topic);
    size_t mark = pack_message(out);
    for (size_t i = 0; i < grants.granted.count; i++)
        write_entry(out, ENTRY_GRANT, &grants.granted.items[i]);
    for (size_t i = 0; i < grants.ended.count; i++)
        write_entry(out, ENTRY_GRANT, &grants.ended.items[i]);
    for (size_t i = 0; i < grants.latest.count; i++)
        write_entry(out, ENTRY_ACTION, &grants.latest.items[i]);
    pack_message_end(out, mark);
    out->failed |= grants_lack_memory(&grants);
    grants_free(&grants);
    return is_sound;
}

bool actions_publish(penstock_store *store, const struct action *actions, size_t count,
                     penstock_error *error)
{
    struct buffer message = {0};
    size_t mark = pack_message(&message);
    for (const struct action *action = actions; action < actions + count; action++) {
        if (action->kind == ACTION_GRANT || action->kind == ACTION_REVOKE)
            write_entry(&message, ENTRY_GRANT, action);
        write_entry(&message, ENTRY_ACTION, action);
    }
    pack_message_end(&message, mark);
    bool ok = topic_append(store, GRANTS_TOPIC, summarize, &message, error);
    buffer_free(&message);
    return ok;
}

bool grants_revoke_all(penstock_store *store, penstock_error *error)
{
    struct grants grants = {0};
    bool ok = grants_fetch(&grants, store, error);
    for (size_t i = 0; i < grants.granted.count; i++) {
        struct action *grant = &grants.granted.items[i];
        grant->time_ns = grants_next_time_ns(&grants, grant->client.fingerprint);
        grant->kind = ACTION_REVOKE;
        grant->duration_ns = 0;
    }
    ok = ok && (!grants.granted.count ||
                actions_publish(store, grants.granted.items, grants.granted.count, error));
    grants_free(&grants);
    return ok;
}

static const struct action *find(const action_array *actions, uint64_t fingerprint)
{
    struct client wanted;
    wanted.fingerprint = fingerprint;
    return actions->count ? bsearch(&wanted, actions->items, actions->count, sizeof *actions->items,
                                    client_compare)
                          : NULL;
}

const struct action *grants_find(const struct grants *grants, uint64_t fingerprint)
{
    const struct action *grant = find(&grants->granted, fingerprint);
    return grant && action_until_ns(grant) > wall_clock_ns() ? grant : NULL;
}

uint64_t grants_next_time_ns(const struct grants *grants, uint64_t fingerprint)
{
    const struct action *last = find(&grants->granted, fingerprint);
    last = last ? last : find(&grants->ended, fingerprint);
    return max_u64(wall_clock_ns(), last ? last->time_ns + 1 : 0);
}

const struct plan *grants_apply(const struct grants *grants, const struct rule *rule,
                                uint64_t fingerprint, const struct plan *otherwise)
{
    const struct action *grant = grants_find(grants, fingerprint);
    const struct plan *granted =
        grant ? rule_find_plan(rule, short_text(&grant->client.plan)) : NULL;
    return granted ? granted : otherwise;
}

void grants_free(struct grants *grants)
{
    array_free(&grants->granted);
    array_free(&grants->ended);
    array_free(&grants->latest);
}
