/* `penstock restore`. It goes through the file twice, and changes the store only the second time.
 */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/packing.h"
#include "cli/backup.h"

static const char help[] =
    "Usage: penstock restore FILE --rules RULES.yaml [--store STORE]\n"
    "Load what penstock backup has saved into an empty store, which may be of another kind.\n"
    "Run it before anything else uses that store.\n";

enum {
    PERIODS_A_FLUSH = 4096,
};

struct reader {
    const struct ruleset *ruleset;
    penstock_store *store; /* NULL while the file is only being checked */
    penstock_error error;
    uint64_t secret[2];
    uint64_t entry_count;
    bool is_whole;
    struct backup_tally tally;
    struct buffer events;
    action_array grants;
    ARRAY_OF(struct listed_ban) bans;

    struct text rule_name;
    const struct rule *rule;        /* NULL if the rules lack it */
    const struct rule_limit *limit; /* likewise */
    bool has_same_secret;
    uint64_t left_out;

    /* Checks that have yet to be made. */
    penstock_operation operation;
    size_t check_count;
    penstock_check checks[PENSTOCK_GROUP_MAX];
    uint64_t fingerprints[PENSTOCK_GROUP_MAX];
};

static void make_checks(struct reader *reader)
{
    penstock_decision all;
    if (!reader->check_count || reader->error.status)
        return;
    penstock_status status = penstock_decide(reader->operation, reader->checks, reader->check_count,
                                             PENSTOCK_NOW, &all, NULL);
    if (status != PENSTOCK_OK || all.flags & PENSTOCK_FLAG_DEGRADED)
        store_describe_failure(reader->store, status ? status : PENSTOCK_UNAVAILABLE,
                               &reader->error);
    reader->check_count = 0;
}

static void add_check(struct reader *reader, penstock_operation operation, uint64_t fingerprint,
                      penstock_check check)
{
    if (operation != reader->operation || reader->check_count == PENSTOCK_GROUP_MAX)
        make_checks(reader);
    if (reader->error.status)
        return;
    reader->operation = operation;
    reader->fingerprints[reader->check_count] = fingerprint;
    check.key = &reader->fingerprints[reader->check_count];
    check.key_size = sizeof fingerprint;
    check.flags |= PENSTOCK_CHECK_FINGERPRINT;
    reader->checks[reader->check_count++] = check;
}

static void end_rule(struct reader *reader)
{
    make_checks(reader);
    if (reader->store && reader->rule && reader->rule->meter && !reader->error.status)
        penstock_meter_flush(reader->rule->meter, &reader->error);
    if (reader->left_out && reader->rule)
        printf("Rule %s: left out %" PRIu64
               " counts, bans or grants that are known only by a hash.\n",
               reader->rule->name, reader->left_out);
    reader->left_out = 0;
}

static void begin_rule(struct reader *reader, struct text entry)
{
    end_rule(reader);
    reader->rule_name = unpack_text(&entry);
    reader->rule = ruleset_find(reader->ruleset, reader->rule_name);
    reader->limit = NULL;
    reader->has_same_secret = reader->store && reader->rule &&
                              key_fingerprint(reader->rule, TEXT("")) == unpack_number(&entry);
}

static void find_limit(struct reader *reader, struct text entry)
{
    char text[PENSTOCK_LIMIT_TEXT_SIZE] = "";
    struct text given = unpack_text(&entry);
    penstock_limit limit;
    write_text(text, given.size < sizeof text ? given : TEXT(""));
    reader->limit = NULL;
    size_t plan_count = reader->rule && penstock_limit_parse(text, &limit, NULL) == PENSTOCK_OK
                            ? reader->rule->plan_count
                            : 0;
    for (size_t p = 0; p < plan_count; p++)
        for (size_t i = 0; i < reader->rule->plans[p].count; i++)
            if (penstock_limits_share_usage(&limit, &reader->rule->plans[p].limits[i].limit) &&
                (!reader->limit || !reader->limit->limit.count))
                reader->limit = &reader->rule->plans[p].limits[i];
}

static void restore_count(struct reader *reader, uint64_t fingerprint, uint16_t flags,
                          uint64_t end_ns, uint64_t used)
{
    const struct rule_limit *limit = reader->limit;
    penstock_check check = {limit->limiter, .cost = used, .flags = flags | limit->check_flags,
                            .billing_day = billing_day_for(&limit->limit, end_ns)};
    penstock_check_set_count(&check, UNBOUNDED_COUNT);
    add_check(reader, PENSTOCK_CHARGE, fingerprint, check);
    if (limit->settled) {
        /* Another name gives the same key another fingerprint. */
        fingerprint += penstock_fingerprint(limit->settled, NULL, 0) -
                       penstock_fingerprint(limit->limiter, NULL, 0);
        check.limiter = limit->settled;
        add_check(reader, PENSTOCK_CHARGE, fingerprint, check);
    }
    reader->tally.counts++;
}

static void restore_key(struct reader *reader, enum backup_entry kind, struct text entry)
{
    const struct rule *rule = reader->rule;
    struct short_text rule_name = short_text_of(reader->rule_name);
    struct client client = {.fingerprint = unpack_number(&entry)};
    uint16_t flags = unpack_number(&entry) ? PENSTOCK_CHECK_PROTECTED : 0;
    bool has_text = unpack_number(&entry);
    struct text key = unpack_text(&entry);
    uint64_t end_ns = unpack_number(&entry), left_ns = sub_floored(end_ns, wall_clock_ns());
    reader->left_out += left_ns && !has_text && !reader->has_same_secret;
    if (!left_ns || !(has_text || reader->has_same_secret))
        return;
    if (has_text)
        client.fingerprint = key_fingerprint(rule, key);
    if (has_text && reader->ruleset->name_clients)
        client.name = key_public_name(reader->ruleset, rule, key);
    if (kind == BACKUP_COUNT) {
        restore_count(reader, client.fingerprint, flags, end_ns, unpack_number(&entry));
    } else if (kind == BACKUP_BAN) {
        add_check(reader, PENSTOCK_BAN, client.fingerprint,
                  (penstock_check){rule->limiter, .ban_ns = capped_i64(left_ns), .flags = flags});
        if (reader->tally.bans++ < LISTED_BANS_MAX)
            array_add(&reader->bans, (struct listed_ban){client, rule_name, end_ns});
    } else {
        client.plan = short_text_of(unpack_text(&entry));
        uint64_t time_ns = min_u64(unpack_number(&entry), end_ns);
        array_add(&reader->grants, (struct action){client, rule_name, ACTION_GRANT, time_ns,
                                                   .duration_ns = end_ns - time_ns});
        reader->tally.grants++;
    }
}

static int64_t unpack_time(struct text *entry)
{
    return capped_i64((uint128)unpack_number(entry) * PENSTOCK_SECOND);
}

static void restore_account(struct reader *reader, struct text entry)
{
    struct text key = unpack_text(&entry);
    penstock_usage usage = {key.bytes, key.size, .flags = PENSTOCK_CHECK_PROTECTED};
    while (entry.size && !reader->error.status) {
        usage.period.start_ns = unpack_time(&entry);
        usage.period.end_ns = unpack_time(&entry);
        usage.period.next_end_ns = unpack_time(&entry);
        usage.period.limit = unpack_number(&entry);
        usage.period.kind = (uint32_t)unpack_number(&entry);
        usage.amount = capped_i64(unpack_number(&entry));
        penstock_status status = penstock_meter_add(reader->rule->meter, &usage, NULL);
        if (status != PENSTOCK_OK)
            store_describe_failure(reader->store, status, &reader->error);
        else if (!(usage.period.kind & KIND_ANNEX) &&
                 ++reader->tally.periods % PERIODS_A_FLUSH == 0)
            penstock_meter_flush(reader->rule->meter, &reader->error);
    }
}

/* Returns what the rules lack for an entry, or NULL. */
static const char *lack_for(const struct reader *reader, enum backup_entry kind)
{
    const struct rule *rule = reader->rule;
    bool has_limits = false;
    for (size_t i = 0; rule && i < rule->plan_count; i++)
        has_limits |= rule->plans[i].count > 0;
    return !has_limits                                       ? "which the rules lack"
           : kind == BACKUP_ACCOUNT && !rule_has_meter(rule) ? "which no longer has \"meter: true\""
           : kind == BACKUP_COUNT && !reader->limit ? "which no longer has a limit of that period"
                                                    : NULL;
}

static void restore_entry(struct reader *reader, enum backup_entry kind, struct text entry)
{
    if (lack_for(reader, kind))
        pk_fail(&reader->error, PENSTOCK_INVALID,
                "it has data of rule %s, %s; restore it with the rules that it was made with",
                pk_quote_part(reader->rule_name.bytes, reader->rule_name.size).text,
                lack_for(reader, kind));
    else if (reader->store && kind == BACKUP_ACCOUNT)
        restore_account(reader, entry);
    else if (reader->store)
        restore_key(reader, kind, entry);
}

static void read_entry(void *context, unsigned kind, struct text entry)
{
    struct reader *reader = context;
    reader->is_whole = kind == BACKUP_END && unpack_number(&entry) == reader->entry_count;
    reader->entry_count++;
    if (reader->error.status)
        return;
    switch ((enum backup_entry)kind) {
    case BACKUP_STORE:
        reader->secret[0] = unpack_number(&entry);
        reader->secret[1] = unpack_number(&entry);
        break;
    case BACKUP_RULE:
        begin_rule(reader, entry);
        break;
    case BACKUP_LIMIT:
        find_limit(reader, entry);
        break;
    case BACKUP_COUNT:
    case BACKUP_BAN:
    case BACKUP_GRANT:
    case BACKUP_ACCOUNT:
        restore_entry(reader, (enum backup_entry)kind, entry);
        break;
    case BACKUP_EVENTS:
        if (reader->store)
            buffer_add(&reader->events, entry);
        break;
    case BACKUP_END:
        end_rule(reader);
        break;
    }
}

/* ---- The store ------------------------------------------------------------------------------- */

static void note_entry(void *has_any, __attribute__((unused)) const penstock_entry *entry)
{
    *(bool *)has_any = true;
}

static void note_account(void *has_any, __attribute__((unused)) const penstock_account *account)
{
    *(bool *)has_any = true;
}

static bool is_empty_under(const struct rule *rule)
{
    penstock_error error;
    bool has_any = false;
    penstock_meter_query query = {.visit = note_account, .context = &has_any};
    bool ok = !rule->meter || penstock_meter_list(rule->meter, &query, &error) == PENSTOCK_OK;
    for (const struct plan *plan = rule->plans; plan < rule->plans + rule->plan_count; plan++)
        for (size_t i = 0; ok && !has_any && i < plan->count; i++)
            ok =
                !limit_is_lasting(&plan->limits[i].limit) ||
                penstock_list(plan->limits[i].limiter, note_entry, &has_any, &error) == PENSTOCK_OK;
    if (!ok)
        return cli_reject("%s", error.message);
    return !has_any || cli_reject("the store is not empty, as rule %s has counts there; restore "
                                  "into a new file, or under a new prefix in Redis",
                                  rule->name);
}

static bool fill_store(struct reader *reader, struct text messages)
{
    penstock_error *error = &reader->error;
    for (size_t i = 0; i < reader->ruleset->rule_count; i++)
        if (!is_empty_under(&reader->ruleset->rules[i]))
            return false;
    messages_read(messages, read_entry, reader);
    if (reader->events.failed || reader->grants.failed || reader->bans.failed)
        pk_fail_plainly(error, PENSTOCK_NO_MEMORY);
    bool ok = !error->status &&
              (!reader->grants.count ||
               actions_publish(reader->store, reader->grants.items, reader->grants.count, error)) &&
              (!reader->bans.count ||
               bans_publish(reader->store, reader->bans.items, reader->bans.count, error)) &&
              events_restore(reader->store, buffer_text(&reader->events), error) &&
              penstock_store_sync(reader->store, error) == PENSTOCK_OK;
    if (ok)
        backup_print_tally("Restored", reader->tally);
    return ok ||
           cli_reject("the store has only part of the backup, so start again with an empty one: %s",
                      error->message);
}

static bool restore(struct text file, struct ruleset *ruleset, const struct arguments *arguments)
{
    struct quoted name = pk_quote(arguments->operand);
    struct text messages = text_from(file, strlen(BACKUP_MAGIC));
    struct reader reader = {.ruleset = ruleset};
    if (!text_starts_with(file, TEXT(BACKUP_MAGIC)))
        return cli_reject("%s is not a backup that this release can read", name.text);
    if (!messages_read(messages, read_entry, &reader) || !reader.is_whole)
        return cli_reject("%s is damaged or cut short, so nothing was restored", name.text);
    if (reader.error.status)
        return cli_reject("%s: %s", name.text, reader.error.message);
    struct store_request request = {arguments->given[OPTION_RULES], arguments->given[OPTION_STORE],
                                    STORE_FOR_OPERATOR, STORE_TO_COUNT,
                                    .secret = {reader.secret[0], reader.secret[1]}};
    reader = (struct reader){ruleset, .store = cli_open_rules(ruleset, &request)};
    bool ok = reader.store && fill_store(&reader, messages);
    penstock_store_close(reader.store);
    buffer_free(&reader.events);
    array_free(&reader.grants);
    array_free(&reader.bans);
    return ok;
}

int restore_main(int argc, char **argv)
{
    struct arguments arguments;
    struct stat status = {0};
    int exit_status;
    struct ruleset *ruleset = backup_read_arguments(argc, argv, help, &arguments, &exit_status);
    if (!ruleset)
        return exit_status;
    int fd = open(arguments.operand, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    bool ok = fd >= 0 && fstat(fd, &status) == 0;
    size_t size = S_ISREG(status.st_mode) ? (size_t)status.st_size : 0;
    char *bytes = ok && size ? mmap(NULL, size, PROT_READ, MAP_PRIVATE, fd, 0) : NULL;
    ok = ok && bytes != MAP_FAILED
             ? restore((struct text){bytes, size}, ruleset, &arguments)
             : cli_reject("cannot read %s: %s", pk_quote(arguments.operand).text, strerror(errno));
    if (bytes && bytes != MAP_FAILED)
        munmap(bytes, size);
    if (fd >= 0)
        close(fd);
    ruleset_free(ruleset);
    return ok ? EXIT_DONE : EXIT_ERROR;
}
