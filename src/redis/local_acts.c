/*
 * What a machine puts back must not undo what somebody did on purpose. So every reset, unban and
 * wipe is announced in a list in Redis, which each heartbeat reads on from where the last one
 * stopped. Nothing is put back until a heartbeat that was sent after the loss has read to its end.
 * A command's ban is announced there too, so that the machines can put it back.
 *
 * To verify is to send Redis every quota's count and ban that is known, for it to merge. That
 * happens at once when a Redis has restarted, failed over or been flushed. After an eviction, or
 * when one key is found missing, it happens too, but at a bounded rate.
 */
#include "redis/local_state.h"

#include <string.h>

enum {
    VERIFY_GAP_MIN_NS = 2000000000,
    VERIFY_GAP_NS = 500000,   /* more, for each entry */
    VERIFY_DOUBLINGS_MAX = 5, /* of that, while Redis goes on evicting */
    AUDIT_LOOKS_MAX = 2048,
};

static struct local_facts *facts_of(const struct local_state *local)
{
    return &local->table.header->facts;
}

static bool is_out_of_touch(const struct local_facts *facts)
{
    return wall_clock_ns() > facts->contact_ns + CONTACT_MAX_NS;
}

bool pk_local_may_restore(const struct local_state *local, uint32_t heartbeat)
{
    return local->config->restores && !local->config->one_shot &&
           (!heartbeat || (int32_t)(facts_of(local)->acts_read_by - heartbeat) >= 0) &&
           !is_out_of_touch(facts_of(local));
}

/* ---- Wipes ---------------------------------------------------------------------------------- */

uint64_t pk_local_wiped_ns(const struct local_state *local, uint64_t name_hash)
{
    uint64_t wiped_ns = 0;
    const struct wipe *wipes = facts_of(local)->wipes;
    for (size_t i = 0; i < WIPES_MAX && wipes[i].time_ns; i++)
        if (!wipes[i].name_hash || wipes[i].name_hash == name_hash)
            wiped_ns = max_u64(wiped_ns, wipes[i].time_ns);
    return wiped_ns;
}

/* A wipe leaves nothing behind in Redis. But what this machine had put back before it heard of the
 * wipe must go again, so there it counts as a reset. */
static void wipe_entry(struct local_entry *entry, uint64_t now_ns, uint64_t time_ns)
{
    uint64_t *act_ns = entry->type == ENTRY_BAN ? &entry->ban.lifted_ns : &entry->usage.reset_ns;
    if (entry->type == ENTRY_USAGE) {
        entry->seen_ns = 0; /* Redis may have answered from a key that was about to go. */
        entry->wants_total = false;
        pk_usage_reset(entry, now_ns, time_ns);
        if (pk_entry_is_of_quota(entry))
            pk_history_reset(&entry->usage.history, time_ns);
    } else {
        ban_merge(&entry->ban, (struct ban_times){.lifted_ns = time_ns}, now_ns);
    }
    if (*act_ns != time_ns)
        return;
    bool has_later_ban = entry->type == ENTRY_BAN && entry->ban.until_ns;
    entry->is_unsent = entry->was_put_back || (entry->is_unsent && has_later_ban);
    entry->must_announce = entry->was_put_back = false;
    *act_ns = entry->is_unsent ? time_ns : 0;
}

static void wipe(struct local_state *local, struct wipe wipe)
{
    struct local_table *table = &local->table;
    const struct local_entry *entry;
    for (uint32_t number = 1; (entry = pk_local_at(table, number)); number++) {
        if (entry->type == ENTRY_FREE || entry_is_of_meter(entry) ||
            (wipe.name_hash && entry->name_hash != wipe.name_hash))
            continue;
        if (entry->on_callers_clock || (wipe.time_ns && entry->type == ENTRY_LEASE) ||
            (entry->type == ENTRY_CALL && entry->seen_ns <= wipe.time_ns))
            pk_local_remove(table, entry);
        else if (wipe.time_ns && entry->type != ENTRY_CALL)
            wipe_entry(pk_local_edit(table, entry), table->now_ns, wipe.time_ns);
        pk_local_commit(table);
    }
    struct wipe *wipes = facts_of(local)->wipes, *oldest = wipes;
    for (size_t i = 0; i < WIPES_MAX; i++)
        if (wipes[i].time_ns < oldest->time_ns)
            oldest = &wipes[i];
    if (wipe.time_ns > max_u64(pk_local_wiped_ns(local, wipe.name_hash), oldest->time_ns))
        *oldest = wipe;
}

void pk_local_wipe(struct local_state *local, struct wipe what)
{
    if (!local_lock(local))
        return;
    wipe(local, what);
    pk_local_unlock(&local->table);
}

/* ---- Acts ----------------------------------------------------------------------------------- */

static void take_in_ban(struct local_table *table, struct entry_id id, const struct act *act)
{
    struct ban_times ban = {.until_ns = act->state_kind, .banned_ns = act->time_ns};
    struct local_entry *entry =
        ban.until_ns > table->now_ns ? pk_local_obtain(table, id, false) : NULL;
    if (entry && ban_merge(&entry->ban, ban, table->now_ns))
        entry->seen_ns = max_u64(entry->seen_ns, act->time_ns);
    pk_local_commit(table);
}

/* An act is kept even for a key that is not known here, as another machine may put that key back.
 */
static void take_in_act(struct local_state *local, const struct act *act)
{
    struct local_table *table = &local->table;
    bool is_reset = act->type == ACT_RESET || act->type == ACT_QUOTA_RESET;
    struct entry_id id = {act->key_hash, act->name_hash, is_reset ? act->state_kind : 0,
                          is_reset ? ENTRY_USAGE : ENTRY_BAN, false};
    if (act->time_ns <= pk_local_wiped_ns(local, act->name_hash))
        return;
    facts_of(local)->wants_verifying |= act->type == ACT_LOSS;
    if (act->type == ACT_WIPE)
        wipe(local, (struct wipe){act->name_hash, act->time_ns});
    if (act->type == ACT_BAN)
        take_in_ban(table, id, act);
    bool is_kept = act->type != ACT_RESET && act->time_ns + ACT_KEPT_NS > table->now_ns;
    if ((!is_reset && act->type != ACT_UNBAN) || (!is_kept && !pk_local_find(table, id)))
        return;
    struct local_entry *entry = pk_local_obtain(table, id, false);
    if (entry && is_reset) {
        entry->is_calendar |= !entry->count && act->type == ACT_QUOTA_RESET;
        pk_usage_reset(entry, table->now_ns, act->time_ns);
    } else if (entry) {
        ban_merge(&entry->ban, (struct ban_times){.lifted_ns = act->time_ns}, table->now_ns);
    }
    pk_local_commit(table);
}

/* Drops what Redis has said, since acts may have been missed. What it has yet to be told stays,
 * and so do meters, which no act changes. */
static void forget_what_was_seen(struct local_state *local)
{
    struct local_table *table = &local->table;
    const struct local_entry *entry;
    for (uint32_t number = 1; (entry = pk_local_at(table, number)); number++) {
        if (entry->is_unsent || entry->must_announce || entry_is_of_meter(entry) ||
            !pk_entry_is_restorable(entry, table->now_ns))
            continue;
        struct local_entry *changed = pk_local_edit(table, entry);
        changed->restore_after = 0;
        if (entry->type == ENTRY_BAN)
            changed->ban = (struct ban_times){0};
        else if (entry->type == ENTRY_USAGE)
            changed->usage.history.count = 0;
        pk_local_commit(table);
    }
    facts_of(local)->forgotten_ns = wall_clock_ns();
}

static void read_acts(struct local_state *local, const struct heartbeat *heartbeat)
{
    struct local_facts *facts = facts_of(local);
    if (heartbeat->has_missed_acts || (facts->contact_ns && is_out_of_touch(facts)))
        forget_what_was_seen(local);
    struct {
        double sequence;
        struct act act;
    } item = {.sequence = heartbeat->identity == heartbeat->known_identity
                              ? (double)heartbeat->last_act
                              : 0};
    for (size_t at = 0; at + sizeof item <= heartbeat->acts_size; at += sizeof item) {
        memcpy(&item, heartbeat->acts + at, sizeof item);
        take_in_act(local, &item.act);
    }
    facts->last_act = item.sequence > 0 && item.sequence < 0x1p53 ? (uint64_t)item.sequence : 0;
    facts->acts_identity = heartbeat->identity;
    facts->contact_ns = wall_clock_ns();
    if (heartbeat->has_more_acts)
        node_want_heartbeat(node_of_key(local->pool, 0));
    else
        facts->acts_read_by = later_heartbeat(facts->acts_read_by, heartbeat->number);
}

/* ---- Lost data ------------------------------------------------------------------------------ */

static void verify(struct local_state *local, uint32_t after_heartbeat)
{
    struct local_table *table = &local->table;
    const struct local_entry *entry;
    uint64_t count = 0;
    for (uint32_t number = 1; (entry = pk_local_at(table, number)); number++) {
        if (!pk_entry_is_restorable(entry, table->now_ns))
            continue;
        pk_local_edit(table, entry)->restore_after = after_heartbeat;
        pk_local_commit(table);
        count++;
    }
    struct local_facts *facts = facts_of(local);
    uint8_t doublings = (uint8_t)min_u64(facts->verified_in_a_row, VERIFY_DOUBLINGS_MAX);
    facts->verified_in_a_row = doublings + 1;
    facts->wants_verifying = false;
    facts->verify_after_ns =
        wall_clock_ns() + VERIFY_GAP_MIN_NS + (count * VERIFY_GAP_NS << doublings);
    local->awaits_heartbeat |= count > 0;
}

static struct known_server *known_server(struct local_facts *facts, uint64_t marker)
{
    for (size_t i = 0; i < SERVERS_MAX; i++)
        if (!facts->servers[i].identity || facts->servers[i].marker == marker)
            return &facts->servers[i];
    return &facts->servers[marker % SERVERS_MAX];
}

/* A process may go on with the old primary after another has verified on the new one. So each
 * process also verifies when its own connection finds a change. */
static void look_for_loss(struct local_state *local, const struct node *node,
                          const struct heartbeat *heartbeat)
{
    struct local_facts *facts = facts_of(local);
    struct known_server *server = known_server(facts, heartbeat->marker);
    bool has_changed = server->identity != heartbeat->identity ||
                       (node->identity && node->identity != heartbeat->identity);
    facts->wants_verifying |= heartbeat->lacks_audited || server->evictions < heartbeat->evictions;
    uint64_t wait_ns = sub_floored(facts->verify_after_ns, wall_clock_ns());
    if (has_changed || (!wait_ns && !facts->wants_verifying))
        facts->verified_in_a_row = 0;
    if (has_changed || (facts->wants_verifying && (!wait_ns || wait_ns > CONTACT_MAX_NS)))
        verify(local, heartbeat->reads_acts ? heartbeat->number : next_heartbeat(facts));
    local->owes_wipes |= has_changed && heartbeat->reads_acts && facts->wipes->time_ns;
    *server = (struct known_server){heartbeat->marker, heartbeat->identity, heartbeat->evictions};
}

/* Each heartbeat asks whether some of the keys are still there. That finds an eviction even if this
 * user may not ask Redis how many there have been. */
static void choose_audited(struct local_state *local, struct heartbeat *heartbeat)
{
    struct local_table *table = &local->table;
    uint32_t *next = &facts_of(local)->next_audited;
    uint64_t soon_ns = table->now_ns + 2 * PENSTOCK_SECOND;
    for (size_t i = 0; i < AUDIT_LOOKS_MAX && heartbeat->audited_count < AUDITED_MAX; i++) {
        const struct local_entry *entry = pk_local_at(table, ++*next);
        if (!entry) {
            *next = 0;
            return;
        }
        if (!entry->seen_ns || entry_has_work(entry) || entry_is_of_meter(entry) ||
            !pk_entry_is_restorable(entry, soon_ns))
            continue;
        struct history history =
            entry->type == ENTRY_USAGE ? entry->usage.history : (struct history){0};
        pk_history_reset(&history, entry->usage.reset_ns);
        uint64_t start_ns = history.count ? history.segments[history.count - 1].start_ns : 0;
        /* A count that release 1.1 wrote has no start in its record. */
        if (start_ns || entry->type == ENTRY_BAN)
            heartbeat->audited[heartbeat->audited_count++] = (struct audited_record){
                entry->key_hash, entry->name_hash,
                start_ns && start_ns > entry->usage.reset_ns + MICROSECOND_NS ? start_ns : 0};
    }
}

void pk_local_start_heartbeat(struct local_state *local, struct heartbeat *heartbeat)
{
    pk_local_check_file(&local->table);
    if (!heartbeat->reads_acts || local->config->one_shot || !local_lock(local))
        return;
    heartbeat->number = facts_of(local)->heartbeats_sent = next_heartbeat(facts_of(local));
    heartbeat->known_identity = facts_of(local)->acts_identity;
    heartbeat->last_act = facts_of(local)->last_act;
    if (local->config->restores && !local->pool->is_sharded && node_of(local->pool, 0)->identity)
        choose_audited(local, heartbeat);
    pk_local_unlock(&local->table);
}

void pk_local_finish_heartbeat(struct local_state *local, struct node *node,
                               const struct heartbeat *heartbeat)
{
    pk_local_check_file(&local->table);
    if (!heartbeat->identity || !local_lock(local))
        return;
    if (heartbeat->reads_acts)
        read_acts(local, heartbeat);
    if (local->config->restores)
        look_for_loss(local, node, heartbeat);
    pk_local_unlock(&local->table);
    node->identity = heartbeat->identity;
    if (local->awaits_heartbeat && !heartbeat->reads_acts) {
        node_want_heartbeat(node_of_key(local->pool, 0));
    } else if ((local->awaits_heartbeat || local->owes_wipes) && !heartbeat->has_more_acts) {
        local->awaits_heartbeat = false;
        local_set_due(local);
    }
}
