/* `penstock usage`: prints a bill. */
#include "base/clock.h"
#include "billing/billing.h"
#include "cli/limit_command.h"
#include "cli/oncall.h"

static const char help[] =
    "Usage: penstock usage --rules FILE [--period PERIOD] [--rule NAME] [--key ID]... [--csv | "
    "--json]\n"
    "Print what each customer has used under the rules that have \"meter: true\".\n\n"
    "  --period PERIOD  current (the default), previous, or a date in the period, such as "
    "2026-11-30\n"
    "  --rule NAME      only this rule\n"
    "  --key ID         only this customer; repeat it for a key of several parts\n"
    "  --store STORE    in place of the file's\n"
    "  --csv, --json    in place of a table\n";

static void print_table(const struct bill *bill)
{
    struct text_table table = {
        .headings = {"RULE", "CUSTOMER", "FROM", "TO", ">USED", ">LIMIT", ">OVER", "UNIT"}};
    for (const struct bill_row *row = bill->rows.items; row < bill->rows.items + bill->rows.count;
         row++) {
        struct bill_cells cells = bill_row_cells(row);
        const char *const texts[] = {row->rule,  row->customer, cells.from, cells.to,
                                     cells.used, cells.limit,   cells.over, row->unit};
        for (size_t i = 0; i < COUNT_OF(texts); i++)
            table_add(&table, "%s", texts[i]);
    }
    if (table.cells.failed)
        cli_fail("out of memory");
    table_print(&table);
}

static bool print_rows(const struct bill *bill, bool as_json)
{
    struct buffer line = {0};
    fputs(as_json ? "{\"usage\":[" : BILL_CSV_HEADER, stdout);
    for (size_t i = 0; i < bill->rows.count && !line.failed; i++) {
        buffer_clear(&line);
        buffer_add(&line, !as_json ? TEXT("") : i ? TEXT(",\n") : TEXT("\n"));
        (as_json ? bill_row_add_json : bill_row_add_csv)(&line, &bill->rows.items[i]);
        fputs(buffer_string(&line), stdout);
    }
    fputs(as_json ? "]}\n" : "", stdout);
    bool ok = !line.failed;
    buffer_free(&line);
    return ok || cli_reject("out of memory");
}

static bool print_bill(const struct ruleset *ruleset, penstock_store *store,
                       struct arguments *arguments)
{
    const char *const *given = arguments->given;
    struct bill_query query = {text_trim(text_of(given[OPTION_PERIOD])),
                               text_of(given[OPTION_RULE]),
                               {arguments->keys, arguments->key_count},
                               (int64_t)wall_clock_ns()};
    struct bill bill = {0};
    penstock_error error;
    bool ok = bill_read(&bill, ruleset, &query, &error) || cli_reject("%s", error.message);
    if (ok && penstock_store_health(store, &error) != PENSTOCK_OK)
        cli_fail("warning: %s", error.message);
    if (ok && !bill.rows.count)
        cli_fail("warning: no usage is on record for that period under these rules' names");
    if (ok && (given[OPTION_CSV] || given[OPTION_JSON]))
        ok = print_rows(&bill, given[OPTION_JSON]);
    else if (ok && bill.rows.count)
        print_table(&bill);
    bill_free(&bill);
    return ok;
}

/* A shell variable that is not set must not give the bill of another period, or of all rules. */
static bool are_valid(const struct arguments *arguments)
{
    const char *const *given = arguments->given;
    if (!arguments_have_only(arguments, 1 << OPTION_RULES | 1 << OPTION_STORE | 1 << OPTION_PERIOD |
                                            1 << OPTION_RULE | 1 << OPTION_KEY | 1 << OPTION_CSV |
                                            1 << OPTION_JSON))
        return false;
    if (!given[OPTION_RULES] || arguments->operand_count)
        return cli_reject(
            "usage needs --rules FILE, and no other words; see penstock usage --help");
    if (given[OPTION_CSV] && given[OPTION_JSON])
        return cli_reject("give --csv or --json, not both");
    if (arguments->repeated ||
        (given[OPTION_PERIOD] && !text_trim(text_of(given[OPTION_PERIOD])).size) ||
        (given[OPTION_RULE] && !*given[OPTION_RULE]))
        return cli_reject("no option may be empty, and only --key may be given twice");
    return true;
}

int usage_main(int argc, char **argv)
{
    struct arguments arguments;
    penstock_error error;
    if (!arguments_read(&arguments, argc, argv))
        return EXIT_ERROR;
    if (arguments.wants_help)
        return cli_help(help);
    if (!are_valid(&arguments))
        return EXIT_ERROR;
    struct store_request request = {arguments.given[OPTION_RULES], arguments.given[OPTION_STORE],
                                    STORE_FOR_OPERATOR, .purpose = STORE_TO_READ,
                                    .reads_bills = true};
    struct ruleset *ruleset = cli_load_rules(request.rules_path, NULL, &error);
    if (!ruleset)
        return cli_fail("%s", error.message);
    penstock_store *store = cli_open_rules(ruleset, &request);
    bool ok = store && print_bill(ruleset, store, &arguments);
    ruleset_free(ruleset);
    penstock_store_close(store);
    return ok ? EXIT_DONE : EXIT_ERROR;
}
