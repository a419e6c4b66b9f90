/* `penstock backup`. */
#include "cli/backup.h"

#include <errno.h>
#include <inttypes.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/packing.h"

static const char help[] = "Usage: penstock backup FILE --rules RULES.yaml [--store STORE]\n"
                           "Write the rules' quotas, metered usage, bans, grants and events to "
                           "FILE, while requests go on.\n"
                           "penstock restore loads it into an empty state file or Redis.\n";

enum {
    MESSAGE_BYTES = 1 << 20,
    PIECE_BYTES = 60000,
};

struct writer {
    FILE *file;
    const struct ruleset *ruleset;
    struct buffer message, key;
    size_t message_mark, entry_mark;
    uint64_t entry_count, unnamed;
    struct backup_tally tally;
    bool has_failed; /* for lack of memory */
    struct grants grants;
    struct activity activity;

    /* Of the rule that is being written. */
    const struct rule *rule;
    struct string_table keys;     /* whose texts are known */
    struct hash_map key_numbers;  /* by fingerprint, plus 1 */
    struct hash_map counts, bans; /* the fingerprints that have been written */
};

static void end_message(struct writer *writer)
{
    pack_message_end(&writer->message, writer->message_mark);
    writer->has_failed |= writer->message.failed;
    fwrite(writer->message.bytes, 1, writer->message.size, writer->file);
    buffer_clear(&writer->message);
}

static struct buffer *begin_entry(struct writer *writer, enum backup_entry kind)
{
    if (!writer->message.size)
        writer->message_mark = pack_message(&writer->message);
    writer->entry_mark = pack_entry(&writer->message, kind);
    return &writer->message;
}

static void end_entry(struct writer *writer)
{
    pack_entry_end(&writer->message, writer->entry_mark);
    writer->entry_count++;
    if (writer->message.size >= MESSAGE_BYTES)
        end_message(writer);
}

/* ---- The keys that are known ----------------------------------------------------------------- */

/* Returns whether it is new. */
static bool note_key(struct writer *writer, struct text key)
{
    uint32_t count = writer->keys.count, number = string_table_add(&writer->keys, key);
    writer->has_failed |=
        number == NO_STRING ||
        !hash_map_set(&writer->key_numbers, key_fingerprint(writer->rule, key), number + 1);
    return number == count;
}

static void note_parts(struct writer *writer, struct texts parts)
{
    buffer_clear(&writer->key);
    if (key_from_parts(writer->ruleset, writer->rule, parts, &writer->key, NULL) &&
        writer->key.size <= UINT16_MAX / 2)
        note_key(writer, buffer_text(&writer->key));
}

static bool is_unknown_part(const struct value_source *source)
{
    return source->kind != SOURCE_MODEL &&
           (source->kind != SOURCE_CUSTOMER || text_equal(source->name, TEXT("key")));
}

static void note_customers(struct writer *writer)
{
    const struct ruleset *ruleset = writer->ruleset;
    const struct rule *rule = writer->rule;
    size_t rows = rule_has_part(rule, SOURCE_CUSTOMER) ? ruleset_customer_count(ruleset) : 1;
    size_t models = rule_has_part(rule, SOURCE_MODEL) ? ruleset->price_count : 1;
    if (rule_has_part_that(rule, is_unknown_part))
        return;
    for (size_t n = 0; n < rows * models; n++) {
        struct text parts[KEY_PARTS_MAX];
        for (size_t i = 0; i < rule->key_parts; i++)
            parts[i] = rule->key[i].kind == SOURCE_MODEL
                           ? ruleset->prices[n % models].pattern
                           : customer_cell(ruleset->customers, (uint32_t)(n / models),
                                           rule->key[i].column);
        note_parts(writer, (struct texts){parts, rule->key_parts});
    }
}

/* Under name_clients, the lists of bans and grants have names. */
static void note_name(struct writer *writer, const struct short_text *rule,
                      const struct client *client)
{
    struct text name = short_text(&client->name);
    if (!name.size || !text_equal(short_text(rule), text_of(writer->rule->name)))
        return;
    note_key(writer, name);
    note_parts(writer, (struct texts){&name, 1});
}

static void note_names(struct writer *writer)
{
    for (size_t i = 0; i < writer->activity.bans.count; i++)
        note_name(writer, &writer->activity.bans.items[i].rule,
                  &writer->activity.bans.items[i].client);
    for (size_t i = 0; i < writer->grants.granted.count; i++)
        note_name(writer, &writer->grants.granted.items[i].rule,
                  &writer->grants.granted.items[i].client);
}

/* ---- Entries --------------------------------------------------------------------------------- */

static struct buffer *begin_key(struct writer *writer, enum backup_entry kind, uint64_t fingerprint,
                                bool is_protected, uint64_t end_ns)
{
    struct buffer *out = begin_entry(writer, kind);
    uint32_t number = hash_map_get(&writer->key_numbers, fingerprint);
    pack_number(out, fingerprint);
    pack_number(out, is_protected);
    pack_number(out, number > 0);
    pack_text(out, number ? string_table_text(&writer->keys, number - 1) : TEXT(""));
    pack_number(out, end_ns);
    writer->unnamed += !number;
    return out;
}

static void write_account(void *context, const penstock_account *account)
{
    struct writer *writer = context;
    struct text key = {account->key.bytes, account->key.size};
    if (!note_key(writer, key))
        return;
    struct buffer *out = begin_entry(writer, BACKUP_ACCOUNT);
    pack_text(out, key);
    for (const penstock_period *period = account->periods;
         period < account->periods + account->period_count; period++) {
        pack_number(out, (uint64_t)period->start_ns / PENSTOCK_SECOND);
        pack_number(out, (uint64_t)period->end_ns / PENSTOCK_SECOND);
        pack_number(out, (uint64_t)period->next_end_ns / PENSTOCK_SECOND);
        pack_number(out, period->limit);
        pack_number(out, period->kind);
        pack_number(out, period->used);
        writer->tally.periods += !(period->kind & KIND_ANNEX);
    }
    end_entry(writer);
}

static void write_count_or_ban(void *context, const penstock_entry *entry)
{
    struct writer *writer = context;
    struct hash_map *written = entry->used ? &writer->counts : &writer->bans;
    if (hash_map_get(written, entry->fingerprint))
        return;
    writer->has_failed |= !hash_map_set(written, entry->fingerprint, 1);
    struct buffer *out =
        begin_key(writer, entry->used ? BACKUP_COUNT : BACKUP_BAN, entry->fingerprint,
                  entry->is_protected, wall_clock_ns() + (uint64_t)entry->left_ns);
    if (entry->used)
        pack_number(out, entry->used);
    end_entry(writer);
    ++*(entry->used ? &writer->tally.counts : &writer->tally.bans);
}

static void write_ban(void *writer, const penstock_entry *entry)
{
    if (!entry->used)
        write_count_or_ban(writer, entry);
}

static bool is_first_of_its_kind(const struct rule *rule, const struct rule_limit *limit)
{
    for (const struct plan *plan = rule->plans;; plan++)
        for (size_t i = 0; i < plan->count; i++)
            if (penstock_limits_share_usage(&plan->limits[i].limit, &limit->limit))
                return &plan->limits[i] == limit;
}

static bool write_counts_and_bans(struct writer *writer, penstock_error *error)
{
    const struct rule *rule = writer->rule;
    bool has_listed = false;
    for (const struct plan *plan = rule->plans; plan < rule->plans + rule->plan_count; plan++) {
        for (const struct rule_limit *limit = plan->limits; limit < plan->limits + plan->count;
             limit++) {
            char text[PENSTOCK_LIMIT_TEXT_SIZE];
            if (!limit_is_lasting(&limit->limit) || !is_first_of_its_kind(rule, limit))
                continue;
            penstock_limit opened = limit_as_opened(rule, limit->limit);
            pack_text(begin_entry(writer, BACKUP_LIMIT),
                      text_of(penstock_limit_format(&opened, text)));
            end_entry(writer);
            hash_map_clear(&writer->counts);
            if (penstock_list(limit->limiter, write_count_or_ban, writer, error) != PENSTOCK_OK)
                return false;
            has_listed = true;
        }
    }
    return has_listed || penstock_list(rule->limiter, write_ban, writer, error) == PENSTOCK_OK;
}

static void write_grants(struct writer *writer)
{
    for (size_t i = 0; i < writer->grants.granted.count; i++) {
        const struct action *grant = &writer->grants.granted.items[i];
        if (!text_equal(short_text(&grant->rule), text_of(writer->rule->name)))
            continue;
        struct buffer *out = begin_key(writer, BACKUP_GRANT, grant->client.fingerprint, false,
                                       action_until_ns(grant));
        pack_text(out, short_text(&grant->client.plan));
        pack_number(out, grant->time_ns);
        end_entry(writer);
        writer->tally.grants++;
    }
}

static bool write_rule(struct writer *writer, penstock_error *error)
{
    const struct rule *rule = writer->rule;
    struct buffer *out = begin_entry(writer, BACKUP_RULE);
    pack_text(out, text_of(rule->name));
    pack_number(out, key_fingerprint(rule, TEXT("")));
    end_entry(writer);
    penstock_meter_query query = {.visit = write_account, .context = writer};
    bool ok = !rule->meter || penstock_meter_list(rule->meter, &query, error) == PENSTOCK_OK;
    note_customers(writer);
    note_names(writer);
    writer->unnamed = 0;
    ok = ok && write_counts_and_bans(writer, error);
    write_grants(writer);
    if (ok && writer->unnamed)
        printf("Rule %s: %" PRIu64 " counts, bans or grants are known only by a hash, and cannot "
               "move to another kind of store.\n",
               rule->name, writer->unnamed);
    string_table_free(&writer->keys);
    writer->keys = (struct string_table){0};
    hash_map_clear(&writer->key_numbers);
    hash_map_clear(&writer->bans);
    return ok;
}

static bool write_events(struct writer *writer, penstock_store *store, penstock_error *error)
{
    struct buffer log = {0};
    bool ok = events_backup(store, &log, error);
    for (struct text rest = buffer_text(&log); ok && rest.size;
         rest = text_from(rest, PIECE_BYTES)) {
        buffer_add(begin_entry(writer, BACKUP_EVENTS),
                   (struct text){rest.bytes, min_u64(rest.size, PIECE_BYTES)});
        end_entry(writer);
    }
    buffer_free(&log);
    return ok;
}

/* Without the record of activity, only some names are missing. */
static void read_activity(struct activity *activity, penstock_store *store)
{
    penstock_topic *topic = penstock_topic_open(store, ACTIVITY_TOPIC, NULL);
    penstock_topic_result result;
    activity->now_ns = wall_clock_ns();
    if (topic && topic_read(topic, &result, NULL))
        activity_read(activity, topic_text(&result));
    penstock_topic_close(topic);
}

static bool write_store(struct writer *writer, penstock_store *store, penstock_error *error)
{
    const struct ruleset *ruleset = writer->ruleset;
    uint64_t secret[2];
    penstock_store_secret(store, secret);
    fputs(BACKUP_MAGIC, writer->file);
    struct buffer *out = begin_entry(writer, BACKUP_STORE);
    pack_number(out, secret[0]);
    pack_number(out, secret[1]);
    end_entry(writer);
    bool ok = grants_fetch(&writer->grants, store, error);
    if (ok)
        read_activity(&writer->activity, store);
    for (writer->rule = ruleset->rules; ok && writer->rule < ruleset->rules + ruleset->rule_count;
         writer->rule++)
        ok = !writer->rule->limiter || write_rule(writer, error);
    ok = ok && write_events(writer, store, error);
    pack_number(begin_entry(writer, BACKUP_END), writer->entry_count);
    pack_entry_end(&writer->message, writer->entry_mark);
    end_message(writer);
    return ok && (!writer->has_failed || pk_fail_plainly(error, PENSTOCK_NO_MEMORY));
}

/* ---- The command ----------------------------------------------------------------------------- */

/* A slip of the hand must not replace the rules or the state file. */
static bool may_replace(const char *path)
{
    char start[sizeof BACKUP_MAGIC] = "";
    struct stat status;
    if (stat(path, &status) != 0)
        return true;
    FILE *file = S_ISREG(status.st_mode) ? fopen(path, "re") : NULL;
    bool is_backup = file && (!fgets(start, sizeof start, file) ||
                              strncmp(start, BACKUP_MAGIC, strlen("Penstock backup")) == 0);
    if (file)
        fclose(file);
    return is_backup ||
           cli_reject("%s is there, and is no backup; choose another name", pk_quote(path).text);
}

/* An earlier backup stays whole until this one is on the disk. */
static bool write_file(const char *path, const struct ruleset *ruleset, penstock_store *store)
{
    struct buffer draft = {0};
    struct writer writer = {.ruleset = ruleset};
    penstock_error error = {0};
    buffer_printf(&draft, "%s.XXXXXX%c", path, '\0');
    int fd = draft.failed ? -1 : mkstemp(draft.bytes);
    writer.file = fd < 0 ? NULL : fdopen(fd, "w");
    bool ok = writer.file && write_store(&writer, store, &error) && fflush(writer.file) == 0 &&
              !ferror(writer.file) && fsync(fd) == 0 && rename(draft.bytes, path) == 0;
    if (ok)
        backup_print_tally("Saved", writer.tally);
    else if (error.status)
        cli_fail("%s", error.message);
    else
        cli_fail("cannot write %s: %s", pk_quote(path).text, strerror(errno));
    if (!ok && fd >= 0)
        unlink(draft.bytes);
    if (writer.file)
        fclose(writer.file);
    buffer_free(&draft);
    buffer_free(&writer.message);
    buffer_free(&writer.key);
    hash_map_free(&writer.key_numbers);
    hash_map_free(&writer.counts);
    hash_map_free(&writer.bans);
    grants_free(&writer.grants);
    activity_free(&writer.activity);
    return ok;
}

void backup_print_tally(const char *verb, struct backup_tally tally)
{
    printf("%s %" PRIu64 " count%s, %" PRIu64 " period%s of usage, %" PRIu64 " ban%s and %" PRIu64
           " grant%s.\n",
           verb, tally.counts, tally.counts == 1 ? "" : "s", tally.periods,
           tally.periods == 1 ? "" : "s", tally.bans, tally.bans == 1 ? "" : "s", tally.grants,
           tally.grants == 1 ? "" : "s");
}

struct ruleset *backup_read_arguments(int argc, char **argv, const char *usage,
                                      struct arguments *arguments, int *status)
{
    penstock_error error;
    bool ok = arguments_read(arguments, argc, argv);
    *status = ok && arguments->wants_help ? cli_help(usage) : EXIT_ERROR;
    if (!ok || arguments->wants_help ||
        !arguments_have_only(arguments, 1 << OPTION_RULES | 1 << OPTION_STORE))
        return NULL;
    if (arguments->operand_count != 1 || !arguments->given[OPTION_RULES]) {
        cli_fail("%s needs a file and --rules; see penstock %s --help", argv[0], argv[0]);
        return NULL;
    }
    struct ruleset *ruleset = cli_load_rules(arguments->given[OPTION_RULES], NULL, &error);
    if (!ruleset)
        cli_fail("%s", error.message);
    return ruleset;
}

int backup_main(int argc, char **argv)
{
    struct arguments arguments;
    int status;
    struct ruleset *ruleset = backup_read_arguments(argc, argv, help, &arguments, &status);
    if (!ruleset)
        return status;
    struct store_request request = {arguments.given[OPTION_RULES], arguments.given[OPTION_STORE],
                                    STORE_FOR_OPERATOR, .purpose = STORE_TO_READ,
                                    .reads_bills = true};
    penstock_store *store =
        may_replace(arguments.operand) ? cli_open_rules(ruleset, &request) : NULL;
    bool ok = store && write_file(arguments.operand, ruleset, store);
    ruleset_free(ruleset);
    penstock_store_close(store);
    return ok ? EXIT_DONE : EXIT_ERROR;
}
