#include <stdlib.h>

#include "base/error.h"
#include "server/state.h"

void edition_free(struct edition *edition)
{
    ruleset_free(edition->ruleset);
    free(edition);
}

static struct rule_counts **ledger_entries(const struct ledger *ledger)
{
    return (void *)ledger->counts.bytes;
}

static struct rule_counts *counts_for(struct ledger *ledger, const char *name, size_t workers)
{
    uint32_t number = string_table_find(&ledger->names, text_of(name));
    if (number != NO_STRING)
        return ledger_entries(ledger)[number];
    struct rule_counts *counts =
        aligned_alloc(_Alignof(struct rule_counts), workers * sizeof *counts);
    if (!counts || !buffer_reserve(&ledger->counts, sizeof(struct rule_counts *)) ||
        string_table_add(&ledger->names, text_of(name)) == NO_STRING) {
        free(counts);
        return NULL;
    }
    memset(counts, 0, workers * sizeof *counts);
    ledger_entries(ledger)[ledger->names.count - 1] = counts;
    ledger->counts.size += sizeof(struct rule_counts *);
    return counts;
}

struct edition *edition_open(const struct server *server, struct ledger *ledger,
                             struct ruleset *ruleset, penstock_error *error)
{
    struct edition *edition =
        calloc(1, sizeof *edition + ruleset->rule_count * sizeof(struct rule_counts *));
    bool ok = edition;
    for (size_t i = 0; ok && i < ruleset->rule_count; i++) {
        edition->counts[i] = counts_for(ledger, ruleset->rules[i].name, server->worker_count);
        ok = edition->counts[i];
    }
    if (!ok)
        pk_fail_plainly(error, PENSTOCK_NO_MEMORY);
    if (!ok || !ruleset_open(ruleset, (penstock_options){.store = server->store}, error)) {
        ruleset_free(ruleset);
        free(edition);
        return NULL;
    }
    edition->ruleset = ruleset;
    return edition_hold(edition);
}

void ledger_free(struct ledger *ledger)
{
    for (uint32_t i = 0; i < ledger->names.count; i++)
        free(ledger_entries(ledger)[i]);
    string_table_free(&ledger->names);
    buffer_free(&ledger->counts);
}
