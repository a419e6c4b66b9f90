#include "rules/engine/state.h"

const struct health_cause health_causes[] = {
    {PENSTOCK_UNAVAILABLE, "unavailable"}, {PENSTOCK_INVALID, "misconfigured"},
    {PENSTOCK_DAMAGED, "damaged"},         {PENSTOCK_FULL, "full"},
    {PENSTOCK_WRONG_CLOCK, "wrong_clock"},
};

void health_read(const penstock_rules *rules, struct health_report *report)
{
    penstock_error problems[PENSTOCK_PROBLEMS_MAX + 1];
    report->count = penstock_store_problems(penstock_rules_store(rules), problems);
    if (rules->storage.fallback_cause.status != PENSTOCK_OK)
        problems[report->count++] = rules->storage.fallback_cause;
    for (size_t cause = 0; cause < HEALTH_CAUSES; cause++) {
        report->problems[cause].status = PENSTOCK_OK;
        for (size_t i = 0; i < report->count; i++)
            if (problems[i].status == health_causes[cause].status)
                report->problems[cause] = problems[i];
    }
}

/* Two messages that differ only in their figures tell of the same problem. */
static uint64_t hash_of_words(const char *message)
{
    char words[sizeof(penstock_error)];
    size_t size = 0;
    for (; *message; message++)
        if (*message < '0' || *message > '9')
            words[size++] = *message;
    return siphash((struct hash_key){0}, words, size) | 1;
}

void health_log_changes(penstock_rules *rules)
{
    struct health_log *state = &rules->health_log;
    const struct rules_log *log = &rules->log;
    struct health_report report;
    bool one_ended = false;
    health_read(rules, &report);
    for (size_t cause = 0; cause < HEALTH_CAUSES; cause++) {
        const penstock_error *problem = &report.problems[cause];
        const char *name = health_causes[cause].name;
        uint64_t logged = state->logged[cause];
        uint64_t hash = problem->status == PENSTOCK_OK ? 0 : hash_of_words(problem->message);
        /* A cause whose message goes back and forth has each logged once a minute. */
        struct text topic = {(const char *)&hash, sizeof hash};
        bool is_news = hash && hash != logged && (rules_log_may_warn(log, topic) || !logged);
        if (is_news)
            rules_log(log, PENSTOCK_LOG_ERROR, "store degraded: %s (cause=%s)", problem->message,
                      name);
        if (logged && !hash && report.count)
            rules_log(log, PENSTOCK_LOG_NOTICE, "store problem ended, others remain (cause=%s)",
                      name);
        one_ended = one_ended || (logged && !hash);
        if (is_news || !hash)
            state->logged[cause] = hash;
    }
    if (one_ended && !report.count)
        rules_log(log, PENSTOCK_LOG_NOTICE, "store recovered");
}
