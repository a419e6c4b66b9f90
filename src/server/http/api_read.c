#include <jansson.h>

#include "base/base64.h"
#include "base/error.h"
#include "base/numbers.h"
#include "base/timestamp.h"
#include "fleet/oncall/oncall.h"
#include "rules/request/request.h"
#include "server/http/api.h"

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

enum {
    LEASE_KEYS_MAX_BYTES = 16 << 10 /* so that a lease fits in a request's body */
};

struct check_texts {
    struct scalar scalars[KEY_PARTS_MAX];
    penstock_text parts[KEY_PARTS_MAX];
    struct variables variables;
};

/* One check, as far as it has been read. */
struct check_reader {
    json_t *body, *json;
    penstock_operation operation;
    penstock_error *error;
    penstock_rule_check check;
    struct check_texts *texts; /* which `check` points into */
};

/* What the body gives applies to each check that does not give its own. */
static json_t *own_or_bodys(const struct check_reader *in, const char *name)
{
    return member(in->json, name) ? member(in->json, name) : member(in->body, name);
}

static bool read_key(struct check_reader *in)
{
    struct scalar *scalars = in->texts->scalars;
    penstock_text *parts = in->texts->parts;
    const json_t *key = member(in->json, "key"), *ip = member(in->json, "ip");
    in->check.key = parts;
    in->check.key_parts = json_is_array(key) ? json_array_size(key) : key != NULL;
    in->check.address = text_to_public(text_in(ip));
    for (size_t i = 0; i < min_u64(in->check.key_parts, KEY_PARTS_MAX); i++) {
        const json_t *part = json_is_array(key) ? json_array_get(key, i) : key;
        if (json_is_real(part) || !read_scalar(part, &scalars[i]))
            return pk_fail(in->error, PENSTOCK_INVALID,
                           "a key is a string or a whole number, or an array of them");
        parts[i] = text_to_public(scalars[i].text);
    }
    return !ip || (!key && json_is_string(ip)) ||
           pk_fail(in->error, PENSTOCK_INVALID,
                   "\"ip\" is an address as a string, in place of \"key\"");
}

static bool read_terms(struct check_reader *in, const struct rule *rule)
{
    const json_t *plan = member(in->json, "override"), *cost = member(in->json, "cost");
    struct scalar written;
    if (plan && !json_is_string(plan))
        return pk_fail(in->error, PENSTOCK_INVALID, "\"override\" is the name of one, as a string");
    in->check.plan = text_to_public(text_in(plan));
    in->check.has_cost = cost;
    return !cost ||
           (json_is_number(cost) && read_scalar(cost, &written) &&
            rule_cost_parse(rule, written.text, &in->check.cost)) ||
           pk_fail(in->error, PENSTOCK_INVALID, "a cost is a number, 0 or more");
}

/* The members that only one operation has. */
static bool read_times(struct check_reader *in)
{
    const json_t *time = member(in->json, "time"), *wait = own_or_bodys(in, "wait");
    in->check.adds_to_take = time;
    if (in->operation != PENSTOCK_CHARGE && !time != (in->operation != PENSTOCK_REFUND_TAKE))
        return pk_fail(in->error, PENSTOCK_INVALID,
                       "give \"time\" in every check of a refund, or in none");
    if (time && !timestamp_from_seconds(text_in(time), &in->check.taken_ns))
        return pk_fail(in->error, PENSTOCK_INVALID,
                       "\"time\" is the string that the take's answer had as its time");
    if (wait)
        return read_duration(wait, "\"wait\" is a duration such as \"5s\"", &in->check.wait_ns,
                             in->error);
    return in->operation != PENSTOCK_BAN ||
           read_duration(member(in->json, "for"),
                         "a ban needs \"for\": a duration such as \"15min\"", &in->check.ban_ns,
                         in->error);
}

static bool read_check(struct check_reader *in, penstock_transaction *transaction)
{
    struct evaluation *evaluation = &transaction->evaluation;
    const char *fields =
        in->operation == PENSTOCK_BAN            ? "rule, key, ip, cost, override, vars, for"
        : in->operation == PENSTOCK_TAKE         ? "rule, key, ip, cost, override, vars, wait"
        : operation_corrects_cost(in->operation) ? "rule, key, ip, cost, override, vars, time"
                                                 : "rule, key, ip, cost, override, vars";
    if (!has_only(in->json, "a check", fields, in->error))
        return false;
    struct text name = text_in(member(in->json, "rule"));
    in->check.rule = text_to_public(name);
    if (!name.bytes)
        return pk_fail(in->error, PENSTOCK_INVALID, "a check needs \"rule\", the name of a rule");
    struct variables *variables = &in->texts->variables;
    if (!read_key(in) || !read_terms(in, ruleset_find(transaction->ruleset, name)) ||
        !read_times(in) || !read_variables(own_or_bodys(in, "vars"), variables, in->error))
        return false;
    in->check.variables = variables->items;
    in->check.variable_count = variables->list.count;
    if (!evaluation_add_check(evaluation, transaction->ruleset, &in->check, "\"override\"",
                              in->error))
        return false;
    bool has_cap =
        evaluation->matched_rules.items[evaluation->matched_rules.count - 1].plan->has_cap;
    return !has_cap || in->operation != PENSTOCK_TAKE ||
           evaluation->keys.size <= LEASE_KEYS_MAX_BYTES ||
           pk_fail(in->error, PENSTOCK_INVALID,
                   "the keys of a take with a cap may have 16 KiB in all");
}

static bool read_checks(json_t *json, penstock_operation operation,
                        penstock_transaction *transaction, penstock_error *error)
{
    json_t *checks = member(json, "checks");
    size_t count = json_array_size(checks);
    if (!has_only(json, "the body",
                  operation == PENSTOCK_TAKE ? "checks, vars, wait" : "checks, vars", error))
        return false;
    if (count < 1 || count > PENSTOCK_GROUP_MAX)
        return pk_fail(error, PENSTOCK_INVALID, "\"checks\" must be an array of 1 to %d checks",
                       PENSTOCK_GROUP_MAX);
    if (operation == PENSTOCK_REFUND && member(json_array_get(checks, 0), "time"))
        operation = PENSTOCK_REFUND_TAKE;
    evaluation_begin(&transaction->evaluation, operation, operation == PENSTOCK_TAKE);
    for (size_t i = 0; i < count; i++) {
        struct check_texts texts;
        struct check_reader in = {json, json_array_get(checks, i), operation, error,
                                  .texts = &texts};
        if (!read_check(&in, transaction))
            return false;
    }
    return true;
}

static bool read_lease(json_t *json, penstock_operation operation,
                       penstock_transaction *transaction, penstock_error *error)
{
    if (!has_only(json, "the body", "lease", error))
        return false;
    struct buffer ticket = {0};
    base64_decoded(&ticket, text_in(member(json, "lease")));
    evaluation_begin(&transaction->evaluation, operation, false);
    bool ok = ticket.failed
                  ? pk_fail_plainly(error, PENSTOCK_NO_MEMORY)
                  : ticket_read_leases(buffer_text(&ticket), transaction->ruleset,
                                       &transaction->evaluation) ||
                        pk_fail(error, PENSTOCK_INVALID,
                                "\"lease\" is the string that the take's answer had as its lease");
    buffer_free(&ticket);
    return ok;
}

bool api_read_checks(struct text body, penstock_operation operation,
                     penstock_transaction *transaction, penstock_error *error)
{
    json_t *json = parse_body(body, error);
    bool is_on_lease = operation == PENSTOCK_RELEASE || operation == PENSTOCK_RENEW;
    bool ok = json && (is_on_lease ? read_lease : read_checks)(json, operation, transaction, error);
    json_decref(json);
    return ok || fail_if_out_of_memory(&transaction->evaluation, error);
}

static bool read_string(const json_t *object, const char *name, penstock_text *text,
                        penstock_error *error)
{
    const json_t *value = member(object, name);
    if (value && !json_is_string(value))
        return pk_fail(error, PENSTOCK_INVALID, "\"%s\" must be a string", name);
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
        return pk_fail_plainly(error, PENSTOCK_NO_MEMORY);
    return ok || pk_fail(error, PENSTOCK_INVALID,
                         "\"headers\" must be an object of up to 1000 strings, or arrays of them");
}

bool api_read_request(struct text body, penstock_transaction *transaction, penstock_error *error)
{
    penstock_request request = {.method = text_to_public(TEXT("GET")),
                                .target = text_to_public(TEXT("/")),
                                .peer_text = text_to_public(TEXT("127.0.0.1")),
                                .forwarding = PENSTOCK_FORWARDING_REQUEST};
    public_header_array headers = {0};
    struct address peer;
    struct variables variables;
    json_t *json = parse_body(body, error);
    bool ok = json && has_only(json, "the body", "method, host, path, ip, headers, vars", error) &&
              read_variables(member(json, "vars"), &variables, error) &&
              read_string(json, "method", &request.method, error) &&
              read_string(json, "host", &request.host, error) &&
              read_string(json, "path", &request.target, error) &&
              read_string(json, "ip", &request.peer_text, error) &&
              read_headers(member(json, "headers"), &headers, error) &&
              (address_parse(text_from_public(request.peer_text), &peer) ||
               pk_fail(error, PENSTOCK_INVALID, "\"ip\" must be an address"));
    if (ok) {
        request.headers = headers.items;
        request.header_count = headers.count;
        request.find_variable = named_values_find;
        request.context = &variables.list;
        evaluation_begin(&transaction->evaluation, PENSTOCK_PEEK, false);
        transaction_add_request(transaction, &request);
    }
    array_free(&headers);
    json_decref(json);
    return ok || fail_if_out_of_memory(&transaction->evaluation, error);
}
