#include "server/http/api.h"

#include "base/base64.h"

/* The string is the Base64 of one of these for each lease, followed by the rule's name and the key.
 * The numbers are little-endian, as on every machine that we run on. */
struct __attribute__((packed)) lease_head {
    uint64_t id;
    uint16_t plan, key_size;
    uint8_t name_size;
};

void api_lease_write(struct buffer *out, const struct evaluation *evaluation)
{
    struct buffer bytes = {0};
    for (size_t i = 0; i < evaluation->matched_rules.count; i++) {
        const struct matched_rule *matched = &evaluation->matched_rules.items[i];
        struct text name = text_of(matched->rule->name);
        struct lease_head head = {matched->decision.lease,
                                  (uint16_t)(matched->plan - matched->rule->plans),
                                  (uint16_t)matched->key_size, (uint8_t)name.size};
        if (!head.id)
            continue;
        buffer_add(&bytes, (struct text){(const char *)&head, sizeof head});
        buffer_add(&bytes, name);
        buffer_add(&bytes, matched_key(evaluation, matched));
    }
    base64_encoded(out, buffer_text(&bytes));
    out->failed |= bytes.failed;
    buffer_free(&bytes);
}

/* After a reload the set may be another. Any cap of the rule reaches the same leases. */
static const struct plan *set_with_cap(const struct rule *rule, size_t wanted)
{
    if (wanted < rule->plan_count && rule->plans[wanted].has_cap)
        return &rule->plans[wanted];
    const struct plan *set = rule->plans;
    while (!set->has_cap)
        set++;
    return set;
}

static bool take_lease(struct text *bytes, const struct ruleset *ruleset,
                       struct evaluation *evaluation)
{
    struct lease_head head;
    if (bytes->size < sizeof head)
        return false;
    memcpy(&head, bytes->bytes, sizeof head);
    struct text name = {bytes->bytes + sizeof head, head.name_size};
    size_t size = sizeof head + head.name_size + head.key_size, key_start = evaluation->keys.size;
    if (size > bytes->size)
        return false;
    *bytes = text_from(*bytes, size);
    const struct rule *rule = ruleset_find(ruleset, name);
    if (!rule || !rule->has_cap)
        return true;
    buffer_add(&evaluation->keys, (struct text){name.bytes + name.size, head.key_size});
    struct matched_rule *matched =
        evaluation_add(evaluation, rule, set_with_cap(rule, head.plan), key_start);
    if (matched) {
        matched->cost = 0;
        matched->lease = head.id;
    }
    return true;
}

bool api_lease_read(struct text string, const struct ruleset *ruleset,
                    struct evaluation *evaluation)
{
    struct buffer decoded = {0};
    base64_decoded(&decoded, string);
    struct text bytes = buffer_text(&decoded);
    bool ok = bytes.size || decoded.failed;
    for (size_t count = 0; ok && bytes.size; count++)
        ok = count < PENSTOCK_GROUP_MAX && take_lease(&bytes, ruleset, evaluation);
    evaluation->keys.failed |= decoded.failed;
    buffer_free(&decoded);
    return ok;
}
