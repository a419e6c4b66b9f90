#include "cli/oncall.h"

#include <stdio.h>
#include <time.h>

#include "cli/cli.h"
#include "rules/config/config.h"
#include "json/fields.h"

static const char *string_at(const json_t *object, const char *name)
{
    const char *string = json_string_value(member(object, name));
    return string ? string : "-";
}

static long long count_at(const json_t *object, const char *name)
{
    return json_integer_value(member(object, name));
}

static bool flag_at(const json_t *object, const char *name)
{
    return json_is_true(member(object, name));
}

/* In its two largest units, such as "14min 3s". */
static struct short_text duration_at(const json_t *object, const char *name)
{
    static const struct {
        long long seconds;
        const char *name;
    } units[] = {{86400, "d"}, {3600, "h"}, {60, "min"}, {1, "s"}};
    struct short_text text = {0};
    double exact = json_number_value(member(object, name));
    long long seconds = exact >= 0 && exact < 1e15 ? (long long)(exact + 0.999) : 0;
    size_t i = 0;
    while (units[i].seconds > 1 && seconds < units[i].seconds)
        i++;
    long long rest = units[i].seconds > 1 ? seconds % units[i].seconds / units[i + 1].seconds : 0;
    int size = snprintf(text.bytes, sizeof text.bytes, "%lld%s", seconds / units[i].seconds,
                        units[i].name);
    if (rest)
        snprintf(text.bytes + size, sizeof text.bytes - (size_t)size, " %lld%s", rest,
                 units[i + 1].name);
    return text;
}

static void add_client(struct text_table *table, const json_t *row)
{
    table_add(table, "%s", string_at(row, "rule"));
    table_add(table, "%s", string_at(row, "client"));
    table_add(table, "%s", string_at(row, "fingerprint"));
}

static size_t print_traffic(const json_t *answer, size_t most_rows)
{
    struct text_table table = {
        .headings = {"RULE", ">ALLOWED", flag_at(answer, "shadow") ? ">WOULD REFUSE" : ">REFUSED"}};
    const json_t *rules = member(answer, "rules");
    size_t rows = 0;
    for (size_t i = 0; i < json_array_size(rules) && rows < most_rows; i++) {
        const json_t *rule = json_array_get(rules, i);
        if (json_array_size(rules) > most_rows && !count_at(rule, "refused"))
            continue;
        table_add(&table, "%s", string_at(rule, "rule"));
        table_add(&table, "%lld", count_at(rule, "allowed"));
        table_add(&table, "%lld", count_at(rule, "refused"));
        rows++;
    }
    table_print(&table);
    if (rows == json_array_size(rules))
        return rows;
    printf("%zu more rules do not fit. See one with --rule.\n", json_array_size(rules) - rows);
    return rows + 1;
}

static void add_cap(struct text_table *table, const json_t *rule, const json_t *cap)
{
    const json_t *limits = member(rule, "limits");
    const char *limit = json_string_value(json_array_get(limits, json_array_size(limits) - 1));
    long long machines = count_at(cap, "machines"), limiting = count_at(cap, "limiting");
    const char *verb = flag_at(rule, "shadow") ? "would limit" : "limiting";
    table_add(table, "%s", string_at(rule, "rule"));
    table_add(table, "%s", limit && limit_is_auto(text_of(limit)) ? limit : "auto");
    if (count_at(cap, "cap"))
        table_add(table, "%lld", count_at(cap, "cap"));
    else
        table_add(table, "none");
    table_add(table, "%lld", count_at(cap, "in_flight"));
    table_add(table, "%lld", count_at(cap, "queued"));
    if (member(cap, "latency"))
        table_add(table, "%.1fms", 1000 * json_number_value(member(cap, "latency")));
    else
        table_add(table, "-");
    if (limiting && machines > 1)
        table_add(table, "%s on %lld of %lld machines", verb, limiting, machines);
    else
        table_add(table, "%s", limiting ? verb : machines ? "not limiting" : "idle");
}

/* Returns the lines that it has printed. Of too many caps, it keeps those that are limiting. */
static size_t print_caps(const json_t *answer, size_t most_rows)
{
    struct text_table table = {
        .headings = {"RULE", "LIMIT", ">CAP", ">IN FLIGHT", ">QUEUED", ">LATENCY", "NOW"}};
    const json_t *rules = member(answer, "rules");
    size_t count = 0, rows = 0;
    for (size_t i = 0; i < json_array_size(rules); i++)
        count += member(json_array_get(rules, i), "auto") != NULL;
    for (size_t i = 0; i < json_array_size(rules) && rows < most_rows; i++) {
        const json_t *rule = json_array_get(rules, i), *cap = member(rule, "auto");
        if (cap && (count <= most_rows || count_at(cap, "limiting"))) {
            add_cap(&table, rule, cap);
            rows++;
        }
    }
    if (!rows)
        return 0;
    putchar('\n');
    table_print(&table);
    return rows + 2;
}

void print_top(const json_t *answer, size_t lines)
{
    enum {
        OTHER_LINES = 10
    };
    bool is_shadow = flag_at(answer, "shadow"), lacks_names = false, are_exact = true;
    struct text_table table = {.headings = {"RULE", "CLIENT", "FINGERPRINT",
                                            is_shadow ? ">WOULD REFUSE" : ">REFUSED", ">LAST"}};
    const json_t *clients = member(answer, "clients");
    size_t room = sub_floored(lines, OTHER_LINES);
    room = sub_floored(room, print_traffic(answer, room / 3));
    room = sub_floored(room, print_caps(answer, room / 3));
    size_t shown = min_u64(json_array_size(clients), room);
    putchar('\n');
    for (size_t i = 0; i < shown; i++) {
        const json_t *client = json_array_get(clients, i);
        add_client(&table, client);
        if (flag_at(client, "exact"))
            table_add(&table, "%lld", count_at(client, "refused"));
        else
            table_add(&table, "%lld to %lld", count_at(client, "at_least"),
                      count_at(client, "refused"));
        table_add(&table, "%s ago", duration_at(client, "last_refused").bytes);
        lacks_names |= !member(client, "client");
        are_exact &= flag_at(client, "exact");
    }
    if (json_array_size(clients))
        table_print(&table);
    else
        puts("No client stands out.");
    long long more = (long long)(json_array_size(clients) - shown) + count_at(answer, "more");
    if (more)
        printf("%lld more clients do not fit. See one rule's with --rule.\n", more);
    printf("\nThese figures cover the last %s.", duration_at(answer, "window").bytes);
    const json_t *requests = member(answer, "requests");
    if (requests)
        printf(" Requests in all: %lld allowed, %lld refused.", count_at(requests, "allowed"),
               count_at(requests, "refused"));
    putchar('\n');
    if (flag_at(answer, "unlisted"))
        printf("More clients were refused than the record keeps%s.\n",
               are_exact ? "" : ", so some counts are ranges");
    if (!flag_at(answer, "recording"))
        puts("These rules say record_activity: false.");
    else if (!flag_at(answer, "complete"))
        puts("The record is damaged or full, so some activity is missing.");
    else if (lacks_names && !flag_at(answer, "name_clients"))
        puts("To see addresses and customers, put name_clients: true in the rules.");
    else if (lacks_names)
        puts("To see a key that is no secret, put show_key: true in its rule.");
}

static void print_rows(struct text_table *table, const char *if_empty)
{
    if (table->cells.size)
        table_print(table);
    else
        puts(if_empty);
}

static void print_bans(const json_t *answer)
{
    struct text_table table = {.headings = {"RULE", "CLIENT", "FINGERPRINT", ">ENDS IN"}};
    const json_t *bans = member(answer, "bans");
    for (size_t i = 0; i < json_array_size(bans); i++) {
        add_client(&table, json_array_get(bans, i));
        table_add(&table, "%s", duration_at(json_array_get(bans, i), "remaining").bytes);
    }
    print_rows(&table, flag_at(answer, "complete") ? "Nobody is banned." : "No ban is listed.");
    if (!flag_at(answer, "complete"))
        puts(
            "The list is incomplete. `penstock status` can still tell whether a client is banned.");
}

static void print_grants(const json_t *answer)
{
    struct text_table grants = {.headings = {"RULE", "CLIENT", "FINGERPRINT", "PLAN", ">ENDS IN"}};
    struct text_table actions = {
        .headings = {"TIME", "BY HAND", "RULE", "CLIENT", "FINGERPRINT", "PLAN", ">FOR"}};
    for (size_t i = 0; i < json_array_size(member(answer, "grants")); i++) {
        const json_t *grant = json_array_get(member(answer, "grants"), i);
        add_client(&grants, grant);
        table_add(&grants, "%s", string_at(grant, "plan"));
        table_add(&grants, "%s", duration_at(grant, "remaining").bytes);
    }
    for (size_t i = 0; i < json_array_size(member(answer, "actions")); i++) {
        const json_t *action = json_array_get(member(answer, "actions"), i);
        char when[32] = "-";
        struct tm utc;
        if (gmtime_r(&(time_t){count_at(action, "time")}, &utc))
            strftime(when, sizeof when, "%FT%TZ", &utc);
        table_add(&actions, "%s", when);
        table_add(&actions, "%s", string_at(action, "action"));
        add_client(&actions, action);
        table_add(&actions, "%s", string_at(action, "plan"));
        table_add(&actions, "%s", member(action, "for") ? duration_at(action, "for").bytes : "-");
    }
    print_rows(&grants, "There are no grants.");
    putchar('\n');
    print_rows(&actions, "Nothing has been done by hand.");
}

static void add_state(struct text_table *table, const json_t *rule, const json_t *limit)
{
    const char *shadow = flag_at(rule, "shadow") ? "in shadow, " : "";
    struct text verdict = text_in(member(limit, "verdict"));
    if (flag_at(limit, "banned"))
        table_add(table, "%sbanned; may pass in %s", shadow,
                  duration_at(limit, "retry_after").bytes);
    else if (text_equal(verdict, TEXT("deny")))
        table_add(table, "%srefused for %s", shadow, duration_at(limit, "retry_after").bytes);
    else if (text_equal(verdict, TEXT("never")))
        table_add(table, "%salways refused", shadow);
    else if (json_number_value(member(limit, "reset")) > 0)
        table_add(table, "%sallowed; full in %s", shadow, duration_at(limit, "reset").bytes);
    else
        table_add(table, "%sallowed", shadow);
}

/* `plan` is the rule's row, or one of its "by_plan". */
static void add_plan(struct text_table *table, const json_t *rule, const json_t *plan)
{
    const json_t *limits = member(plan, "limits"), *grant = member(rule, "grant");
    for (size_t i = 0; i < max_u64(json_array_size(limits), 1); i++) {
        const json_t *limit = json_array_get(limits, i);
        table_add(table, "%s", string_at(rule, "rule"));
        table_add(table, "%s", string_at(rule, member(rule, "client") ? "client" : "fingerprint"));
        if (grant)
            table_add(table, "%s, granted for %s", string_at(grant, "plan"),
                      duration_at(grant, "remaining").bytes);
        else if (plan == rule)
            table_add(table, "%s", string_at(rule, "plan"));
        else
            table_add(table, "if %s", member(plan, "plan") ? string_at(plan, "plan") : "none");
        table_add(table, "%s", limit ? string_at(limit, "limit") : "unlimited");
        if (limit && !flag_at(limit, "banned"))
            table_add(table, "%.15g", json_number_value(member(limit, "remaining")));
        else
            table_add(table, "-");
        if (plan == rule || flag_at(limit, "banned"))
            add_state(table, rule, limit);
        else
            table_add(table, "depends on the plan");
    }
}

static void add_status(struct text_table *table, const json_t *rule)
{
    const json_t *by_plan = member(rule, "by_plan");
    if (!by_plan)
        add_plan(table, rule, rule);
    for (size_t i = 0; i < json_array_size(by_plan); i++)
        add_plan(table, rule, json_array_get(by_plan, i));
}

/* Without `done`, it shows every rule. Otherwise it shows those that have changed. */
static void print_status(const json_t *answer, const char *done, const char *nothing_done)
{
    struct text_table table = {.headings = {"RULE", "CLIENT", "PLAN", "LIMIT", ">LEFT", "NOW"}};
    const json_t *rules = member(answer, "rules");
    for (size_t i = 0; i < json_array_size(rules); i++)
        if (!done || flag_at(json_array_get(rules, i), "changed"))
            add_status(&table, json_array_get(rules, i));
    if (done && table.cells.size)
        puts(done);
    print_rows(&table, nothing_done);
    if (member(answer, "warning")) {
        struct buffer warning = {0};
        buffer_add_printable(&warning, text_in(member(answer, "warning")));
        cli_fail("warning: %s", buffer_string(&warning));
        buffer_free(&warning);
    }
}

void print_answer(enum oncall_command command, const json_t *request, const json_t *answer)
{
    switch (command) {
    case ONCALL_TOP:
        print_top(answer, SIZE_MAX);
        break;
    case ONCALL_BANS:
        print_bans(answer);
        break;
    case ONCALL_GRANTS:
        print_grants(answer);
        break;
    case ONCALL_STATUS:
        print_status(answer, NULL, "no rule counts this client");
        break;
    case ONCALL_UNBAN:
        print_status(answer, "unbanned", "nothing to unban");
        break;
    case ONCALL_BAN:
        print_status(answer, "banned", "a longer ban already applies");
        break;
    case ONCALL_RESET:
        print_status(answer, "reset", "nothing to reset");
        break;
    case ONCALL_GRANT:
        print_status(answer, member(request, "revoke") ? "revoked" : "granted",
                     "nothing to revoke");
        break;
    }
}
