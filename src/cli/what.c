#include "cli/what.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "base/error.h"
#include "base/numbers.h"
#include "rules/key.h"
#include "rules/limiters.h"
#include "rules/stores.h"

static const char common_help[] =
    "\n"
    "WHAT is (LIMIT [--name NAME] | --rules RULES.yaml --rule NAME)\n"
    "        [--key KEY... | --ip ADDRESS] [--store STORE]\n"
    "\n"
    "  --name NAME    what the count is kept under (default: the limit's canonical text)\n"
    "  --rules FILE   with --rule: use that rule's limits, keys and store, as its server does\n"
    "  --key KEY      whose count it is; repeat it for a key of several parts\n"
    "  --ip ADDRESS   in place of --key: a client that a server counts by its address\n"
    "  --store STORE  (default: a file in $XDG_STATE_HOME/penstock, or ~/.local/state/penstock)\n"
    "  --cost N       (default: 1, or the rule's)\n";

struct arguments {
    const char *limit, *name, *rules_path, *rule, *store, *ip;
    struct text keys[KEY_PARTS_MAX];
    size_t key_count;
    bool has_cost;
    uint64_t cost;
    int64_t ban_ns, timeout_ns;
};

static bool read_duration(const char *flag, int64_t *ns)
{
    penstock_error error;
    return penstock_duration_parse(optarg, ns, &error) == PENSTOCK_OK ||
           !cli_fail("%s: %s", flag, error.message);
}

static bool take_flag(struct arguments *given, int flag)
{
    switch (flag) {
    case 'n':
        given->name = optarg;
        return true;
    case 'R':
        given->rules_path = optarg;
        return true;
    case 'r':
        given->rule = optarg;
        return true;
    case 's':
        given->store = optarg;
        return true;
    case 'i':
        given->ip = optarg;
        return true;
    case 'k':
        if (given->key_count == KEY_PARTS_MAX || !*optarg)
            return !cli_fail("a key has up to %d parts, and none may be empty", KEY_PARTS_MAX);
        given->keys[given->key_count++] = text_of(optarg);
        return true;
    case 'c':
        given->has_cost = true;
        return text_to_u64(text_of(optarg), &given->cost) ||
               !cli_fail("--cost is %s; use a whole number below 2^64", pk_quote(optarg).text);
    case 'f':
        return read_duration("--for", &given->ban_ns);
    case 't':
        given->timeout_ns = 0;
        return !strcmp(optarg, "0") || !strcmp(optarg, "0s") ||
               read_duration("--timeout", &given->timeout_ns);
    default:
        return false;
    }
}

static bool make_folders(char *path)
{
    for (char *slash = path; (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        if (mkdir(path, 0700) != 0 && errno != EEXIST)
            return !cli_fail("cannot create %s: %s; name a store with --store", pk_quote(path).text,
                             strerror(errno));
        *slash = '/';
    }
    return true;
}

/* Scripts have few keys, and a file takes all its space at once, so a new one is small. */
static bool default_store(struct buffer *url)
{
    const char *state = getenv("XDG_STATE_HOME"), *home = getenv("HOME");
    bool has_state =
        state && state[0] == '/'; /* The specification says to ignore a relative one. */
    if (!has_state && (!home || !*home))
        return !cli_fail(
            "neither XDG_STATE_HOME nor HOME is set; name a store with --store file:PATH");
    struct buffer path = {0};
    buffer_printf(&path, "%s%s/penstock/state", has_state ? state : home,
                  has_state ? "" : "/.local/state");
    bool ok = path.failed ? !cli_fail("out of memory") : make_folders(path.bytes);
    buffer_add(url, TEXT("file:"));
    store_url_add_path(url, buffer_text(&path));
    struct stat status;
    if (ok && (stat(path.bytes, &status) != 0 || status.st_size < 4096 /* not set up yet */))
        buffer_add(url, TEXT("?size=8MiB"));
    buffer_free(&path);
    return ok;
}

static void add_check(struct what *what, const struct arguments *given, penstock_limiter *limiter,
                      uint64_t cost)
{
    what->checks[what->count++] = (penstock_check){.limiter = limiter,
                                                   .key = what->key.bytes,
                                                   .key_size = what->key.size,
                                                   .cost = given->has_cost ? given->cost : cost,
                                                   .ban_ns = given->ban_ns};
}

static const struct limit_set *spell_key(struct what *what, const struct arguments *given,
                                         const struct ruleset *ruleset, const struct rule *rule)
{
    penstock_error error;
    struct texts parts = {(struct text *)given->keys, given->key_count};
    const struct limit_set *limit_set =
        given->ip ? key_from_address(ruleset, rule, text_of(given->ip), &what->key, &error)
                  : key_from_parts(ruleset, rule, parts, &what->key, &error);
    if (!limit_set)
        cli_fail("%s: %s", given->ip ? "--ip" : "--key", error.message);
    return limit_set;
}

/* Without rules, a key is spelled as by a rule of `caller` parts, or one by `ip`. */
static bool spell_plain_key(struct what *what, const struct arguments *given)
{
    struct rule rule = {.name = "",
                        .key_parts = given->ip ? 1 : given->key_count,
                        .limit_sets = &(struct limit_set){0}};
    for (size_t i = 0; i < rule.key_parts; i++)
        rule.key[i].source = given->ip ? KEY_IP : KEY_CALLER;
    return spell_key(what, given, &(struct ruleset){.ipv6_prefix = IPV6_PREFIX_DEFAULT}, &rule) !=
           NULL;
}

static bool open_limit(struct what *what, const struct arguments *given)
{
    penstock_error error;
    penstock_limit limit;
    struct buffer url = {0};
    if (penstock_limit_parse(given->limit, &limit, &error) != PENSTOCK_OK)
        return !cli_fail("%s", error.message);
    if (!spell_plain_key(what, given))
        return false;
    bool has_url = given->store || default_store(&url);
    penstock_options options = {.name = given->name};
    if (has_url)
        options.store = store_open(given->store ? given->store : buffer_string(&url),
                                   STORE_FOR_COMMAND, &error);
    if (options.store)
        what->limiter = penstock_open(given->limit, &options, &error);
    penstock_store_close(options.store);
    buffer_free(&url);
    if (!what->limiter)
        return has_url && !cli_fail("%s", error.message);
    add_check(what, given, what->limiter, 1);
    return true;
}

static bool open_rule(struct what *what, const struct arguments *given)
{
    penstock_error error;
    what->ruleset = cli_load_rules(given->rules_path, NULL, &error);
    if (!what->ruleset)
        return !cli_fail("%s", error.message);
    struct rule *rule = (struct rule *)ruleset_find(what->ruleset, text_of(given->rule));
    if (!rule)
        return !cli_fail("%s has no rule %s", what->ruleset->path, pk_quote(given->rule).text);
    if (!given->store && store_is_private(what->ruleset->store))
        return !cli_fail("the store of %s is the server's own memory, which no command can reach; "
                         "give it a store such as file:PATH, or use the API",
                         what->ruleset->path);
    const struct limit_set *limit_set = spell_key(what, given, what->ruleset, rule);
    if (!limit_set)
        return false;
    if (given->ban_ns && !limit_set->count)
        return !cli_fail("this key is unlimited under rule %s, and cannot be banned", rule->name);
    penstock_store *store =
        store_open(given->store ? given->store : what->ruleset->store, STORE_FOR_COMMAND, &error);
    bool opened = store && rule_open(rule, (penstock_options){.store = store}, &error);
    penstock_store_close(store);
    for (size_t i = 0; opened && i < limit_set->count; i++)
        add_check(what, given, limit_set->limits[i].limiter, rule->cost);
    return opened || !cli_fail("%s", error.message);
}

static bool are_complete(const struct arguments *given, int words, const char *command,
                         unsigned takes)
{
    if (words > 1)
        return !cli_fail("%s takes one limit; put quotes round it%s", command,
                         takes & TAKES_TIMEOUT ? ", and -- before a command" : "");
    if (given->limit ? given->rules_path || given->rule
                     : !given->rules_path || !given->rule || given->name)
        return !cli_fail("%s needs either a limit, or --rules and --rule; see penstock %s --help",
                         command, command);
    if (given->ip && given->key_count)
        return !cli_fail("give --key or --ip, not both");
    if (takes & TAKES_FOR && !given->ban_ns)
        return !cli_fail("%s needs --for, as in --for 15min", command);
    if (takes & TAKES_FOR && given->store && store_is_private(given->store))
        return !cli_fail(
            "a ban in memory: would end with this command; use a store such as file:PATH");
    return true;
}

int what_run(int argc, char **argv, const char *usage, unsigned takes,
             int (*act)(const struct what *what))
{
    struct option flags[10] = {
        {"name", required_argument, NULL, 'n'},  {"rules", required_argument, NULL, 'R'},
        {"rule", required_argument, NULL, 'r'},  {"key", required_argument, NULL, 'k'},
        {"store", required_argument, NULL, 's'}, {"cost", required_argument, NULL, 'c'},
        {"ip", required_argument, NULL, 'i'},    {"help", no_argument, NULL, 'h'},
    };
    if (takes)
        flags[COUNT_OF(flags) - 2] = takes & TAKES_FOR
                                         ? (struct option){"for", required_argument, NULL, 'f'}
                                         : (struct option){"timeout", required_argument, NULL, 't'};
    struct arguments given = {.timeout_ns = PENSTOCK_FOREVER};
    for (int flag; (flag = cli_next_option(argc, argv, flags)) != -1;) {
        if (flag == 'h')
            return cli_help(usage) + cli_help(common_help);
        if (!take_flag(&given, flag))
            return EXIT_ERROR;
    }
    given.limit = optind < argc ? argv[optind] : NULL;
    if (!are_complete(&given, argc - optind, argv[0], takes))
        return EXIT_ERROR;

    struct what what = {.timeout_ns = given.timeout_ns};
    bool opened = given.limit ? open_limit(&what, &given) : open_rule(&what, &given);
    int status = !opened ? EXIT_ERROR : what.key.failed ? cli_fail("out of memory") : act(&what);
    penstock_close(what.limiter);
    ruleset_free(what.ruleset);
    buffer_free(&what.key);
    return status;
}

int what_fail(const struct what *what, penstock_status status)
{
    penstock_error error;
    store_describe_failure(penstock_get_store(what->checks[0].limiter), status, &error);
    return cli_fail("%s", error.message);
}

int what_wait(const struct what *what)
{
    if (!what->count)
        return EXIT_DONE;
    int64_t deadline_ns = later_by(penstock_now(what->checks[0].limiter), what->timeout_ns);
    penstock_status status =
        penstock_wait_until(what->checks, what->count, deadline_ns, NULL, NULL, NULL);
    if (status == PENSTOCK_OK)
        return EXIT_DONE;
    what_fail(what, status);
    return status == PENSTOCK_TIMED_OUT || status == PENSTOCK_TOO_COSTLY ? EXIT_REFUSED
                                                                         : EXIT_ERROR;
}
