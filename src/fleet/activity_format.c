/* The record of activity as a message. */
#include "base/clock.h"
#include "base/packing.h"
#include "fleet/fleet.h"

enum {
    MESSAGE_MAX_BYTES = 4 << 20,
    IDLE_RULE_MINUTES = 24 * 60, /* after which a rule is left out */
};

enum entry_kind {
    ENTRY_FLEET = 1,
    ENTRY_RULE = 2,
    ENTRY_COUNTS = 3,  /* of the rule before it */
    ENTRY_HITTERS = 4, /* likewise */
    ENTRY_HITTER = 5,  /* one of the hitters before it */
    ENTRY_BAN = 6,
    ENTRY_REQUESTS = 7,
    ENTRY_CAP = 8, /* of the rule before it */
};

static void write_numbers(struct buffer *out, enum entry_kind kind, uint64_t a, uint64_t b,
                          uint64_t c)
{
    size_t mark = pack_entry(out, kind);
    pack_number(out, a);
    pack_number(out, b);
    pack_number(out, c);
    pack_entry_end(out, mark);
}

static void write_counts(struct buffer *out, enum entry_kind kind, const struct minute_counts *ring,
                         uint64_t now_minute)
{
    for (const struct minute_counts *at = ring; at < ring + COUNTED_MINUTES; at++)
        if ((at->allowed || at->refused) && at->minute + COUNTED_MINUTES > now_minute)
            write_numbers(out, kind, at->minute, at->allowed, at->refused);
}

static void write_hitters(struct buffer *out, struct minute_hitters *slot, size_t most)
{
    struct heavy_hitters *hitters = &slot->hitters;
    heavy_hitters_trim(hitters, most);
    write_numbers(out, ENTRY_HITTERS, slot->minute, hitters->total, hitters->floor);
    for (size_t i = 0; i < hitters->listed.count; i++) {
        const struct hitter *hitter = &hitters->listed.items[i];
        size_t mark = pack_entry(out, ENTRY_HITTER);
        client_pack(out, &hitter->client);
        pack_number(out, hitter->weight);
        pack_number(out, hitter->seen);
        pack_number(out, hitter->last_s);
        pack_entry_end(out, mark);
    }
}

static void write_cap(struct buffer *out, const struct cap_report *report)
{
    size_t mark = pack_entry(out, ENTRY_CAP);
    pack_number(out, report->id);
    pack_number(out, report->time_ns);
    pack_number(out, report->is_limiting);
    pack_number(out, report->cap);
    pack_number(out, report->in_flight);
    pack_number(out, report->queued);
    pack_number(out, report->latency_ns);
    pack_entry_end(out, mark);
}

static void write_rule(struct buffer *out, const struct activity *activity,
                       struct rule_activity *rule, size_t most_hitters)
{
    uint64_t now_minute = activity_minute(activity);
    size_t mark = pack_entry(out, ENTRY_RULE);
    pack_text(out, short_text(&rule->name));
    pack_number(out, rule->is_shadow);
    pack_number(out, rule->last_minute);
    for (size_t i = 0; i < RULE_TOTALS; i++)
        pack_number(out, rule->totals[i]);
    pack_entry_end(out, mark);
    write_counts(out, ENTRY_COUNTS, rule->counts, now_minute);
    for (size_t i = 0; i < rule->caps.count; i++)
        if (cap_report_is_fresh(&rule->caps.items[i], activity->now_ns))
            write_cap(out, &rule->caps.items[i]);
    for (struct minute_hitters *at = rule->hitters; at < rule->hitters + HITTER_MINUTES; at++)
        if (at->hitters.total && at->minute + HITTER_MINUTES > now_minute)
            write_hitters(out, at, most_hitters);
}

static void write_entries(struct activity *activity, struct buffer *out, size_t most_hitters)
{
    size_t mark = pack_entry(out, ENTRY_FLEET);
    pack_number(out, activity->unlisted_until_ns);
    for (size_t i = 0; i < FAULTS; i++)
        pack_number(out, activity->faults[i]);
    pack_entry_end(out, mark);
    write_counts(out, ENTRY_REQUESTS, activity->requests, activity_minute(activity));
    for (size_t i = 0; i < activity->rules.count; i++)
        if (activity->rules.items[i]->last_minute + IDLE_RULE_MINUTES > activity_minute(activity))
            write_rule(out, activity, activity->rules.items[i], most_hitters);
    for (size_t i = 0; i < activity->bans.count; i++) {
        const struct listed_ban *ban = &activity->bans.items[i];
        mark = pack_entry(out, ENTRY_BAN);
        client_pack(out, &ban->client);
        pack_text(out, short_text(&ban->rule));
        pack_number(out, ban->until_ns);
        pack_entry_end(out, mark);
    }
}

/* If hundreds of rules are flooded at once, each lists fewer clients, and its floor says so. */
void activity_write(struct activity *activity, struct buffer *out)
{
    activity_trim_bans(activity);
    size_t mark = pack_message(out);
    for (size_t most_hitters = HITTERS_MAX;; most_hitters /= 2) {
        out->size = mark;
        write_entries(activity, out, most_hitters);
        if (out->size - mark <= MESSAGE_MAX_BYTES || !most_hitters)
            break;
    }
    pack_message_end(out, mark);
}

struct reader {
    struct activity *activity;
    struct rule_activity *rule; /* these two are NULL while what follows is to be passed over */
    struct heavy_hitters *hitters;
};

static void add_number(uint64_t *sum, struct text *entry)
{
    *sum = add_capped(*sum, unpack_number(entry));
}

static void read_fleet(struct activity *activity, struct text entry)
{
    activity->unlisted_until_ns = max_u64(activity->unlisted_until_ns, unpack_number(&entry));
    for (size_t i = 0; i < FAULTS; i++)
        add_number(&activity->faults[i], &entry);
}

static struct rule_activity *read_rule(struct activity *activity, struct text entry)
{
    struct text name = unpack_text(&entry);
    struct rule_activity *rule = activity_rule(activity, name, unpack_number(&entry));
    if (!rule)
        return NULL;
    uint64_t last_minute = min_u64(unpack_number(&entry), activity_minute(activity));
    rule->last_minute = max_u64(rule->last_minute, last_minute);
    for (size_t i = 0; i < RULE_TOTALS; i++)
        add_number(&rule->totals[i], &entry);
    return rule;
}

static void read_counts(const struct reader *reader, unsigned kind, struct text entry)
{
    uint64_t minute = unpack_number(&entry);
    struct minute_counts *counts = kind == ENTRY_REQUESTS
                                       ? activity_requests(reader->activity, minute)
                                       : activity_counts(reader->activity, reader->rule, minute);
    if (counts) {
        add_number(&counts->allowed, &entry);
        add_number(&counts->refused, &entry);
    }
}

static struct heavy_hitters *read_hitters(const struct reader *reader, struct text entry)
{
    struct heavy_hitters *hitters =
        activity_hitters(reader->activity, reader->rule, unpack_number(&entry));
    if (hitters) {
        add_number(&hitters->total, &entry);
        add_number(&hitters->floor, &entry);
    }
    return hitters;
}

static void read_hitter(struct heavy_hitters *hitters, struct text entry)
{
    struct hitter hitter = {.client = client_unpack(&entry)};
    hitter.weight = unpack_number(&entry);
    hitter.seen = unpack_number(&entry);
    hitter.last_s = unpack_number(&entry);
    heavy_hitters_add(hitters, &hitter);
}

static void read_cap(const struct reader *reader, struct text entry)
{
    struct cap_report report = {.id = unpack_number(&entry)};
    report.time_ns = unpack_number(&entry);
    report.is_limiting = unpack_number(&entry);
    report.cap = unpack_number(&entry);
    report.in_flight = unpack_number(&entry);
    report.queued = unpack_number(&entry);
    report.latency_ns = unpack_number(&entry);
    activity_add_cap(reader->activity, reader->rule, report);
}

static void read_ban(struct activity *activity, struct text entry)
{
    struct listed_ban ban = {.client = client_unpack(&entry)};
    ban.rule = short_text_of(unpack_text(&entry));
    ban.until_ns = unpack_number(&entry);
    activity_add_ban(activity, &ban);
}

static void read_entry(void *context, unsigned kind, struct text entry)
{
    struct reader *reader = context;
    if (kind == ENTRY_FLEET)
        read_fleet(reader->activity, entry);
    else if (kind == ENTRY_RULE)
        *reader = (struct reader){reader->activity, read_rule(reader->activity, entry), NULL};
    else if (kind == ENTRY_REQUESTS || (kind == ENTRY_COUNTS && reader->rule))
        read_counts(reader, kind, entry);
    else if (kind == ENTRY_HITTERS && reader->rule)
        reader->hitters = read_hitters(reader, entry);
    else if (kind == ENTRY_HITTER && reader->hitters)
        read_hitter(reader->hitters, entry);
    else if (kind == ENTRY_CAP && reader->rule)
        read_cap(reader, entry);
    else if (kind == ENTRY_BAN)
        read_ban(reader->activity, entry);
}

bool activity_read(struct activity *activity, struct text topic)
{
    return messages_read(topic, read_entry, &(struct reader){.activity = activity});
}

bool activity_summarize(struct text topic, struct buffer *out)
{
    struct activity activity = {.now_ns = wall_clock_ns()};
    bool is_sound = activity_read(&activity, topic);
    activity_write(&activity, out);
    activity_free(&activity);
    return is_sound;
}

bool bans_publish(penstock_store *store, const struct listed_ban *bans, size_t count,
                  penstock_error *error)
{
    struct activity activity = {.now_ns = wall_clock_ns()};
    struct buffer message = {0};
    for (size_t i = 0; i < count; i++)
        activity_add_ban(&activity, &bans[i]);
    activity_write(&activity, &message);
    bool ok = topic_append(store, ACTIVITY_TOPIC, activity_summarize, &message, error);
    buffer_free(&message);
    activity_free(&activity);
    return ok;
}
