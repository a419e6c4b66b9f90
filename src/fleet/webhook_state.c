/* Who posts the events, and whether any are waiting. */
#include "fleet/events.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/packing.h"

#define UNATTENDED_NS (60 * PENSTOCK_SECOND)

/* These numbers are stored. */
enum {
    ENTRY_NOTICE = 1,
    ENTRY_REPORT
};

void webhook_pack_notice(struct buffer *out, uint64_t time_ns)
{
    size_t message = pack_message(out), entry = pack_entry(out, ENTRY_NOTICE);
    pack_number(out, time_ns);
    pack_entry_end(out, entry);
    pack_message_end(out, message);
}

void webhook_pack_report(struct buffer *out, const struct poster_report *report)
{
    size_t message = pack_message(out), entry = pack_entry(out, ENTRY_REPORT);
    pack_number(out, report->poster);
    pack_number(out, report->time_ns);
    pack_number(out, report->until_ns);
    pack_number(out, report->read_ns);
    pack_number(out, report->has_backlog);
    pack_text(out, text_of(report->problem.status ? report->problem.message : ""));
    pack_entry_end(out, entry);
    pack_message_end(out, message);
}

static void read_report(struct webhook_state *state, struct text entry)
{
    struct poster_report report = {.poster = unpack_number(&entry)};
    report.time_ns = unpack_number(&entry);
    report.until_ns = min_u64(unpack_number(&entry), add_capped(report.time_ns, POSTER_LEASE_NS));
    report.read_ns = unpack_number(&entry);
    report.has_backlog = unpack_number(&entry);
    if (report.poster != state->holder.poster && webhook_is_held(state, report.time_ns))
        return;
    struct buffer problem = {0};
    buffer_add_printable(&problem, unpack_text(&entry));
    if (problem.size)
        pk_fail(&report.problem, PENSTOCK_UNAVAILABLE, "%s", buffer_string(&problem));
    buffer_free(&problem);
    state->holder = report;
    if (state->last_notice_ns <= report.read_ns)
        state->first_notice_ns = state->last_notice_ns = 0;
    else
        state->first_notice_ns = max_u64(state->first_notice_ns, report.read_ns);
}

static void read_entry(void *context, unsigned kind, struct text entry)
{
    struct webhook_state *state = context;
    if (kind == ENTRY_REPORT)
        read_report(state, entry);
    if (kind != ENTRY_NOTICE)
        return;
    uint64_t time_ns = unpack_number(&entry);
    state->last_notice_ns = max_u64(state->last_notice_ns, time_ns);
    if (!state->first_notice_ns)
        state->first_notice_ns = time_ns;
}

void webhook_state_read(struct webhook_state *state, const penstock_topic_result *result)
{
    if (result->is_from_start)
        *state = (struct webhook_state){0};
    messages_read(topic_text(result), read_entry, state);
}

bool webhook_summarize(struct text topic, struct buffer *out)
{
    struct webhook_state state = {0};
    bool is_sound = messages_read(topic, read_entry, &state);
    webhook_pack_report(out, &state.holder);
    webhook_pack_notice(out, state.first_notice_ns);
    webhook_pack_notice(out, state.last_notice_ns);
    return is_sound;
}

void webhook_append_notice(penstock_store *store)
{
    struct buffer notice = {0};
    webhook_pack_notice(&notice, wall_clock_ns());
    topic_append(store, WEBHOOK_TOPIC, webhook_summarize, &notice, NULL);
    buffer_free(&notice);
}

penstock_error webhook_state_problem(const struct webhook_state *state, uint64_t now_ns)
{
    const struct poster_report *holder = &state->holder;
    if (webhook_is_held(state, now_ns))
        return holder->problem;
    penstock_error problem = {.status = PENSTOCK_OK};
    uint64_t since_ns = holder->has_backlog ? holder->time_ns : state->first_notice_ns;
    if (since_ns && sub_floored(now_ns, since_ns) >= UNATTENDED_NS)
        pk_fail(&problem, PENSTOCK_UNAVAILABLE,
                "an event has waited over a minute with nobody to post it to the webhook; run "
                "penstock serve on these rules, with PENSTOCK_WEBHOOK_SECRET set");
    return problem;
}
