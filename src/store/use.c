#include "store/use.h"

static struct token_bucket read_bucket(const struct table_limiter *limiter, struct state state,
                                       uint64_t now)
{
    uint64_t count = limit_of(table_of(&limiter->base), &state)->count;
    if (!state.until_ns || count == limiter->rate.count)
        return bucket_in(state);
    return token_bucket_convert(&limiter->rate, bucket_in(state), now, count);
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

void pk_use_read(struct usage *use, const struct table_limiter *limiter, const struct state *state,
                 uint64_t now)
{
    static const struct state new_key;
    const struct rate *rate = &limiter->rate;
    if (!state)
        state = &new_key;
    use->rate = rate;
    use->now_ns = now;
    switch (rate->algorithm) {
    case PENSTOCK_TOKEN_BUCKET:
        use->bucket = read_bucket(limiter, *state, now);
        break;
    case PENSTOCK_FIXED_WINDOW:
        use->window = fixed_window_at(rate, window_in(*state), now);
        break;
    case PENSTOCK_SLIDING_COUNTER:
        use->counter = sliding_counter_at(rate, read_counter(limiter, *state), now);
        break;
    case PENSTOCK_SLIDING_LOG:
        use->log = log_view(table_of(&limiter->base), state->until_ns > now ? state : &new_key);
        sliding_log_at(&use->log, now);
        break;
    }
}

bool pk_use_needs_chunk(const struct usage *use, uint64_t cost)
{
    if (use->rate->algorithm == PENSTOCK_SLIDING_COUNTER)
        return add_capped(use->counter.current, cost) >= COUNTER_FULL;
    return use->rate->algorithm == PENSTOCK_SLIDING_LOG && log_is_full(&use->log);
}

static void write_counter(struct pen pen, struct sliding_counter counter, struct state *state)
{
    pk_chunks_release(pen.change, pen.segment, state);
    state->until_ns =
        counter.current || counter.previous ? counter.end_ns + pen.limiter->rate.period_ns : 0;
    state->value = counter_value(counter);
    state->chunked = false;
    if (counter.current < COUNTER_FULL && counter.previous < COUNTER_FULL)
        return;
    uint32_t number = pk_chunk_take(pen.change, pen.segment);
    if (!number) {
        count_event(&pen.change->table->segments[pen.segment].merges);
        return;
    }
    struct log_entry *entries = chunk_at(pen.change->table->chunks, number)->entries;
    change_save(pen.change, entries, 2 * sizeof *entries);
    entries[0].cost = counter.current;
    entries[1].cost = counter.previous;
    state->value = number;
    state->chunked = true;
}

/* Stores the use. A log has already been written to `state`. */
static void write_state(struct pen pen, const struct usage *use, struct state state)
{
    if (use->rate->algorithm == PENSTOCK_TOKEN_BUCKET) {
        state.until_ns = use->bucket.full_ns;
        state.value = use->bucket.excess;
    } else if (use->rate->algorithm == PENSTOCK_FIXED_WINDOW) {
        state.until_ns = use->window.used ? use->window.end_ns : 0;
        state.value = use->window.used;
    } else if (use->rate->algorithm == PENSTOCK_SLIDING_COUNTER) {
        write_counter(pen, use->counter, &state);
    }
    state.refused = state.refused && pen.state->until_ns > use->now_ns;
    state.limit = pen.limiter->limit_row;
    change_state(pen.change, pen.state, state);
}

void pk_use_spend(struct pen pen, struct usage *use, uint64_t cost, uint64_t due)
{
    const struct rate *rate = use->rate;
    struct state state = *pen.state;
    switch (rate->algorithm) {
    case PENSTOCK_TOKEN_BUCKET:
        /* Without a state it is not known when the bucket became full, so no lateness is made up.
         */
        due = due < use->now_ns && state.until_ns
                  ? token_bucket_backdate(rate, use->bucket, due, use->now_ns)
                  : use->now_ns;
        use->bucket = token_bucket_spend(rate, use->bucket, due, cost);
        break;
    case PENSTOCK_FIXED_WINDOW:
        use->window = fixed_window_spend(rate, use->window, cost);
        break;
    case PENSTOCK_SLIDING_COUNTER:
        use->counter = sliding_counter_spend(rate, use->counter, cost);
        break;
    case PENSTOCK_SLIDING_LOG:
        cost = recordable(rate, use->log.used, cost);
        if (cost)
            pk_log_append(pen.change, pen.segment, &state, &use->log,
                          (struct log_entry){use->now_ns + rate->period_ns, cost});
        break;
    }
    write_state(pen, use, state);
}

void pk_use_refund(struct pen pen, struct usage *use, uint64_t cost, uint64_t taken)
{
    const struct rate *rate = use->rate;
    struct state state = *pen.state;
    switch (rate->algorithm) {
    case PENSTOCK_TOKEN_BUCKET:
        use->bucket = token_bucket_refund(rate, use->bucket, use->now_ns, cost, taken);
        break;
    case PENSTOCK_FIXED_WINDOW:
        use->window = fixed_window_refund(rate, use->window, cost, taken);
        break;
    case PENSTOCK_SLIDING_COUNTER:
        use->counter = sliding_counter_refund(rate, use->counter, cost, taken);
        break;
    case PENSTOCK_SLIDING_LOG:
        pk_log_refund(pen.change, pen.segment, &state, &use->log, cost,
                      add_capped(taken, rate->period_ns));
        break;
    }
    write_state(pen, use, state);
}

void pk_use_rewrite(struct pen pen, struct usage *use)
{
    struct state state = *pen.state;
    if (use->rate->algorithm == PENSTOCK_SLIDING_LOG)
        pk_log_trim(pen.change, pen.segment, &state, &use->log);
    write_state(pen, use, state);
}
