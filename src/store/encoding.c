#include "store/encoding.h"

static struct token_bucket read_bucket(const struct table_limiter *limiter, struct state state,
                                       uint64_t now_ns)
{
    uint64_t count = limit_of(table_of(&limiter->base), &state)->count;
    if (!state.until_ns || count == limiter->rate.count)
        return bucket_in(state);
    return token_bucket_convert(&limiter->rate, bucket_in(state), now_ns, count);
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
        usage->window = fixed_window_at(rate, window_in(*state), now_ns);
        break;
    case PENSTOCK_SLIDING_COUNTER:
        usage->counter = sliding_counter_at(rate, read_counter(limiter, *state), now_ns);
        break;
    case PENSTOCK_SLIDING_LOG:
        usage->log =
            log_view(table_of(&limiter->base), state->until_ns > now_ns ? state : &new_key);
        sliding_log_at(&usage->log, now_ns);
        break;
    }
}

bool pk_state_needs_chunk(const struct usage *usage, uint64_t cost)
{
    if (usage->rate->algorithm == PENSTOCK_SLIDING_COUNTER)
        return add_capped(usage->counter.current, cost) >= COUNTER_FULL;
    return usage->rate->algorithm == PENSTOCK_SLIDING_LOG && log_is_full(&usage->log);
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

/* Stores the use. A log has already been written to `state`. */
static void write_state(struct state_writer writer, const struct usage *usage, struct state state)
{
    if (usage->rate->algorithm == PENSTOCK_TOKEN_BUCKET) {
        state.until_ns = usage->bucket.full_ns;
        state.value = usage->bucket.excess;
    } else if (usage->rate->algorithm == PENSTOCK_FIXED_WINDOW) {
        state.until_ns = usage->window.used ? usage->window.end_ns : 0;
        state.value = usage->window.used;
    } else if (usage->rate->algorithm == PENSTOCK_SLIDING_COUNTER) {
        write_counter(writer, usage->counter, &state);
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
        /* Without a state it is not known when the bucket became full, so no lateness is made up.
         */
        due_ns = due_ns < usage->now_ns && state.until_ns
                     ? token_bucket_backdate(rate, usage->bucket, due_ns, usage->now_ns)
                     : usage->now_ns;
        usage->bucket = token_bucket_spend(rate, usage->bucket, due_ns, cost);
        break;
    case PENSTOCK_FIXED_WINDOW:
        usage->window = fixed_window_spend(rate, usage->window, cost);
        break;
    case PENSTOCK_SLIDING_COUNTER:
        usage->counter = sliding_counter_spend(rate, usage->counter, cost);
        break;
    case PENSTOCK_SLIDING_LOG:
        cost = recordable(rate, usage->log.used, cost);
        if (cost)
            pk_log_append(writer.change, writer.segment, &state, &usage->log,
                          (struct log_entry){usage->now_ns + rate->period_ns, cost});
        break;
    }
    write_state(writer, usage, state);
}

void pk_state_refund(struct state_writer writer, struct usage *usage, uint64_t cost,
                     uint64_t taken_ns)
{
    const struct rate *rate = usage->rate;
    struct state state = *writer.state;
    switch (rate->algorithm) {
    case PENSTOCK_TOKEN_BUCKET:
        usage->bucket = token_bucket_refund(rate, usage->bucket, usage->now_ns, cost, taken_ns);
        break;
    case PENSTOCK_FIXED_WINDOW:
        usage->window = fixed_window_refund(rate, usage->window, cost, taken_ns);
        break;
    case PENSTOCK_SLIDING_COUNTER:
        usage->counter = sliding_counter_refund(rate, usage->counter, cost, taken_ns);
        break;
    case PENSTOCK_SLIDING_LOG:
        pk_log_refund(writer.change, writer.segment, &state, &usage->log, cost,
                      add_capped(taken_ns, rate->period_ns));
        break;
    }
    write_state(writer, usage, state);
}

void pk_state_rewrite(struct state_writer writer, struct usage *usage)
{
    struct state state = *writer.state;
    if (usage->rate->algorithm == PENSTOCK_SLIDING_LOG)
        pk_log_trim(writer.change, writer.segment, &state, &usage->log);
    write_state(writer, usage, state);
}
