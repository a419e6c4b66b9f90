/* One request's way through the rules. Headers and variables come as arrays of names and values in
 * turn. Node gives a request's bytes as Latin-1, and an app's variables are UTF-8. */
#include "addon.h"

struct transaction {
    struct rules *rules; /* NULL once it is finished */
    penstock_transaction *transaction;
    penstock_request_decision *decision; /* once it has been read, or the transaction finished */
    struct wakeup wakeup;
};

/* What the engine looks names up in during one call. */
struct lookups {
    struct copies copies;
    napi_value headers, variables;
    penstock_route_call route;
};

static int ascii_lower(char c)
{
    return c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c;
}

static bool find(struct lookups *lookups, bool is_header, penstock_text name, size_t *cursor,
                 penstock_text *value)
{
    napi_env env = lookups->copies.env;
    napi_value array = is_header ? lookups->headers : lookups->variables;
    for (uint32_t length = length_of(env, array); *cursor + 1 < length;) {
        uint32_t at = (uint32_t)*cursor;
        *cursor += 2;
        char found[512];
        size_t size = 0, same = 0;
        napi_get_value_string_utf8(env, item_of(env, array, at), found, sizeof found, &size);
        while (size == name.size && same < size &&
               (is_header ? ascii_lower(found[same]) == ascii_lower(name.bytes[same])
                          : found[same] == name.bytes[same]))
            same++;
        if (same == name.size) {
            *value = keep_text(&lookups->copies, item_of(env, array, at + 1), is_header);
            return true;
        }
    }
    return false;
}

static bool find_header(void *lookups, penstock_text name, size_t *cursor, penstock_text *value)
{
    return find(lookups, true, name, cursor, value);
}

static bool find_variable(void *lookups, penstock_text name, size_t *cursor, penstock_text *value)
{
    return find(lookups, false, name, cursor, value);
}

static void keep_decision(struct transaction *self)
{
    if (self->rules && !self->decision)
        self->decision = penstock_transaction_copy_decision(self->transaction);
}

static void end(struct transaction *self, const penstock_response *response)
{
    if (!self->rules)
        return;
    keep_decision(self);
    penstock_transaction_finish(self->transaction, response);
    rules_release(self->rules);
    self->rules = NULL;
}

static void finalize(UNUSED napi_env env, void *transaction, UNUSED void *hint)
{
    end(transaction, NULL);
    wakeup_end(&((struct transaction *)transaction)->wakeup);
    penstock_request_decision_free(((struct transaction *)transaction)->decision);
    free(transaction);
}

/* Returns how many of the transactions are unfinished, and so were written. */
static size_t read_earlier(napi_env env, napi_value array, uint32_t length,
                           const penstock_transaction **earlier)
{
    size_t count = 0;
    for (uint32_t i = 0; i < length; i++) {
        const struct transaction *each = handle_in(env, item_of(env, array, i));
        if (each && each->rules)
            earlier[count++] = each->transaction;
    }
    return count;
}

/* The arguments are the method, host, target, peer, headers, variables, the earlier
 * transactions or undefined, and a route's number or 0 with its key. The caller frees `earlier`,
 * and the copies. */
static penstock_request read_request(struct lookups *lookups, const napi_value *arguments)
{
    lookups->headers = arguments[4];
    lookups->variables = arguments[5];
    penstock_request request = {.find_header = find_header,
                                .find_variable = find_variable,
                                .context = lookups,
                                .flags = PENSTOCK_REQUEST_OFFERS_BODY};
    penstock_text *texts[] = {&request.method, &request.host, &request.target, &request.peer_text};
    for (size_t i = 0; i < 4; i++)
        *texts[i] = keep_text(&lookups->copies, arguments[i], true);
    uint32_t length = length_of(lookups->copies.env, arguments[6]);
    const penstock_transaction **earlier = length ? calloc(length, sizeof(void *)) : NULL;
    lookups->copies.lacks_memory |= length && !earlier;
    request.earlier = earlier;
    request.earlier_count =
        earlier ? read_earlier(lookups->copies.env, arguments[6], length, earlier) : 0;
    penstock_route_call *route = &lookups->route;
    route->number = (uint64_t)number_in(lookups->copies.env, arguments[7]);
    if (route->number) {
        route->key = keep_texts(&lookups->copies, arguments[8], &route->key_parts);
        request.route = route;
    }
    return request;
}

/* (rules, token, the request) */
static napi_value start(napi_env env, napi_callback_info call)
{
    napi_value arguments[11];
    get_arguments(env, call, arguments, 11);
    struct rules *rules = handle_in(env, arguments[0]);
    struct transaction *self = rules ? malloc(sizeof *self) : NULL;
    if (!self)
        return throw_status(env, PENSTOCK_NO_MEMORY);
    struct lookups lookups = {.copies.env = env};
    penstock_request request = read_request(&lookups, arguments + 2);
    rules->references++;
    *self = (struct transaction){.rules = rules, .wakeup = wakeup_begin(env, arguments[1])};
    self->transaction = penstock_rules_start(rules->rules, &request, wakeup_send, &self->wakeup);
    free((void *)request.earlier);
    free_copies(&lookups.copies);
    if (!lookups.copies.lacks_memory)
        return new_handle(env, self, finalize);
    finalize(env, self, NULL);
    return throw_status(env, PENSTOCK_NO_MEMORY);
}

static napi_value new_latin1(napi_env env, penstock_text text)
{
    napi_value value = NULL;
    napi_create_string_latin1(env, text.size ? text.bytes : "", text.size, &value);
    return value;
}

/* (transaction) gives the milliseconds to sleep, or the answer as [status, headers, type, body],
 * and then its flags and its rule if it has either. */
static napi_value step(napi_env env, napi_callback_info call)
{
    napi_value argument;
    get_arguments(env, call, &argument, 1);
    struct transaction *self = handle_in(env, argument);
    if (!self || !self->rules)
        return throw_status(env, PENSTOCK_CANCELLED);
    if (penstock_transaction_step(self->transaction) == PENSTOCK_PENDING)
        return new_number(env, penstock_transaction_timeout_ms(self->transaction));
    const penstock_answer *answer = penstock_transaction_answer(self->transaction);
    napi_value headers = new_array(env, NULL, 0);
    for (uint32_t i = 0; i < answer->header_count; i++) {
        napi_set_element(env, headers, 2 * i, new_latin1(env, answer->headers[i].name));
        napi_set_element(env, headers, 2 * i + 1, new_latin1(env, answer->headers[i].value));
    }
    uint32_t count = answer->rule ? 6 : answer->flags ? 5 : 4;
    napi_value items[] = {new_number(env, answer->status),
                          headers,
                          new_latin1(env, answer->content_type),
                          new_latin1(env, answer->body),
                          count > 4 ? new_number(env, answer->flags) : NULL,
                          count > 5 ? new_string(env, answer->rule) : NULL};
    return new_array(env, items, count);
}

/* Gives the first argument's transaction unless it is finished, and the second as a number. */
static penstock_transaction *transaction_in(napi_env env, napi_callback_info call, double *number)
{
    napi_value arguments[2];
    get_arguments(env, call, arguments, 2);
    const struct transaction *self = handle_in(env, arguments[0]);
    if (number)
        *number = number_in(env, arguments[1]);
    return self && self->rules ? self->transaction : NULL;
}

/* (transaction, 1 if it is under way or else 0) */
static napi_value report_upload(napi_env env, napi_callback_info call)
{
    double is_under_way;
    penstock_transaction *transaction = transaction_in(env, call, &is_under_way);
    penstock_transaction_report_upload(transaction, is_under_way > 0);
    return NULL;
}

/* (transaction, status) */
static napi_value report_status(napi_env env, napi_callback_info call)
{
    double status;
    penstock_transaction *transaction = transaction_in(env, call, &status);
    penstock_transaction_report_status(transaction, (unsigned)status);
    return NULL;
}

/* (transaction) */
static napi_value undo(napi_env env, napi_callback_info call)
{
    penstock_transaction_undo(transaction_in(env, call, NULL));
    return NULL;
}

/* NULL if it is finished. */
static penstock_transaction *unfinished(napi_env env, napi_value value)
{
    const struct transaction *self = handle_in(env, value);
    return self && self->rules ? self->transaction : NULL;
}

static penstock_text bytes_in(napi_env env, napi_value array)
{
    void *bytes = NULL;
    size_t size = 0;
    napi_get_typedarray_info(env, array, NULL, &size, &bytes, NULL, NULL);
    return (penstock_text){bytes, size};
}

/* (transaction, bytes) gives whether more is wanted. */
static napi_value add_body(napi_env env, napi_callback_info call)
{
    napi_value arguments[2];
    get_arguments(env, call, arguments, 2);
    return new_boolean(env, penstock_transaction_add_body(unfinished(env, arguments[0]),
                                                          bytes_in(env, arguments[1])));
}

/* (transaction, the request) */
static napi_value end_body(napi_env env, napi_callback_info call)
{
    napi_value arguments[10];
    get_arguments(env, call, arguments, 10);
    struct lookups lookups = {.copies.env = env};
    penstock_request request = read_request(&lookups, arguments + 1);
    penstock_transaction_end_body(unfinished(env, arguments[0]), &request);
    free((void *)request.earlier);
    free_copies(&lookups.copies);
    return lookups.copies.lacks_memory ? throw_status(env, PENSTOCK_NO_MEMORY) : NULL;
}

/* (transaction) gives the answer's edit as [offset, size, text], if it has one. */
static napi_value edit(napi_env env, napi_callback_info call)
{
    const penstock_answer *answer = penstock_transaction_answer(transaction_in(env, call, NULL));
    if (!answer || !answer->edit_text.size)
        return NULL;
    napi_value items[] = {new_number(env, (double)answer->edit_offset),
                          new_number(env, (double)answer->edit_size),
                          new_latin1(env, answer->edit_text)};
    return new_array(env, items, 3);
}

/* (transaction, bytes, 1 if they are the last or else 0) gives other bytes to send, if they differ.
 */
static napi_value pass_response(napi_env env, napi_callback_info call)
{
    napi_value arguments[3], copy = NULL;
    get_arguments(env, call, arguments, 3);
    penstock_text bytes = bytes_in(env, arguments[1]);
    penstock_text sent = penstock_transaction_pass_response(unfinished(env, arguments[0]), bytes,
                                                            number_in(env, arguments[2]) > 0);
    if (sent.size != bytes.size || (sent.size && sent.bytes != bytes.bytes))
        napi_create_buffer_copy(env, sent.size, sent.size ? sent.bytes : "", NULL, &copy);
    return copy;
}

/* (transaction) gives whether it matters when the response's body ends: the request has a lease, or
 * the app may yet set a variable. */
static napi_value awaits_end(napi_env env, napi_callback_info call)
{
    napi_value argument;
    get_arguments(env, call, &argument, 1);
    const struct transaction *self = handle_in(env, argument);
    if (!self || !self->rules)
        return new_boolean(env, false);
    bool awaits = self->rules->uses_variables;
    penstock_decision each[PENSTOCK_GROUP_MAX];
    for (size_t count = 1; !awaits && count <= PENSTOCK_GROUP_MAX; count++) {
        if (penstock_transaction_decision(self->transaction, NULL, each, count) != PENSTOCK_OK)
            break;
        awaits = each[count - 1].lease;
    }
    return new_boolean(env, awaits);
}

/* (transaction) */
static napi_value decision_of(napi_env env, napi_callback_info call)
{
    napi_value argument;
    get_arguments(env, call, &argument, 1);
    struct transaction *self = handle_in(env, argument);
    if (self)
        keep_decision(self);
    return new_request_decision(env, self ? self->decision : NULL);
}

/* (transaction, status or 0 for no response, headers, variables) */
static napi_value finish(napi_env env, napi_callback_info call)
{
    napi_value arguments[4];
    get_arguments(env, call, arguments, 4);
    struct transaction *self = handle_in(env, arguments[0]);
    struct lookups lookups = {
        .copies.env = env, .headers = arguments[2], .variables = arguments[3]};
    penstock_response response = {.status = (unsigned)number_in(env, arguments[1]),
                                  .find_header = find_header,
                                  .find_variable = find_variable,
                                  .context = &lookups};
    if (self)
        end(self, response.status ? &response : NULL);
    free_copies(&lookups.copies);
    return NULL;
}

const struct function transaction_functions[] = {{"startRequest", start},
                                                 {"stepRequest", step},
                                                 {"reportUpload", report_upload},
                                                 {"reportStatus", report_status},
                                                 {"undoRequest", undo},
                                                 {"addBody", add_body},
                                                 {"endBody", end_body},
                                                 {"editOf", edit},
                                                 {"passResponse", pass_response},
                                                 {"decisionOf", decision_of},
                                                 {"finishRequest", finish},
                                                 {"awaitsEnd", awaits_end},
                                                 {0}};
