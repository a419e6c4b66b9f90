#include "fleet/oncall/call.h"

#include <stdlib.h>

#include "fleet/oncall/oncall.h"
#include "rules/request/request.h"

struct search {
    const struct call *call;
    const struct rule *first, *end; /* the rules to try */
    subject_array *subjects;
    struct buffer key, values;
    struct variables variables;
    struct text plan; /* that the operator names; its bytes may be NULL */
};

/* ---- What the record knows ------------------------------------------------------------------ */

static const struct client *find_in_rule(const struct rule_activity *rule, uint64_t fingerprint)
{
    const struct hitter *latest = NULL;
    for (size_t m = 0; rule && m < HITTER_MINUTES; m++) {
        const struct heavy_hitters *hitters = &rule->hitters[m].hitters;
        for (size_t i = 0; i < hitters->listed.count; i++) {
            const struct hitter *hitter = &hitters->listed.items[i];
            if (hitter->client.fingerprint == fingerprint &&
                (!latest || hitter->last_s >= latest->last_s))
                latest = hitter;
        }
    }
    return latest ? &latest->client : NULL;
}

/* How the key was last recorded under the rule, or NULL. `activity` may be NULL. */
static const struct client *find_recorded(const struct activity *activity, const struct rule *rule,
                                          uint64_t fingerprint)
{
    if (!activity)
        return NULL;
    const struct client *client =
        find_in_rule(activity_find_rule(activity, text_of(rule->name), rule->shadow), fingerprint);
    for (size_t i = 0; !client && i < activity->bans.count; i++) {
        const struct listed_ban *ban = &activity->bans.items[i];
        if (ban->client.fingerprint == fingerprint &&
            text_equal(short_text(&ban->rule), text_of(rule->name)))
            client = &ban->client;
    }
    return client;
}

static bool is_in_use(const struct call *call, const struct rule *rule, const struct client *client,
                      bool *in_use)
{
    for (const struct plan *set = rule->plans; !*in_use && set < rule->plans + rule->plan_count;
         set++) {
        penstock_decision each[PENSTOCK_GROUP_MAX];
        if (!subject_decide(&(struct subject){rule, .client = *client}, set, PENSTOCK_PEEK, each,
                            call->error))
            return false;
        *in_use = set->count && (penstock_combine(each, set->count).reset_ns > 0 ||
                                 each[0].flags & PENSTOCK_FLAG_BANNED);
    }
    return true;
}

/* ---- By address or key ---------------------------------------------------------------------- */

/* Adds what the operator has said of the client's requests. A plan is meant for the rules that have
 * it. */
static struct named_key with_context(struct search *search, const struct rule *rule,
                                     struct named_key key)
{
    key.variables = &search->variables.list;
    if (!search->plan.size || rule_find_plan(rule, search->plan))
        key.plan = search->plan;
    return key;
}

static void set_terms(struct subject *subject, const struct named_terms *found)
{
    subject->plan = found->terms.plan;
    subject->is_protected = found->terms.is_protected;
    subject->billing_day = found->terms.billing_day;
    subject->own_limit = found->terms.own_limit;
    subject->has_unknown_plan = found->certainty != PLAN_IS_KNOWN;
}

/* Adds nothing if the key does not suit the rule. */
static void add_subject(struct search *search, const struct rule *rule, struct named_key named,
                        bool is_implied)
{
    struct named_terms found;
    penstock_error error = {0};
    named = with_context(search, rule, named);
    buffer_clear(&search->key);
    if (rule->limiter && named_key_read(search->call->ruleset, rule, &named, &search->key,
                                        &search->values, &found, &error)) {
        struct subject subject = subject_of(search->call->ruleset, rule, buffer_text(&search->key));
        subject.is_implied = is_implied;
        set_terms(&subject, &found);
        array_add(search->subjects, subject);
    }
    search->subjects->failed |= error.status == PENSTOCK_NO_MEMORY;
    buffer_clear(&search->key);
}

/* Whether the text stands for a rule's network only because it lies inside it. */
static bool implies_network(const struct rule *rule, struct text text)
{
    return rule_is_by_network(rule) && !names_whole_network(rule->key, text);
}

static bool find_by_address(struct search *search, struct text ip)
{
    struct network network;
    bool is_address = address_parse(ip, &network.base);
    if (!is_address && !network_parse(ip, &network))
        return pk_fail(search->call->error, PENSTOCK_INVALID, "that is not an address");
    for (const struct rule *rule = search->first; rule < search->end; rule++)
        add_subject(search, rule, (struct named_key){.address = ip}, implies_network(rule, ip));
    return is_address || search->subjects->count || search->subjects->failed ||
           pk_fail(search->call->error, PENSTOCK_INVALID,
                   "that is not an address, or a network that the rules count as one key");
}

/* Builds the key, if all of it comes from the customer's row. Otherwise returns NULL. */
static const struct plan *build_customers_key(struct search *search, const struct rule *rule,
                                              uint32_t customer, struct text cells[KEY_PARTS_MAX])
{
    const struct ruleset *ruleset = search->call->ruleset;
    buffer_clear(&search->key);
    for (size_t i = 0; i < rule->key_parts; i++) {
        if (rule->key[i].kind != SOURCE_CUSTOMER)
            return NULL;
        cells[i] = customer_cell(ruleset->customers, customer, rule->key[i].column);
    }
    return key_from_parts(ruleset, rule, (struct texts){cells, rule->key_parts}, &search->key,
                          NULL);
}

static bool lacks_id(const struct customers *customers, const struct rule *rule)
{
    for (size_t i = 0; i < rule->key_parts; i++)
        if (rule->key[i].column == customers->id_column)
            return false;
    return true;
}

static uint32_t customer_with_secret(struct search *search, struct text secret)
{
    const struct customers *customers = search->call->ruleset->customers;
    buffer_clear(&search->key);
    source_add_value(customers->by, secret, &search->key);
    uint32_t customer = customers_find(customers, buffer_text(&search->key));
    buffer_clear(&search->key);
    return customer;
}

/* A lone part may be a customer's id, or their secret key. */
static uint32_t customer_named(struct search *search, struct texts parts)
{
    const struct customers *customers = search->call->ruleset->customers;
    if (!customers || parts.count != 1)
        return NO_CUSTOMER;
    uint32_t customer = customers_find_id(customers, parts.items[0]);
    return customer == NO_CUSTOMER ? customer_with_secret(search, parts.items[0]) : customer;
}

static void find_by_key(struct search *search, struct texts parts)
{
    const struct ruleset *ruleset = search->call->ruleset;
    uint32_t named = customer_named(search, parts);
    for (const struct rule *rule = search->first; rule < search->end; rule++) {
        bool is_cell = rule_has_part(rule, SOURCE_CUSTOMER);
        const uint32_t *row = named == NO_CUSTOMER ? NULL : &named;
        if (!rule->key_parts && !member(search->call->request, "rule"))
            continue;
        bool fits = parts.count == rule->key_parts ||
                    (parts.count && text_equal(rule->key->name, ROUTE_KEY));
        if (fits && !key_lacks_customer(ruleset, rule, parts.items))
            add_subject(search, rule, (struct named_key){parts, .customer = is_cell ? NULL : row},
                        parts.count && implies_network(rule, parts.items[0]));
        else if (row && is_cell)
            add_subject(search, rule, (struct named_key){.customer = row},
                        lacks_id(ruleset->customers, rule));
        else if (!parts.count)
            add_subject(search, rule, (struct named_key){0}, false);
    }
}

/* Whether an override lists the key, or it has a grant, a recent refusal, usage or a ban. */
static bool is_known_key(struct search *search, const struct grants *grants,
                         const struct subject *subject, struct texts parts, bool *is_known)
{
    const struct call *call = search->call;
    const struct rule *rule = subject->rule;
    const struct activity *activity = activity_lock(call->oncall, NULL);
    *is_known = find_recorded(activity, rule, subject->client.fingerprint) ||
                grants_find(grants, subject->client.fingerprint);
    if (activity)
        activity_unlock(call->oncall);
    *is_known |= key_from_parts(call->ruleset, rule, parts, &search->key, NULL) != rule->plans;
    buffer_clear(&search->key);
    return is_in_use(call, rule, &subject->client, is_known);
}

/* Any text can be the key of a rule by a header or the like, so a mistyped customer would pass for
 * a client who has used nothing. Text that the customers file lacks must therefore be a known key,
 * unless the operator names a rule that has nothing to do with that file. */
static bool drop_unknown_keys(struct search *search, const struct grants *grants,
                              struct texts parts)
{
    const struct customers *customers = search->call->ruleset->customers;
    subject_array *subjects = search->subjects;
    if (!customers || parts.count != 1)
        return true;
    bool is_secret = customer_with_secret(search, parts.items[0]) != NO_CUSTOMER;
    bool is_meant =
        member(search->call->request, "rule") || customer_named(search, parts) != NO_CUSTOMER;
    for (size_t i = 0; i < subjects->count; i++)
        is_meant |= rule_has_part(subjects->items[i].rule, SOURCE_CUSTOMER);
    size_t kept = 0;
    for (size_t i = 0; i < subjects->count; i++) {
        const struct rule *rule = subjects->items[i].rule;
        bool is_known = rule_has_part(rule, SOURCE_CUSTOMER) || rule_is_by_client(rule) ||
                        (customers_are_found_by(customers, rule->key) ? is_secret : is_meant);
        if (!is_known && !is_known_key(search, grants, &subjects->items[i], parts, &is_known))
            return false;
        if (is_known)
            subjects->items[kept++] = subjects->items[i];
    }
    subjects->count = kept;
    return true;
}

static bool read_parts(const struct call *call, const json_t *key, struct texts *parts)
{
    parts->count = json_is_array(key) ? json_array_size(key) : key != NULL;
    bool ok = parts->count <= KEY_PARTS_MAX;
    for (size_t i = 0; ok && i < parts->count; i++) {
        parts->items[i] = text_in(json_is_array(key) ? json_array_get(key, i) : key);
        ok = parts->items[i].size;
    }
    return ok ||
           pk_fail(call->error, PENSTOCK_INVALID,
                   "a key is a string that is not empty, or an array of up to %d", KEY_PARTS_MAX);
}

/* ---- By fingerprint ------------------------------------------------------------------------- */

/* A customer's row says what their plan is now, so the rows are searched for the fingerprint. Its
 * recorded name, if it has one, is tried first. */
static void replace_by_customer(struct search *search)
{
    const struct customers *customers = search->call->ruleset->customers;
    struct subject found = search->subjects->items[0];
    if (!rule_has_part(found.rule, SOURCE_CUSTOMER))
        return;
    uint32_t count = customers->key_hashes.count,
             first = customers_find_id(customers, short_text(&found.client.name));
    for (uint32_t i = 0; i < count; i++) {
        uint32_t row = ((first == NO_CUSTOMER ? 0 : first) + i) % count;
        struct text cells[KEY_PARTS_MAX];
        if (build_customers_key(search, found.rule, row, cells) &&
            key_fingerprint(found.rule, buffer_text(&search->key)) == found.client.fingerprint) {
            array_clear(search->subjects);
            add_subject(search, found.rule,
                        (struct named_key){.parts = {cells, found.rule->key_parts}}, false);
            return;
        }
    }
}

/* The record tells which override lists the key. A plan that requests name may have changed since.
 */
static void find_terms_without_key(struct search *search, struct subject *subject)
{
    const struct rule *rule = subject->rule;
    struct named_key named = with_context(search, rule, (struct named_key){0});
    struct named_terms found;
    if (named_key_read_terms(search->call->ruleset, rule, &named,
                             subject->plan->key_count ? subject->plan : rule->plans,
                             &search->values, &found, NULL))
        set_terms(subject, &found);
    else
        search->subjects->failed = true;
}

/* A fingerprint belongs to one rule: the one that has recorded it, has a grant for it, or counts
 * it. */
static bool find_by_fingerprint(struct search *search, const struct grants *grants, struct text hex)
{
    const struct call *call = search->call;
    if (hex.size != 16 || strspn(hex.bytes, "0123456789abcdefABCDEF") != 16)
        return pk_fail(call->error, PENSTOCK_INVALID, "a fingerprint is 16 hexadecimal digits");
    struct client wanted = {.fingerprint = strtoull(hex.bytes, NULL, 16)};
    const struct action *grant = grants_find(grants, wanted.fingerprint);
    const struct activity *activity = activity_lock(call->oncall, NULL);
    for (const struct rule *rule = search->first; rule < search->end; rule++) {
        const struct client *recorded = find_recorded(activity, rule, wanted.fingerprint);
        bool has_grant = grant && text_equal(short_text(&grant->rule), text_of(rule->name));
        if (rule->limiter && (recorded || has_grant))
            array_add(search->subjects,
                      (struct subject){
                          rule,
                          plan_with_name(rule, recorded ? short_text(&recorded->plan) : TEXT("")),
                          .client = recorded ? *recorded : grant->client});
    }
    if (activity)
        activity_unlock(call->oncall);
    for (const struct rule *rule = search->first; !search->subjects->count && rule < search->end;
         rule++) {
        bool in_use = false;
        if (!is_in_use(call, rule, &wanted, &in_use))
            return false;
        if (in_use)
            array_add(search->subjects, (struct subject){rule, rule->plans, .client = wanted});
    }
    for (size_t i = 0; i < search->subjects->count; i++) {
        struct subject *subject = &search->subjects->items[i];
        find_terms_without_key(search, subject);
        subject->sharing = key_sharing(call->ruleset, subject->rule, (struct text){0});
    }
    if (search->subjects->count == 1)
        replace_by_customer(search);
    return true;
}

/* ---- Any of them ---------------------------------------------------------------------------- */

/* Whether one of the rules would count a key of these parts, if the customers file had it. */
static bool expects_customer(const struct search *search, struct texts parts)
{
    const struct ruleset *ruleset = search->call->ruleset;
    for (const struct rule *rule = search->first; ruleset->customers && rule < search->end; rule++)
        if (parts.count == 1
                ? rule_has_part(rule, SOURCE_CUSTOMER) ||
                      (rule->key_parts == 1 && !rule_is_by_client(rule))
                : parts.count == rule->key_parts && key_lacks_customer(ruleset, rule, parts.items))
            return true;
    return false;
}

static bool fail_for_nobody(struct search *search, const json_t *rule_name, struct texts parts)
{
    const json_t *request = search->call->request;
    penstock_error *error = search->call->error;
    const char *subject = rule_name ? "that rule" : "no rule", *negation = rule_name ? " not" : "";
    if (member(request, "fingerprint"))
        return pk_fail(error, PENSTOCK_INVALID,
                       "%s has%s counted that fingerprint lately; give the key itself", subject,
                       negation);
    if (member(request, "ip"))
        return pk_fail(error, PENSTOCK_INVALID, "%s is%s keyed by the address alone; give a key",
                       subject, negation);
    if (!member(request, "key"))
        return pk_fail(error, PENSTOCK_INVALID,
                       "give an ip, a key or a fingerprint, or a rule whose key is global");
    if (customer_named(search, parts) != NO_CUSTOMER)
        return pk_fail(error, PENSTOCK_INVALID,
                       "that is a customer, but %s by it alone; give the rule's own key",
                       rule_name ? "that rule does not count" : "no rule counts");
    if (expects_customer(search, parts))
        return pk_fail(error, PENSTOCK_INVALID,
                       "no such customer: that is not in the customers file%s",
                       rule_name ? "" : ", and no rule has counted it lately");
    return pk_fail(error, PENSTOCK_INVALID,
                   "%s can%s have that key: it is not an address where one is needed, or it has "
                   "the wrong number of parts",
                   subject, negation);
}

static bool some_rule_has_plan(const struct search *search)
{
    for (const struct rule *rule = search->first; rule < search->end; rule++)
        if (rule_find_plan(rule, search->plan))
            return true;
    return false;
}

bool find_subjects(const struct call *call, const struct grants *grants, const json_t *plan,
                   subject_array *subjects)
{
    const json_t *ip = member(call->request, "ip"), *key = member(call->request, "key");
    const json_t *fingerprint = member(call->request, "fingerprint"),
                 *name = member(call->request, "rule");
    const struct rule *named = ruleset_find(call->ruleset, text_in(name)),
                      *all = call->ruleset->rules;
    struct search search = {call, named ? named : all,
                            named ? named + 1 : all + call->ruleset->rule_count,
                            .subjects = subjects, .plan = text_in(plan)};
    struct text items[KEY_PARTS_MAX];
    struct texts parts = {items, 0};
    if (name && !named)
        return pk_fail(call->error, PENSTOCK_INVALID, "there is no rule %s",
                       pk_quote_part(text_in(name).bytes, text_in(name).size).text);
    if (!!ip + !!key + !!fingerprint > 1)
        return pk_fail(call->error, PENSTOCK_INVALID,
                       "give only one of an ip, a key and a fingerprint");
    if (plan && (!search.plan.bytes || (search.plan.size && !some_rule_has_plan(&search))))
        return pk_fail(call->error, PENSTOCK_INVALID, "no rule has the plan %s",
                       pk_quote_part(search.plan.bytes, search.plan.size).text);
    if (!read_variables(member(call->request, "vars"), &search.variables, call->error))
        return false;
    bool ok = ip            ? find_by_address(&search, text_in(ip))
              : fingerprint ? find_by_fingerprint(&search, grants, text_in(fingerprint))
                            : read_parts(call, key, &parts);
    if (ok && !ip && !fingerprint && (parts.count || named || search.variables.list.count)) {
        find_by_key(&search, parts);
        ok = drop_unknown_keys(&search, grants, parts);
    }
    ok = ok && !subjects->failed && (subjects->count || fail_for_nobody(&search, name, parts));
    buffer_free(&search.key);
    buffer_free(&search.values);
    return ok;
}
