#include "fleet/oncall/oncall.h"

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

json_t *oncall_run(struct oncall *oncall, enum oncall_command command, json_t *request,
                   penstock_error *error)
{
    struct version_reference reference = rules_acquire(oncall->rules, NULL);
    pk_fail_plainly(error, PENSTOCK_NO_MEMORY);
    json_t *answer =
        run(&(struct call){oncall, reference.version->ruleset, request, error}, command);
    rules_release(oncall->rules, reference, NULL);
    return answer;
}
