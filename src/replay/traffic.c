#include "replay/traffic.h"

#include <stdlib.h>

#include "base/error.h"
#include "base/numbers.h"
#include "replay/input/format.h"
#include "replay/input/parser.h"
#include "rules/request/request.h"

/* Counts a request. Both names must last. */
static inline void origins_add(struct origins *origins, const char *format, const char *field)
{
    size_t i = origins->latest;
    if (i < origins->list.count && origins->list.items[i].format == format &&
        origins->list.items[i].field == field) {
        origins->list.items[i].requests++;
        return;
    }
    i = 0;
    while (i < origins->list.count && (strcmp(origins->list.items[i].format, format) != 0 ||
                                       strcmp(origins->list.items[i].field, field) != 0))
        i++;
    if (i == origins->list.count)
        array_add(&origins->list, (struct origin){format, field, 0});
    if (i == origins->list.count)
        return;
    origins->list.items[i].requests++;
    origins->latest = i;
}

/* Whether the request with this index belongs to the sample. */
static inline bool origins_want_sample(size_t index)
{
    return index < 200 || index % 2003 == 0;
}

static void origins_add_sample(struct origins *origins, struct text line, struct text client)
{
    struct address address;
    origins->sampled++;
    if (address_parse(text_cut(&client, '/'), &address) && !address_is_private(&address))
        return;
    origins->private_clients++;
    buffer_clear(&origins->scratch);
    origins->public_elsewhere += find_public_address(
        origins->public_field.size ? &origins->scratch : &origins->public_field, line);
}

const struct buffer *origins_better_field(const struct origins *origins)
{
    bool is_better = origins->public_field.size &&
                     origins->private_clients * 10 >= origins->sampled * 9 &&
                     origins->public_elsewhere * 4 >= origins->private_clients;
    return is_better ? &origins->public_field : NULL;
}

static struct text client_header_of(const struct traffic *traffic)
{
    return traffic->ruleset ? traffic->ruleset->client_header : TEXT("");
}

/* Describes the request as the server would have seen it. The logged client is the proxy's peer,
 * which the server sees as the last hop of X-Forwarded-For. So forwarding headers count only if
 * that client is trusted. A client that is not an address is known by its text. */
static struct request request_for(const struct traffic *traffic, const struct entry *entry)
{
    struct header forwarded = {TEXT("X-Forwarded-For"), entry->forwarded_for};
    struct request hop = {.headers = entry->headers.items, .header_count = entry->headers.count};
    struct text header = client_header_of(traffic);
    if (!request_lists_hops(&hop, header)) {
        hop =
            (struct request){.headers = &forwarded, .header_count = entry->forwarded_for.size > 0};
        header = forwarded.name;
    }
    bool is_address = address_parse(entry->client, &hop.client);
    if (hop.header_count && (is_address || !entry->client.size)) {
        if (!is_address || networks_contain(&traffic->trusted, &hop.client))
            request_follow_hops(&hop, &traffic->trusted, header);
        is_address =
            is_address || memcmp(&hop.client, &(struct address){0}, sizeof hop.client) != 0;
    }
    return (struct request){.method = entry->method,
                            .host = entry->host,
                            .target = entry->target,
                            .client = hop.client,
                            .client_name = is_address           ? TEXT("")
                                           : entry->client.size ? entry->client
                                                                : entry->forwarded_for};
}

/* The name of the field that gave the request's client. */
static const char *client_field_of(const struct traffic *traffic, const struct entry *entry,
                                   const struct request *request)
{
    struct address logged;
    struct request headers = {.headers = entry->headers.items,
                              .header_count = entry->headers.count};
    if (entry->client.size && (!address_parse(entry->client, &logged) ||
                               memcmp(&logged, &request->client, sizeof logged) == 0))
        return entry->client_field;
    return request_lists_hops(&headers, client_header_of(traffic)) ? "the rules' client_header"
                                                                   : entry->forwarded_field;
}

static uint32_t client_of(struct traffic *traffic, const struct entry *entry)
{
    /* Only IPv6 addresses need normalizing, so text without a colon is already the key. */
    if (!entry->forwarded_for.size && !client_header_of(traffic).size &&
        !text_has(entry->client, ':')) {
        origins_add(&traffic->origins, entry->format, entry->client_field);
        return string_table_add_prefetched(&traffic->clients, entry->client,
                                           &traffic->expected_client);
    }
    struct request request = request_for(traffic, entry);
    struct address_text key =
        address_key(&request.client, traffic->ruleset ? traffic->ruleset->ipv6_prefix : 0);
    origins_add(&traffic->origins, entry->format, client_field_of(traffic, entry, &request));
    return string_table_add(&traffic->clients,
                            request.client_name.size ? request.client_name : text_of(key.text));
}

static uint32_t path_of(struct traffic *traffic, const struct entry *entry)
{
    struct text path = {entry->target.bytes,
                        min_u64(text_find(entry->target, '?'), PATH_MAX_BYTES)};
    if (!traffic->keeps_paths || !path.size)
        return NO_PATH;
    return traffic->paths.count < PATHS_MAX ? string_table_add(&traffic->paths, path)
                                            : string_table_find(&traffic->paths, path);
}

static void match_rules(struct traffic *traffic, struct entry *entry)
{
    struct request request = request_for(traffic, entry);
    struct header *headers = entry->headers.items;
    missing_fields_add(&traffic->missing, entry);
    /* Drop the headers that are logged as not sent. */
    for (size_t i = 0; i < entry->headers.count; i++)
        if (headers[i].value.bytes)
            headers[request.header_count++] = headers[i];
    request.headers = headers;
    traffic->evaluation.left_out = &traffic->missing.skipped_rules;
    evaluation_begin(&traffic->evaluation, PENSTOCK_TAKE, true);
    evaluation_add_request(&traffic->evaluation, traffic->ruleset, &request);
}

/* Adds the evaluation's matched rules to traffic->scratch. False without memory. */
static bool encode_matches(struct traffic *traffic, struct text client)
{
    const struct evaluation *evaluation = &traffic->evaluation;
    for (size_t i = 0; !evaluation->forbidden && i < evaluation->matched_rules.count; i++) {
        const struct matched_rule *matched = &evaluation->matched_rules.items[i];
        struct text key = matched_key(evaluation, matched);
        bool is_client = text_equal(key, client);
        struct logged_match match = {(uint16_t)(matched->rule - traffic->ruleset->rules),
                                     (uint16_t)(matched->plan - matched->rule->plans),
                                     is_client ? KEY_IS_CLIENT
                                               : string_table_add(&traffic->keys, key),
                                     matched->cost,
                                     matched->billing_day,
                                     matched->own_limit};
        if (!is_client && match.key == NO_STRING)
            return false;
        buffer_add(&traffic->scratch, (struct text){(const char *)&match, sizeof match});
    }
    return !evaluation_lacks_memory(evaluation);
}

static uint16_t index_plus_1(const struct traffic *traffic, const struct rule *rule)
{
    return rule ? (uint16_t)(rule - traffic->ruleset->rules + 1) : 0;
}

static void add_end(struct traffic *traffic, const struct entry *entry,
                    struct request_details *details)
{
    details->status = entry->status;
    details->duration_ms =
        (uint32_t)min_u64((uint64_t)entry->duration_ns / PENSTOCK_MILLISECOND, UINT32_MAX);
    traffic->without_status += !(entry->fields & HAS_STATUS);
    traffic->without_duration += !(entry->fields & HAS_DURATION);
}

/* Returns the number of the request's details, or NO_STRING without memory. */
static uint32_t add_details(struct traffic *traffic, struct entry *entry, uint32_t client)
{
    struct request_details details = {.cost = entry->cost, .path = path_of(traffic, entry)};
    struct text bytes = {(const char *)&details, sizeof details};
    if (traffic->keeps_ends)
        add_end(traffic, entry, &details);
    if (traffic->ruleset) {
        const struct evaluation *evaluation = &traffic->evaluation;
        match_rules(traffic, entry);
        details.forbidden_by =
            index_plus_1(traffic, evaluation->forbidden ? evaluation->forbidding_rule : NULL);
        details.lacks_customer = index_plus_1(traffic, evaluation->lacks_customer);
        buffer_clear(&traffic->scratch);
        buffer_add(&traffic->scratch, bytes);
        if (!encode_matches(traffic, string_table_text(&traffic->clients, client)) ||
            traffic->scratch.failed)
            return NO_STRING;
        bytes = buffer_text(&traffic->scratch);
    }
    if (!traffic->details.count ||
        !text_equal(bytes, string_table_text(&traffic->details, traffic->latest_details)))
        traffic->latest_details = string_table_add(&traffic->details, bytes);
    return traffic->latest_details;
}

bool traffic_add(struct traffic *traffic, struct entry *entry, struct text line)
{
    if (traffic->ruleset && !traffic->missing.rules &&
        !missing_fields_init(&traffic->missing, traffic->ruleset))
        return false;
    uint32_t client = client_of(traffic, entry);
    uint32_t details = client == NO_STRING ? NO_STRING : add_details(traffic, entry, client);
    if (details == NO_STRING)
        return false;
    if (origins_want_sample(traffic->requests.count) && entry->format != trace_format &&
        !traffic->options->fields.of[ROLE_CLIENT].name)
        origins_add_sample(&traffic->origins, line, string_table_text(&traffic->clients, client));
    /* A duration may have been taken off a time in whole seconds. */
    traffic->has_subsecond_times |=
        entry->time_ns % PENSTOCK_SECOND != 0 &&
        (!traffic->keeps_ends ||
         (entry->time_ns % PENSTOCK_SECOND + entry->duration_ns) % PENSTOCK_SECOND != 0);
    array_add(&traffic->requests, (struct logged_request){entry->time_ns, client, details});
    return !traffic->requests.failed;
}

bool traffic_add_counted(struct traffic *traffic, int64_t time_ns, struct text key, uint64_t cost)
{
    struct request_details details = {.cost = cost};
    struct logged_request request = {
        time_ns, string_table_add(&traffic->clients, key),
        string_table_add(&traffic->details, (struct text){(const char *)&details, sizeof details})};
    if (request.client == NO_STRING || request.details == NO_STRING)
        return false;
    array_add(&traffic->requests, request);
    return !traffic->requests.failed;
}

/* A merge sort, because qsort is not stable. Logs are nearly in order, so it merges only the part
 * in which two sorted runs overlap, and touches little of `temporary`. */
static void merge_sort(struct logged_request *requests, size_t count,
                       struct logged_request *temporary)
{
    for (size_t width = 1; width < count; width *= 2) {
        for (size_t start = 0; start + width < count; start += 2 * width) {
            struct logged_request *left = requests + start + width - 1, *right = left + 1;
            struct logged_request *end = requests + min_u64(start + 2 * width, count);
            size_t moved = 0;
            while (right + moved < end && right[moved].time_ns < left->time_ns) {
                temporary[moved] = right[moved];
                moved++;
            }
            for (size_t left_count = width; moved;) {
                bool from_left = left_count && requests[start + left_count - 1].time_ns >
                                                   temporary[moved - 1].time_ns;
                struct logged_request *to = &requests[start + left_count + moved - 1];
                *to = from_left ? requests[start + --left_count] : temporary[--moved];
            }
        }
    }
}

bool traffic_finish(struct traffic *traffic, penstock_error *error)
{
    struct logged_request *temporary =
        malloc((traffic->requests.count / 2 + 1) * sizeof *temporary);
    if (!temporary)
        return pk_fail_plainly(error, PENSTOCK_NO_MEMORY);
    merge_sort(traffic->requests.items, traffic->requests.count, temporary);
    free(temporary);
    missing_fields_finish(&traffic->missing);
    return true;
}

void traffic_free(struct traffic *traffic)
{
    array_free(&traffic->requests);
    missing_fields_free(&traffic->missing);
    string_table_free(&traffic->clients);
    string_table_free(&traffic->details);
    string_table_free(&traffic->keys);
    string_table_free(&traffic->paths);
    evaluation_free(&traffic->evaluation);
    array_free(&traffic->origins.list);
    buffer_free(&traffic->origins.public_field);
    buffer_free(&traffic->origins.scratch);
    buffer_free(&traffic->first_skipped);
    buffer_free(&traffic->suggested_options);
    buffer_free(&traffic->scratch);
}
