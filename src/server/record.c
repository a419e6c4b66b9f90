/* Counting and logging what was decided. The log is itself rate limited, so that a flood of
 * requests is no flood of lines. */
#include <inttypes.h>

#include "base/numbers.h"
#include "server/log.h"
#include "server/state.h"

/* A key may be a secret, so the log has a hash of it, under a key that lasts as long as the
 * process. */
static uint64_t fingerprint(const struct server *server, const struct evaluation *evaluation,
                            const struct matched_rule *matched)
{
    struct text key = matched_key(evaluation, matched);
    return siphash(server->fingerprint_key, key.bytes, key.size);
}

/* The API's caller is not the client, whose address is known only if it is the key. */
static struct address_text client_text(const struct evaluation *evaluation,
                                       const struct matched_rule *matched,
                                       const struct address *client)
{
    struct address_text text = {"-"};
    struct text key = matched_key(evaluation, matched);
    if (client)
        return address_key(client, 128);
    if (rule_is_by_address(matched->rule))
        snprintf(text.text, sizeof text.text, "%.*s", (int)key.size, key.bytes);
    return text;
}

static void log_refusal(struct server *server, const struct evaluation *evaluation,
                        const struct matched_rule *matched, const struct address *client)
{
    uint64_t key = fingerprint(server, evaluation, matched);
    struct network network =
        client ? network_around(client, address_is_ipv4(client) ? 128 : 64) : (struct network){0};
    if (penstock_allow(server->log_per_client, client ? (const void *)&network : &key,
                       client ? sizeof network : sizeof key) &&
        penstock_allow(server->log_refusals, NULL, 0))
        log_line("refused rule=%s client=%s key=%016" PRIx64, matched->rule->name,
                 client_text(evaluation, matched, client).text, key);
}

static void log_ban(struct server *server, const struct evaluation *evaluation,
                    const struct matched_rule *matched, const struct address *client)
{
    int64_t ban_ns = matched->ban_ns;
    for (size_t i = 0; !matched->ban_ns && i < matched->limit_set->count; i++)
        if (matched_results(evaluation, matched)[i].flags & PENSTOCK_FLAG_BAN_STARTED)
            ban_ns = max_i64(ban_ns, matched->limit_set->limits[i].limit.ban_ns);
    char duration[PENSTOCK_LIMIT_TEXT_SIZE];
    if (penstock_allow(server->log_bans, NULL, 0))
        log_line("banned rule=%s client=%s key=%016" PRIx64 " for=%s", matched->rule->name,
                 client_text(evaluation, matched, client).text,
                 fingerprint(server, evaluation, matched),
                 penstock_duration_format(ban_ns, duration));
}

static enum check_result result_of(const struct evaluation *evaluation)
{
    if (evaluation->forbidden)
        return CHECK_FORBIDDEN;
    if (evaluation->status != PENSTOCK_OK)
        return CHECK_FAILED;
    return evaluation->decision.verdict == PENSTOCK_ALLOW ? CHECK_ALLOWED : CHECK_REFUSED;
}

void record_evaluation(struct server *server, size_t worker, const struct edition *edition,
                       const struct evaluation *evaluation, const struct address *client)
{
    enum check_result result = result_of(evaluation);
    if (client)
        count_up(&server->counts[worker].checks[result], 1);
    if (evaluation->forbidden == FORBIDDEN_TOO_MANY_LIMITS &&
        penstock_allow(server->log_hints, "limits", 6))
        log_line("warning: more than 64 limits applied to a request, the last of them in rule %s",
                 evaluation->forbidding_rule->name);
    if (result == CHECK_FAILED && evaluation->status != PENSTOCK_INVALID &&
        penstock_allow(server->log_hints, "store", 5))
        log_line("warning: a request was not decided: %s",
                 penstock_status_text(evaluation->status));
    if (result == CHECK_FORBIDDEN || result == CHECK_FAILED)
        return;

    bool takes = evaluation->operation == PENSTOCK_TAKE, logged = false;
    for (size_t i = 0; i < evaluation_matched_count(evaluation); i++) {
        const struct matched_rule *matched = evaluation_matched(evaluation, i);
        bool shadow = matched->rule->shadow;
        bool banned = matched->decision.flags & PENSTOCK_FLAG_BAN_STARTED;
        struct rule_counts *counts =
            &edition->counts[matched->rule - edition->ruleset->rules][worker];
        count_up(&counts->verdicts[shadow][matched->decision.verdict],
                 takes && !matched->decision.status);
        count_up(&counts->holds, matched->held);
        count_up(&counts->bans[shadow], banned);
        if (takes && !shadow && !logged && matched->decision.verdict != PENSTOCK_ALLOW) {
            log_refusal(server, evaluation, matched, client);
            logged = true;
        }
        if (banned && !shadow)
            log_ban(server, evaluation, matched, client);
    }
}

void record_ignored_forwarding(struct server *server, size_t worker, const struct address *peer)
{
    count_up(&server->counts[worker].ignored_forwarding, 1);
    if (penstock_allow(server->log_hints, "forwarding", 10))
        log_line("warning: ignored X-Forwarded-* from %s, and any client_header; if that is your "
                 "proxy, all its clients count "
                 "as one until you add it to trusted_proxies or --trust",
                 address_key(peer, 128).text);
}
