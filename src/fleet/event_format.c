/* Events as bytes, and their ids. docs/formats.md describes both. */
#include "fleet/events.h"

#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/packing.h"
#include "base/siphash.h"

#define MS_NS ((uint64_t)PENSTOCK_MILLISECOND)
#define TIME_MAX_NS ((uint64_t)2 * CENTURY_NS)

/* These numbers are stored. */
enum {
    FLAG_HAS_WEBHOOK = 1,
    FLAG_IS_RESTORED = 2,
    FLAG_IS_ABOUT_ALERT = 4
};

static struct text front_of(struct text text, size_t size)
{
    return (struct text){text.bytes, min_u64(text.size, size)};
}

struct logged_event event_of_alert(const struct usage_alert *alert, bool has_webhook)
{
    struct hash_key key = {(uint64_t)(alert->to_ns / PENSTOCK_SECOND), alert->share};
    key.k0 = siphash(key, alert->rule.size ? alert->rule.bytes : "", alert->rule.size);
    return (struct logged_event){
        EVENT_USAGE_THRESHOLD,
        siphash(key, alert->client.size ? alert->client.bytes : "", alert->client.size),
        wall_clock_ns(),
        alert->rule,
        alert->client,
        has_webhook,
        .alert = *alert};
}

struct logged_event event_note(enum event_type type, uint64_t id, enum event_lane lane)
{
    return (struct logged_event){type, id, wall_clock_ns(), .is_about_alert = lane == LANE_ALERTS};
}

uint64_t event_new_id(void)
{
    static _Atomic uint64_t made;
    const uint64_t words[] = {(uintptr_t)&made, made++, wall_clock_ns(), clock_ns(),
                              (uint64_t)getpid()};
    return siphash((struct hash_key){0}, words, sizeof words);
}

uint64_t event_expiry_ns(const struct logged_event *event)
{
    if (event_is_note(event))
        return 0;
    return event->type == EVENT_USAGE_THRESHOLD ? (uint64_t)event->alert.to_ns + ALERT_KEPT_NS
                                                : event->time_ns + EVENT_KEPT_NS;
}

const char *event_id_format(uint64_t id, char text[EVENT_ID_SIZE])
{
    snprintf(text, EVENT_ID_SIZE, "evt_%016" PRIx64, id);
    return text;
}

bool event_id_parse(struct text text, uint64_t *id)
{
    bool ok = text.size == EVENT_ID_SIZE - 1 && text_starts_with(text, TEXT("evt_"));
    *id = 0;
    for (size_t i = strlen("evt_"); ok && i < text.size; i++) {
        int digit = hex_digit_value(text.bytes[i]);
        ok = digit >= 0;
        *id = *id << 4 | (uint64_t)(digit & 15);
    }
    return ok;
}

static void pack_alert(struct buffer *out, const struct usage_alert *alert)
{
    pack_number(out, alert->share);
    pack_number(out, alert->used);
    pack_number(out, alert->limit);
    pack_text(out, (struct text){alert->currency, strnlen(alert->currency, 3)});
    pack_number(out, (uint64_t)(alert->from_ns / PENSTOCK_SECOND));
    pack_number(out, (uint64_t)(alert->to_ns / PENSTOCK_SECOND));
}

void event_pack(struct buffer *out, const struct logged_event *event)
{
    size_t mark = pack_entry(out, event->type);
    pack_number(out, event->id);
    pack_number(out, event->time_ns / MS_NS);
    pack_number(out, (event->has_webhook ? FLAG_HAS_WEBHOOK : 0u) |
                         (event->is_restored ? FLAG_IS_RESTORED : 0u) |
                         (event->is_about_alert ? FLAG_IS_ABOUT_ALERT : 0u));
    if (!event_is_note(event)) {
        pack_text(out, front_of(event->rule, EVENT_RULE_MAX_BYTES));
        pack_text(out, front_of(event->client, EVENT_CLIENT_MAX_BYTES));
    }
    if (event->type == EVENT_USAGE_THRESHOLD)
        pack_alert(out, &event->alert);
    if (event->type == EVENT_BAN_STARTED) {
        pack_number(out, event->count);
        pack_number(out, event->until_ns / MS_NS);
    }
    pack_entry_end(out, mark);
}

static uint64_t unpack_time(struct text *entry, uint64_t unit_ns)
{
    uint64_t units = unpack_number(entry);
    return min_u64(units, TIME_MAX_NS / unit_ns) * unit_ns;
}

static void unpack_alert(struct text *entry, struct usage_alert *alert)
{
    alert->share = (uint32_t)unpack_number(entry);
    alert->used = unpack_number(entry);
    alert->limit = unpack_number(entry);
    write_text(alert->currency, front_of(unpack_text(entry), 3));
    alert->from_ns = (int64_t)unpack_time(entry, PENSTOCK_SECOND);
    alert->to_ns = (int64_t)unpack_time(entry, PENSTOCK_SECOND);
}

bool event_unpack(unsigned kind, struct text entry, struct logged_event *event)
{
    *event = (struct logged_event){0};
    if (kind < EVENT_USAGE_THRESHOLD || kind > NOTE_RECEIPT)
        return false;
    event->type = kind;
    event->id = unpack_number(&entry);
    event->time_ns = unpack_time(&entry, MS_NS);
    uint64_t flags = unpack_number(&entry);
    event->has_webhook = flags & FLAG_HAS_WEBHOOK;
    event->is_restored = flags & FLAG_IS_RESTORED;
    event->is_about_alert = flags & FLAG_IS_ABOUT_ALERT && event_is_note(event);
    event->rule = front_of(unpack_text(&entry), EVENT_RULE_MAX_BYTES);
    event->client = front_of(unpack_text(&entry), EVENT_CLIENT_MAX_BYTES);
    if (kind == EVENT_USAGE_THRESHOLD)
        unpack_alert(&entry, &event->alert);
    if (kind == EVENT_BAN_STARTED) {
        event->count = unpack_number(&entry);
        event->until_ns = unpack_time(&entry, MS_NS);
    }
    return true;
}

struct logged_event event_cut(struct text *entries)
{
    struct logged_event event;
    uint16_t kind_and_size[2];
    memcpy(kind_and_size, entries->bytes, sizeof kind_and_size);
    struct text entry = front_of(text_from(*entries, sizeof kind_and_size), kind_and_size[1]);
    *entries = text_from(*entries, sizeof kind_and_size + entry.size);
    event_unpack(kind_and_size[0], entry, &event);
    return event;
}

bool piece_cut(struct text *page, uint64_t *stamp_us, struct text *bytes)
{
    penstock_piece piece;
    if (page->size < sizeof piece)
        return false;
    memcpy(&piece, page->bytes, sizeof piece);
    *stamp_us = piece.stamp_us;
    *bytes = front_of(text_from(*page, sizeof piece), piece.size);
    *page = text_from(*page, sizeof piece + bytes->size);
    return true;
}

penstock_topic *event_lane_open(penstock_store *store, enum event_lane lane, penstock_error *error)
{
    return penstock_topic_open(store, lane == LANE_ALERTS ? ALERTS_TOPIC : EVENTS_TOPIC, error);
}
