#include "redis/script.h"

#include <inttypes.h>
#include <stdlib.h>

enum {
    US = 1000,
    OPERATION_WAIT = 7,
    OPERATION_UNDO = 8,
    ALGORITHM_NOTHING = 4,
    HEAD_NUMBERS = 3,
    CHECK_NUMBERS = 11,
    REPLY_NUMBERS = 7, /* for each check: the time, the ban, flags and four of its use */
    FLAG_PASSED = 1,
};

/* CRC-16/XMODEM of the text between the braces, as the cluster specification has it. */
uint16_t pk_hash_slot(uint64_t key_hash)
{
    uint16_t crc = 0;
    for (int shift = 60; shift >= 0; shift -= 4) {
        crc ^= (uint16_t)("0123456789abcdef"[key_hash >> shift & 15] << 8);
        for (int bit = 0; bit < 8; bit++)
            crc = (uint16_t)(crc << 1 ^ (crc & 0x8000 ? 0x1021 : 0));
    }
    return crc % HASH_SLOTS;
}

static double *put(double *at, uint64_t number)
{
    *at = (double)number;
    return at + 1;
}

static double *put_time(double *at, int64_t time_ns)
{
    *at = (double)(time_ns < 0 ? -1 : time_ns / US);
    return at + 1;
}

/* For a token bucket, the time that refills this many tokens: whole microseconds, and a rest in
 * 1 / count of one. For the others, the amount itself. */
static double *put_amount(double *at, const struct rate *rate, uint64_t amount, uint64_t more_us)
{
    if (rate->algorithm != PENSTOCK_TOKEN_BUCKET || !rate->count)
        return put(put(at, min_u64(amount, USAGE_MAX)), 0);
    uint128 scaled_us = (uint128)amount * (rate->period_ns / US);
    uint64_t whole_us = (uint64_t)min_u128(scaled_us / rate->count, CENTURY_NS / US * 2 + 1);
    return put(put(at, whole_us + more_us), (uint64_t)(scaled_us % rate->count));
}

static double *put_question(double *at, const struct question *question, bool bans)
{
    const struct rate *rate = &question->rate;
    at = put(at, rate->count ? rate->algorithm : ALGORITHM_NOTHING);
    at = put(put(at, rate->period_ns / US), rate->count);
    at = put_amount(at, rate, question->cost, 0);
    at = put_amount(at, rate, sub_floored(rate->capacity, question->cost), 0);
    at = put_amount(at, rate,
                    rate->algorithm == PENSTOCK_TOKEN_BUCKET ? rate->capacity : rate->usage_max,
                    CENTURY_NS / US);
    at = put(at, (uint64_t)div_up(bans ? question->ban_ns : rate->ban_ns, US));
    return put_time(at, (int64_t)question->taken_ns);
}

static uint64_t script_operation(const struct part *part)
{
    if (part->operation == PENSTOCK_TAKE && part->job->waiting)
        return OPERATION_WAIT;
    if (part->job->is_undoing)
        return OPERATION_UNDO;
    return part->operation == PENSTOCK_REFUND_TAKE ? PENSTOCK_REFUND : part->operation;
}

/* The words of a call. There is room for two keys for each question. */
struct call {
    const char **words;
    size_t *sizes;
    int count;
    char (*key_names)[KEY_NAME_BYTES];
    double *numbers;
};

static void add_word(struct call *call, const void *bytes, size_t size)
{
    call->words[call->count] = bytes;
    call->sizes[call->count++] = size;
}

/* This runs for every decision, and snprintf costs far more. */
static char *put_hex(char *at, uint64_t number)
{
    for (int shift = 60; shift >= 0; shift -= 4)
        *at++ = "0123456789abcdef"[number >> shift & 15];
    return at;
}

static void add_keys(struct call *call, const char *prefix, const struct question *question)
{
    char *name = *call->key_names++;
    char *end = put_hex(stpcpy(stpcpy(name, prefix), ":" KEY_LAYOUT ":{"), question->key_hash);
    end = put_hex(stpcpy(end, "}"), question->name_hash);
    int size = (int)(end - name);
    add_word(call, name, (size_t)size);
    if (question->rate.algorithm != PENSTOCK_SLIDING_LOG || !question->rate.count)
        return;
    /* The list's name is the record's and more, so the two share their bytes. */
    size += snprintf(name + size, KEY_NAME_BYTES - (size_t)size, ":%" PRIu64,
                     question->rate.period_ns / PENSTOCK_MILLISECOND);
    add_word(call, name, (size_t)size);
}

static void add_argument(struct call *call, const struct part *part)
{
    const struct job *job = part->job;
    double *at = put(call->numbers, script_operation(part));
    at = put_time(put_time(at, job->time_ns),
                  job->waiting && job->due_ns <= TIME_MAX_NS ? job->due_ns : -1);
    for (size_t i = 0; i < job->count; i++)
        if (is_asked_in(part, i))
            at = put_question(at, &job->questions[i], part->operation == PENSTOCK_BAN);
    add_word(call, call->numbers, (size_t)(at - call->numbers) * sizeof *at);
    call->numbers = at;
}

static void fill_call(struct call *call, const char *prefix, struct part *first, size_t count,
                      char *key_count)
{
    call->count = 3;
    struct part *part = first;
    for (size_t n = 0; n < count; n++, part = TAILQ_NEXT(part, link))
        for (size_t i = 0; i < part->job->count; i++)
            if (is_asked_in(part, i))
                add_keys(call, prefix, &part->job->questions[i]);
    call->words[2] = key_count;
    call->sizes[2] = (size_t)snprintf(key_count, 16, "%d", call->count - 3);
    part = first;
    for (size_t n = 0; n < count; n++, part = TAILQ_NEXT(part, link))
        add_argument(call, part);
}

void pk_script_add_call(struct wire *wire, const char *sha, struct part *first, size_t count)
{
    size_t questions = 0;
    struct part *part = first;
    for (size_t n = 0; n < count; n++, part = TAILQ_NEXT(part, link))
        questions += part->job->count;
    size_t words = 3 + 2 * questions + count,
           numbers = count * HEAD_NUMBERS + questions * CHECK_NUMBERS;
    void *memory = malloc(words * (sizeof(char *) + sizeof(size_t)) + numbers * sizeof(double) +
                          questions * KEY_NAME_BYTES);
    if (!memory) {
        wire->out_failed = true;
        return;
    }
    struct call call = {.words = memory};
    call.sizes = (void *)(call.words + words);
    call.numbers = (void *)(call.sizes + words);
    call.key_names = (void *)(call.numbers + numbers);
    char key_count[16];
    const char *verb = sha ? "EVALSHA" : "EVAL",
               *script = sha ? sha : (const char *)pk_redis_script;
    add_word(&call, verb, strlen(verb));
    add_word(&call, script, strlen(script));
    fill_call(&call, wire->dialer->config->prefix, first, count, key_count);
    pk_wire_add(wire, call.count, call.words, call.sizes);
    free(memory);
}

/* Reads `count` whole numbers from 0 to 2^53. */
static bool take_numbers(const char **at, const char *end, size_t count, uint64_t *numbers)
{
    for (size_t i = 0; i < count; i++, *at += sizeof(double)) {
        double number;
        if ((size_t)(end - *at) < sizeof number)
            return false;
        memcpy(&number, *at, sizeof number);
        if (!(number >= 0 && number < 0x1p53))
            return false;
        numbers[i] = (uint64_t)number;
    }
    return true;
}

static int64_t whole_us(int64_t ns)
{
    return ns == PENSTOCK_FOREVER ? ns : capped_i64(div_up((uint64_t)ns, US) * US);
}

static void read_use(struct question *question, uint64_t now, const uint64_t *abcd, uint64_t cost)
{
    const struct rate *rate = &question->rate;
    struct usage *use = &question->use;
    struct availability standing = {0};
    *use = (struct usage){.rate = rate, .now_ns = now};
    if (!rate->count) {
        question->answer = pk_decision_from(rate, standing, cost, question->banned_ns, now);
        return;
    }
    if (rate->algorithm == PENSTOCK_TOKEN_BUCKET)
        use->bucket =
            token_bucket_with_deficit(rate, ((uint128)abcd[0] * rate->count + abcd[1]) * US, now);
    else if (rate->algorithm == PENSTOCK_FIXED_WINDOW)
        use->window = (struct fixed_window){max_u64(abcd[0] * US, now + 1), abcd[1]};
    else if (rate->algorithm == PENSTOCK_SLIDING_COUNTER)
        use->counter = (struct sliding_counter){max_u64(abcd[0] * US, now + 1), abcd[1], abcd[2]};
    if (rate->algorithm == PENSTOCK_SLIDING_LOG)
        standing = (struct availability){sub_floored(rate->count, abcd[0]), abcd[1] * US,
                                         abcd[2] * US, abcd[3] * US};
    else
        standing = pk_usage_availability(use, cost, question->banned_ns);
    question->answer = pk_decision_from(rate, standing, cost, question->banned_ns, now);
}

bool pk_script_read_reply(struct part *part, const redisReply *reply)
{
    if (reply->type != REDIS_REPLY_STRING)
        return false;
    const char *at = reply->str, *end = at + reply->len;
    for (size_t i = 0; i < part->job->count; i++) {
        struct question *question = &part->job->questions[i];
        if (!is_asked_in(part, i))
            continue;
        uint64_t numbers[REPLY_NUMBERS];
        if (!take_numbers(&at, end, REPLY_NUMBERS, numbers) || numbers[0] > TIME_MAX_NS / US)
            return false;
        part->passed = numbers[2] & FLAG_PASSED;
        bool asks =
            part->operation == PENSTOCK_PEEK || (part->operation == PENSTOCK_TAKE && !part->passed);
        question->banned_ns = numbers[1] * US;
        read_use(question, numbers[0] * US, numbers + 3, asks ? question->cost : 0);
        penstock_decision *answer = &question->answer;
        answer->flags |= numbers[2] & (PENSTOCK_FLAG_BAN_STARTED | PENSTOCK_FLAG_FOUND);
        answer->retry_after_ns = whole_us(answer->retry_after_ns);
        answer->next_ns = whole_us(answer->next_ns);
        answer->reset_ns = whole_us(answer->reset_ns);
    }
    return at == end;
}

const char *pk_script_foreign_key(const redisReply *reply)
{
    bool names_key = reply->type == REDIS_REPLY_ARRAY && reply->elements == 1 &&
                     reply->element[0]->type == REDIS_REPLY_STRING;
    return names_key ? reply->element[0]->str : NULL;
}
