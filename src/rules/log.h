/* The lines that the engine gives its host to log. Those about requests are themselves rate
 * limited, so that a flood of requests is no flood of lines. */
#ifndef PENSTOCK_RULES_LOG_H
#define PENSTOCK_RULES_LOG_H

#include <penstock-rules.h>
#include <stdio.h>

#include "rules/evaluation.h"

struct rules_log {
    penstock_log *write; /* if it is NULL, so are the limiters */
    void *context;
    /* Shadow rules have their own, so that their lines crowd out no real refusal. */
    penstock_limiter *refusals_per_client[2], *refusals[2];
    penstock_limiter *bans, *warnings;
};

bool rules_log_open(struct rules_log *log, penstock_log *write, void *context,
                    penstock_error *error);
void rules_log_close(struct rules_log *log);

__attribute__((format(printf, 3, 4))) void
rules_log(const struct rules_log *log, penstock_log_level level, const char *format, ...);

/* Whether a warning on this topic may be logged, which it may once a minute. */
bool rules_log_may_warn(const struct rules_log *log, struct text topic);

/* Logs an evaluation's refusal, bans or failure. `client` is NULL if no request was evaluated, as
 * for a call to the API. */
void rules_log_evaluation(const struct rules_log *log, const struct evaluation *evaluation,
                          const struct address *client);

void rules_log_unreadable_value(const struct rules_log *log, const struct matched_rule *matched);

void rules_log_action(const struct rules_log *log, const struct action *action);

/* Warns of the first failure in a row of calls on a topic, unless the store's health tells of it.
 */
void rules_log_topic(const struct rules_log *log, penstock_store *store, const char *consequence,
                     const penstock_error *outcome, bool *has_warned);

void rules_log_ignored_forwarding(const struct rules_log *log, const struct address *peer);

/* The callback for ruleset_warn. It takes a struct rules_log. */
void rules_log_warning(void *log, const char *line);

#endif
