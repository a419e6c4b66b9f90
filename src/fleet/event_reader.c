/* Reading the log of events, and adding the alerts that it lacks. */
#include "fleet/events.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/packing.h"

enum {
    SECOND_US = 1000000,
    CLOCK_STEP_S = 5
};

/* What is known of an id. A store that loses the log takes the last two flags with it. */
enum {
    WAS_POSTED = 1,
    IS_IN_LOG = 2,
    HAS_RECEIPT_IN_LOG = 4,
    DAY_SHIFT = 3
};

/* ---- Events ---------------------------------------------------------------------------------- */

static void read_note(struct event_reader *reader, const struct logged_event *note, uint32_t known)
{
    if (known && note->type == NOTE_RECEIPT)
        hash_map_set(&reader->seen, note->id, known | WAS_POSTED | HAS_RECEIPT_IN_LOG);
    if (known && !(known & WAS_POSTED))
        reader->visit(reader->context, note);
}

static void read_entry(void *context, unsigned kind, struct text entry)
{
    struct event_reader *reader = context;
    struct logged_event event;
    if (!event_unpack(kind, entry, &event) || reader->lacks_memory)
        return;
    uint32_t known = hash_map_get(&reader->seen, event.id);
    uint64_t expiry_ns = event_expiry_ns(&event);
    if (event_is_note(&event))
        read_note(reader, &event, known);
    if (expiry_ns <= reader->now_ns)
        return;
    uint32_t day = (uint32_t)(expiry_ns / DAY_NS);
    reader->lacks_memory =
        !hash_map_set(&reader->seen, event.id, (known ? known : day << DAY_SHIFT) | IS_IN_LOG);
    if (!known && !reader->lacks_memory &&
        (event.type != EVENT_BAN_STARTED || event.is_restored ||
         ban_tally_add(&reader->bans, &event)))
        reader->visit(reader->context, &event);
}

/* Taking one id out may move another into its slot. */
static void forget_expired(struct event_reader *reader)
{
    uint64_t today = reader->now_ns / DAY_NS;
    for (size_t i = 0; reader->pruned_day != today && i < reader->seen.slot_count; i++) {
        const struct hash_slot *slot = &reader->seen.slots[i];
        while (slot->value && slot->value >> DAY_SHIFT < today)
            hash_map_set(&reader->seen, slot->hash, 0);
    }
    reader->pruned_day = today;
}

bool event_reader_holds_bans(const struct event_reader *reader)
{
    for (size_t i = 0; i < reader->bans.groups.count; i++)
        if (reader->bans.groups.items[i].rest.count)
            return true;
    return false;
}

/* ---- Pieces ---------------------------------------------------------------------------------- */

/* The stamp of the lane's next piece, or 0 if its page is used up. */
static uint64_t next_stamp_us(struct lane_reader *lane)
{
    struct text page = lane->page, bytes = {0};
    uint64_t stamp_us = 0;
    bool has_piece = piece_cut(&page, &stamp_us, &bytes);
    if (has_piece && bytes.size)
        return max_u64(stamp_us, 1);
    if (has_piece) {
        lane->is_at_end = true;
        lane->end_us = stamp_us;
    }
    lane->page.size = 0;
    return 0;
}

static bool read_page(struct event_reader *reader, enum event_lane number, penstock_error *error)
{
    struct lane_reader *lane = &reader->lanes[number];
    penstock_topic_result result;
    if (!lane->topic)
        lane->topic = event_lane_open(reader->store, number, error);
    if (!lane->topic || !topic_read(lane->topic, &result, error))
        return false;
    for (size_t i = 0; result.is_from_start && number == LANE_ALERTS && i < reader->seen.slot_count;
         i++)
        reader->seen.slots[i].value &= ~(uint32_t)(IS_IN_LOG | HAS_RECEIPT_IN_LOG);
    lane->page = topic_text(&result);
    lane->read_number = ++reader->reads;
    lane->is_at_end = false;
    return true;
}

static void read_piece(struct event_reader *reader, struct lane_reader *lane)
{
    struct text bytes;
    uint64_t stamp_us;
    if (!piece_cut(&lane->page, &stamp_us, &bytes))
        return;
    if (stamp_us / SECOND_US != reader->bans_second)
        ban_tally_finish(&reader->bans, reader->visit, reader->context);
    reader->bans_second = stamp_us / SECOND_US;
    reader->found_damage |= !messages_read(bytes, read_entry, reader);
}

/* A piece is next only if the other lane has nothing earlier, which a read of that lane shows only
 * if it was made after the piece was fetched. */
static bool needs_page(struct lane_reader *lane, struct lane_reader *other)
{
    return !next_stamp_us(lane) &&
           (!lane->is_at_end || (next_stamp_us(other) && lane->read_number < other->read_number));
}

static bool is_past(const struct lane_reader *lane, uint64_t second)
{
    return lane->end_us / SECOND_US > second || lane->end_us / SECOND_US + CLOCK_STEP_S < second;
}

bool event_reader_read(struct event_reader *reader, penstock_error *error)
{
    struct lane_reader *alerts = &reader->lanes[LANE_ALERTS], *others = &reader->lanes[LANE_OTHERS];
    reader->now_ns = wall_clock_ns();
    forget_expired(reader);
    alerts->is_at_end = others->is_at_end = false;
    while (!reader->lacks_memory) {
        if (reader->must_stop && *reader->must_stop)
            return pk_fail(error, PENSTOCK_UNAVAILABLE, "it is stopping");
        bool needs_alerts = needs_page(alerts, others);
        if (needs_alerts || needs_page(others, alerts)) {
            if (!read_page(reader, needs_alerts ? LANE_ALERTS : LANE_OTHERS, error))
                return false;
            continue;
        }
        uint64_t alert_us = next_stamp_us(alerts), other_us = next_stamp_us(others);
        if (alert_us || other_us) {
            read_piece(reader, alert_us && (!other_us || alert_us <= other_us) ? alerts : others);
            continue;
        }
        if (is_past(alerts, reader->bans_second) && is_past(others, reader->bans_second))
            ban_tally_finish(&reader->bans, reader->visit, reader->context);
        return true;
    }
    /* The next call starts again, and passes over what this one has given. */
    for (struct lane_reader *lane = alerts; lane <= others; lane++) {
        penstock_topic_rewind(lane->topic);
        lane->page.size = 0;
    }
    reader->lacks_memory = false;
    return pk_fail_plainly(error, PENSTOCK_NO_MEMORY);
}

void event_reader_free(struct event_reader *reader)
{
    for (enum event_lane lane = 0; lane < EVENT_LANES; lane++)
        penstock_topic_close(reader->lanes[lane].topic);
    hash_map_free(&reader->seen);
    ban_tally_finish(&reader->bans, NULL, NULL);
}

/* ---- Alerts that the log lacks --------------------------------------------------------------- */

struct completion {
    const struct event_reader *reader;
    bool has_webhook;
    struct event_writer writer;
};

static void add_if_missing(const struct usage_alert *alert, void *context)
{
    struct completion *completion = context;
    struct logged_event event = event_of_alert(alert, completion->has_webhook);
    uint32_t known = hash_map_get(&completion->reader->seen, event.id);
    if (!(known & IS_IN_LOG))
        event_pack(&completion->writer.unsent, &event);
    if (known & WAS_POSTED && !(known & HAS_RECEIPT_IN_LOG)) {
        event = event_note(NOTE_RECEIPT, event.id, LANE_ALERTS);
        event_pack(&completion->writer.unsent, &event);
    }
}

bool event_reader_complete(struct event_reader *reader, const struct ruleset *ruleset,
                           alert_lister *list, penstock_error *error)
{
    struct completion completion = {reader, ruleset->webhook, .writer.lane = LANE_ALERTS};
    struct event_writer *writer = &completion.writer;
    bool ok = list(ruleset, add_if_missing, &completion, error);
    event_writer_step(writer, reader->store, true);
    if (writer->outcome.status != PENSTOCK_OK)
        ok = pk_fail(error, writer->outcome.status, "%s", writer->outcome.message);
    if (writer->has_appended && ruleset->webhook)
        webhook_append_notice(reader->store);
    ok = (!writer->has_appended || event_reader_read(reader, error)) && ok;
    event_writer_free(writer);
    return ok;
}
