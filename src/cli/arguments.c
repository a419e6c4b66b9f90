/* The command line of every command that is about limits, keys or clients. */
#include "cli/limit_command.h"

#include "base/error.h"
#include "json/fields.h"

static const struct option options[] = {
    [OPTION_RULES] = {"rules", required_argument, NULL, OPTION_RULES},
    [OPTION_API] = {"api", required_argument, NULL, OPTION_API},
    [OPTION_STORE] = {"store", required_argument, NULL, OPTION_STORE},
    [OPTION_NAME] = {"name", required_argument, NULL, OPTION_NAME},
    [OPTION_COST] = {"cost", required_argument, NULL, OPTION_COST},
    [OPTION_TIMEOUT] = {"timeout", required_argument, NULL, OPTION_TIMEOUT},
    [OPTION_JSON] = {"json", no_argument, NULL, OPTION_JSON},
    [OPTION_YES] = {"yes", no_argument, NULL, OPTION_YES},
    [OPTION_ALL] = {"all", no_argument, NULL, OPTION_ALL},
    [OPTION_PERIOD] = {"period", required_argument, NULL, OPTION_PERIOD},
    [OPTION_CSV] = {"csv", no_argument, NULL, OPTION_CSV},
    [OPTION_APP] = {"app", required_argument, NULL, OPTION_APP},
    [OPTION_RULE] = {"rule", required_argument, NULL, OPTION_RULE},
    [OPTION_KEY] = {"key", required_argument, NULL, OPTION_KEY},
    [OPTION_IP] = {"ip", required_argument, NULL, OPTION_IP},
    [OPTION_FINGERPRINT] = {"fingerprint", required_argument, NULL, OPTION_FINGERPRINT},
    [OPTION_VAR] = {"var", required_argument, NULL, OPTION_VAR},
    [OPTION_PLAN] = {"plan", required_argument, NULL, OPTION_PLAN},
    [OPTION_FOR] = {"for", required_argument, NULL, OPTION_FOR},
    [OPTION_SHADOW] = {"shadow", no_argument, NULL, OPTION_SHADOW},
    [OPTION_REVOKE] = {"revoke", no_argument, NULL, OPTION_REVOKE},
    [OPTIONS] = {"help", no_argument, NULL, 'h'},
    {0},
};

static bool add_key_part(struct arguments *arguments)
{
    if (arguments->key_count == KEY_PARTS_MAX || !*optarg)
        return cli_reject("a key has up to %d parts, and none may be empty", KEY_PARTS_MAX);
    arguments->keys[arguments->key_count++] = text_of(optarg);
    return true;
}

bool arguments_read(struct arguments *arguments, int argc, char **argv)
{
    *arguments = (struct arguments){.command = argv[0]};
    for (int option; (option = cli_next_option(argc, argv, options)) != -1;) {
        arguments->wants_help = option == 'h';
        if (option >= OPTIONS)
            return arguments->wants_help;
        if ((option == OPTION_KEY && !add_key_part(arguments)) ||
            (option == OPTION_VAR && !cli_add_named_option(&arguments->variables, '=', "plan=pro")))
            return false;
        if (arguments->given[option] && option != OPTION_KEY && option != OPTION_VAR)
            arguments->repeated |= 1U << option;
        arguments->given[option] = options[option].has_arg ? optarg : "true";
    }
    arguments->operand_count = argc - optind;
    arguments->operand = optind < argc ? argv[optind] : NULL;
    return true;
}

bool arguments_have_only(const struct arguments *arguments, unsigned allowed)
{
    for (int option = 0; option < OPTIONS; option++)
        if (arguments->given[option] && !(allowed >> option & 1))
            return cli_reject("--%s is not an option of %s; see penstock %s --help",
                              options[option].name, arguments->command, arguments->command);
    return true;
}

bool arguments_duration(const struct arguments *arguments, int option, int64_t *ns)
{
    penstock_error error;
    return !arguments->given[option] ||
           penstock_duration_parse(arguments->given[option], ns, &error) == PENSTOCK_OK ||
           cli_reject("--%s: %s", options[option].name, error.message);
}

/* NULL if it is not UTF-8. */
static json_t *value_of(const struct arguments *arguments, int option)
{
    json_t *value = option == OPTION_KEY   ? json_array()
                    : option == OPTION_VAR ? json_object()
                                           : json_string(arguments->given[option]);
    for (size_t i = 0; option == OPTION_KEY && i < arguments->key_count; i++)
        add_item(&value, json_string(arguments->keys[i].bytes));
    for (size_t i = 0; option == OPTION_VAR && i < arguments->variables.list.count; i++) {
        const penstock_header *variable = &arguments->variables.items[i];
        if (json_object_setn_new(value, variable->name.bytes, variable->name.size,
                                 json_string(variable->value.bytes)) != 0) {
            json_decref(value);
            return NULL;
        }
    }
    return value;
}

bool arguments_fill_request(const struct arguments *arguments, json_t *request)
{
    for (int option = OPTION_RULE; option < OPTIONS; option++) {
        const char *name = options[option].name;
        if (arguments->repeated >> option & 1)
            return cli_reject("--%s is given twice", name);
        if (arguments->given[option] &&
            json_object_set_new(request, option == OPTION_VAR ? "vars" : name,
                                value_of(arguments, option)) != 0)
            return cli_reject("--%s is not UTF-8%s", name,
                              option == OPTION_KEY ? "; name the client by --fingerprint" : "");
    }
    return true;
}
