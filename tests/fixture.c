/* Prints how one key stands under every rule, on a clock of its own that keeps the store's contents
 * from ever expiring. With "fill", it first makes the takes that a release's fixtures hold.
 *
 *     fixture RULES.yaml STORE [fill] */
#include <inttypes.h>

#include "rules/judgement.h"
#include "rules/key.h"
#include "rules/stores.h"

static int64_t now_ns = 1798156800 * PENSTOCK_SECOND;

static int64_t read_now(__attribute__((unused)) void *unused)
{
    return now_ns;
}

static void judge(struct judgement *judgement, const struct rules *rules, const struct rule *rule,
                  penstock_operation operation)
{
    struct text parts[KEY_PARTS_MAX];
    for (size_t i = 0; i < KEY_PARTS_MAX; i++)
        parts[i] = TEXT("192.0.2.1");
    judgement_begin(judgement, operation, false);
    const struct allowance *allowance =
        key_from_parts(rules, rule, (struct texts){parts, rule->key_parts}, &judgement->keys, NULL);
    judgement_add(judgement,
                  (struct claim){.rule = rule, .allowance = allowance, .cost = rule->cost});
    judgement_step(judgement);
}

int main(int argc, char **argv)
{
    penstock_error error = {.message = "usage: fixture RULES.yaml STORE [fill]"};
    struct judgement judgement = {0};
    struct rules *rules = argc > 2 ? rules_load(argv[1], &error) : NULL;
    penstock_store *store = rules ? store_open(argv[2], STORE_FOR_COMMAND, &error) : NULL;
    if (!store ||
        !rules_open(rules, (penstock_options){.store = store, .clock = read_now}, &error)) {
        fprintf(stderr, "%s\n", error.message);
        return 2;
    }
    for (int round = 0; round < 20; round++, now_ns += 200 * PENSTOCK_SECOND)
        for (size_t r = 0; argc > 3 && r < rules->count; r++)
            judge(&judgement, rules, &rules->items[r], PENSTOCK_TAKE);
    for (size_t r = 0; r < rules->count; r++) {
        judge(&judgement, rules, &rules->items[r], PENSTOCK_PEEK);
        const struct claim *claim = judgement_claim(&judgement, 0);
        for (size_t i = 0; i < claim->allowance->count; i++) {
            const penstock_decision *result = &claim_results(&judgement, claim)[i];
            printf("%s %s: %" PRIu64 " left, more in %" PRId64 " ms, full in %" PRId64 " ms\n",
                   claim->allowance->limits[i].policy, verdict_name(result->verdict),
                   result->remaining, result->next_ns / PENSTOCK_MILLISECOND,
                   result->reset_ns / PENSTOCK_MILLISECOND);
        }
    }
    judgement_free(&judgement);
    rules_free(rules);
    penstock_store_close(store);
    return 0;
}
