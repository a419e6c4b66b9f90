#include "redis/nodes.h"

#include <stdlib.h>
#include <string.h>

#include "redis/config.h"
#include "redis/request.h"

enum {
    COMMAND_WORDS = 3, /* EVALSHA, the script and the number of keys */
    RECEIPT_WORDS = 3, /* its key, its sequence number and its lifetime */
    KEYS_PER_CHECK_MAX = 2,
};

/* A call that is being put together. Its arrays are parts of one allocation. */
struct call {
    const char **words;
    size_t *sizes;
    int count;
    char *next_argument;
    char *next_key_name;
};

static void add_word(struct call *call, const void *bytes, size_t size)
{
    call->words[call->count] = bytes;
    call->sizes[call->count++] = size;
}

static void add_key(struct call *call, struct key_name name)
{
    add_word(call, memcpy(call->next_key_name, name.text, sizeof name.text), strlen(name.text));
    call->next_key_name += KEY_NAME_BYTES;
}

static void add_keys(struct call *call, const char *prefix, const struct request_part *part)
{
    for (size_t i = 0; i < part->request->count; i++) {
        const struct redis_check *check = &part->request->checks[i];
        if (!part_has_check(part, i))
            continue;
        char *name = call->next_key_name;
        call->next_key_name += KEY_NAME_BYTES;
        size_t size = pk_key_name_record(name, prefix, check->key_hash, check->name_hash);
        if (check->rate.period_ns == METER_PERIOD_NS)
            size = (size_t)(stpcpy(name + size, METER_SUFFIX) - name);
        add_word(call, name, size);
        /* The extra key's name starts with the record's, so the two words share their bytes. */
        if (pk_script_has_extra_key(&check->rate))
            add_word(call, name, pk_key_name_extend(name, size, check->rate.period_ns));
    }
    const struct task *task = part->request->task;
    if (task && task->kind == TASK_RESOLVE)
        add_key(call, pk_key_name_receipt(prefix, &task->asked));
    else if (task && task->kind == TASK_ANNOUNCE)
        add_key(call, pk_key_name_shared(prefix, "acts", 0));
    else if (task && task->kind == TASK_LABEL)
        add_key(call, pk_key_name_with(prefix, part->request->checks->key_hash,
                                       part->request->checks->name_hash, ACCOUNT_SUFFIX));
}

static void add_argument(struct call *call, const struct request_part *part)
{
    struct script_group group = pk_script_encode_group(part);
    char *start = call->next_argument, *end = mempcpy(start, &group, sizeof group);
    for (size_t i = 0; i < part->request->count; i++) {
        if (!part_has_check(part, i))
            continue;
        struct script_check check = pk_script_encode_check(part, &part->request->checks[i]);
        end = mempcpy(end, &check, sizeof check);
        union script_more more;
        if (pk_script_encode_more(&part->request->checks[i], &more))
            end = mempcpy(end, &more, sizeof more);
    }
    if (part->request->task)
        end += pk_script_encode_task(part->request, end);
    add_word(call, start, (size_t)(end - start));
    call->next_argument = end;
}

/* Returns false without memory. Freeing `words` frees it all. */
static bool allocate_call(struct call *call, size_t groups, size_t checks)
{
    size_t words = COMMAND_WORDS + RECEIPT_WORDS + KEYS_PER_CHECK_MAX * checks + 2 * groups;
    size_t argument_bytes = groups * (sizeof(struct script_group) + SCRIPT_TASK_BYTES_MAX) +
                            checks * (sizeof(struct script_check) + sizeof(union script_more));
    call->words = malloc(words * (sizeof *call->words + sizeof *call->sizes) + argument_bytes +
                         (checks + groups + 1) * KEY_NAME_BYTES);
    if (!call->words)
        return false;
    call->sizes = (size_t *)(call->words + words);
    call->next_argument = (char *)(call->sizes + words);
    call->next_key_name = call->next_argument + argument_bytes;
    return true;
}

void pk_script_add_call(struct connection *connection, const char *sha, struct request_part *first,
                        size_t count)
{
    size_t checks = 0;
    struct request_part *part = first;
    for (size_t n = 0; n < count; n++, part = TAILQ_NEXT(part, link))
        checks += part->request->count;
    struct call call = {0};
    if (!allocate_call(&call, count, checks)) {
        connection->out_failed = true;
        return;
    }

    const char *verb = sha ? "EVALSHA" : "EVAL";
    const char *script = sha ? sha : (const char *)pk_redis_script;
    char key_count[16] = "";
    add_word(&call, verb, strlen(verb));
    add_word(&call, script, strlen(script));
    add_word(&call, key_count, 0); /* filled in once the keys are counted */
    const struct receipt *receipt = &first->receipt;
    if (receipt->session)
        add_key(&call, pk_key_name_receipt(connection->connector->config->prefix, receipt));
    part = first;
    for (size_t n = 0; n < count; n++, part = TAILQ_NEXT(part, link))
        add_keys(&call, connection->connector->config->prefix, part);
    call.sizes[COMMAND_WORDS - 1] =
        (size_t)snprintf(key_count, sizeof key_count, "%d", call.count - COMMAND_WORDS);
    double sequence = (double)receipt->sequence;
    char kept_seconds[16];
    add_word(&call, &sequence, receipt->session ? sizeof sequence : 0);
    add_word(
        &call, kept_seconds,
        (size_t)snprintf(kept_seconds, sizeof kept_seconds, "%u", receipt_kept_seconds(receipt)));
    part = first;
    for (size_t n = 0; n < count; n++, part = TAILQ_NEXT(part, link))
        add_argument(&call, part);
    pk_connection_add(connection, call.count, call.words, call.sizes);
    free(call.words);
}

bool pk_script_read_reply(struct request_part *part, const redisReply *reply)
{
    if (reply->type != REDIS_REPLY_STRING)
        return false;
    const char *at = reply->str, *end = at + reply->len;
    for (size_t i = 0; at && i < part->request->count; i++)
        if (part_has_check(part, i))
            at = pk_script_decode_result(at, end, part, &part->request->checks[i]);
    return at == end;
}

const char *pk_script_foreign_key(const redisReply *reply)
{
    bool names_key = reply->type == REDIS_REPLY_ARRAY && reply->elements == 1 &&
                     reply->element[0]->type == REDIS_REPLY_STRING;
    return names_key ? reply->element[0]->str : NULL;
}

bool pk_script_lacks_permission(const redisReply *reply)
{
    return reply->type == REDIS_REPLY_ARRAY && !reply->elements;
}

bool pk_script_missed_window(const redisReply *reply, uint64_t *time_ns)
{
    *time_ns = (uint64_t)reply->integer * 1000;
    return reply->type == REDIS_REPLY_INTEGER && reply->integer >= 0 &&
           reply->integer <= TIME_MAX_NS / 1000;
}
