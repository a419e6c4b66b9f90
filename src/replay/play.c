#include "replay/play.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/numbers.h"
#include "replay/progress.h"

struct visit {
    struct hold hold; /* first, so that one leads to the other; its arrival is the hit's number */
    struct player *player;
    atomic_bool is_woken;
    struct evaluation evaluation;
    struct key_holds *counted; /* while it counts toward the caps on held requests */
};

struct line {
    const char *verdict; /* NULL while it is held */
    uint64_t remaining;
    int64_t retry_ns;
};

int64_t player_clock(void *player)
{
    return ((struct player *)player)->now_ns;
}

/* Redis's threads wake only the visit that is being stepped, and that is in no queue. */
static void wake(void *context)
{
    struct visit *visit = context;
    visit->is_woken = true;
    if (visit->hold.place && visit->player->now_ns < visit->hold.due_ns)
        held_schedule(&visit->player->held, &visit->hold, visit->player->now_ns);
}

static void print_line(struct player *player, const struct hit *hit, const struct line *line)
{
    struct buffer *text = &player->text;
    buffer_clear(text);
    buffer_add_seconds(text, hit->time_ns);
    buffer_add_byte(text, '\t');
    buffer_add_printable(text, string_table_text(&player->traffic->clients, hit->client));
    buffer_add_byte(text, '\t');
    buffer_add_number(text, kind_of(player->traffic, hit)->cost);
    buffer_printf(text, "\t%s\t", line->verdict);
    if (line->remaining == UINT64_MAX)
        buffer_add_byte(text, '-');
    else
        buffer_add_number(text, line->remaining);
    buffer_add_byte(text, '\t');
    if (line->retry_ns == PENSTOCK_FOREVER)
        buffer_add_byte(text, '-');
    else
        buffer_add_seconds(text, line->retry_ns);
    fprintf(player->decisions, "%s\n", buffer_string(text));
}

/* Decisions are printed in the order of the requests, so some wait for a held one's. */
static void note_line(struct player *player, size_t hit, struct line line)
{
    while (player->first_line + player->lines.size / sizeof line <= hit && !player->lines.failed)
        buffer_add(&player->lines, (struct text){(const char *)&(struct line){0}, sizeof line});
    if (player->lines.failed) {
        player->status = PENSTOCK_NO_MEMORY;
        return;
    }
    struct line *lines = (void *)player->lines.bytes;
    size_t count = player->lines.size / sizeof line, printed = player->lines_printed;
    lines[hit - player->first_line] = line;
    for (; printed < count && lines[printed].verdict; printed++)
        print_line(player, &player->traffic->hits[player->first_line + printed], &lines[printed]);
    player->lines_printed = printed;
    if (printed * 2 < count)
        return;
    memmove(lines, lines + printed, (count - printed) * sizeof line);
    player->lines.size -= printed * sizeof line;
    player->first_line += printed;
    player->lines_printed = 0;
}

static void record(struct player *player, size_t hit, const penstock_decision *decision)
{
    bool refused = decision->verdict != PENSTOCK_ALLOW;
    player->outcome->denied += refused;
    player->outcome->refused[hit / 8] |= (uint8_t)(refused << hit % 8);
    if (player->decisions)
        note_line(player, hit,
                  (struct line){verdict_name(decision->verdict), decision->remaining,
                                decision->retry_after_ns});
}

static void record_visit(struct player *player, const struct visit *visit)
{
    const struct evaluation *evaluation = &visit->evaluation;
    if (evaluation->status != PENSTOCK_OK) {
        player->status = evaluation->status;
        return;
    }
    for (size_t i = 0; i < evaluation->matched_rules.count; i++) {
        const struct matched_rule *matched = &evaluation->matched_rules.items[i];
        struct rule_tally *tally =
            &player->outcome->ruleset[matched->rule - player->ruleset->rules];
        tally->requests++;
        tally->denied += matched->decision.verdict != PENSTOCK_ALLOW;
        tally->held += matched->held;
        tally->bans += (matched->decision.flags & PENSTOCK_FLAG_BAN_STARTED) != 0;
    }
    player->outcome->held += evaluation->was_held;
    record(player, visit->hold.arrival, &evaluation->decision);
}

/* Returns whether it is done. The log's time stands still while Redis is asked. */
static bool step(struct visit *visit)
{
    struct player *player = visit->player;
    for (;; usleep(20)) {
        if (visit->evaluation.wake)
            visit->is_woken = false;
        bool done =
            hold_counts_step(&player->holds, player->ruleset, &visit->evaluation, &visit->counted);
        if (done || !evaluation_awaits_store(&visit->evaluation))
            return done;
    }
}

static void free_visit(struct visit *visit)
{
    if (!visit)
        return;
    hold_counts_leave(&visit->player->holds, &visit->counted);
    evaluation_free(&visit->evaluation);
    free(visit);
}

static void schedule(struct player *player, struct visit *visit)
{
    held_schedule(&player->held, &visit->hold,
                  visit->is_woken ? player->now_ns : visit->evaluation.due_ns);
}

/* Steps the held requests that are due by `until_ns`, in order of time and then of arrival. */
static void release_due(struct player *player, int64_t until_ns)
{
    for (struct visit *visit; (visit = (struct visit *)held_take_due(&player->held, until_ns));) {
        player->now_ns = max_i64(player->now_ns, visit->hold.due_ns);
        if (player->now_ns == PENSTOCK_FOREVER)
            evaluation_end_hold(&visit->evaluation);
        if (!step(visit)) {
            schedule(player, visit);
            continue;
        }
        record_visit(player, visit);
        free_visit(visit);
    }
}

/* Keys stand in the store as their numbers, which tell them apart just as well. */
static void add_matched_rule(struct evaluation *evaluation, const struct rule *rule,
                             size_t limit_set, uint64_t key, uint64_t cost)
{
    struct matched_rule matched = {.rule = rule,
                                   .limit_set = &rule->limit_sets[limit_set],
                                   .key_start = evaluation->keys.size,
                                   .cost = cost};
    buffer_add(&evaluation->keys, (struct text){(const char *)&key, 5});
    evaluation_add(evaluation, matched);
}

static void add_matched_rules(const struct player *player, const struct hit *hit,
                              const struct kind *kind, struct evaluation *evaluation)
{
    evaluation_begin(evaluation, PENSTOCK_TAKE, true);
    if (!player->traffic->ruleset) {
        add_matched_rule(evaluation, player->ruleset->rules, 0, hit->client, kind->cost);
        return;
    }
    for (size_t i = 0, count = claims_in(player->traffic, hit); i < count; i++) {
        const struct kind_claim *kept = &kind->matched_rules[i];
        const struct rule *rule = &player->ruleset->rules[kept->rule];
        add_matched_rule(evaluation, rule, kept->limit_set,
                         kept->key == CLIENTS_KEY ? hit->client : UINT64_C(1) << 32 | kept->key,
                         (uint64_t)min_u128((uint128)kind->cost * rule->cost, UINT64_MAX));
    }
}

static void arrive(struct player *player, size_t index)
{
    const struct hit *hit = &player->traffic->hits[index];
    const struct kind *kind = kind_of(player->traffic, hit);
    player->now_ns = hit->time_ns;
    if (kind->forbidden_by) {
        player->outcome->ruleset[kind->forbidden_by - 1].forbidden++;
        record(player, index,
               &(penstock_decision){.verdict = PENSTOCK_NEVER, .retry_after_ns = PENSTOCK_FOREVER});
        return;
    }
    struct visit *visit = player->spare = player->spare ? player->spare : calloc(1, sizeof *visit);
    if (visit)
        visit->player = player;
    if (!visit || !held_reserve(&player->held)) {
        player->status = PENSTOCK_NO_MEMORY;
        return;
    }
    visit->hold.arrival = index;
    visit->evaluation.wake = player->has_waits ? wake : NULL;
    visit->evaluation.context = visit;
    add_matched_rules(player, hit, kind, &visit->evaluation);
    if (step(visit)) {
        record_visit(player, visit);
        return;
    }
    schedule(player, visit);
    player->spare = NULL;
}

penstock_status player_play(struct player *player, const volatile sig_atomic_t *interrupted)
{
    const struct traffic *traffic = player->traffic;
    hold_counts_init(&player->holds);
    for (size_t i = 0; i < player->ruleset->rule_count; i++)
        player->has_waits = player->has_waits || player->ruleset->rules[i].wait_ns;
    for (size_t i = 0; i < traffic->count && player->status == PENSTOCK_OK && !*interrupted; i++) {
        if (i % PROGRESS_STEP == 0 && !player->decisions)
            progress_show("replaying", i, traffic->count);
        release_due(player, traffic->hits[i].time_ns);
        arrive(player, i);
    }
    release_due(player, PENSTOCK_FOREVER);
    progress_hide();
    free_visit(player->spare);
    held_free(&player->held);
    hold_counts_destroy(&player->holds);
    buffer_free(&player->lines);
    buffer_free(&player->text);
    return player->status;
}
