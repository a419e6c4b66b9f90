/* Prints one key's decision under every rule, on a clock of its own that keeps the store's contents
 * from ever expiring. With "fill", it first makes the takes that a release's fixtures hold.
 *
 *     fixture RULES.yaml STORE [fill] */
#include <inttypes.h>
#include <stdio.h>

#include "rules/evaluation.h"
#include "rules/key.h"
#include "rules/limiters.h"
#include "rules/load.h"
#include "rules/stores.h"

static int64_t now_ns = 1798156800 * PENSTOCK_SECOND;

static int64_t read_now(__attribute__((unused)) void *unused)
{
    return now_ns;
}

static void evaluate(struct evaluation *evaluation, const struct ruleset *ruleset,
                     const struct rule *rule, penstock_operation operation)
{
    struct text parts[KEY_PARTS_MAX];
    for (size_t i = 0; i < KEY_PARTS_MAX; i++)
        parts[i] = TEXT("192.0.2.1");
    evaluation_begin(evaluation, operation, false);
    const struct limit_set *limit_set = key_from_parts(
        ruleset, rule, (struct texts){parts, rule->key_parts}, &evaluation->keys, NULL);
    evaluation_add(evaluation, rule, limit_set, 0);
    evaluation_step(evaluation);
}

int main(int argc, char **argv)
{
    penstock_error error = {.message = "usage: fixture RULES.yaml STORE [fill]"};
    struct evaluation evaluation = {0};
    struct ruleset *ruleset =
        argc > 2 ? ruleset_load(&(struct ruleset_source){.path = argv[1]}, &error) : NULL;
    penstock_store *store = ruleset ? store_open(argv[2], STORE_FOR_COMMAND, &error) : NULL;
    if (!store ||
        !ruleset_open(ruleset, (penstock_options){.store = store, .clock = read_now}, &error)) {
        fprintf(stderr, "%s\n", error.message);
        return 2;
    }
    for (int round = 0; round < 20; round++, now_ns += 200 * PENSTOCK_SECOND)
        for (size_t r = 0; argc > 3 && r < ruleset->rule_count; r++)
            evaluate(&evaluation, ruleset, &ruleset->rules[r], PENSTOCK_TAKE);
    for (size_t r = 0; r < ruleset->rule_count; r++) {
        evaluate(&evaluation, ruleset, &ruleset->rules[r], PENSTOCK_PEEK);
        const struct matched_rule *matched = &evaluation.matched_rules.items[0];
        for (size_t i = 0; i < matched->limit_set->count; i++) {
            const penstock_decision *result = &matched_results(&evaluation, matched)[i];
            printf("%s %s: %" PRIu64 " left, more in %" PRId64 " ms, full in %" PRId64 " ms\n",
                   matched->limit_set->limits[i].policy.bytes, verdict_name(result->verdict),
                   result->remaining, result->next_ns / PENSTOCK_MILLISECOND,
                   result->reset_ns / PENSTOCK_MILLISECOND);
        }
    }
    evaluation_free(&evaluation);
    ruleset_free(ruleset);
    penstock_store_close(store);
    return 0;
}
