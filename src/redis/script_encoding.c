#include "redis/request.h"

#include <string.h>

#include "core/group.h"

enum {
    US = 1000
};

/* The operations and the flags have the same numbers in lua/group.lua. */
enum script_operation {
    SCRIPT_TAKE = 0,
    SCRIPT_PEEK = 1,
    SCRIPT_CHARGE = 2,
    SCRIPT_REFUND = 3,
    SCRIPT_BAN = 5,
    SCRIPT_RESET = 6,
    SCRIPT_WAIT = 7,
    SCRIPT_UNDO = 8,
    SCRIPT_RELEASE = 9,
    SCRIPT_RENEW = 10,
    SCRIPT_UNBAN = 11,
    SCRIPT_REPORT = 12,
    SCRIPT_REPORT_BAN = 13,
    SCRIPT_RESOLVE = 14,
    SCRIPT_ANNOUNCE = 15,
    SCRIPT_LABEL = 16,
};

enum script_flag {
    SCRIPT_FLAG_PASSED = 1,
    SCRIPT_FLAG_BAN_STARTED = 2,
    SCRIPT_FLAG_FOUND = 4,
    SCRIPT_FLAG_SIZE = 8,
};

/* Each has a file in lua/algorithms. Redis stores these numbers, so they never change. */
enum script_algorithm {
    SCRIPT_TOKEN_BUCKET = 0,
    SCRIPT_FIXED_WINDOW = 1,
    SCRIPT_SLIDING_LOG = 2,
    SCRIPT_SLIDING_COUNTER = 3,
    SCRIPT_ZERO_COUNT = 4, /* a limit whose count is 0, under any algorithm */
    SCRIPT_CAP = 5,
    SCRIPT_QUOTA = 6, /* its state is stored as a fixed window's */
};

static enum script_operation encode_operation(const struct request_part *part)
{
    static const enum script_operation tasks[] = {
        [TASK_REPORT] = SCRIPT_REPORT,   [TASK_REPORT_BAN] = SCRIPT_REPORT_BAN,
        [TASK_RESOLVE] = SCRIPT_RESOLVE, [TASK_ANNOUNCE] = SCRIPT_ANNOUNCE,
        [TASK_RELEASE] = SCRIPT_RELEASE, [TASK_LABEL] = SCRIPT_LABEL};
    if (part->request->task)
        return tasks[part->request->task->kind];
    switch (part->operation) {
    case PENSTOCK_TAKE:
        return part->request->waiting ? SCRIPT_WAIT : SCRIPT_TAKE;
    case PENSTOCK_PEEK:
        return SCRIPT_PEEK;
    case PENSTOCK_CHARGE:
        return SCRIPT_CHARGE;
    case PENSTOCK_REFUND:
        return SCRIPT_REFUND;
    case PENSTOCK_REFUND_TAKE:
        return part->request->is_undoing ? SCRIPT_UNDO : SCRIPT_REFUND;
    case PENSTOCK_BAN:
        return SCRIPT_BAN;
    case PENSTOCK_RESET:
        return SCRIPT_RESET;
    case PENSTOCK_RELEASE:
        return SCRIPT_RELEASE;
    case PENSTOCK_RENEW:
        return SCRIPT_RENEW;
    case PENSTOCK_UNBAN:
        return SCRIPT_UNBAN;
    }
    __builtin_unreachable();
}

/* A negative time, such as PENSTOCK_NOW, becomes -1. */
static double encode_time(int64_t time_ns)
{
    int64_t time_us = time_ns < 0 ? -1 : time_ns / US;
    return (double)time_us;
}

struct script_group pk_script_encode_group(const struct request_part *part)
{
    const struct redis_request *request = part->request;
    bool has_due_time = request->waiting && request->due_ns <= TIME_MAX_NS;
    return (struct script_group){
        .operation = encode_operation(part),
        .time_us = encode_time(request->time_ns),
        .due_us = has_due_time ? encode_time(request->due_ns) : -1,
    };
}

static struct script_amount plain_amount(uint64_t amount)
{
    return (struct script_amount){(double)min_u64(amount, USAGE_MAX), 0};
}

static struct script_amount refill_time(const struct rate *rate, uint64_t tokens, uint64_t extra_us)
{
    uint128 scaled_us = (uint128)tokens * (rate->period_ns / US);
    uint64_t whole_us = (uint64_t)min_u128(scaled_us / rate->count, CENTURY_NS / US * 2 + 1);
    return (struct script_amount){(double)(whole_us + extra_us),
                                  (double)(uint64_t)(scaled_us % rate->count)};
}

struct script_check pk_script_encode_check(const struct request_part *part,
                                           const struct redis_check *check)
{
    const struct rate *rate = &check->rate;
    uint64_t tolerated = sub_floored(rate->capacity, check->cost);
    uint64_t ban_ns = part->operation == PENSTOCK_BAN ? check->ban_ns : rate->ban_ns;
    struct script_check encoded = {
        .algorithm = SCRIPT_ZERO_COUNT,
        .period_us = encode_time((int64_t)rate->period_ns),
        .count = (double)rate->count,
        .cost = plain_amount(cost_to_spend(check)),
        .tolerated = plain_amount(tolerated),
        .usage_max = plain_amount(rate->usage_max),
        .ban_us = (double)(uint64_t)div_up(ban_ns, US),
        .taken_us = encode_time((int64_t)check->taken_ns),
        .ban_max_us = encode_time((int64_t)rate->ban_max_ns),
        .past_bans_us = check->skips_past_bans ? 0 : encode_time((int64_t)rate->ban_max_ns),
    };
    if (rate->count && rate->is_cap)
        encoded.algorithm = SCRIPT_CAP;
    if (!rate->count || rate->is_cap)
        return encoded;
    switch (rate->algorithm) {
    case TOKEN_BUCKET:
        encoded.algorithm = SCRIPT_TOKEN_BUCKET;
        encoded.cost = refill_time(rate, cost_to_spend(check), 0);
        encoded.tolerated = refill_time(rate, tolerated, 0);
        encoded.usage_max = refill_time(rate, rate->capacity, CENTURY_NS / US);
        break;
    case FIXED_WINDOW:
        encoded.algorithm = rate_is_quota(rate) ? SCRIPT_QUOTA : SCRIPT_FIXED_WINDOW;
        break;
    case SLIDING_COUNTER:
        encoded.algorithm = SCRIPT_SLIDING_COUNTER;
        break;
    case SLIDING_LOG:
        encoded.algorithm = SCRIPT_SLIDING_LOG;
        break;
    }
    return encoded;
}

bool pk_script_encode_more(const struct redis_check *check, union script_more *more)
{
    const struct rate *rate = &check->rate;
    if (rate_is_quota(rate))
        *more = (union script_more){.window = {encode_time((int64_t)check->window.start_ns),
                                               encode_time(capped_i64(check->window.end_ns)),
                                               check->is_lasting}};
    else if (rate->lease_ns)
        *more = (union script_more){
            .lease = {(double)check->lease, encode_time((int64_t)rate->lease_ns)}};
    return rate->count && (rate_is_quota(rate) || rate->lease_ns);
}

static double encode_instant(uint64_t time_ns)
{
    return encode_time(capped_i64(time_ns));
}

static size_t encode_report(const struct task *task, const struct rate *rate, double *numbers)
{
    const struct backlog *backlog = &task->backlog;
    struct script_amount refunded = rate->algorithm == TOKEN_BUCKET && !rate->is_cap
                                        ? refill_time(rate, backlog->refunded, 0)
                                        : plain_amount(backlog->refunded);
    bool refunds_most_recent = rate->algorithm == SLIDING_COUNTER || rate->algorithm == SLIDING_LOG;
    size_t count = 0;
    numbers[count++] = encode_instant(task->reset_ns);
    numbers[count++] = encode_instant(backlog->last_ns);
    numbers[count++] = refunded.whole;
    numbers[count++] = refunded.fraction;
    numbers[count++] = refunds_most_recent ? -1 : encode_instant(backlog->last_ns);
    numbers[count++] = (double)backlog->previous;
    numbers[count++] = task->restores;
    numbers[count++] = task->history.has_base;
    for (size_t i = 0; i < min_u64(task->history.count, SEGMENTS_MAX); i++) {
        numbers[count++] = encode_instant(task->history.segments[i].start_ns);
        numbers[count++] = encode_instant(task->history.segments[i].last_ns);
        numbers[count++] = (double)task->history.segments[i].amount;
    }
    return count;
}

_Static_assert((8 + 3 * SEGMENTS_MAX) * sizeof(double) <= SCRIPT_TASK_BYTES_MAX, "a report fits");

static size_t encode_label(const struct label *label, char *bytes)
{
    const double numbers[] = {encode_time(label->start_ns),
                              encode_time(label->end_ns),
                              encode_time(label->next_end_ns),
                              encode_time((int64_t)label_kept_until_ns(label)),
                              label->limit == PENSTOCK_NO_LIMIT ? -1 : (double)label->limit,
                              encode_instant(label->limit_ns),
                              label->kind,
                              encode_time(label->opened_ns)};
    size_t key_size = min_u64(label->key_size, sizeof label->key);
    memcpy(mempcpy(bytes, numbers, sizeof numbers), label->key, key_size);
    return sizeof numbers + key_size;
}

size_t pk_script_encode_task(const struct redis_request *request, char *bytes)
{
    const struct task *task = request->task;
    double numbers[SCRIPT_TASK_BYTES_MAX / sizeof(double)];
    size_t count = 0;
    switch (task->kind) {
    case TASK_REPORT:
        count = encode_report(task, &request->checks->rate, numbers);
        break;
    case TASK_REPORT_BAN:
        numbers[count++] = encode_instant(task->ban.until_ns);
        numbers[count++] = encode_instant(task->ban.banned_ns);
        numbers[count++] = encode_instant(task->ban.lifted_ns);
        break;
    case TASK_RESOLVE:
        numbers[count++] = (double)task->asked.sequence;
        numbers[count++] = task->asked.group;
        numbers[count++] = receipt_kept_seconds(&task->asked);
        break;
    case TASK_ANNOUNCE:
        memcpy(bytes, &task->act, sizeof task->act);
        return sizeof task->act;
    case TASK_LABEL:
        return encode_label(&task->label, bytes);
    case TASK_RELEASE:
        break;
    }
    memcpy(bytes, numbers, count * sizeof *numbers);
    return count * sizeof *numbers;
}

bool pk_script_has_extra_key(const struct rate *rate)
{
    return rate->count && (rate->is_cap || rate->algorithm == SLIDING_LOG);
}

/* Sets the state in the check's usage, and returns what is available for this cost. */
static struct availability decode_report(struct redis_check *check, const uint64_t report[4],
                                         uint64_t cost)
{
    const struct rate *rate = &check->rate;
    struct usage *usage = &check->usage;
    if (rate->is_cap)
        return cap_availability(rate, report[0], cost, check->banned_ns);
    switch (rate->algorithm) {
    case TOKEN_BUCKET: {
        uint64_t deficit_us = report[0], fraction = report[1];
        usage->bucket = token_bucket_with_deficit(
            rate, ((uint128)deficit_us * rate->count + fraction) * US, usage->now_ns);
        break;
    }
    case FIXED_WINDOW:
        usage->window = (struct fixed_window){.end_ns = max_u64(report[0] * US, usage->now_ns + 1),
                                              .used = report[1]};
        break;
    case SLIDING_COUNTER:
        usage->counter =
            (struct sliding_counter){.end_ns = max_u64(report[0] * US, usage->now_ns + 1),
                                     .current = report[1],
                                     .previous = report[2]};
        break;
    case SLIDING_LOG: /* The entries stay in Redis, so the script works out the waits. */
        usage->log.used = report[0];
        return (struct availability){.remaining = sub_floored(rate->count, report[0]),
                                     .retry_ns = report[1] * US,
                                     .next_ns = report[2] * US,
                                     .reset_ns = report[3] * US};
    }
    return usage_availability(usage, cost, check->banned_ns);
}

/* Returns false unless it is from 0 to 2^53. */
static bool decode_number(double number, uint64_t *decoded)
{
    if (!(number >= 0 && number < 0x1p53))
        return false;
    *decoded = (uint64_t)number;
    return true;
}

static int64_t round_up_to_us(int64_t ns)
{
    return ns == PENSTOCK_FOREVER ? ns : capped_i64(div_up((uint64_t)ns, US) * US);
}

static bool decode_result(const struct script_result *result, struct request_part *part,
                          struct redis_check *check)
{
    uint64_t time_us, banned_us, flags, report[COUNT_OF(result->report)];
    if (!decode_number(result->time_us, &time_us) || time_us > TIME_MAX_NS / US ||
        !decode_number(result->banned_us, &banned_us) || !decode_number(result->flags, &flags))
        return false;
    for (size_t i = 0; i < COUNT_OF(report); i++)
        if (!decode_number(result->report[i], &report[i]))
            return false;

    part->passed = flags & SCRIPT_FLAG_PASSED;
    check->banned_ns = banned_us * US;
    check->usage = (struct usage){.rate = &check->rate, .now_ns = time_us * US};
    uint64_t cost = operation_reports_cost(part->operation, part->passed) ? check->cost : 0;
    struct availability availability =
        check->rate.count ? decode_report(check, report, cost) : (struct availability){0};

    availability.remaining = check->banned_ns ? 0 : availability.remaining;
    check->availability = availability;
    check->reported_cost = cost;

    penstock_decision *decision = &check->decision;
    *decision = decision_from(&check->rate, availability, cost, check->banned_ns, time_us * US);
    if (flags & SCRIPT_FLAG_BAN_STARTED)
        decision->flags |= PENSTOCK_FLAG_BAN_STARTED;
    if (flags & SCRIPT_FLAG_FOUND)
        decision->flags |= PENSTOCK_FLAG_FOUND;
    decision->lease = part->passed && cost_to_spend(check) ? check->lease : 0;
    decision->retry_after_ns = round_up_to_us(decision->retry_after_ns);
    decision->next_ns = round_up_to_us(decision->next_ns);
    decision->reset_ns = round_up_to_us(decision->reset_ns);
    return true;
}

/* ---- Records -------------------------------------------------------------------------------- */

/* As lua/record.lua and lua/history.lua store them. */
enum {
    RECORD_HEADER_BYTES = 10,
    BAN_TAG = 1,
    OPEN_TAG = 6,
    CLOSED_TAG = 7,
    BASE_TAG = 8,
    RESET_TAG = 20,
};

#define AMOUNT_BIAS (INT64_C(1) << 50)

struct stored_state {
    uint64_t tag, since_us, span_us, value1, value2;
};

/* A state with a number that is out of range has the tag 0. */
static struct stored_state decode_state(const char *bytes)
{
    double numbers[5];
    struct stored_state state;
    memcpy(numbers, bytes, sizeof numbers);
    return decode_number(numbers[0], &state.tag) && decode_number(numbers[1], &state.since_us) &&
                   decode_number(numbers[2], &state.span_us) &&
                   decode_number(numbers[3], &state.value1) &&
                   decode_number(numbers[4], &state.value2)
               ? state
               : (struct stored_state){0};
}

static void decode_record(const char *states, const char *end, struct redis_check *check)
{
    uint64_t own_tag = check->rate.period_ns / US + SCRIPT_FIXED_WINDOW;
    struct history *history = &check->history;
    struct count_segment open = {0};
    for (; end - states >= 5 * (ptrdiff_t)sizeof(double); states += 5 * sizeof(double)) {
        struct stored_state state = decode_state(states);
        uint64_t role = rate_is_quota(&check->rate) ? state.tag - own_tag : UINT64_MAX;
        if (state.tag == BAN_TAG) {
            check->ban.banned_ns = check->banned_ns ? state.value1 * US : 0;
            check->ban.lifted_ns = state.value2 * US;
        } else if (role == RESET_TAG) {
            check->reset_ns = state.since_us * US;
        } else if (role > BASE_TAG ||
                   (state.since_us + state.span_us) * US != check->usage.window.end_ns) {
            continue;
        } else if (role == 0) {
            open.last_ns = state.value2 ? state.value2 * US : check->usage.now_ns;
            open.amount += (int64_t)state.value1;
        } else if (role == OPEN_TAG) {
            open.start_ns = state.since_us * US;
        } else if (role >= CLOSED_TAG && history->count < SEGMENTS_MAX - 1) {
            int64_t amount = (int64_t)state.value2 - AMOUNT_BIAS;
            history->has_base |= role == BASE_TAG;
            history->segments[history->count++] =
                (struct count_segment){state.since_us * US, state.value1 * US, amount};
            open.amount -= amount;
        }
    }
    open.start_ns = open.start_ns ? open.start_ns : check->reset_ns + US;
    history->segments[history->count++] = open;
    if (!open.last_ns)
        *history = (struct history){0};
}

bool pk_script_decode_stored(const char *bytes, size_t size, const struct rate *rate,
                             struct stored_record *stored)
{
    const size_t state_bytes = 5 * sizeof(double);
    uint64_t own_tag = rate->period_ns / US + SCRIPT_FIXED_WINDOW, banned_until_us;
    double header;
    if (size % state_bytes != RECORD_HEADER_BYTES || memcmp(bytes, "P1", 2) != 0)
        return false;
    memcpy(&header, bytes + 2, sizeof header);
    if (!decode_number(header, &banned_until_us))
        return false;
    *stored = (struct stored_record){.banned_until_ns = banned_until_us * US};
    for (size_t at = RECORD_HEADER_BYTES; rate_stored_id(rate) == FIXED_WINDOW && at < size;
         at += state_bytes) {
        struct stored_state state = decode_state(bytes + at);
        if (state.tag == own_tag)
            stored->window =
                (struct fixed_window){(state.since_us + state.span_us) * US, state.value1};
        stored->is_lasting |= state.tag == own_tag + OPEN_TAG && state.value2;
    }
    return true;
}

const char *pk_script_decode_result(const char *at, const char *end, struct request_part *part,
                                    struct redis_check *check)
{
    struct script_result result;
    double outcome;
    if ((size_t)(end - at) < sizeof result)
        return NULL;
    memcpy(&result, at, sizeof result);
    at += sizeof result;
    if (!decode_result(&result, part, check))
        return NULL;
    check->ban = (struct ban_times){
        .until_ns = check->banned_ns ? check->usage.now_ns + check->banned_ns : 0};
    check->history = (struct history){0};
    check->outcome = check->reset_ns = 0;
    size_t size = (size_t)result.flags / SCRIPT_FLAG_SIZE;
    if (!size)
        return at;
    if (size > (size_t)(end - at) || size < sizeof outcome + RECORD_HEADER_BYTES)
        return NULL;
    memcpy(&outcome, at, sizeof outcome);
    decode_record(at + sizeof outcome + RECORD_HEADER_BYTES, at + size, check);
    return decode_number(outcome, &check->outcome) ? at + size : NULL;
}
