#include "fleet/oncall/oncall.h"

#include <stdlib.h>

#include "fleet/oncall/call.h"

static json_t *run(const struct call *call, enum oncall_command command)
{
    switch (command) {
    case ONCALL_TOP:
        return call_top(call);
    case ONCALL_BANS:
        return call_bans(call);
    case ONCALL_GRANTS:
        return call_grants(call);
    case ONCALL_STATUS:
    case ONCALL_UNBAN:
    case ONCALL_BAN:
    case ONCALL_RESET:
    case ONCALL_GRANT:
        break;
    }
    return call_on_client(call, command);
}

/* Names the clients in the rows of each list in the answer. */
static void add_names(json_t *answer, struct client_names *names)
{
    client_array known = {0};
    client_names_list(names, &known);
    for (void *at = json_object_iter(answer); at; at = json_object_iter_next(answer, at)) {
        const json_t *rows = json_object_iter_value(at);
        for (size_t i = 0; i < json_array_size(rows); i++) {
            json_t *row = json_array_get(rows, i);
            const char *fingerprint = json_string_value(member(row, "fingerprint"));
            if (!fingerprint || member(row, "client"))
                continue;
            struct client client = {.fingerprint = strtoull(fingerprint, NULL, 16)};
            client_fill_name(&client, &known);
            json_object_set_new(row, "client", printable_or_null(short_text(&client.name)));
        }
    }
    array_free(&known);
}

json_t *oncall_run(struct oncall *oncall, enum oncall_command command, json_t *request,
                   penstock_error *error)
{
    routes_catch_up(oncall->rules);
    struct version_reference reference = rules_acquire(oncall->rules, NULL);
    pk_fail_plainly(error, PENSTOCK_NO_MEMORY);
    json_t *answer =
        run(&(struct call){oncall, reference.version->ruleset, request, error}, command);
    struct client_names *names = rules_own_names(oncall->rules, reference.version->ruleset);
    if (answer && names)
        add_names(answer, names);
    rules_release(oncall->rules, reference, NULL);
    return answer;
}
