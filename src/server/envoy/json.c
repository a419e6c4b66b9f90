#include "server/envoy/call.h"

#include "base/base64.h"
#include "json/fields.h"

struct reader {
    struct arena *arena;
    penstock_error *error;
};

static void *allocate(const struct reader *in, size_t size)
{
    void *memory = arena_allocate(in->arena, size);
    if (!memory)
        pk_fail_plainly(in->error, PENSTOCK_NO_MEMORY);
    return memory;
}

/* A field may be spelled as in the .proto, or in camel case. */
static json_t *field(const json_t *object, const char *name, const char *camel_name)
{
    return member(object, camel_name) ? member(object, camel_name) : member(object, name);
}

static bool read_string(const struct reader *in, const json_t *object, const char *name,
                        char **string)
{
    const json_t *value = member(object, name);
    if (value && !json_is_string(value))
        return pk_fail(in->error, PENSTOCK_INVALID, "\"%s\" must be a string", name);
    *string = allocate(in, text_in(value).size + 1);
    if (*string)
        *write_text(*string, text_in(value)) = '\0';
    return *string;
}

/* A number may be given as a string, since one of 64 bits has to be. */
static bool read_number(const struct reader *in, const json_t *value, uint64_t most,
                        uint64_t *number)
{
    *number = (uint64_t)json_integer_value(value);
    bool is_number = !value || (json_is_integer(value) ? json_integer_value(value) >= 0
                                                       : text_to_u64(text_in(value), number));
    return (is_number && *number <= most) ||
           pk_fail(in->error, PENSTOCK_INVALID, "a count is not a whole number in its range");
}

/* Makes the array of pointers for a repeated field. */
static bool read_list(const struct reader *in, const json_t *list, size_t *count, void *items)
{
    if (list && !json_is_array(list))
        return pk_fail(in->error, PENSTOCK_INVALID,
                       "\"descriptors\" and \"entries\" must be arrays");
    *count = json_array_size(list);
    void *array = allocate(in, *count * sizeof(void *));
    memcpy(items, &array, sizeof array);
    return array;
}

static bool read_entry(const struct reader *in, json_t *json, envoy_entry **entry)
{
    *entry = allocate(in, sizeof **entry);
    return *entry && has_only(json, "an entry", "key, value", in->error) &&
           read_string(in, json, "key", &(*entry)->key) &&
           read_string(in, json, "value", &(*entry)->value);
}

static bool read_limit(const struct reader *in, json_t *json, envoy_limit **limit)
{
    const json_t *given = member(json, "unit");
    uint64_t count, unit = 0;
    while (unit < ENVOY_UNITS && !text_equal(text_in(given), text_of(envoy_unit_names[unit])) &&
           !(json_is_integer(given) && json_integer_value(given) == (json_int_t)unit))
        unit++;
    *limit = allocate(in, sizeof **limit);
    if (!*limit ||
        !has_only(json, "a limit", "requestsPerUnit, requests_per_unit, unit", in->error) ||
        !read_number(in, field(json, "requests_per_unit", "requestsPerUnit"), UINT32_MAX, &count))
        return false;
    **limit = (envoy_limit){.requests_per_unit = (uint32_t)count, .unit = (envoy_unit)unit};
    return true;
}

static bool read_descriptor(const struct reader *in, json_t *json, envoy_descriptor *descriptor)
{
    const json_t *entries = member(json, "entries"),
                 *hits = field(json, "hits_addend", "hitsAddend");
    const json_t *is_negative = field(json, "is_negative_hits", "isNegativeHits");
    *descriptor = (envoy_descriptor){.is_negative_hits = json_is_true(is_negative)};
    bool ok =
        has_only(json, "a descriptor",
                 "entries, limit, hitsAddend, hits_addend, isNegativeHits, is_negative_hits",
                 in->error) &&
        (!is_negative || json_is_boolean(is_negative) ||
         pk_fail(in->error, PENSTOCK_INVALID, "\"isNegativeHits\" is true or false")) &&
        (!member(json, "limit") || read_limit(in, member(json, "limit"), &descriptor->limit)) &&
        read_list(in, entries, &descriptor->n_entries, &descriptor->entries);
    for (size_t i = 0; ok && i < descriptor->n_entries; i++)
        ok = read_entry(in, json_array_get(entries, i), &descriptor->entries[i]);
    if (!ok || !hits)
        return ok;
    descriptor->hits_addend = allocate(in, sizeof *descriptor->hits_addend);
    return descriptor->hits_addend &&
           read_number(in, hits, UINT64_MAX, &descriptor->hits_addend->value);
}

bool envoy_read_json(struct envoy_call *call, struct text body, penstock_error *error)
{
    const struct reader in = {&call->arena, error};
    json_t *json = parse_body(body, error), *descriptors = member(json, "descriptors");
    envoy_request *request = json ? allocate(&in, sizeof *request) : NULL;
    uint64_t hits = 0;
    bool ok = request &&
              has_only(json, "the body", "domain, descriptors, hitsAddend, hits_addend", error) &&
              read_string(&in, json, "domain", &request->domain) &&
              read_number(&in, field(json, "hits_addend", "hitsAddend"), UINT32_MAX, &hits) &&
              read_list(&in, descriptors, &request->n_descriptors, &request->descriptors);
    for (size_t i = 0; ok && i < request->n_descriptors; i++) {
        request->descriptors[i] = allocate(&in, sizeof(envoy_descriptor));
        ok = request->descriptors[i] &&
             read_descriptor(&in, json_array_get(descriptors, i), request->descriptors[i]);
    }
    if (ok)
        request->hits_addend = (uint32_t)hits;
    call->request = request;
    json_decref(json);
    return ok;
}

/* As protobuf does, these leave out a member that has its default. */

static json_t *unless_zero(uint32_t number)
{
    return number ? json_integer(number) : NULL;
}

static const char *code_name(Envoy__Service__Ratelimit__V3__Code code)
{
    return code == ENVOY(CODE__OK) ? "OK" : "OVER_LIMIT";
}

static json_t *status_json(const envoy_status *status)
{
    const envoy_limit *limit = status->current_limit;
    if (!limit)
        return json_pack("{ss so*}", "code", code_name(status->code), "limitRemaining",
                         unless_zero(status->limit_remaining));
    return json_pack("{ss s{so* ss* ss*} so* so}", "code", code_name(status->code), "currentLimit",
                     "requestsPerUnit", unless_zero(limit->requests_per_unit), "unit",
                     limit->unit ? envoy_unit_names[limit->unit] : NULL, "name",
                     *limit->name ? limit->name : NULL, "limitRemaining",
                     unless_zero(status->limit_remaining), "durationUntilReset",
                     json_sprintf("%llds", (long long)status->duration_until_reset->seconds));
}

/* NOLINTBEGIN(misc-no-recursion): the depth of the file that it came from is bounded. */

static json_t *struct_json(const envoy_struct *map);

static json_t *value_json(const envoy_value *value)
{
    if (value->kind_case == ENVOY(VALUE__KIND_STRING_VALUE))
        return json_string(value->string_value);
    if (value->kind_case == ENVOY(VALUE__KIND_NUMBER_VALUE))
        return json_real(value->number_value);
    if (value->kind_case == ENVOY(VALUE__KIND_BOOL_VALUE))
        return json_boolean(value->bool_value);
    if (value->kind_case == ENVOY(VALUE__KIND_STRUCT_VALUE))
        return struct_json(value->struct_value);
    if (value->kind_case != ENVOY(VALUE__KIND_LIST_VALUE))
        return json_null();
    json_t *list = json_array();
    for (size_t i = 0; i < value->list_value->n_values; i++)
        add_item(&list, value_json(value->list_value->values[i]));
    return list;
}

static json_t *struct_json(const envoy_struct *map)
{
    json_t *object = map ? json_object() : NULL;
    for (size_t i = 0; object && i < map->n_fields; i++) {
        const envoy_field *each = map->fields[i];
        if (json_object_set_new(object, each->key, value_json(each->value)) != 0) {
            json_decref(object);
            return NULL;
        }
    }
    return object;
}

/* NOLINTEND(misc-no-recursion) */

json_t *envoy_response_json(const envoy_response *response)
{
    json_t *statuses = json_array(),
           *headers = response->n_response_headers_to_add ? json_array() : NULL;
    struct buffer body = {0};
    for (size_t i = 0; i < response->n_statuses; i++)
        add_item(&statuses, status_json(response->statuses[i]));
    for (size_t i = 0; i < response->n_response_headers_to_add; i++)
        add_item(&headers, json_pack("{ss ss}", "key", response->response_headers_to_add[i]->key,
                                     "value", response->response_headers_to_add[i]->value));
    base64_encoded(&body,
                   (struct text){(const char *)response->raw_body.data, response->raw_body.len});
    json_t *json =
        json_pack("{ss so so* ss* so*}", "overallCode", code_name(response->overall_code),
                  "statuses", statuses, "responseHeadersToAdd", headers, "rawBody",
                  body.size ? buffer_string(&body) : NULL, "dynamicMetadata",
                  struct_json(response->dynamic_metadata));
    buffer_free(&body);
    return json;
}
