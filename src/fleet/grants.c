#include "fleet/fleet.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/packing.h"

enum entry_kind {
    ENTRY_GRANT = 1,  /* starts a grant, or ends one */
    ENTRY_ACTION = 2, /* only tells what was done */
};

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
    struct action action = {.client = client_unpack(&entry), .order = grants->granted.count};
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

static int by_client_then_order(const void *a, const void *b)
{
    int by_client = client_compare(a, b);
    return by_client
               ? by_client
               : compare_u64(((const struct action *)a)->order, ((const struct action *)b)->order);
}

/* Of the entries for one key the last counts, and one that revokes has no duration. */
static void keep_running_grants(action_array *granted)
{
    struct action *items = granted->items;
    uint64_t now_ns = wall_clock_ns();
    size_t kept = 0;
    qsort(items, granted->count, sizeof *items, by_client_then_order);
    for (size_t i = 0; i < granted->count; i++) {
        bool is_last = i + 1 == granted->count || client_compare(&items[i], &items[i + 1]) != 0;
        if (is_last && items[i].duration_ns && action_until_ns(&items[i]) > now_ns) {
            items[kept] = items[i];
            items[kept++].order = 0;
        }
    }
    granted->count = kept;
}

bool grants_read(struct grants *grants, struct text topic)
{
    bool is_sound = messages_read(topic, read_entry, grants);
    if (grants->granted.count)
        keep_running_grants(&grants->granted);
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

const struct action *grants_find(const struct grants *grants, uint64_t fingerprint)
{
    struct client wanted;
    wanted.fingerprint = fingerprint;
    const struct action *grant = grants->granted.count
                                     ? bsearch(&wanted, grants->granted.items,
                                               grants->granted.count, sizeof *grant, client_compare)
                                     : NULL;
    return grant && action_until_ns(grant) > wall_clock_ns() ? grant : NULL;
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
    array_free(&grants->latest);
}
