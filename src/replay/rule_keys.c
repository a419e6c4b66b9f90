#include "replay/report.h"

#include <inttypes.h>
#include <stdlib.h>

#include "fleet/fleet.h"
#include "rules/request/request.h"

enum {
    KEYS_SHOWN = 5
};

static bool may_be_secret(const struct value_source *part)
{
    return part->kind != SOURCE_IP && part->kind != SOURCE_NETWORK && part->kind != SOURCE_HOST &&
           part->kind != SOURCE_PATH && part->kind != SOURCE_GLOBAL;
}

/* The fingerprint is the same in every replay, so that two can be compared. It is short, so that it
 * cannot confirm a guess at a strong key. */
json_t *rule_key_name(const struct ruleset *ruleset, const struct rule *rule, struct text key)
{
    struct buffer name = {0};
    struct short_text public = key_public_name(ruleset, rule, key);
    if (public.size && rule->key_parts)
        buffer_add_printable(&name, short_text(&public));
    else if (!rule_has_part_that(rule, may_be_secret))
        key_describe(rule, key, &name);
    else
        buffer_printf(&name, "fingerprint %08" PRIx32,
                      (uint32_t)siphash((struct hash_key){0}, key.bytes, key.size));
    json_t *string = json_string(buffer_string(&name));
    buffer_free(&name);
    return string;
}

struct key_counts {
    uint32_t key, first_client;
    uint64_t requests, denied;
};

/* The most refused first, and one more to insert into. */
struct top_keys {
    struct key_counts keys[KEYS_SHOWN + 1];
    size_t count;
};

static int compare_refusals(const void *a, const void *b)
{
    return (*(const uint64_t *)a > *(const uint64_t *)b) -
           (*(const uint64_t *)a < *(const uint64_t *)b);
}

static void find_top_keys(struct top_keys *tops, const struct outcome *outcome)
{
    const uint64_t *refusals = outcome->refusals.items;
    if (outcome->refusals.count)
        qsort(outcome->refusals.items, outcome->refusals.count, sizeof *refusals, compare_refusals);
    for (size_t start = 0, end = 0; start < outcome->refusals.count; start = end) {
        while (end < outcome->refusals.count && refusals[end] == refusals[start])
            end++;
        struct top_keys *top = &tops[refusals[start] >> 32];
        size_t at = top->count;
        for (; at > 0 && top->keys[at - 1].denied < end - start; at--)
            top->keys[at] = top->keys[at - 1];
        top->keys[at] =
            (struct key_counts){.key = (uint32_t)refusals[start], .denied = end - start};
        top->count += top->count < KEYS_SHOWN;
    }
}

static void count_requests(struct top_keys *tops, const struct traffic *traffic)
{
    struct logged_match match;
    for (size_t r = 0; r < traffic->requests.count; r++) {
        const struct logged_request *request = &traffic->requests.items[r];
        for (struct text matches = matches_of(traffic, request); take_match(&matches, &match);) {
            struct top_keys *top = &tops[match.rule];
            for (struct key_counts *key = top->keys; key < top->keys + top->count; key++)
                if (key->key == key_number(traffic, match, request->client) && !key->requests++)
                    key->first_client = request->client;
        }
    }
}

json_t *most_refused_keys(const struct traffic *traffic, const struct outcome *outcome)
{
    const struct ruleset *ruleset = traffic->ruleset;
    struct top_keys *tops = calloc(ruleset->rule_count + 1, sizeof *tops);
    if (!tops)
        return NULL;
    find_top_keys(tops, outcome);
    count_requests(tops, traffic);
    json_t *list = json_array();
    struct buffer client = {0};
    for (size_t i = 0; i < ruleset->rule_count; i++) {
        const struct rule *rule = &ruleset->rules[i];
        for (const struct key_counts *key = tops[i].keys; key < tops[i].keys + tops[i].count;
             key++) {
            buffer_clear(&client);
            buffer_add_printable(&client, string_table_text(&traffic->clients, key->first_client));
            json_array_append_new(
                list, json_pack("{ss ss so sI sI ss}", "rule", rule->name, "mode",
                                rule->shadow ? "shadow" : "enforced", "key",
                                rule_key_name(ruleset, rule, key_text(traffic, key->key)),
                                "requests", (json_int_t)key->requests, "denied",
                                (json_int_t)key->denied, "first_client", buffer_string(&client)));
        }
    }
    buffer_free(&client);
    free(tops);
    return list;
}

static bool counts(const struct traffic *traffic, const struct rule *rule, unsigned status)
{
    return rule->count_on ? traffic->without_status || status_set_has(rule->count_on, status)
                          : !status_set_has(rule->refund_on, status);
}

bool traffic_of_rule(struct traffic *own, const struct traffic *traffic, const struct rule *rule)
{
    struct logged_match match;
    own->keyed_by = rule;
    own->keys_ruleset = traffic->ruleset;
    for (size_t r = 0; r < traffic->requests.count; r++) {
        const struct logged_request *request = &traffic->requests.items[r];
        struct request_details details = details_of(traffic, request);
        for (struct text matches = matches_of(traffic, request); take_match(&matches, &match);) {
            if (&traffic->ruleset->rules[match.rule] != rule || match.plan ||
                !counts(traffic, rule, details.status))
                continue;
            if (!traffic_add_counted(
                    own, request->time_ns,
                    key_text(traffic, key_number(traffic, match, request->client)),
                    (uint64_t)min_u128((uint128)details.cost * match.cost, UINT64_MAX)))
                return false;
        }
    }
    return true;
}
