#include "replay/traffic.h"

#include <stdlib.h>

#include "base/error.h"
#include "base/numbers.h"
#include "rules/forwarded.h"
#include "rules/key.h"

static struct text client_header_of(const struct traffic *traffic)
{
    return traffic->ruleset ? traffic->ruleset->client_header : TEXT("");
}

/* The logged client is the proxy's peer, which the server sees as the last hop of X-Forwarded-For.
 * So it alone decides whether the rules' client_header counts. One that is no address keeps its
 * text. */
static struct request request_for(const struct traffic *traffic, const struct entry *entry)
{
    struct header forwarded = {TEXT("X-Forwarded-For"), entry->forwarded_for};
    struct request hop = {.headers = (const void *)entry->headers.bytes,
                          .header_count = entry->headers.size / sizeof(struct header)};
    struct text header = client_header_of(traffic);
    if (!request_lists_hops(&hop, header)) {
        hop =
            (struct request){.headers = &forwarded, .header_count = entry->forwarded_for.size > 0};
        header = forwarded.name;
    }
    bool is_address = address_parse(entry->client, &hop.client);
    if (hop.header_count && (is_address || !entry->client.size)) {
        if (!is_address || networks_hold(&traffic->trusted, &hop.client))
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

static uint32_t client_of(struct traffic *traffic, const struct entry *entry)
{
    /* IPv4 has one spelling, so text without a colon is its own key. */
    if (!entry->forwarded_for.size && !client_header_of(traffic).size &&
        text_find(entry->client, ':') == entry->client.size)
        return string_table_add(&traffic->clients, entry->client);
    struct request request = request_for(traffic, entry);
    struct address_text key =
        address_key(&request.client, traffic->ruleset ? traffic->ruleset->ipv6_prefix : 0);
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
    struct header *headers = (void *)entry->headers.bytes;
    traffic_note_fields(traffic, entry);
    for (size_t i = 0; i < entry->headers.size / sizeof *headers; i++)
        if (headers[i].value.bytes)
            headers[request.header_count++] = headers[i];
    request.headers = headers;
    traffic->evaluation.left_out = &traffic->lacking;
    evaluation_begin(&traffic->evaluation, PENSTOCK_TAKE, true);
    evaluation_add_request(&traffic->evaluation, traffic->ruleset, &request);
}

static bool add_matched_rules(struct traffic *traffic, struct text client)
{
    const struct evaluation *evaluation = &traffic->evaluation;
    for (size_t i = 0; !evaluation->forbidden && i < evaluation->matched_rules.count; i++) {
        const struct matched_rule *matched = &evaluation->matched_rules.items[i];
        struct text key = matched_key(evaluation, matched);
        bool is_client = text_equal(key, client);
        struct kind_claim kept = {(uint16_t)(matched->rule - traffic->ruleset->rules),
                                  (uint16_t)(matched->limit_set - matched->rule->limit_sets),
                                  is_client ? CLIENTS_KEY : string_table_add(&traffic->keys, key)};
        if (!is_client && kept.key == NO_STRING)
            return false;
        buffer_add(&traffic->scratch, (struct text){(const char *)&kept, sizeof kept});
    }
    return evaluation->status == PENSTOCK_OK && !evaluation->matched_rules.failed &&
           !evaluation->keys.failed;
}

static uint32_t kind_for(struct traffic *traffic, struct entry *entry, uint32_t client)
{
    struct kind kind = {.cost = entry->cost, .path = path_of(traffic, entry)};
    struct text bytes = {(const char *)&kind, sizeof kind};
    if (traffic->ruleset) {
        match_rules(traffic, entry);
        if (traffic->evaluation.forbidden)
            kind.forbidden_by =
                (uint32_t)(traffic->evaluation.forbidding_rule - traffic->ruleset->rules) + 1;
        buffer_clear(&traffic->scratch);
        buffer_add(&traffic->scratch, bytes);
        if (!add_matched_rules(traffic, string_table_text(&traffic->clients, client)) ||
            traffic->scratch.failed)
            return NO_STRING;
        bytes = buffer_text(&traffic->scratch);
    }
    if (!traffic->kinds.count ||
        !text_equal(bytes, string_table_text(&traffic->kinds, traffic->last_kind)))
        traffic->last_kind = string_table_add(&traffic->kinds, bytes);
    return traffic->last_kind;
}

bool traffic_add(struct traffic *traffic, struct entry *entry)
{
    if (traffic->count == traffic->capacity) {
        size_t capacity = traffic->capacity * 2 + 4096;
        struct hit *hits = reallocarray(traffic->hits, capacity, sizeof *hits);
        if (!hits)
            return false;
        traffic->hits = hits;
        traffic->capacity = capacity;
    }
    if (traffic->ruleset && !traffic->gaps)
        traffic->gaps = calloc(traffic->ruleset->rule_count + 1, sizeof *traffic->gaps);
    struct hit hit = {entry->time_ns, client_of(traffic, entry), NO_STRING};
    if (hit.client != NO_STRING && (traffic->gaps || !traffic->ruleset))
        hit.kind = kind_for(traffic, entry, hit.client);
    traffic->has_fractions |= hit.time_ns % PENSTOCK_SECOND != 0;
    traffic->hits[traffic->count++] = hit;
    return hit.kind != NO_STRING;
}

/* A stable merge sort, which qsort is not. Logs are nearly in order, so it merges only the stretch
 * in which two sorted halves overlap, and touches little of `spare`. */
static void merge_sort(struct hit *hits, size_t count, struct hit *spare)
{
    for (size_t width = 1; width < count; width *= 2) {
        for (size_t start = 0; start + width < count; start += 2 * width) {
            struct hit *left = hits + start + width - 1, *right = left + 1;
            struct hit *end = hits + min_u64(start + 2 * width, count);
            size_t moved = 0;
            while (right + moved < end && right[moved].time_ns < left->time_ns) {
                spare[moved] = right[moved];
                moved++;
            }
            for (size_t stay = width; moved;) {
                bool from_left = stay && hits[start + stay - 1].time_ns > spare[moved - 1].time_ns;
                struct hit *to = &hits[start + stay + moved - 1];
                *to = from_left ? hits[start + --stay] : spare[--moved];
            }
        }
    }
}

bool traffic_finish(struct traffic *traffic, penstock_error *error)
{
    struct hit *spare = malloc((traffic->count / 2 + 1) * sizeof *spare);
    if (!spare)
        return !pk_fail_plainly(error, PENSTOCK_NO_MEMORY);
    merge_sort(traffic->hits, traffic->count, spare);
    free(spare);
    if (traffic->gaps)
        traffic_note_fields(traffic, NULL);
    return true;
}

void traffic_free(struct traffic *traffic)
{
    free(traffic->hits);
    free(traffic->gaps);
    string_table_free(&traffic->clients);
    string_table_free(&traffic->kinds);
    string_table_free(&traffic->keys);
    string_table_free(&traffic->paths);
    evaluation_free(&traffic->evaluation);
    buffer_free(&traffic->first_skipped);
    buffer_free(&traffic->scratch);
    buffer_free(&traffic->shape);
}
