#include "table/encoding.h"

static struct token_bucket read_bucket(const struct table_limiter *limiter, struct state state,
                                       uint64_t now_ns)
{
    struct token_bucket bucket = {state.until_ns, state.value};
    uint64_t count = limit_of(table_of(&limiter->base), &state)->count;
    if (!state.until_ns || count == limiter->rate.count)
        return bucket;
    return token_bucket_convert(&limiter->rate, bucket, now_ns, count);
}

static struct sliding_counter read_counter(const struct table_limiter *limiter, struct state state)
{
    const struct rate *rate = &limiter->rate;
    struct sliding_counter counter = counter_in(rate, state.until_ns, state.value);
    if (state.chunked) {
        const struct chunk *chunk = chunk_at(table_of(&limiter->base)->chunks, state.value);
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

void pk_state_read(struct usage *usage, const struct table_limiter *limiter,
                   const struct state *state, uint64_t now_ns)
{
    static const struct state new_key;
    const struct rate *rate = &limiter->rate;
    if (!state)
        state = &new_key;
    usage->rate = rate;
    usage->now_ns = now_ns;
    switch (rate->algorithm) {
    case PENSTOCK_TOKEN_BUCKET:
        usage->bucket = read_bucket(limiter, *state, now_ns);
        break;
    case PENSTOCK_FIXED_WINDOW:
        usage->window =
            fixed_window_at(rate, (struct fixed_window){state->until_ns, state->value}, now_ns);
        break;
    case PENSTOCK_SLIDING_COUNTER:
        usage->counter = sliding_counter_at(rate, read_counter(limiter, *state), now_ns);
        break;
    case PENSTOCK_SLIDING_LOG:
        usage->log =
            log_view(table_of(&limiter->base), state->until_ns > now_ns ? state : &new_key);
        sliding_log_at(&usage->log, now_ns);
        break;
    case PENSTOCK_CONCURRENT:
        usage->cap.held = pk_leases_held(table_of(&limiter->base), state, now_ns);
        break;
    }
}

/* With everything inlined, the switches on the algorithm become one. */
__attribute__((flatten)) void pk_state_report(const struct table_limiter *limiter,
                                              const struct state *state, uint64_t now_ns,
                                              uint64_t cost, penstock_decision *decision)
{
    struct usage usage = {0};
    pk_state_read(&usage, limiter, state, now_ns);
    *decision =
        decision_from(&limiter->rate, usage_availability(&usage, cost, false), cost, 0, now_ns);
}

bool pk_state_needs_chunk(const struct usage *usage, uint64_t cost)
{
    switch (usage->rate->algorithm) {
    case PENSTOCK_SLIDING_COUNTER:
        return add_capped(usage->counter.current, cost) >= COUNTER_FULL;
    case PENSTOCK_SLIDING_LOG:
        return log_is_full(&usage->log);
    case PENSTOCK_TOKEN_BUCKET:
    case PENSTOCK_FIXED_WINDOW:
    case PENSTOCK_CONCURRENT:
        break;
    }
    return false;
}

static void write_counter(struct state_writer writer, struct sliding_counter counter,
                          struct state *state)
{
    pk_chunks_release(writer.change, writer.segment, state);
    state->until_ns =
        counter.current || counter.previous ? counter.end_ns + writer.limiter->rate.period_ns : 0;
    state->value = counter_value(counter);
    state->chunked = false;
    if (counter.current < COUNTER_FULL && counter.previous < COUNTER_FULL)
        return;
    uint32_t number = pk_chunk_take(writer.change, writer.segment);
    if (!number) {
        count_event(&writer.change->table->segments[writer.segment].merges);
        return;
    }
    struct log_entry *entries = chunk_at(writer.change->table->chunks, number)->entries;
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
    case PENSTOCK_TOKEN_BUCKET:
        state.until_ns = usage->bucket.full_ns;
        state.value = usage->bucket.excess;
        break;
    case PENSTOCK_FIXED_WINDOW:
        state.until_ns = usage->window.used ? usage->window.end_ns : 0;
        state.value = usage->window.used;
        break;
    case PENSTOCK_SLIDING_COUNTER:
        write_counter(writer, usage->counter, &state);
        break;
    case PENSTOCK_SLIDING_LOG:
    case PENSTOCK_CONCURRENT:
        break;
    }
    state.refused = state.refused && writer.state->until_ns > usage->now_ns;
    state.limit = writer.limiter->limit_index;
    change_state(writer.change, writer.state, state);
}

void pk_state_spend(struct state_writer writer, struct usage *usage, uint64_t cost, uint64_t due_ns)
{
    const struct rate *rate = usage->rate;
    struct state state = *writer.state;
    switch (rate->algorithm) {
    case PENSTOCK_TOKEN_BUCKET:
    case PENSTOCK_FIXED_WINDOW:
    case PENSTOCK_SLIDING_COUNTER:
        /* A key without a state does not tell since when the cost has fitted, so its take is never
         * dated back. */
        usage_spend(usage, cost, usage_spend_time(usage, state.until_ns ? due_ns : usage->now_ns));
        break;
    case PENSTOCK_SLIDING_LOG:
        cost = recordable(rate, usage->log.used, cost);
        if (cost)
            pk_log_append(writer.change, writer.segment, &state, &usage->log,
                          (struct log_entry){usage->now_ns + rate->period_ns, cost});
        break;
    case PENSTOCK_CONCURRENT:
        return;
    }
    write_state(writer, usage, state);
}

void pk_state_refund(struct state_writer writer, struct usage *usage, uint64_t cost,
                     uint64_t taken_ns)
{
    struct state state = *writer.state;
    switch (usage->rate->algorithm) {
    case PENSTOCK_TOKEN_BUCKET:
    case PENSTOCK_FIXED_WINDOW:
    case PENSTOCK_SLIDING_COUNTER:
        usage_refund(usage, cost, taken_ns);
        break;
    case PENSTOCK_SLIDING_LOG:
        pk_log_refund(writer.change, writer.segment, &state, &usage->log, cost,
                      add_capped(taken_ns, usage->rate->period_ns));
        break;
    case PENSTOCK_CONCURRENT:
        return;
    }
    write_state(writer, usage, state);
}

void pk_state_rewrite(struct state_writer writer, struct usage *usage)
{
    struct state state = *writer.state;
    switch (usage->rate->algorithm) {
    case PENSTOCK_TOKEN_BUCKET:
    case PENSTOCK_FIXED_WINDOW:
    case PENSTOCK_SLIDING_COUNTER:
        break;
    case PENSTOCK_SLIDING_LOG:
        pk_log_trim(writer.change, writer.segment, &state, &usage->log);
        break;
    case PENSTOCK_CONCURRENT:
        return;
    }
    write_state(writer, usage, state);
}

void pk_state_convert(struct state *state, const struct rate *rate, uint64_t old_count,
                      uint64_t now_ns)
{
    switch (rate->algorithm) {
    case PENSTOCK_TOKEN_BUCKET: {
        struct token_bucket bucket = {state->until_ns, state->value};
        bucket = token_bucket_convert(rate, bucket, now_ns, old_count);
        state->until_ns = bucket.full_ns;
        state->value = bucket.excess;
        break;
    }
    case PENSTOCK_FIXED_WINDOW:
    case PENSTOCK_SLIDING_COUNTER:
    case PENSTOCK_SLIDING_LOG:
    case PENSTOCK_CONCURRENT:
        break;
    }
}

bool pk_state_chunks_are_log(const struct table *table, const struct state *state)
{
    switch ((enum algorithm_id)limit_of(table, state)->algorithm_id) {
    case ALGORITHM_ID_SLIDING_LOG:
        return !state->ban;
    case ALGORITHM_ID_TOKEN_BUCKET:
    case ALGORITHM_ID_FIXED_WINDOW:
    case ALGORITHM_ID_SLIDING_COUNTER:
    case ALGORITHM_ID_CONCURRENT:
        break;
    }
    return false;
}

/* A log becomes one entry that costs the count. In a counter, USAGE_MAX is COUNTER_FULL twice.
 * Leases become one that nobody holds. */
void pk_state_saturate(const struct table *table, struct state *state)
{
    state->value =
        pk_state_chunks_are_log(table, state) ? limit_of(table, state)->count : USAGE_MAX;
    state->chunked = false;
}

static void step_entries(const struct table *table, const struct state *state,
                         struct clock_step step, uint64_t *chunks_left)
{
    struct chunk *chunk = chunk_at(table->chunks, state->value);
    const struct chunk *last = chunk_at(table->chunks, chunk->previous);
    for (; *chunks_left; chunk = chunk_at(table->chunks, chunk->next)) {
        --*chunks_left;
        for (unsigned i = 0; i < CHUNK_ENTRIES; i++)
            chunk->entries[i].expiry_ns = time_after_step(chunk->entries[i].expiry_ns, step);
        if (chunk == last)
            return;
    }
}

/* A state that expired with the current window, or with the next, does so on the new clock too. A
 * calendar window was measured on the wall clock, and so keeps the time that it has left. */
static uint64_t window_end_after_step(uint64_t until_ns, uint64_t period_ns, struct clock_step step)
{
    if (until_ns <= step.from_ns)
        return 0;
    if (until_ns % period_ns)
        return time_after_step(until_ns, step);
    uint64_t end_ns = window_end(&(struct rate){.period_ns = period_ns}, step.to_ns);
    return until_ns - step.from_ns > period_ns ? end_ns + period_ns : end_ns;
}

void pk_state_step_clock(const struct table *table, struct state *state, struct clock_step step,
                         uint64_t *chunks_left)
{
    const struct limit_record *limit = limit_of(table, state);
    /* A ban is timed as a lease is, whatever record it is under. */
    switch (state->ban ? ALGORITHM_ID_CONCURRENT : (enum algorithm_id)limit->algorithm_id) {
    case ALGORITHM_ID_TOKEN_BUCKET:
        state->until_ns = time_after_step(state->until_ns, step);
        break;
    case ALGORITHM_ID_SLIDING_LOG:
    case ALGORITHM_ID_CONCURRENT:
        state->until_ns = time_after_step(state->until_ns, step);
        if (state->chunked)
            step_entries(table, state, step, chunks_left);
        break;
    case ALGORITHM_ID_FIXED_WINDOW:
    case ALGORITHM_ID_SLIDING_COUNTER:
        state->until_ns = window_end_after_step(state->until_ns, limit->period_ns, step);
        break;
    }
}
