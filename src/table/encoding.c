#include "table/encoding.h"

static struct token_bucket read_bucket(const struct table *table, const struct rate *rate,
                                       struct state state, uint64_t now_ns)
{
    struct token_bucket bucket = {state.until_ns, state.value};
    uint64_t count = limit_of(table, &state)->count;
    if (!state.until_ns || count == rate->count || rate->has_own_count)
        return bucket;
    return token_bucket_convert(rate, bucket, now_ns, count);
}

static struct sliding_counter read_counter(const struct table *table, const struct rate *rate,
                                           struct state state)
{
    struct sliding_counter counter = counter_in(rate, state.until_ns, state.value);
    if (state.chunked) {
        const struct chunk *chunk = chunk_at(chunks_of(table), state.value);
        counter.current = min_u64(chunk->entries[0].cost, USAGE_MAX);
        counter.previous = min_u64(chunk->entries[1].cost, USAGE_MAX);
        return counter;
    }
    if (counter.current == COUNTER_FULL)
        counter.current = max_u64(rate->count, COUNTER_FULL);
    if (counter.previous == COUNTER_FULL)
        counter.previous = max_u64(rate->count, COUNTER_FULL);
    return counter;
}

void pk_state_read(struct usage *usage, const struct table *table, const struct rate *rate,
                   const struct state *state, uint64_t now_ns)
{
    static const struct state new_key;
    if (!state)
        state = &new_key;
    usage->rate = rate;
    usage->now_ns = now_ns;
    switch (rate->algorithm) {
    case TOKEN_BUCKET:
        usage->bucket = read_bucket(table, rate, *state, now_ns);
        break;
    case FIXED_WINDOW:
        usage->window =
            fixed_window_at(rate, (struct fixed_window){state->until_ns, state->value}, now_ns);
        break;
    case SLIDING_COUNTER:
        usage->counter = sliding_counter_at(rate, read_counter(table, rate, *state), now_ns);
        break;
    case SLIDING_LOG:
        usage->log = log_view(table, state->until_ns > now_ns ? state : &new_key);
        sliding_log_at(&usage->log, now_ns);
        break;
    }
}

/* With everything inlined, the switches on the algorithm become one. */
__attribute__((flatten)) void pk_state_report(const struct table *table, const struct rate *rate,
                                              const struct state *state, uint64_t now_ns,
                                              uint64_t cost, penstock_decision *decision)
{
    struct usage usage = {0};
    pk_state_read(&usage, table, rate, state, now_ns);
    *decision = decision_from(rate, usage_availability(&usage, cost, false), cost, 0, now_ns);
}

bool pk_state_needs_chunk(const struct usage *usage, uint64_t cost)
{
    switch (usage->rate->algorithm) {
    case SLIDING_COUNTER:
        return add_capped(usage->counter.current, cost) >= COUNTER_FULL;
    case SLIDING_LOG:
        return log_is_full(&usage->log);
    case TOKEN_BUCKET:
    case FIXED_WINDOW:
        break;
    }
    return false;
}

static void write_counter(struct state_writer writer, struct sliding_counter counter,
                          uint64_t period_ns, struct state *state)
{
    pk_chunks_release(writer.change, writer.stripe, state);
    state->until_ns = counter.current || counter.previous ? counter.end_ns + period_ns : 0;
    state->value = counter_value(counter);
    state->chunked = false;
    if (counter.current < COUNTER_FULL && counter.previous < COUNTER_FULL)
        return;
    uint32_t number = pk_chunk_take(writer.change, writer.stripe, state);
    if (!number) {
        count_event(&writer.change->table->stripes[writer.stripe].merges);
        return;
    }
    struct log_entry *entries = chunk_at(chunks_of(writer.change->table), number)->entries;
    change_save(writer.change, entries, 2 * sizeof *entries);
    entries[0].cost = counter.current;
    entries[1].cost = counter.previous;
    state->value = number;
    state->chunked = true;
}

/* Encodes the usage into `state`, and stores that. A log's entries have been written already. */
static void write_state(struct state_writer writer, const struct usage *usage, struct state state)
{
    switch (usage->rate->algorithm) {
    case TOKEN_BUCKET:
        state.until_ns = usage->bucket.full_ns;
        state.value = usage->bucket.excess;
        break;
    case FIXED_WINDOW:
        state.until_ns = usage->window.used ? usage->window.end_ns : 0;
        state.value = usage->window.used;
        break;
    case SLIDING_COUNTER:
        write_counter(writer, usage->counter, usage->rate->period_ns, &state);
        break;
    case SLIDING_LOG:
        break;
    }
    state.refused = state.refused && writer.state->until_ns > usage->now_ns;
    state.limit = writer.limit_index;
    change_state(writer.change, writer.state, state);
}

void pk_state_spend(struct state_writer writer, struct usage *usage, uint64_t cost, uint64_t due_ns)
{
    const struct rate *rate = usage->rate;
    struct state state = *writer.state;
    switch (rate->algorithm) {
    case TOKEN_BUCKET:
    case FIXED_WINDOW:
    case SLIDING_COUNTER:
        /* A key without a state does not tell since when the cost has fitted, so its take is never
         * dated back. */
        usage_spend(usage, cost, usage_spend_time(usage, state.until_ns ? due_ns : usage->now_ns));
        break;
    case SLIDING_LOG:
        cost = recordable(rate, usage->log.used, cost);
        if (cost)
            pk_log_append(writer.change, writer.stripe, &state, &usage->log,
                          (struct log_entry){usage->now_ns + rate->period_ns, cost});
        break;
    }
    write_state(writer, usage, state);
}

void pk_state_refund(struct state_writer writer, struct usage *usage, uint64_t cost,
                     uint64_t taken_ns)
{
    struct state state = *writer.state;
    switch (usage->rate->algorithm) {
    case TOKEN_BUCKET:
    case FIXED_WINDOW:
    case SLIDING_COUNTER:
        usage_refund(usage, cost, taken_ns);
        break;
    case SLIDING_LOG:
        pk_log_refund(writer.change, writer.stripe, &state, &usage->log, cost,
                      add_capped(taken_ns, usage->rate->period_ns));
        break;
    }
    write_state(writer, usage, state);
}

void pk_state_rewrite(struct state_writer writer, struct usage *usage)
{
    struct state state = *writer.state;
    switch (usage->rate->algorithm) {
    case TOKEN_BUCKET:
    case FIXED_WINDOW:
    case SLIDING_COUNTER:
        break;
    case SLIDING_LOG:
        pk_log_trim(writer.change, writer.stripe, &state, &usage->log);
        break;
    }
    write_state(writer, usage, state);
}

uint64_t pk_state_until_after_step(const struct limit_record *limit, uint64_t until_ns,
                                   const struct wall_clock *clock)
{
    uint64_t period_ns = limit->period_ns, now_ns = clock->stepped_at_ns;
    uint64_t distance_ns =
        clock->step_ns < 0 ? -(uint64_t)clock->step_ns : (uint64_t)clock->step_ns;
    bool has_windows =
        limit->algorithm_id == FIXED_WINDOW || limit->algorithm_id == SLIDING_COUNTER;
    if (!has_windows || !until_ns || window_is_carried(until_ns) || !period_ns ||
        period_ns > CENTURY_NS)
        return until_ns;
    if (distance_ns < period_ns)
        return clock->step_ns < 0 ? until_ns + distance_ns : sub_floored(until_ns, distance_ns);
    if (until_ns <= now_ns)
        return 0;
    if (limit->algorithm_id == FIXED_WINDOW)
        return (now_ns + carried_ns(period_ns)) | 1;
    struct rate rate = {.period_ns = period_ns,
                        .phase_ns = window_phase_ns(clock->shift_ns, period_ns)};
    return window_end(&rate, now_ns) + (until_ns - now_ns > period_ns ? period_ns : 0);
}
