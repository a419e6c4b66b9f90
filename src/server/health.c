#include "server/health.h"

#include "server/http.h"
#include "server/log.h"

const struct health_cause health_causes[] = {
    {PENSTOCK_UNAVAILABLE, "unavailable"}, {PENSTOCK_INVALID, "misconfigured"},
    {PENSTOCK_DAMAGED, "damaged"},         {PENSTOCK_FULL, "full"},
    {PENSTOCK_WRONG_CLOCK, "wrong_clock"},
};

void health_read(penstock_store *store, struct health_report *report)
{
    penstock_error problems[PENSTOCK_PROBLEMS_MAX];
    report->count = penstock_store_problems(store, problems);
    for (size_t cause = 0; cause < HEALTH_CAUSES; cause++) {
        report->problems[cause].status = PENSTOCK_OK;
        for (size_t i = 0; i < report->count; i++)
            if (problems[i].status == health_causes[cause].status)
                report->problems[cause] = problems[i];
    }
}

void health_write_json(struct buffer *out, const struct health_report *report)
{
    struct buffer detail = {0};
    json_t *causes = report->count ? json_array() : NULL;
    for (size_t cause = 0; cause < HEALTH_CAUSES; cause++) {
        if (report->problems[cause].status == PENSTOCK_OK)
            continue;
        buffer_add(&detail, detail.size ? TEXT(". Also, ") : TEXT(""));
        buffer_add_printable(&detail, text_of(report->problems[cause].message));
        json_array_append_new(causes, json_string(health_causes[cause].name));
    }
    http_add_json(out,
                  json_pack("{ss so* ss*}", "status", report->count ? "degraded" : "ok", "causes",
                            causes, "detail", report->count ? buffer_string(&detail) : NULL));
    out->failed |= detail.failed;
    buffer_free(&detail);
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

void health_log_changes(struct health_log *log, const struct server *server)
{
    struct health_report report;
    health_read(server->store, &report);
    bool one_ended = false;
    for (size_t cause = 0; cause < HEALTH_CAUSES; cause++) {
        const penstock_error *problem = &report.problems[cause];
        uint64_t logged = log->logged[cause];
        uint64_t hash = problem->status == PENSTOCK_OK ? 0 : hash_of_words(problem->message);
        /* A cause whose message goes back and forth has each logged once a minute. */
        bool is_news = hash && hash != logged &&
                       (penstock_allow(server->log_hints, &hash, sizeof hash) || !logged);
        if (is_news)
            log_line("store degraded: %s (cause=%s)", problem->message, health_causes[cause].name);
        if (logged && !hash && report.count)
            log_line("store problem ended, others remain (cause=%s)", health_causes[cause].name);
        one_ended = one_ended || (logged && !hash);
        if (is_news || !hash)
            log->logged[cause] = hash;
    }
    if (one_ended && !report.count)
        log_line("store recovered");
}
