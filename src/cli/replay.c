#include <errno.h>
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"
#include "base/numbers.h"
#include "cli/cli.h"
#include "replay/report.h"

static const char help[] =
    "Usage: penstock replay (--limit LIMIT... | --rules RULES.yaml | --suggest) [OPTION]... "
    "FILE...\n"
    "Show what limits would have done to the requests of access logs or traces.\n"
    "\n"
    "  --limit LIMIT    a limit for each client; several apply together\n"
    "  --rules FILE     a server's rules\n"
    "  --suggest        find limits that leave 99%, 99.9% and all of the clients untouched\n"
    "  --compare        try the limit's count and period under all four algorithms\n"
    "  --decisions      print time, key, cost, verdict, remaining and retry-after for each "
    "request\n"
    "  --json           print the summary as JSON\n"
    "  --html FILE      also write it as a page\n"
    "  --format FORMAT  the log's nginx log_format\n"
    "  --trust CIDR     believe a logged X-Forwarded-For from here\n"
    "  --store STORE    decide in this store, under a throwaway name\n"
    "\n"
    "A FILE is an access log of nginx, Apache, Caddy or Traefik, or a trace with\n"
    "SECONDS KEY [COST] on each line; plain or gzipped. - is standard input.\n";

struct arguments {
    struct limit_list limits;
    struct cli_networks trusted;
    const char *rules_path, *html, *format;
    struct run_options run;
    bool suggests, compares, as_json;
    char **paths;
};

static bool take_flag(struct arguments *given, int flag)
{
    given->rules_path = flag == 'r' ? optarg : given->rules_path;
    given->html = flag == 'H' ? optarg : given->html;
    given->format = flag == 'f' ? optarg : given->format;
    given->run.store = flag == 's' ? optarg : given->run.store;
    given->run.decisions = flag == 'd' ? stdout : given->run.decisions;
    given->suggests |= flag == 'S';
    given->compares |= flag == 'c';
    given->as_json |= flag == 'j';
    return flag == 'l'   ? cli_add_limit(&given->limits, optarg)
           : flag == 't' ? cli_add_network(&given->trusted, optarg)
                         : flag != '?';
}

/* `--html *.log` would make a page of the first log. */
static bool would_overwrite_input(const char *html)
{
    char start[16] = "";
    struct stat status;
    FILE *old = stat(html, &status) == 0 && S_ISREG(status.st_mode) &&
                        fnmatch("*.htm", html, FNM_CASEFOLD) &&
                        fnmatch("*.html", html, FNM_CASEFOLD)
                    ? fopen(html, "re")
                    : NULL;
    size_t size = old ? fread(start, 1, sizeof start - 1, old) : 0;
    if (old)
        fclose(old);
    return size && strcasecmp(start, "<!doctype html>") != 0;
}

static const char *conflict_in(const struct arguments *given)
{
    if (!given->limits.count && !given->rules_path && !given->suggests)
        return "replay needs a limit, as in --limit 100/min; or --rules, or --suggest";
    if (given->rules_path && (given->limits.count || given->suggests))
        return "--rules does not go with --limit or --suggest; keep one";
    if (given->compares && given->limits.count != 1)
        return "--compare needs exactly one --limit";
    if (given->run.decisions && (given->as_json || given->compares || given->suggests))
        return "--decisions and --json, --compare or --suggest do not go together; keep one";
    if (given->html && strcmp(given->html, "-") == 0)
        return "--html needs a file's name, such as report.html";
    if (given->html && would_overwrite_input(given->html))
        return "--html would overwrite a file that is no page; name a new one, such as report.html";
    return *given->paths ? NULL : "replay needs a file, or - for standard input";
}

static bool read_all(struct traffic *traffic, char **paths, penstock_error *error)
{
    for (; *paths; paths++)
        if (!traffic_read(traffic, *paths, error))
            return false;
    if (traffic->count)
        return traffic_finish(traffic, error);
    return !pk_fail(
        error, PENSTOCK_INVALID, "no line of the input is a request%s%s",
        !traffic->skipped ? ""
        : traffic->format
            ? ". The first was: "
            : "; if the log has a format of its own, give it with --format. The first was: ",
        buffer_string(&traffic->first_skipped));
}

static json_t *find_out(const struct arguments *given, const struct traffic *traffic,
                        struct ruleset *ruleset, penstock_error *error)
{
    struct outcome outcome = {0};
    bool ok = !ruleset || run_rules(traffic, ruleset, given->run, &outcome, error);
    json_t *report = ok ? report_new(traffic, ruleset, ruleset ? &outcome : NULL) : NULL;
    outcome_free(&outcome);
    if (ok)
        pk_fail_plainly(error, PENSTOCK_NO_MEMORY); /* unless a later step has more to say */
    if (report &&
        (!given->compares || report_add_comparison(report, traffic, given->limits.limits, error)) &&
        (!given->suggests || report_add_suggestions(report, traffic, error)))
        return report;
    json_decref(report);
    return NULL;
}

static int present(const struct arguments *given, const json_t *report)
{
    const json_t *warnings = json_object_get(report, "warnings");
    const char *no_colour = getenv("NO_COLOR");
    if (given->as_json) {
        json_dumpf(report, stdout, JSON_INDENT(2));
        putchar('\n');
    } else if (!given->run.decisions) {
        summary_print(stdout, report, isatty(STDOUT_FILENO) && (!no_colour || !*no_colour));
    }
    for (size_t i = 0; (given->as_json || given->run.decisions) && i < json_array_size(warnings);
         i++)
        cli_fail("warning: %s", json_string_value(json_array_get(warnings, i)));
    FILE *page = given->html ? fopen(given->html, "we") : NULL;
    if (page)
        page_write(page, report);
    if (given->html && (!page || ferror(page) + fclose(page) != 0))
        return cli_fail("cannot write %s: %s", pk_quote(given->html).text, strerror(errno));
    return EXIT_DONE;
}

/* Without rules, a private address that logs an X-Forwarded-For is taken for a proxy. */
static struct networks trusted_for(struct arguments *given, const struct ruleset *ruleset)
{
    static const char *const private[] = {
        "127.0.0.0/8", "::1", "10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "fc00::/7"};
    if (!given->trusted.count && given->rules_path)
        return ruleset->trusted;
    for (size_t i = 0, count = given->trusted.count ? 0 : COUNT_OF(private); i < count; i++)
        cli_add_network(&given->trusted, private[i]);
    return (struct networks){given->trusted.networks, given->trusted.count};
}

static int replay(struct arguments *given)
{
    penstock_error error;
    bool has_rules = given->rules_path || given->limits.count;
    struct ruleset *ruleset =
        has_rules ? cli_load_rules(given->rules_path, &given->limits, &error) : NULL;
    if (has_rules && !ruleset)
        return cli_fail("%s", error.message);
    struct format *format = given->format ? format_new(given->format, &error) : NULL;
    struct traffic traffic = {.ruleset = given->rules_path ? ruleset : NULL,
                              .trusted = trusted_for(given, ruleset),
                              .format = format,
                              .keeps_paths = given->html};
    json_t *report = (format || !given->format) && read_all(&traffic, given->paths, &error)
                         ? find_out(given, &traffic, ruleset, &error)
                         : NULL;
    int status = report ? present(given, report) : cli_fail("%s", error.message);
    json_decref(report);
    traffic_free(&traffic);
    format_free(format);
    ruleset_free(ruleset);
    return status;
}

int replay_main(int argc, char **argv)
{
    static const struct option flags[] = {
        {"limit", required_argument, NULL, 'l'}, {"rules", required_argument, NULL, 'r'},
        {"suggest", no_argument, NULL, 'S'},     {"compare", no_argument, NULL, 'c'},
        {"decisions", no_argument, NULL, 'd'},   {"json", no_argument, NULL, 'j'},
        {"html", required_argument, NULL, 'H'},  {"format", required_argument, NULL, 'f'},
        {"trust", required_argument, NULL, 't'}, {"store", required_argument, NULL, 's'},
        {"help", no_argument, NULL, 'h'},        {0},
    };
    struct arguments given = {0};
    for (int flag; (flag = cli_next_option(argc, argv, flags)) != -1;) {
        if (flag == 'h')
            return cli_help(help);
        if (!take_flag(&given, flag))
            return EXIT_ERROR;
    }
    given.paths = argv + optind;
    const char *conflict = conflict_in(&given);
    return conflict ? cli_fail("%s", conflict) : replay(&given);
}
