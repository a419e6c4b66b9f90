#include <errno.h>
#include <jansson.h>

#include "base/error.h"
#include "base/numbers.h"
#include "base/timestamp.h"
#include "rules/key.h"
#include "server/http/api_json.h"

#define REFUSE(error, ...) (pk_fail(error, PENSTOCK_INVALID, __VA_ARGS__), false)

static struct text text_in(const json_t *string)
{
    return (struct text){json_string_value(string), json_string_length(string)};
}

/* A member that is null counts as absent. */
static json_t *member(const json_t *object, const char *name)
{
    json_t *value = json_object_get(object, name);
    return json_is_null(value) ? NULL : value;
}

/* `names` is a list like "a, b, c". */
static bool has_only(json_t *object, const char *what, const char *names, penstock_error *error)
{
    if (!json_is_object(object))
        return REFUSE(error, "%s must be an object with %s", what, names);
    for (void *at = json_object_iter(object); at; at = json_object_iter_next(object, at)) {
        struct text rest = text_of(names), name = text_of(json_object_iter_key(at));
        bool known = false;
        while (rest.size && !known)
            known = text_equal(text_trim(text_cut(&rest, ',')), name);
        if (!known)
            return REFUSE(error, "%s is not a field of %s, which has %s", pk_quote(name.bytes).text,
                          what, names);
    }
    return true;
}

/* Jansson reports most failed allocations as syntax errors, and some not at all, so errno decides.
 */
static json_t *parse(struct text body, penstock_error *error)
{
    json_error_t cause;
    errno = 0;
    json_t *json = json_loadb(body.size ? body.bytes : "", body.size,
                              JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL, &cause);
    if (errno == ENOMEM) {
        json_decref(json);
        pk_fail_plainly(error, PENSTOCK_NO_MEMORY);
        return NULL;
    }
    if (!json)
        pk_fail(error, PENSTOCK_INVALID, "the body is not JSON: at byte %d, %s", cause.position,
                cause.text);
    return json;
}

/* A lack of memory is not the caller's mistake. It makes an evaluation that fails at its first
 * step.
 */
static bool fail_if_out_of_memory(struct evaluation *evaluation, const penstock_error *error)
{
    if (error->status != PENSTOCK_NO_MEMORY)
        return false;
    evaluation_begin(evaluation, PENSTOCK_PEEK, false);
    evaluation->status = PENSTOCK_NO_MEMORY;
    return true;
}

static bool read_key(const json_t *key, const struct ruleset *ruleset,
                     struct evaluation *evaluation, struct matched_rule *matched,
                     penstock_error *error)
{
    struct text parts[KEY_PARTS_MAX];
    char numbers[KEY_PARTS_MAX][24];
    size_t count = json_is_array(key) ? json_array_size(key) : key != NULL;
    for (size_t i = 0; i < min_u64(count, KEY_PARTS_MAX); i++) {
        const json_t *part = json_is_array(key) ? json_array_get(key, i) : key;
        if (!json_is_string(part) && !json_is_integer(part))
            return REFUSE(error, "a key is a string or a whole number, or an array of them");
        snprintf(numbers[i], sizeof numbers[i], "%" JSON_INTEGER_FORMAT, json_integer_value(part));
        parts[i] = json_is_string(part) ? text_in(part) : text_of(numbers[i]);
    }
    matched->limit_set = key_from_parts(ruleset, matched->rule, (struct texts){parts, count},
                                        &evaluation->keys, error);
    return matched->limit_set;
}

static bool read_key_or_ip(const json_t *check, const struct ruleset *ruleset,
                           struct evaluation *evaluation, struct matched_rule *matched,
                           penstock_error *error)
{
    const json_t *key = member(check, "key"), *ip = member(check, "ip");
    matched->key_start = evaluation->keys.size;
    if (!ip)
        return read_key(key, ruleset, evaluation, matched, error);
    if (key || !json_is_string(ip))
        return REFUSE(error, "\"ip\" is an address as a string, in place of \"key\"");
    matched->limit_set =
        key_from_address(ruleset, matched->rule, text_in(ip), &evaluation->keys, error);
    return matched->limit_set;
}

static bool read_ban(const json_t *duration, struct matched_rule *matched, penstock_error *error)
{
    /* An unlimited key is never looked up, so its ban would have no effect. */
    if (!matched->limit_set->count)
        return REFUSE(error, "this key is unlimited under rule %s, and cannot be banned",
                      matched->rule->name);
    if (json_is_string(duration))
        return penstock_duration_parse(json_string_value(duration), &matched->ban_ns, error) ==
               PENSTOCK_OK;
    double seconds = json_number_value(duration);
    if (seconds < 0.001 || seconds > 366 * 86400.0)
        return REFUSE(
            error, "a ban needs \"for\": a duration such as \"15min\", or seconds, up to 366 days");
    matched->ban_ns = (int64_t)(seconds * 1000 + 0.5) * PENSTOCK_MILLISECOND;
    return true;
}

static bool read_check(json_t *check, const struct ruleset *ruleset, struct evaluation *evaluation,
                       penstock_error *error)
{
    penstock_operation operation = evaluation->operation;
    bool refunds = operation == PENSTOCK_REFUND || operation == PENSTOCK_REFUND_TAKE;
    const char *fields = operation == PENSTOCK_BAN ? "rule, key, ip, cost, override, for"
                         : refunds                 ? "rule, key, ip, cost, override, time"
                                                   : "rule, key, ip, cost, override";
    if (!has_only(check, "a check", fields, error))
        return false;
    const json_t *rule = member(check, "rule"), *cost = member(check, "cost");
    const json_t *override = member(check, "override"), *time = member(check, "time");
    if (!json_is_string(rule))
        return REFUSE(error, "a check needs \"rule\", the name of a rule");
    struct matched_rule matched = {.rule = ruleset_find(ruleset, text_in(rule))};
    if (!matched.rule)
        return REFUSE(error, "there is no rule %s", pk_quote(json_string_value(rule)).text);
    if (cost && (!json_is_integer(cost) || json_integer_value(cost) < 0))
        return REFUSE(error, "a cost is a whole number, 0 or more");
    matched.cost = cost ? (uint64_t)json_integer_value(cost) : matched.rule->cost;
    if (!read_key_or_ip(check, ruleset, evaluation, &matched, error))
        return false;
    if (evaluation->keys.failed)
        return !pk_fail_plainly(error, PENSTOCK_NO_MEMORY);
    if (override)
        matched.limit_set = rule_find_override(matched.rule, text_in(override));
    if (!matched.limit_set)
        return REFUSE(error, "rule %s has no override of that name", matched.rule->name);
    if (!time != (operation != PENSTOCK_REFUND_TAKE))
        return REFUSE(error, "give \"time\" in every check of a refund, or in none");
    if (time && !timestamp_from_seconds(text_in(time), &matched.taken_ns))
        return REFUSE(error, "\"time\" is the string that the take's answer had as its time");
    if (operation == PENSTOCK_BAN && !read_ban(member(check, "for"), &matched, error))
        return false;
    struct matched_rule *added =
        evaluation_add(evaluation, matched.rule, matched.limit_set, matched.key_start);
    if (added) {
        added->cost = matched.cost;
        added->taken_ns = matched.taken_ns;
        added->ban_ns = matched.ban_ns;
    }
    return true;
}

bool api_read_checks(struct text body, penstock_operation operation,
                     penstock_transaction *transaction, penstock_error *error)
{
    const struct ruleset *ruleset = transaction->ruleset;
    struct evaluation *evaluation = &transaction->evaluation;
    json_t *json = parse(body, error);
    json_t *checks = member(json, "checks");
    size_t count = json_array_size(checks);
    bool ok = json && has_only(json, "the body", "checks", error);
    if (ok && (count < 1 || count > PENSTOCK_GROUP_MAX))
        ok = REFUSE(error, "\"checks\" must be an array of 1 to %d checks", PENSTOCK_GROUP_MAX);
    if (operation == PENSTOCK_REFUND && member(json_array_get(checks, 0), "time"))
        operation = PENSTOCK_REFUND_TAKE;
    evaluation_begin(evaluation, operation, false);
    for (size_t i = 0; ok && i < count; i++)
        ok = read_check(json_array_get(checks, i), ruleset, evaluation, error);
    json_decref(json);
    return ok || fail_if_out_of_memory(evaluation, error);
}

static bool read_string(const json_t *object, const char *name, penstock_text *text,
                        penstock_error *error)
{
    const json_t *value = member(object, name);
    if (value && !json_is_string(value))
        return REFUSE(error, "\"%s\" must be a string", name);
    *text = value ? text_to_public(text_in(value)) : *text;
    return true;
}

typedef ARRAY_OF(penstock_header) public_header_array;

static bool read_headers(json_t *headers, public_header_array *lines, penstock_error *error)
{
    bool ok = !headers || json_is_object(headers);
    for (void *at = json_object_iter(headers); ok && at; at = json_object_iter_next(headers, at)) {
        const json_t *values = json_object_iter_value(at);
        size_t count = json_is_array(values) ? json_array_size(values) : 1;
        for (size_t i = 0; ok && i < count; i++) {
            const json_t *value = json_is_array(values) ? json_array_get(values, i) : values;
            ok = json_is_string(value) && lines->count < HEADERS_MAX;
            array_add(lines, (penstock_header){text_to_public(text_of(json_object_iter_key(at))),
                                               text_to_public(text_in(value))});
        }
    }
    if (lines->failed)
        return !pk_fail_plainly(error, PENSTOCK_NO_MEMORY);
    return ok ||
           REFUSE(error, "\"headers\" must be an object of up to 1000 strings, or arrays of them");
}

bool api_read_request(struct text body, penstock_transaction *transaction, penstock_error *error)
{
    penstock_request request = {.method = text_to_public(TEXT("GET")),
                                .target = text_to_public(TEXT("/")),
                                .peer_text = text_to_public(TEXT("127.0.0.1")),
                                .forwarding = PENSTOCK_FORWARDING_REQUEST};
    public_header_array headers = {0};
    struct address peer;
    json_t *json = parse(body, error);
    bool ok = json && has_only(json, "the body", "method, host, path, ip, headers", error) &&
              read_string(json, "method", &request.method, error) &&
              read_string(json, "host", &request.host, error) &&
              read_string(json, "path", &request.target, error) &&
              read_string(json, "ip", &request.peer_text, error) &&
              read_headers(member(json, "headers"), &headers, error) &&
              (address_parse(text_from_public(request.peer_text), &peer) ||
               REFUSE(error, "\"ip\" must be an address"));
    if (ok) {
        request.headers = headers.items;
        request.header_count = headers.count;
        evaluation_begin(&transaction->evaluation, PENSTOCK_PEEK, false);
        transaction_add_request(transaction, &request);
    }
    array_free(&headers);
    json_decref(json);
    return ok || fail_if_out_of_memory(&transaction->evaluation, error);
}
