/*
 * The engine's side of `limit: auto`. Once its other limits have let a request through, it takes a
 * slot of each automatic cap that it matches. If one of those sheds it, it gets back all that it
 * has spent.
 */
#include "base/clock.h"
#include "rules/engine/state.h"

enum {
    RETRY_SPREAD_S = 5
};

/* ---- A ruleset's caps ------------------------------------------------------------------------ */

bool auto_caps_open(penstock_rules *rules, penstock_store *store, struct ruleset *ruleset,
                    penstock_error *error)
{
    struct buffer path = {0}, name = {0};
    struct stat access;
    bool ok = true, has_path = ruleset->has_auto && storage_path_for_caps(&rules->storage, &path);
    struct shared_cap_options options = {.path = has_path ? buffer_string(&path) : NULL,
                                         .scope = store};
    options.access = has_path && stat(options.path, &access) == 0 ? &access : NULL;
    for (struct rule *rule = ruleset->rules; ok && rule < ruleset->rules + ruleset->rule_count;
         rule++) {
        penstock_error warning;
        if (!rule_has_auto(rule))
            continue;
        buffer_clear(&name);
        buffer_printf(&name, "%s%s", rules->limiter_options.name ? rules->limiter_options.name : "",
                      rule->name);
        options.name = buffer_string(&name);
        options.is_shadow = rule->shadow;
        rule->auto_cap = name.failed || path.failed ? NULL : shared_cap_open(&options, &warning);
        ok = rule->auto_cap || pk_fail_plainly(error, PENSTOCK_NO_MEMORY);
        if (ok && warning.status != PENSTOCK_OK)
            rules_log(&rules->log, PENSTOCK_LOG_WARNING,
                      "warning: rule %s shares its cap only with forked workers: %s", rule->name,
                      warning.message);
    }
    if (has_path)
        shared_caps_sweep(options.path);
    buffer_free(&path);
    buffer_free(&name);
    return ok;
}

void auto_caps_tick(penstock_rules *rules)
{
    struct version_reference reference = rules_acquire(rules, NULL);
    const struct ruleset *ruleset = reference.version->ruleset;
    for (size_t i = 0; ruleset->has_auto && i < ruleset->rule_count; i++) {
        const struct rule *rule = &ruleset->rules[i];
        struct cap_figures figures;
        if (!rule->auto_cap || !shared_cap_tick(rule->auto_cap, &figures))
            continue;
        if (figures.is_limiting)
            rules_log(&rules->log, PENSTOCK_LOG_NOTICE, "%s rule=%s cap=%u",
                      rule->shadow ? "would-limit" : "limiting", rule->name, figures.cap);
        else
            rules_log(&rules->log, PENSTOCK_LOG_NOTICE, "recovered rule=%s", rule->name);
        if (!rule->shadow)
            events_raise(rules, ruleset,
                         (struct logged_event){.type = figures.is_limiting ? EVENT_OVERLOAD_STARTED
                                                                           : EVENT_OVERLOAD_ENDED,
                                               .rule = text_of(rule->name)});
    }
    rules_release(rules, reference, NULL);
}

/* ---- A request's slots ----------------------------------------------------------------------- */

/* Requests that start with the same two segments are taken to be alike. A segment with a digit is
 * most likely an id, and is left out. It only has to be quick, since a collision does little harm.
 */
static uint8_t route_of(const struct request *request)
{
    uint32_t route = request->method.size ? (uint8_t)request->method.bytes[0] : 0, segment = 0;
    size_t size = min_u64(request->target.size, 128);
    bool has_digit = false;
    for (size_t i = 1, segments = 0; i <= size && segments < 2; i++) {
        uint8_t c = i < size ? (uint8_t)request->target.bytes[i] : '?';
        if (c != '/' && c != '?') {
            segment = segment * 31 + c;
            has_digit |= c >= '0' && c <= '9';
            continue;
        }
        route = (route ^ (has_digit ? 1 : segment)) * 0x9e3779b1;
        segments += c == '?' ? 2 : 1;
        segment = has_digit = 0;
    }
    return (uint8_t)(route >> 24);
}

/* Proxies write "t=" or nothing, and then seconds with a fraction, milliseconds or microseconds.
 * Returns 0 if the header is missing, or is no time of the last day. */
static uint64_t waited_ns(const struct request *request, struct text name)
{
    const struct header *header = request_header(request, name);
    struct text text = header ? text_trim(header->value) : TEXT("");
    uint64_t start_ns, now_ns = wall_clock_ns(), unit_ns = 1;
    text = text_from(text, text_starts_with(text, TEXT("t=")) ? 2 : 0);
    if (!text_to_u64(text_cut_digits(&text), &start_ns) || start_ns < now_ns / PENSTOCK_SECOND / 2)
        return 0;
    for (; start_ns < now_ns / 32; unit_ns *= 1000)
        start_ns *= 1000;
    struct text fraction = text_cut_one_of(&text, ".") ? text_cut_digits(&text) : TEXT("");
    for (size_t i = 0; i < fraction.size && (unit_ns /= 10); i++)
        start_ns += (uint64_t)(fraction.bytes[i] - '0') * unit_ns;
    uint64_t waited = max_u64(sub_floored(now_ns, start_ns), 1);
    return waited < 86400 * PENSTOCK_SECOND ? waited : 0;
}

/* For a request that cannot queue, and whose wait before it came is not known. */
static void warn_if_idle(const penstock_transaction *transaction, const struct rule *rule)
{
    if (rule->auto_bounds.max < AUTO_CAP_MAX ||
        atomic_exchange(&transaction->rules->has_warned_of_no_queue, true))
        return;
    rules_log(&transaction->rules->log, PENSTOCK_LOG_WARNING,
              "warning: rule %s has nothing to act on, because this server takes one request at a "
              "time%s",
              rule->name,
              rule->request_start
                  ? ", and a request had no time in its request_start header or came from no "
                    "trusted proxy; check the proxy's header, and trusted_proxies"
                  : "; use auto in the proxy, or have that send X-Request-Start and add "
                    "request_start: header:X-Request-Start");
}

void slots_prepare(penstock_transaction *transaction, const struct request *request,
                   bool is_from_proxy, unsigned flags)
{
    const struct evaluation *evaluation = &transaction->evaluation;
    struct slots *slots = &transaction->slots;
    slots->is_deferred = flags & PENSTOCK_REQUEST_DEFERS_SLOT;
    for (size_t i = 0; i < evaluation->matched_rules.count; i++) {
        const struct matched_rule *matched = &evaluation->matched_rules.items[i];
        const struct rule *rule = matched->rule;
        if (!rule->auto_cap || matched->plan->is_unlimited)
            continue;
        struct text key = matched_key(evaluation, matched);
        struct claim claim = {.key_hash = (uint32_t)key_fingerprint(rule, key),
                              .route = route_of(request),
                              .priority = matched->priority,
                              .cannot_queue = flags & PENSTOCK_REQUEST_CANNOT_QUEUE,
                              .wait_ns = (uint64_t)rule->wait_ns};
        if (rule->request_start && is_from_proxy)
            claim.waited_ns = waited_ns(request, rule->request_start->name);
        if (claim.cannot_queue && !claim.waited_ns)
            warn_if_idle(transaction, rule);
        array_add(&slots->list, (struct slot){{rule->auto_cap, evaluation->wake,
                                               evaluation->context, claim, .is_woken = false},
                                              i});
    }
    if (slots->list.failed)
        transaction->evaluation.status = PENSTOCK_NO_MEMORY;
}

/* Those who are shed together must not come back together. */
static void mark_shed(struct matched_rule *matched, const struct claim *claim)
{
    uint64_t chance = (clock_ns() ^ claim->key_hash) * UINT64_C(0x9e3779b97f4a7c15) >> 32;
    matched->is_shed = true;
    matched->decision.verdict = PENSTOCK_DENY;
    matched->decision.retry_after_ns = (int64_t)(1 + chance % RETRY_SPREAD_S) * PENSTOCK_SECOND;
}

static void shed(penstock_transaction *transaction, struct matched_rule *matched,
                 const struct claim *claim)
{
    struct evaluation *evaluation = &transaction->evaluation;
    slots_release(transaction, ENDED_UNSENT);
    evaluation_undo(evaluation);
    mark_shed(matched, claim);
    evaluation->shed_by = matched;
    evaluation->decision = (penstock_decision){.verdict = PENSTOCK_DENY,
                                               .retry_after_ns = matched->decision.retry_after_ns};
}

bool slots_step(penstock_transaction *transaction)
{
    struct evaluation *evaluation = &transaction->evaluation;
    struct slots *slots = &transaction->slots;
    for (; slots->taken < slots->list.count; slots->taken++) {
        struct slot *slot = &slots->list.items[slots->taken];
        struct matched_rule *matched = &evaluation->matched_rules.items[slot->matched];
        const struct claim *claim = &slot->request.claim;
        if (claim->state == CLAIM_QUEUED)
            shared_cap_poll(&slot->request);
        else if (!shared_cap_enter(&slot->request, matched->rule->auto_bounds))
            mark_shed(matched, claim);
        if (claim->state == CLAIM_QUEUED) {
            evaluation->was_held = matched->held = true;
            return false;
        }
        if (claim->state == CLAIM_SHED && !matched->rule->shadow) {
            shed(transaction, matched, claim);
            break;
        }
    }
    return true;
}

void slots_end_wait(penstock_transaction *transaction)
{
    struct slot_request *request = slots_awaited(&transaction->slots);
    if (request)
        request->claim.deadline_ns = 0;
}

void slots_release(penstock_transaction *transaction, enum ending_kind ending)
{
    struct slots *slots = &transaction->slots;
    for (size_t i = 0; i < slots->list.count; i++)
        shared_cap_leave(&slots->list.items[i].request,
                         slots->taken == slots->list.count ? ending : ENDED_UNSENT);
    slots->taken = slots->list.count;
}

void penstock_transaction_report_upload(penstock_transaction *transaction, bool is_under_way)
{
    for (size_t i = 0; transaction && i < transaction->slots.list.count; i++)
        shared_cap_set_uploading(&transaction->slots.list.items[i].request, is_under_way);
}
