#include "cli/cli.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/error.h"
#include "base/numbers.h"
#include "rules/config/config.h"
#include "rules/request/request.h"
#include "rules/ruleset.h"
#include "server/settings.h"

int cli_help(const char *help)
{
    fputs(help, stdout);
    return EXIT_DONE;
}

int cli_fail(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    fputs("penstock: ", stderr);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    return EXIT_ERROR;
}

int cli_next_option(int argc, char **argv, const struct option *options)
{
    return cli_next_option_or_letter(argc, argv, ":h", options);
}

int cli_next_option_or_letter(int argc, char **argv, const char *letters,
                              const struct option *options)
{
    int option = getopt_long(argc, argv, letters, options, NULL);
    if (option == ':')
        cli_fail("%s needs a value; see penstock %s --help", pk_quote(argv[optind - 1]).text,
                 argv[0]);
    else if (option == '?' && optopt && argv[optind - 1][1] != '-')
        cli_fail("%s is not an option; see penstock %s --help",
                 pk_quote((char[]){'-', (char)optopt, '\0'}).text, argv[0]);
    else if (option == '?')
        cli_fail("%s is not an option; see penstock %s --help", pk_quote(argv[optind - 1]).text,
                 argv[0]);
    return option == ':' ? '?' : option;
}

bool cli_add_limit(struct limit_list *limits, const char *text)
{
    penstock_error error;
    if (!limit_list_add(limits, text, &error))
        return cli_reject("%s", error.message);
    return true;
}

bool cli_add_network(struct cli_networks *networks, const char *text)
{
    if (networks->count == COUNT_OF(networks->networks))
        return cli_reject("--trust can be given %zu times; list more in a rules file",
                          networks->count);
    return network_parse(text_of(text), &networks->networks[networks->count++]) ||
           cli_reject("--trust %s is no address or network, such as 10.0.0.0/8",
                      pk_quote(text).text);
}

struct ruleset *cli_load_rules(const char *path, const struct limit_list *limits,
                               penstock_error *error)
{
    struct ruleset_extension extension = server_extension(&(struct server_overrides){0});
    struct load_options source = {.path = path, .extension = &extension};
    if (!path) {
        source.limits = limits->limits;
        source.limit_count = limits->count;
    }
    return ruleset_load(&source, error);
}

/* As with `curl -d`, a body is a form unless it is JSON or a header says otherwise. */
static void add_body(struct evaluation *evaluation, const struct ruleset *ruleset,
                     struct request *request, struct text bytes, header_array *headers)
{
    if (!request_header(request, TEXT("Content-Type")))
        array_add(headers,
                  (struct header){TEXT("Content-Type"), TEXT("application/x-www-form-urlencoded")});
    request->headers = headers->items;
    request->header_count = headers->count;
    struct body *body = headers->failed ? NULL : request_open_body(request, ruleset);
    evaluation_begin_again(evaluation);
    if (!body) {
        evaluation->status = PENSTOCK_NO_MEMORY;
        return;
    }
    body_add(body, bytes);
    body_end(body);
    request->body = body;
    evaluation_add_request(evaluation, ruleset, request);
    body_free(body);
}

void cli_add_request(struct evaluation *evaluation, const struct ruleset *ruleset,
                     const penstock_request *request, struct text body, struct address *client)
{
    header_array headers = {0};
    struct request read;
    if (request_read(&read, ruleset, request, &headers)) {
        request_follow_proxies(&read, ruleset, request->forwarding);
        read.body_access = BODY_IS_OFFERED;
        evaluation_add_request(evaluation, ruleset, &read);
        if (evaluation->is_preview)
            add_body(evaluation, ruleset, &read, body, &headers);
    } else {
        evaluation->status = PENSTOCK_NO_MEMORY;
    }
    if (client)
        *client = read.client;
    array_free(&headers);
}

bool cli_add_named_option(struct named_options *options, char separator, const char *form)
{
    struct text value = text_of(optarg), name = text_trim(text_cut(&value, separator));
    if (!strchr(optarg, separator) || !is_token(name))
        return cli_reject("%s is not like %s", pk_quote(optarg).text, form);
    if (options->list.count == COUNT_OF(options->items))
        return cli_reject("a request can have %zu headers, and as many variables",
                          options->list.count);
    options->list.items = options->items;
    options->items[options->list.count++] =
        (penstock_header){text_to_public(name), text_to_public(value)};
    return true;
}
