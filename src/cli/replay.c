#include "cli/cli.h"

#include <errno.h>
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"
#include "base/numbers.h"
#include "replay/input/format.h"
#include "replay/report.h"
#include "replay/simulation.h"
#include "replay/traffic.h"

static const char help[] =
    "Usage: penstock replay (--limit LIMIT... | --rules RULES.yaml | --suggest) [OPTION]... "
    "FILE...\n"
    "Show what limits would have done to the requests of access logs or traces.\n"
    "\n"
    "  --limit LIMIT    a limit for each client; several apply together\n"
    "  --rules FILE     a server's rules\n"
    "  --suggest        find limits that leave 99%, 99.9% and all of the clients untouched;\n"
    "                   with --rules, for the key of each rule\n"
    "  --compare        try the limit's count and period under all four algorithms\n"
    "  --decisions      print time, key, cost, verdict, remaining and retry-after for each "
    "request\n"
    "  --json           print the summary as JSON\n"
    "  --html FILE      also write it as a page\n"
    "  --format FORMAT  the log's nginx log_format, or Apache LogFormat\n"
    "  --field ROLE=KEY where a JSON log has the client, time, method, path, request,\n"
    "                   host, status or duration, as in client=http.peer\n"
    "  --time-format PATTERN  how the log writes its times, as for strptime\n"
    "  --tz ZONE        the zone of times that name none, if it is not UTC\n"
    "  --trust CIDR     believe a logged X-Forwarded-For from here\n"
    "  --store STORE    decide in this store, under a throwaway name\n"
    "\n"
    "A FILE is an access log of nginx, Apache, Caddy, Traefik, HAProxy, Envoy, IIS, AWS,\n"
    "Cloudflare or Heroku, a log in JSON, or a trace with SECONDS KEY [COST] on each line;\n"
    "plain or gzipped. - is standard input.\n";

struct arguments {
    struct limit_list limits;
    struct cli_networks trusted;
    const char *rules_path, *html, *format;
    struct log_options log;
    bool has_fields;
    struct run_options run;
    bool suggests, compares, as_json;
    char **paths;
};

static bool read_option(struct arguments *arguments, int option)
{
    penstock_error error;
    switch (option) {
    case 'F':
        arguments->has_fields = true;
        return named_fields_add(&arguments->log.fields, optarg, &error) ||
               cli_reject("%s", error.message);
    case 'T':
        arguments->log.time_pattern = optarg;
        return (strchr(optarg, '%') && strlen(optarg) <= TIME_PATTERN_MAX) ||
               cli_reject(
                   "--time-format needs a short pattern of strptime, such as '%%d.%%m.%%Y %%T'");
    case 'z':
        arguments->log.zone = pk_zone_load(text_of(optarg));
        return arguments->log.zone ||
               cli_reject("--tz %s is no zone here; give one such as Europe/Berlin",
                          pk_quote(optarg).text);
    case 'l':
        return cli_add_limit(&arguments->limits, optarg);
    case 't':
        return cli_add_network(&arguments->trusted, optarg);
    case 'r':
        arguments->rules_path = optarg;
        return true;
    case 'H':
        arguments->html = optarg;
        return true;
    case 'f':
        arguments->format = optarg;
        return true;
    case 's':
        arguments->run.store = optarg;
        return true;
    case 'd':
        arguments->run.decisions = stdout;
        return true;
    case 'S':
        arguments->suggests = true;
        return true;
    case 'c':
        arguments->compares = true;
        return true;
    case 'j':
        arguments->as_json = true;
        return true;
    default:
        return false;
    }
}

/* Guards against `--html *.log`, which would overwrite the first log with the page. */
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

static const char *mistake_in(const struct arguments *arguments)
{
    if (!arguments->limits.count && !arguments->rules_path && !arguments->suggests)
        return "replay needs a limit, as in --limit 100/min; or --rules, or --suggest";
    if (arguments->rules_path && arguments->limits.count)
        return "--rules does not go with --limit; keep one";
    if (arguments->format && arguments->has_fields)
        return "--field is for JSON, and does not go with --format; keep one";
    if (arguments->compares && arguments->limits.count != 1)
        return "--compare needs exactly one --limit";
    const penstock_limit *limit = arguments->limits.limits;
    if (arguments->compares && (limit->calendar || limit->algorithm == PENSTOCK_CONCURRENT))
        return "--compare needs a limit that every algorithm can have, so no cap and no calendar";
    if (arguments->run.decisions &&
        (arguments->as_json || arguments->compares || arguments->suggests))
        return "--decisions and --json, --compare or --suggest do not go together; keep one";
    if (arguments->html && strcmp(arguments->html, "-") == 0)
        return "--html needs a file's name, such as report.html";
    if (arguments->html && would_overwrite_input(arguments->html))
        return "--html would overwrite a file that is no page; name a new one, such as report.html";
    return *arguments->paths ? NULL : "replay needs a file, or - for standard input";
}

static bool read_all(struct traffic *traffic, char **paths, penstock_error *error)
{
    for (; *paths; paths++)
        if (!traffic_read(traffic, *paths, error))
            return false;
    return traffic_finish(traffic, error);
}

static int fail_for_no_request(struct traffic *traffic)
{
    cli_fail("no line of the input is a request%s%s",
             traffic->first_skipped.size ? ". The first was: " : "",
             buffer_string(&traffic->first_skipped));
    if (traffic->suggested_options.size)
        cli_fail("the nearest way to read it is %s", buffer_string(&traffic->suggested_options));
    else if (traffic->first_skipped.size && !traffic->options->format)
        cli_fail(
            "if the log has a format of its own, give it with --format, or for JSON with --field");
    return EXIT_ERROR;
}

static json_t *build_report(const struct arguments *arguments, const struct traffic *traffic,
                            struct ruleset *ruleset, penstock_error *error)
{
    struct outcome outcome = {0};
    bool ok = !ruleset || run_rules(traffic, ruleset, arguments->run, &outcome, error);
    json_t *report = ok ? report_new(traffic, ruleset, ruleset ? &outcome : NULL) : NULL;
    outcome_free(&outcome);
    if (ok)
        pk_fail_plainly(error, PENSTOCK_NO_MEMORY); /* a later failure replaces this */
    if (report &&
        (!arguments->compares ||
         report_add_comparison(report, traffic, arguments->limits.limits, error)) &&
        (!arguments->suggests || report_add_suggestions(report, traffic, error)))
        return report;
    json_decref(report);
    return NULL;
}

static int print_report(const struct arguments *arguments, const json_t *report)
{
    const json_t *warnings = json_object_get(report, "warnings");
    const char *no_colour = getenv("NO_COLOR");
    if (arguments->as_json) {
        json_dumpf(report, stdout, JSON_INDENT(2));
        putchar('\n');
    } else if (!arguments->run.decisions) {
        summary_print(stdout, report, isatty(STDOUT_FILENO) && (!no_colour || !*no_colour));
    }
    for (size_t i = 0;
         (arguments->as_json || arguments->run.decisions) && i < json_array_size(warnings); i++)
        cli_fail("warning: %s", json_string_value(json_array_get(warnings, i)));
    FILE *page = arguments->html ? fopen(arguments->html, "we") : NULL;
    if (page)
        page_write(page, report);
    if (arguments->html && (!page || ferror(page) + fclose(page) != 0))
        return cli_fail("cannot write %s: %s", pk_quote(arguments->html).text, strerror(errno));
    return EXIT_DONE;
}

/* Without --trust or a rules file, every private address counts as a trusted proxy. */
static struct networks trusted_for(struct arguments *arguments, const struct ruleset *ruleset)
{
    static const char *const private[] = {
        "127.0.0.0/8", "::1", "10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "fc00::/7"};
    if (!arguments->trusted.count && arguments->rules_path)
        return ruleset->trusted;
    for (size_t i = 0, count = arguments->trusted.count ? 0 : COUNT_OF(private); i < count; i++)
        cli_add_network(&arguments->trusted, private[i]);
    return (struct networks){arguments->trusted.networks, arguments->trusted.count};
}

static int replay(struct arguments *arguments)
{
    penstock_error error;
    bool has_rules = arguments->rules_path || arguments->limits.count;
    struct ruleset *ruleset =
        has_rules ? cli_load_rules(arguments->rules_path, &arguments->limits, &error) : NULL;
    if (has_rules && !ruleset)
        return cli_fail("%s", error.message);
    struct buffer time_pattern = {0};
    struct log_format *format =
        arguments->format ? log_format_from_option(arguments->format, &time_pattern, &error) : NULL;
    arguments->log.format = format;
    if (time_pattern.size && !arguments->log.time_pattern)
        arguments->log.time_pattern = buffer_string(&time_pattern);
    struct traffic traffic = {.ruleset = arguments->rules_path ? ruleset : NULL,
                              .trusted = trusted_for(arguments, ruleset),
                              .options = &arguments->log,
                              .keeps_paths = arguments->html,
                              .keeps_ends = ruleset && ruleset->need_ends};
    bool is_read = (format || !arguments->format) && read_all(&traffic, arguments->paths, &error);
    json_t *report = is_read && traffic.requests.count
                         ? build_report(arguments, &traffic, ruleset, &error)
                         : NULL;
    int status = report                               ? print_report(arguments, report)
                 : is_read && !traffic.requests.count ? fail_for_no_request(&traffic)
                                                      : cli_fail("%s", error.message);
    json_decref(report);
    traffic_free(&traffic);
    log_format_free(format);
    buffer_free(&time_pattern);
    ruleset_free(ruleset);
    return status;
}

int replay_main(int argc, char **argv)
{
    static const struct option options[] = {
        {"limit", required_argument, NULL, 'l'},
        {"rules", required_argument, NULL, 'r'},
        {"suggest", no_argument, NULL, 'S'},
        {"compare", no_argument, NULL, 'c'},
        {"decisions", no_argument, NULL, 'd'},
        {"json", no_argument, NULL, 'j'},
        {"html", required_argument, NULL, 'H'},
        {"format", required_argument, NULL, 'f'},
        {"trust", required_argument, NULL, 't'},
        {"store", required_argument, NULL, 's'},
        {"field", required_argument, NULL, 'F'},
        {"time-format", required_argument, NULL, 'T'},
        {"tz", required_argument, NULL, 'z'},
        {"help", no_argument, NULL, 'h'},
        {0},
    };
    struct arguments arguments = {0};
    for (int option; (option = cli_next_option(argc, argv, options)) != -1;) {
        if (option == 'h')
            return cli_help(help);
        if (!read_option(&arguments, option))
            return EXIT_ERROR;
    }
    arguments.paths = argv + optind;
    const char *mistake = mistake_in(&arguments);
    return mistake ? cli_fail("%s", mistake) : replay(&arguments);
}
