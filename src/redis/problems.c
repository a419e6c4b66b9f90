#include "redis/config.h"

#include "base/clock.h"
#include "base/error.h"
#include "core/store.h"

enum {
    REPORT_INTERVAL_NS = 100000000
};

/* A report lasts long enough to cover the failures after it that are not reported. */
#define REPORT_LASTS_NS (HEALTH_QUIET_NS + REPORT_INTERVAL_NS)

static bool is_report_due(uint64_t *due_ns)
{
    uint64_t now_ns = clock_ns();
    if (now_ns < *due_ns)
        return false;
    *due_ns = now_ns + REPORT_INTERVAL_NS;
    return true;
}

void pk_report_degraded(struct problem_reporter *reporter, const struct host *host,
                        const char *cause)
{
    if (!is_report_due(&reporter->degraded_due_ns))
        return;
    if (*host->name)
        pk_health_note(reporter->store, PENSTOCK_UNAVAILABLE, REPORT_LASTS_NS, "Redis at %s: %s",
                       pk_host_text(host).text, cause);
    else
        pk_health_note(reporter->store, PENSTOCK_UNAVAILABLE, REPORT_LASTS_NS,
                       "%s did not answer in time with Redis's address",
                       reporter->config->topology == SENTINEL ? "Sentinel" : "the cluster");
}

void pk_report_lost_call(struct problem_reporter *reporter, const penstock_error *error)
{
    if (is_report_due(&reporter->degraded_due_ns))
        pk_health_note(reporter->store, PENSTOCK_UNAVAILABLE, REPORT_LASTS_NS, "%s",
                       error->message);
}

void pk_report_damage(struct problem_reporter *reporter, const struct host *host, const char *key)
{
    if (!is_report_due(&reporter->damage_due_ns))
        return;
    if (key)
        pk_health_note(reporter->store, PENSTOCK_DAMAGED, REPORT_LASTS_NS,
                       "Redis at %s: the key %s holds data that Penstock did not write; delete it, "
                       "or reset that client",
                       pk_host_text(host).text, pk_quote(key).text);
    else
        pk_health_note(reporter->store, PENSTOCK_DAMAGED, REPORT_LASTS_NS,
                       "Redis at %s: it answered with data that Penstock did not write",
                       pk_host_text(host).text);
}
