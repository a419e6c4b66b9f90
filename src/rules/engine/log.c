#include "rules/engine/state.h"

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
    penstock_options options = {.store = penstock_store_open("memory:?size=1MiB", error)};
    if (!options.store)
        return false;
    bool ok = true;
    for (size_t shadow = 0; shadow < 2; shadow++) {
        options.name = shadow ? "shadow" : "enforced";
        log->refusals_per_client[shadow] = penstock_open("1/s burst 10", &options, error);
        log->refusals[shadow] = penstock_open("100/s burst 200", &options, error);
        ok = ok && log->refusals_per_client[shadow] && log->refusals[shadow];
    }
    options.name = NULL;
    log->bans = penstock_open("100/s burst 1000", &options, error);
    log->warnings = penstock_open("1/min", &options, error);
    penstock_store_close(options.store);
    return ok && log->bans && log->warnings;
}

void rules_log_close(struct rules_log *log)
{
    for (size_t shadow = 0; shadow < 2; shadow++) {
        penstock_close(log->refusals_per_client[shadow]);
        penstock_close(log->refusals[shadow]);
    }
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

static uint64_t fingerprint(const struct evaluation *evaluation, const struct matched_rule *matched)
{
    return key_fingerprint(matched->rule, matched_key(evaluation, matched));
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
    /* Envoy's descriptors can have any text where an address belongs. */
    if (rule_is_by_client(matched->rule) && key.size < sizeof text.text && key.size) {
        *write_text(text.text, key) = '\0';
        if (strspn(text.text, "0123456789abcdef.:/") < key.size)
            text = (struct address_text){.text = "-"};
    }
    return text;
}

static void log_refusal(const struct rules_log *log, const struct evaluation *evaluation,
                        const struct matched_rule *matched, const struct address *client)
{
    static const char *const causes[] = {[REFUSED_PAST_LIMIT] = "",
                                         [REFUSED_FOR_COST] = " cause=cost-above-capacity",
                                         [REFUSED_FOR_STORE] = " cause=store-failed",
                                         [REFUSED_FOR_OVERLOAD] = ""};
    bool shadow = matched->rule->shadow;
    struct network network =
        client ? network_around(client, address_is_ipv4(client) ? 128 : 64) : (struct network){0};
    uint64_t key = client ? 0 : fingerprint(evaluation, matched);
    if (penstock_allow(log->refusals_per_client[shadow], client ? (const void *)&network : &key,
                       client ? sizeof network : sizeof key) &&
        penstock_allow(log->refusals[shadow], NULL, 0))
        rules_log(log, PENSTOCK_LOG_REFUSAL, "%s rule=%s client=%s key=%016" PRIx64 "%s",
                  matched->is_shed ? (shadow ? "would-shed" : "shed")
                  : shadow         ? "would-refuse"
                                   : "refused",
                  matched->rule->name, client_text(evaluation, matched, client).text,
                  fingerprint(evaluation, matched),
                  causes[matched_refusal_cause(evaluation, matched)]);
}

static void log_ban(const struct rules_log *log, const struct evaluation *evaluation,
                    const struct matched_rule *matched, const struct address *client)
{
    char duration[PENSTOCK_LIMIT_TEXT_SIZE];
    if (penstock_allow(log->bans, NULL, 0))
        rules_log(log, PENSTOCK_LOG_REFUSAL, "banned rule=%s client=%s key=%016" PRIx64 " for=%s",
                  matched->rule->name, client_text(evaluation, matched, client).text,
                  fingerprint(evaluation, matched),
                  penstock_duration_format(matched->decision.banned_ns, duration));
}

static void log_reset(const struct rules_log *log, const struct evaluation *evaluation,
                      const struct matched_rule *matched)
{
    if (penstock_allow(log->bans, NULL, 0))
        rules_log(log, PENSTOCK_LOG_NOTICE, "reset rule=%s client=%s key=%016" PRIx64,
                  matched->rule->name, client_text(evaluation, matched, NULL).text,
                  fingerprint(evaluation, matched));
}

/* A name with a blank could pass for further fields of the line. */
static void add_field(struct buffer *line, const char *name, const struct short_text *value)
{
    buffer_printf(line, " %s=%s", name, value->size ? "" : "-");
    for (struct text rest = short_text(value); rest.size;) {
        buffer_add_printable(line, text_cut(&rest, ' '));
        buffer_add(line, rest.size ? TEXT("\\x20") : TEXT(""));
    }
}

void rules_log_action(const struct rules_log *log, const struct action *action)
{
    struct buffer line = {0};
    char duration[PENSTOCK_LIMIT_TEXT_SIZE];
    add_field(&line, "rule", &action->rule);
    add_field(&line, "client", &action->client.name);
    buffer_printf(&line, " key=%016" PRIx64, action->client.fingerprint);
    if (action->kind == ACTION_GRANT)
        add_field(&line, "plan", &action->client.plan);
    if (action->duration_ns)
        buffer_printf(&line, " for=%s",
                      penstock_duration_format(capped_i64(action->duration_ns), duration));
    rules_log(log, PENSTOCK_LOG_NOTICE, "%s%s by=hand", action_word(action->kind),
              buffer_string(&line));
    buffer_free(&line);
}

void rules_log_topic(const struct rules_log *log, penstock_store *store, const char *consequence,
                     const penstock_error *outcome, bool *has_warned)
{
    bool is_outage =
        penstock_store_is_remote(store) &&
        (outcome->status == PENSTOCK_UNAVAILABLE || outcome->status == PENSTOCK_TIMED_OUT) &&
        penstock_store_health(store, NULL) == PENSTOCK_UNAVAILABLE;
    if (is_outage)
        return;
    if (outcome->status != PENSTOCK_OK && !*has_warned)
        rules_log(log, PENSTOCK_LOG_WARNING, "warning: %s: %s", consequence, outcome->message);
    *has_warned = outcome->status != PENSTOCK_OK;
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

void rules_log_unreadable_value(const struct rules_log *log, const struct matched_rule *matched)
{
    char topic[96];
    snprintf(topic, sizeof topic, "unreadable %s of %s", matched->unreadable->field,
             matched->rule->name);
    if (!rules_log_may_warn(log, text_of(topic)))
        return;
    struct buffer cause = {0};
    describe_unreadable(matched->rule, matched->unreadable, &cause);
    rules_log(log, PENSTOCK_LOG_WARNING, "warning: rule %s: %s", matched->rule->name,
              buffer_string(&cause));
    buffer_free(&cause);
}

static void log_refusal_and_bans(const struct rules_log *log, const struct evaluation *evaluation,
                                 const struct address *client)
{
    bool wants_refusal = evaluation_admits(evaluation);
    for (size_t i = 0; i < evaluation->matched_rules.count; i++) {
        const struct matched_rule *matched = &evaluation->matched_rules.items[i];
        if (matched->unknown_plan_size)
            log_unknown_plan(log, evaluation, matched);
        if (evaluation->operation == PENSTOCK_RESET)
            log_reset(log, evaluation, matched);
        if (matched->rule->shadow && matched_refuses(evaluation, matched))
            log_refusal(log, evaluation, matched, client);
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

void rules_log_warning(void *log, const char *line)
{
    rules_log(log, PENSTOCK_LOG_WARNING, "%s", line);
}

bool rules_may_warn(const penstock_rules *rules, struct text topic)
{
    return rules_log_may_warn(&rules->log, topic);
}

/* ---- Which rule speaks for a refused request, and why it refuses ----------------------------- */

/* The index of a limit that the cost can never fit, or limit_count. Limits of 0 come last. */
static size_t limit_below_cost(const struct evaluation *evaluation,
                               const struct matched_rule *matched)
{
    size_t found = matched->limit_count;
    for (size_t i = 0; i < matched->limit_count; i++)
        if (matched_results(evaluation, matched)[i].verdict == PENSTOCK_NEVER &&
            (found == matched->limit_count || matched_limit(matched, i).count))
            found = i;
    return found;
}

enum refusal_cause matched_refusal_cause(const struct evaluation *evaluation,
                                         const struct matched_rule *matched)
{
    if (matched->is_shed)
        return REFUSED_FOR_OVERLOAD;
    if (matched->decision.verdict != PENSTOCK_NEVER)
        return matched->decision.flags & PENSTOCK_FLAG_FAILED_CLOSED ? REFUSED_FOR_STORE
                                                                     : REFUSED_PAST_LIMIT;
    return matched_limit(matched, limit_below_cost(evaluation, matched)).count ? REFUSED_FOR_COST
                                                                               : REFUSED_PAST_LIMIT;
}

void matched_describe_refusal(const struct evaluation *evaluation,
                              const struct matched_rule *matched, bool hides_limit,
                              struct buffer *out)
{
    if (matched->decision.verdict != PENSTOCK_NEVER) {
        buffer_add(out, TEXT("the rate limiter's store has failed, and this request is refused "
                             "until it is back; no limit has been reached"));
        return;
    }
    char texts[2][PENSTOCK_LIMIT_TEXT_SIZE];
    buffer_add(out, TEXT("this request can never pass, because "));
    if (matched->has_two_costs)
        buffer_add(out, TEXT("it gives two different costs"));
    else if (hides_limit)
        buffer_add(out, TEXT("it costs more than the limit allows at once"));
    else
        buffer_printf(
            out, "it costs %s, and the limit allows at most %s at once",
            rule_cost_format(matched->rule, matched->cost, texts[0]),
            rule_cost_format(matched->rule,
                             matched_limit(matched, limit_below_cost(evaluation, matched)).capacity,
                             texts[1]));
}

const struct matched_rule *evaluation_refuser(const struct evaluation *evaluation)
{
    const struct matched_rule *refuser = evaluation->matched_rules.items;
    for (size_t i = 1; i < evaluation->matched_rules.count; i++) {
        const struct matched_rule *matched = &evaluation->matched_rules.items[i];
        if (!matched->rule->shadow &&
            (refuser->rule->shadow ||
             matched->decision.retry_after_ns > refuser->decision.retry_after_ns))
            refuser = matched;
    }
    return refuser;
}
