#include "cli/cli.h"

#include <errno.h>

#include "base/error.h"
#include "base/numbers.h"
#include "rules/config/config.h"
#include "rules/request/request.h"

static const char help[] =
    "Usage: penstock explain RULES.yaml [OPTION]... URL\n"
    "Print the rules that a request would match, with each one's key, plan, cost and limits.\n"
    "It needs no server and no store. The URL may be just a path.\n"
    "\n"
    "  -X, --request METHOD      (default: GET)\n"
    "  -H, --header 'NAME: TEXT' a header of the request; repeat it for more\n"
    "  -d, --data TEXT           the request's body, or @FILE for that file's; implies POST\n"
    "  --ip ADDRESS              where the request comes from (default: 127.0.0.1)\n"
    "  --var NAME=TEXT           what the host supplies as var:NAME; repeat it for more\n";

struct arguments {
    penstock_request request;
    struct named_options headers, variables;
    struct buffer body;
    bool has_method, has_body;
};

static bool read_body(struct buffer *body, const char *data)
{
    buffer_clear(body);
    if (*data != '@') {
        buffer_add(body, text_of(data));
        return !body->failed || cli_reject("out of memory");
    }
    FILE *file = strcmp(data, "@-") ? fopen(data + 1, "re") : stdin;
    for (char *end; file && !feof(file) && !ferror(file) && (end = buffer_reserve(body, BUFSIZ));)
        body->size += fread(end, 1, BUFSIZ, file);
    bool ok = (file && !ferror(file) && !body->failed) ||
              cli_reject("cannot read %s: %s", pk_quote(data + 1).text, pk_errno_text(errno));
    if (file && file != stdin)
        fclose(file);
    return ok;
}

static bool read_option(struct arguments *arguments, int option)
{
    penstock_request *request = &arguments->request;
    switch (option) {
    case 'd':
        arguments->has_body = true;
        return read_body(&arguments->body, optarg);
    case 'X':
        arguments->has_method = true;
        request->method = text_to_public(text_of(optarg));
        return is_token(text_of(optarg)) || cli_reject("%s is no method", pk_quote(optarg).text);
    case 'H':
        return cli_add_named_option(&arguments->headers, ':', "'X-Api-Key: abc'");
    case 'v':
        return cli_add_named_option(&arguments->variables, '=', "user=alice");
    case 'i':
        request->peer_text = text_to_public(text_of(optarg));
        return address_parse(text_of(optarg), &(struct address){0}) ||
               cli_reject("--ip %s is not an address", pk_quote(optarg).text);
    default:
        return false;
    }
}

/* As with curl, the scheme may be left out, and a Host header beats the URL's. */
static void read_url(penstock_request *request, const char *url)
{
    size_t scheme_size = strcspn(url, "/?#");
    if (scheme_size && !strncmp(url + scheme_size - 1, "://", 3))
        url += scheme_size + 2;
    size_t host_size = strcspn(url, "/?#");
    request->host = (penstock_text){url, host_size};
    request->target = text_to_public(url[host_size] ? text_of(url + host_size) : TEXT("/"));
    for (size_t i = 0; i < request->header_count; i++)
        if (text_equal_nocase(text_from_public(request->headers[i].name), TEXT("Host")))
            request->host = request->headers[i].value;
}

static void add_matched_rule(struct buffer *out, const struct evaluation *evaluation,
                             const struct matched_rule *matched)
{
    struct text unknown_plan = matched_unknown_plan(evaluation, matched);
    buffer_printf(out, "\n%s%s\n  key:    ", matched->rule->name,
                  matched->rule->shadow ? " (shadow)" : "");
    key_describe(matched->rule, matched_key(evaluation, matched), out);
    if (matched->plan->name) {
        buffer_printf(out, "\n  plan:   %s", matched->plan->name);
    } else if (matched->plan != matched->rule->plans) {
        buffer_printf(out, "\n  plan:   the override on line %u", matched->plan->line);
    } else if (matched->rule->plan_source) {
        buffer_add(out, TEXT("\n  plan:   "));
        buffer_add_printable(out, unknown_plan);
        buffer_add(out,
                   unknown_plan.size ? TEXT(", for which the rule has no override") : TEXT("none"));
    }
    char text[PENSTOCK_LIMIT_TEXT_SIZE];
    buffer_printf(out, "\n  cost:   %s",
                  rule_cost_format(matched->rule,
                                   matched->measure ? matched->least_cost : matched->cost, text));
    if (matched->measure)
        buffer_printf(
            out, " for the input, and up to %s reserved for the output",
            rule_cost_format(matched->rule, matched->whole_cost - matched->least_cost, text));
    buffer_printf(out, "\n  limits: %s", matched->limit_count ? "" : "unlimited");
    for (size_t i = 0; i < matched->limit_count; i++) {
        penstock_limit limit = matched_limit(matched, i);
        buffer_printf(out, "%s%s", i ? ", " : "", rule_limit_format(matched->rule, &limit, text));
    }
    if (matched->unreadable) {
        buffer_add(out, TEXT("\n  note:   "));
        describe_unreadable(matched->rule, matched->unreadable, out);
    }
    buffer_add_byte(out, '\n');
}

static void add_explanation(struct buffer *out, const struct ruleset *ruleset,
                            const struct evaluation *evaluation, const struct address *client)
{
    buffer_printf(out, "The client is %s.\n", address_key(client, 128).text);
    for (size_t i = 0; i < evaluation->matched_rules.count; i++)
        add_matched_rule(out, evaluation, &evaluation->matched_rules.items[i]);
    if (evaluation->forbidden) {
        const struct rule *rule = evaluation->forbidding_rule;
        buffer_printf(out, "\nRule %s answers %u: ", rule->name,
                      evaluation->forbidden == FORBIDDEN_NO_KEY
                          ? missing_key_status(ruleset, rule)
                          : evaluation_forbidden_status(evaluation));
        evaluation_describe_forbidden(evaluation, out);
        buffer_add(out, TEXT(".\n"));
    } else if (evaluation->lacks_customer)
        buffer_printf(out,
                      "\nRule %s answers %u, unless another refuses first: the request is from no "
                      "customer, or the cell is empty.\n",
                      evaluation->lacks_customer->name,
                      missing_key_status(ruleset, evaluation->lacks_customer));
    else if (!evaluation->matched_rules.count)
        buffer_add(out, TEXT("No rule applies to the request.\n"));
}

static int explain(const struct ruleset *ruleset, const penstock_request *request, struct text body)
{
    struct evaluation evaluation = {0};
    struct address client = {0};
    struct buffer out = {0};
    evaluation_begin(&evaluation, PENSTOCK_PEEK, false);
    cli_add_request(&evaluation, ruleset, request, body, &client);
    add_explanation(&out, ruleset, &evaluation, &client);
    bool failed = evaluation_lacks_memory(&evaluation) || out.failed;
    if (!failed)
        fputs(buffer_string(&out), stdout);
    evaluation_free(&evaluation);
    buffer_free(&out);
    return failed ? cli_fail("out of memory") : EXIT_DONE;
}

static void print_warning(__attribute__((unused)) void *context, const char *line)
{
    cli_fail("%s", line);
}

static void free_arguments(struct arguments *arguments)
{
    buffer_free(&arguments->body);
}

int explain_main(int argc, char **argv)
{
    static const struct option options[] = {
        {"request", required_argument, NULL, 'X'},
        {"header", required_argument, NULL, 'H'},
        {"ip", required_argument, NULL, 'i'},
        {"var", required_argument, NULL, 'v'},
        {"data", required_argument, NULL, 'd'},
        {"help", no_argument, NULL, 'h'},
        {0},
    };
    __attribute__((cleanup(free_arguments))) struct arguments arguments = {
        .request = {.method = text_to_public(TEXT("GET")),
                    .peer_text = text_to_public(TEXT("127.0.0.1")),
                    .headers = arguments.headers.items,
                    .find_variable = named_values_find,
                    .context = &arguments.variables.list}};
    for (int option; (option = cli_next_option_or_letter(argc, argv, ":hX:H:d:", options)) != -1;) {
        if (option == 'h')
            return cli_help(help);
        if (!read_option(&arguments, option))
            return EXIT_ERROR;
    }
    if (argc - optind != 2)
        return cli_fail("explain needs a rules file and a URL; see penstock explain --help");
    if (arguments.has_body && !arguments.has_method)
        arguments.request.method = text_to_public(TEXT("POST"));
    arguments.request.header_count = arguments.headers.list.count;
    read_url(&arguments.request, argv[optind + 1]);
    penstock_error error;
    struct ruleset *ruleset = cli_load_rules(argv[optind], NULL, &error);
    if (ruleset)
        ruleset_warn(ruleset, print_warning, NULL);
    int status = ruleset ? explain(ruleset, &arguments.request, buffer_text(&arguments.body))
                         : cli_fail("%s", error.message);
    ruleset_free(ruleset);
    return status;
}
