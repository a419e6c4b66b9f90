#include "rules/log.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/random.h>

#include "base/error.h"
#include "base/numbers.h"

bool rules_log_open(struct rules_log *log, penstock_log *write, void *context,
                    penstock_error *error)
{
    *log = (struct rules_log){.write = write, .context = context};
    if (!write)
        return true;
    if (getentropy(&log->fingerprint_key, sizeof log->fingerprint_key) != 0)
        return !pk_fail(error, PENSTOCK_UNAVAILABLE, "the system gives no random numbers");
    penstock_options options = {.store = penstock_store_open("memory:?size=1MiB", error)};
    if (!options.store)
        return false;
    log->refusals_per_client = penstock_open("1/s burst 10", &options, error);
    log->refusals = penstock_open("100/s burst 200", &options, error);
    log->bans = penstock_open("100/s burst 1000", &options, error);
    log->warnings = penstock_open("1/min", &options, error);
    penstock_store_close(options.store);
    return log->refusals_per_client && log->refusals && log->bans && log->warnings;
}

void rules_log_close(struct rules_log *log)
{
    penstock_close(log->refusals_per_client);
    penstock_close(log->refusals);
    penstock_close(log->bans);
    penstock_close(log->warnings);
}

void rules_log(const struct rules_log *log, penstock_log_level level, const char *format, ...)
{
    if (!log->write)
        return;
    char line[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    log->write(log->context, level, line);
}

bool rules_log_may_warn(const struct rules_log *log, struct text topic)
{
    return log->write && penstock_allow(log->warnings, topic.bytes, topic.size);
}

/* A key may be a secret, so the log has a keyed hash of it. */
static uint64_t fingerprint(const struct rules_log *log, const struct evaluation *evaluation,
                            const struct matched_rule *matched)
{
    struct text key = matched_key(evaluation, matched);
    return siphash(log->fingerprint_key, key.bytes, key.size);
}

/* Without a request, the client's address is known only if it is the key. */
static struct address_text client_text(const struct evaluation *evaluation,
                                       const struct matched_rule *matched,
                                       const struct address *client)
{
    struct address_text text = {.text = "-"};
    struct text key = matched_key(evaluation, matched);
    if (client)
        return address_key(client, 128);
    if (rule_is_by_address(matched->rule))
        snprintf(text.text, sizeof text.text, "%.*s", (int)key.size, key.bytes);
    return text;
}

static void log_refusal(const struct rules_log *log, const struct evaluation *evaluation,
                        const struct matched_rule *matched, const struct address *client)
{
    uint64_t key = fingerprint(log, evaluation, matched);
    struct network network =
        client ? network_around(client, address_is_ipv4(client) ? 128 : 64) : (struct network){0};
    if (penstock_allow(log->refusals_per_client, client ? (const void *)&network : &key,
                       client ? sizeof network : sizeof key) &&
        penstock_allow(log->refusals, NULL, 0))
        rules_log(log, PENSTOCK_LOG_REFUSAL, "refused rule=%s client=%s key=%016" PRIx64,
                  matched->rule->name, client_text(evaluation, matched, client).text, key);
}

static void log_ban(const struct rules_log *log, const struct evaluation *evaluation,
                    const struct matched_rule *matched, const struct address *client)
{
    int64_t ban_ns = matched->ban_ns;
    for (size_t i = 0; !matched->ban_ns && i < matched->limit_count; i++)
        if (matched_results(evaluation, matched)[i].flags & PENSTOCK_FLAG_BAN_STARTED)
            ban_ns = max_i64(ban_ns, matched->limit_set->limits[i].limit.ban_ns);
    char duration[PENSTOCK_LIMIT_TEXT_SIZE];
    if (penstock_allow(log->bans, NULL, 0))
        rules_log(log, PENSTOCK_LOG_REFUSAL, "banned rule=%s client=%s key=%016" PRIx64 " for=%s",
                  matched->rule->name, client_text(evaluation, matched, client).text,
                  fingerprint(log, evaluation, matched),
                  penstock_duration_format(ban_ns, duration));
}

/* A client may be able to invent plans, so the lines are limited for each rule. */
static void log_unknown_plan(const struct rules_log *log, const struct evaluation *evaluation,
                             const struct matched_rule *matched)
{
    struct text plan = matched_unknown_plan(evaluation, matched);
    char topic[80];
    snprintf(topic, sizeof topic, "plan of %s", matched->rule->name);
    if (rules_log_may_warn(log, text_of(topic)))
        rules_log(
            log, PENSTOCK_LOG_WARNING,
            "warning: rule %s has no override named %s, so that plan gets the rule's own limit",
            matched->rule->name, pk_quote_part(plan.bytes, plan.size).text);
}

static void log_refusal_and_bans(const struct rules_log *log, const struct evaluation *evaluation,
                                 const struct address *client)
{
    bool wants_refusal = evaluation->operation == PENSTOCK_TAKE;
    for (size_t i = 0; i < evaluation->matched_rules.count; i++) {
        const struct matched_rule *matched = &evaluation->matched_rules.items[i];
        if (matched->unknown_plan_size)
            log_unknown_plan(log, evaluation, matched);
        if (matched->rule->shadow)
            continue;
        if (wants_refusal && matched->decision.verdict != PENSTOCK_ALLOW) {
            log_refusal(log, evaluation, matched, client);
            wants_refusal = false;
        }
        if (matched->decision.flags & PENSTOCK_FLAG_BAN_STARTED)
            log_ban(log, evaluation, matched, client);
    }
}

void rules_log_evaluation(const struct rules_log *log, const struct evaluation *evaluation,
                          const struct address *client)
{
    if (!log->write)
        return;
    switch (evaluation_result(evaluation)) {
    case EVALUATION_ALLOWED:
    case EVALUATION_REFUSED:
        log_refusal_and_bans(log, evaluation, client);
        break;
    case EVALUATION_FORBIDDEN:
        if (evaluation->forbidden == FORBIDDEN_TOO_MANY_LIMITS &&
            rules_log_may_warn(log, TEXT("limits")))
            rules_log(
                log, PENSTOCK_LOG_WARNING,
                "warning: more than 64 limits applied to a request, the last of them in rule %s",
                evaluation->forbidding_rule->name);
        break;
    case EVALUATION_FAILED:
        if (evaluation->status != PENSTOCK_INVALID && rules_log_may_warn(log, TEXT("store")))
            rules_log(log, PENSTOCK_LOG_ERROR, "warning: a request was not decided: %s",
                      penstock_status_text(evaluation->status));
        break;
    }
}

void rules_log_ignored_forwarding(const struct rules_log *log, const struct address *peer)
{
    if (rules_log_may_warn(log, TEXT("forwarding")))
        rules_log(log, PENSTOCK_LOG_WARNING,
                  "warning: ignored X-Forwarded-* from %s, and any client_header; if that is your "
                  "proxy, all its clients count as one until you add it to trusted_proxies or "
                  "--trust",
                  address_key(peer, 128).text);
}
