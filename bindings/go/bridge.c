// go:build cgo && linux && !386 && !arm

#include "bridge.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

void penstockLog(uintptr_t logger, int level, char *line); /* in Go */

static int wakeups[2];

int bridge_open_wakeups(void)
{
    return pipe2(wakeups, O_NONBLOCK | O_CLOEXEC) == 0 ? wakeups[0] : -1;
}

static void *context_of(uintptr_t number)
{
    return (void *)number; /* NOLINT(performance-no-int-to-ptr): it is never followed */
}

/* A reader that finds the pipe full wakes everything. */
static void wake(void *token)
{
    (void)!write(wakeups[1], &token, sizeof token);
}

static void add_keys(penstock_check *out, const penstock_check *checks, size_t count,
                     const char *keys)
{
    for (size_t i = 0; i < count; i++) {
        out[i] = checks[i];
        out[i].key = keys;
        keys += checks[i].key_size;
    }
}

penstock_status bridge_start(int operation, const penstock_check *checks, size_t count,
                             const char *keys, int64_t timeout_ns, uintptr_t token,
                             penstock_waiter **waiter)
{
    penstock_check group[PENSTOCK_GROUP_MAX];
    add_keys(group, checks, count, keys);
    if (operation != BRIDGE_WAIT)
        return penstock_submit((penstock_operation)operation, group, count, PENSTOCK_NOW, wake,
                               context_of(token), waiter);
    int64_t deadline_ns;
    if (__builtin_add_overflow(penstock_now(checks->limiter), timeout_ns, &deadline_ns))
        deadline_ns = PENSTOCK_FOREVER;
    return penstock_waiter_start(group, count, deadline_ns, wake, context_of(token), waiter);
}

penstock_status bridge_post(penstock_operation operation, const penstock_check *checks,
                            size_t count, const char *keys)
{
    penstock_check group[PENSTOCK_GROUP_MAX];
    add_keys(group, checks, count, keys);
    return penstock_post(operation, group, count);
}

static void log_line(void *logger, penstock_log_level level, const char *line)
{
    penstockLog((uintptr_t)logger, (int)level, (char *)line);
}

penstock_rules *bridge_open_rules(const char *path, const char *app, const char *store,
                                  uintptr_t logger, penstock_error *error)
{
    penstock_rules_options options = {
        .store = store, .log = log_line, .log_context = context_of(logger)};
    penstock_rules *rules = path ? penstock_rules_load(path, &options, error)
                                 : penstock_rules_for_app(app, &options, error);
    if (rules && penstock_rules_open(rules, NULL, error) == PENSTOCK_OK)
        return rules;
    penstock_rules_close(rules);
    return NULL;
}

struct texts {
    const char *bytes;
    const size_t *sizes;
};

static penstock_text next_text(struct texts *texts)
{
    penstock_text text = {texts->bytes, *texts->sizes++};
    texts->bytes += text.size;
    return text;
}

penstock_status bridge_add_route(penstock_rules *rules, const char *texts, const size_t *sizes,
                                 bool has_key, uint32_t ordinal, uint64_t *number,
                                 penstock_error *error)
{
    struct texts rest = {texts, sizes};
    penstock_route route = {.has_key = has_key, .ordinal = ordinal};
    route.method = next_text(&rest);
    route.pattern = next_text(&rest);
    route.name = next_text(&rest);
    route.fields = next_text(&rest);
    return penstock_rules_add_route(rules, &route, number, error);
}

/* Skips the texts if there is no room for them. */
static const penstock_text *read_key(struct texts *texts, penstock_text *room, size_t parts)
{
    for (size_t i = 0; i < parts; i++) {
        penstock_text part = next_text(texts);
        if (room)
            room[i] = part;
    }
    return room;
}

static void read_pairs(struct texts *texts, penstock_header *pairs, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        pairs[i].name = next_text(texts);
        pairs[i].value = next_text(texts);
    }
}

penstock_transaction *bridge_start_checks(penstock_rules *rules, penstock_operation operation,
                                          const struct bridge_check *checks, size_t count,
                                          const char *texts, const size_t *sizes, size_t text_count,
                                          uintptr_t token, penstock_error *error)
{
    struct texts rest = {texts, sizes};
    penstock_rule_check group[PENSTOCK_GROUP_MAX];
    penstock_text *parts = calloc(text_count, sizeof *parts);
    penstock_header *pairs = calloc(text_count, sizeof *pairs);
    for (size_t i = 0, used = 0; parts && pairs && i < count; i++) {
        penstock_rule_check *check = &group[i];
        *check = checks[i].check;
        check->rule = next_text(&rest);
        penstock_text address = next_text(&rest), plan = next_text(&rest);
        check->address = checks[i].has_address ? address : (penstock_text){0};
        check->plan = checks[i].has_plan ? plan : (penstock_text){0};
        check->key = read_key(&rest, parts + used, check->key_parts);
        check->variables = pairs + used;
        read_pairs(&rest, pairs + used, check->variable_count);
        used += check->key_parts + check->variable_count;
    }
    *error = (penstock_error){.status = PENSTOCK_NO_MEMORY, .message = "out of memory"};
    penstock_transaction *transaction =
        parts && pairs ? penstock_rules_start_checks(rules, operation, group, count, wake,
                                                     context_of(token), error)
                       : NULL;
    free(parts);
    free(pairs);
    return transaction;
}

/* The headers, and then the variables. Without memory, `pairs` is NULL. */
struct fields {
    penstock_header *pairs;
    size_t header_count, count;
};

static struct fields read_fields(struct texts texts, size_t header_count, size_t variable_count)
{
    size_t count = header_count + variable_count;
    penstock_header *pairs = calloc(count + 1, sizeof *pairs);
    if (pairs)
        read_pairs(&texts, pairs, count);
    return pairs ? (struct fields){pairs, header_count, count} : (struct fields){0};
}

static bool find_variable(void *context, penstock_text name, size_t *cursor, penstock_text *value)
{
    const struct fields *fields = context;
    while (fields->header_count + *cursor < fields->count) {
        penstock_header pair = fields->pairs[fields->header_count + (*cursor)++];
        *value = pair.value;
        if (pair.name.size == name.size && memcmp(pair.name.bytes, name.bytes, name.size) == 0)
            return true;
    }
    return false;
}

penstock_transaction *bridge_start_request(penstock_rules *rules, penstock_transaction *started,
                                           const char *texts, const size_t *sizes,
                                           struct bridge_request counts, uintptr_t token,
                                           const penstock_transaction *const *earlier)
{
    struct texts rest = {texts, sizes};
    struct fields fields;
    penstock_request request = {.find_variable = find_variable,
                                .context = &fields,
                                .earlier = earlier,
                                .earlier_count = counts.earlier_count,
                                .flags = PENSTOCK_REQUEST_OFFERS_BODY};
    request.method = next_text(&rest);
    request.host = next_text(&rest);
    request.target = next_text(&rest);
    request.peer_text = next_text(&rest);
    penstock_text *key = counts.key_parts ? calloc(counts.key_parts, sizeof *key) : NULL;
    penstock_route_call route = {.number = counts.route,
                                 .key = read_key(&rest, key, counts.key_parts),
                                 .key_parts = counts.key_parts};
    request.route = counts.route ? &route : NULL;
    fields = read_fields(rest, counts.header_count, counts.variable_count);
    request.headers = fields.pairs;
    request.header_count = fields.header_count;
    if (started)
        penstock_transaction_end_body(started, fields.pairs ? &request : NULL);
    else if (fields.pairs && (key || !counts.key_parts))
        started = penstock_rules_start(rules, &request, wake, context_of(token));
    free(key);
    free(fields.pairs);
    return started;
}

bool bridge_add_body(penstock_transaction *transaction, const char *bytes, size_t size)
{
    return penstock_transaction_add_body(transaction, (penstock_text){bytes, size});
}

struct bridge_sent bridge_pass_response(penstock_transaction *transaction, const char *bytes,
                                        size_t size, bool is_last)
{
    penstock_text sent =
        penstock_transaction_pass_response(transaction, (penstock_text){bytes, size}, is_last);
    size_t offset = sent.size ? (uintptr_t)sent.bytes - (uintptr_t)bytes : 0;
    return !sent.size || offset < size ? (struct bridge_sent){NULL, offset, sent.size}
                                       : (struct bridge_sent){sent.bytes, 0, sent.size};
}

void bridge_finish(penstock_transaction *transaction, unsigned status, const char *texts,
                   const size_t *sizes, size_t header_count, size_t variable_count)
{
    struct fields fields = read_fields((struct texts){texts, sizes}, header_count, variable_count);
    penstock_response response = {.status = status,
                                  .headers = fields.pairs,
                                  .header_count = fields.header_count,
                                  .find_variable = find_variable,
                                  .context = &fields};
    penstock_transaction_finish(transaction, status ? &response : NULL);
    free(fields.pairs);
}

struct output {
    char *room;
    size_t room_size, size;
};

static void write_string(struct output *out, const char *text)
{
    size_t size = (text ? strlen(text) : 0) + 1;
    if (out->size + size <= out->room_size)
        memcpy(out->room + out->size, text ? text : "", size);
    out->size += size;
}

static void write_rule(struct output *out, penstock_rule_decision rule)
{
    write_string(out, rule.name);
    write_string(out, rule.plan);
    write_string(out, rule.remaining);
    write_string(out, rule.currency);
}

size_t bridge_decision(const penstock_transaction *transaction, char *room, size_t room_size)
{
    penstock_request_decision *decision = penstock_transaction_copy_decision(transaction);
    if (!decision)
        return 0;
    struct output out = {.room_size = room_size};
    out.room = room;
    for (size_t i = 0; i < decision->rule_count; i++)
        write_rule(&out, decision->rules[i]);
    write_rule(&out, (penstock_rule_decision){"*", decision->plan, decision->remaining,
                                              decision->currency});
    if (decision->customer)
        write_string(&out, "");
    for (size_t i = 0; decision->customer && i < decision->cell_count; i++) {
        write_string(&out, decision->customer[i].column);
        write_string(&out, decision->customer[i].value);
    }
    penstock_request_decision_free(decision);
    return out.size;
}

static void copy_text(void *copy, penstock_text text)
{
    *(char **)copy = strndup(text.bytes, text.size);
}

char *bridge_metrics(penstock_rules *rules)
{
    char *text = NULL;
    penstock_rules_metrics(rules, copy_text, &text);
    return text;
}
