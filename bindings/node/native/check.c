/* Deciding by a rule and a key, where there is no request. */
#include "addon.h"

#include <math.h>

struct check {
    struct rules *rules; /* NULL once it is finished */
    penstock_transaction *transaction;
    struct wakeup wakeup;
};

static void end(struct check *self)
{
    if (!self->rules)
        return;
    penstock_transaction_finish(self->transaction, NULL);
    rules_release(self->rules);
    self->rules = NULL;
}

static void finalize(UNUSED napi_env env, void *check, UNUSED void *hint)
{
    end(check);
    wakeup_end(&((struct check *)check)->wakeup);
    free(check);
}

static penstock_text keep_optional(struct copies *copies, napi_value value)
{
    napi_valuetype type = napi_undefined;
    napi_typeof(copies->env, value, &type);
    return type == napi_undefined ? (penstock_text){0} : keep_text(copies, value, false);
}

/* The arguments are the rule, the key's parts, the address, the plan, the variables' names and
 * values in turn, the cost or -1, and the amount. The caller frees `variables`, and the copies. */
static penstock_rule_check read_check(struct copies *copies, const napi_value *arguments)
{
    double cost = number_in(copies->env, arguments[5]);
    penstock_rule_check check = {.rule = keep_text(copies, arguments[0], false),
                                 .address = keep_optional(copies, arguments[2]),
                                 .plan = keep_optional(copies, arguments[3]),
                                 .cost = cost < 0 ? 0 : (uint64_t)cost,
                                 .has_cost = cost >= 0};
    check.key = keep_texts(copies, arguments[1], &check.key_parts);
    size_t count;
    const penstock_text *texts = keep_texts(copies, arguments[4], &count);
    penstock_header *variables = count > 1 ? calloc(count / 2, sizeof *variables) : NULL;
    copies->lacks_memory |= count > 1 && !variables;
    for (size_t i = 0; variables && i + 1 < count; i += 2)
        variables[check.variable_count++] = (penstock_header){texts[i], texts[i + 1]};
    check.variables = variables;
    return check;
}

/* (rules, token, operation, the check) */
static napi_value start(napi_env env, napi_callback_info call)
{
    napi_value arguments[10];
    get_arguments(env, call, arguments, 10);
    struct rules *rules = handle_in(env, arguments[0]);
    struct check *self = rules ? malloc(sizeof *self) : NULL;
    if (!self)
        return throw_status(env, PENSTOCK_NO_MEMORY);
    struct copies copies = {.env = env};
    penstock_rule_check check = read_check(&copies, arguments + 3);
    penstock_operation operation = (penstock_operation)number_in(env, arguments[2]);
    int64_t *amount = operation == PENSTOCK_TAKE  ? &check.wait_ns
                      : operation == PENSTOCK_BAN ? &check.ban_ns
                                                  : &check.taken_ns;
    napi_get_value_bigint_int64(env, arguments[9], amount, &(bool){false});
    rules->references++;
    *self = (struct check){.rules = rules, .wakeup = wakeup_begin(env, arguments[1])};
    penstock_error error;
    if (!copies.lacks_memory)
        self->transaction = penstock_rules_start_checks(rules->rules, operation, &check, 1,
                                                        wakeup_send, &self->wakeup, &error);
    free((void *)check.variables);
    free_copies(&copies);
    if (self->transaction)
        return new_handle(env, self, finalize);
    finalize(env, self, NULL);
    return copies.lacks_memory ? throw_status(env, PENSTOCK_NO_MEMORY) : throw_error(env, &error);
}

static struct check *check_in(napi_env env, napi_callback_info call)
{
    napi_value argument;
    get_arguments(env, call, &argument, 1);
    return handle_in(env, argument);
}

/* (check) gives the milliseconds to sleep. At the end it writes the first result, and gives whether
 * the check has a lease, as a shadow rule's may even if the result shows none. */
static napi_value step(napi_env env, napi_callback_info call)
{
    struct check *self = check_in(env, call);
    if (!self || !self->rules)
        return throw_status(env, PENSTOCK_CANCELLED);
    if (penstock_transaction_step(self->transaction) == PENSTOCK_PENDING)
        return new_number(env, penstock_transaction_timeout_ms(self->transaction));
    penstock_decision decision, own;
    penstock_status status = penstock_transaction_decision(self->transaction, &decision, &own, 1);
    if (status != PENSTOCK_OK)
        return throw_status(env, status);
    write_result(self->wakeup.instance->results, &decision);
    if (decision.remaining == UINT64_MAX)
        self->wakeup.instance->results->remaining = INFINITY;
    return new_boolean(env, own.lease);
}

/* (check) releases its leases. */
static napi_value finish(napi_env env, napi_callback_info call)
{
    struct check *self = check_in(env, call);
    if (self)
        end(self);
    return NULL;
}

const struct function check_functions[] = {
    {"startCheck", start}, {"stepCheck", step}, {"finishCheck", finish}, {0}};
