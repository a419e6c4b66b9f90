/* `penstock events`: prints the store's log of events. */
#include "cli/cli.h"

#include <unistd.h>

#include "base/clock.h"
#include "base/error.h"
#include "server/events/events.h"
#include "server/settings.h"

static const char help[] =
    "Usage: penstock events --rules FILE [--store STORE] [--follow] [--after ID]\n"
    "Print the store's events as JSON lines, the oldest first. The types are\n"
    "usage.threshold, ban.started, overload.started and overload.ended.\n"
    "\n"
    "  --rules FILE   the rules file, which says where the store is\n"
    "  --store STORE  in place of the rules' own\n"
    "  --follow       keep printing new events until Ctrl-C\n"
    "  --after ID     print only the events that follow this one\n";

struct listing {
    const char *rules_path, *store, *after;
    bool follows;
    uint64_t after_id;
    bool is_skipping;
    struct buffer line;
    struct event_reader reader;
};

static void print_event(void *context, const struct logged_event *event)
{
    struct listing *listing = context;
    if (event_is_note(event))
        return;
    if (listing->is_skipping) {
        listing->is_skipping = event->id != listing->after_id;
        return;
    }
    listing->line.size = 0;
    event_write_json(&listing->line, event);
    if (!listing->line.failed)
        puts(buffer_string(&listing->line));
}

/* Whether all so far has been printed. main reports a failed write. */
static bool flush(struct listing *listing)
{
    if (listing->reader.found_damage)
        cli_fail("warning: a damaged part of the log of events has been passed over");
    listing->reader.found_damage = false;
    return (!listing->line.failed || cli_reject("out of memory")) && fflush(stdout) == 0 &&
           !ferror(stdout);
}

static bool complete(struct listing *listing, const struct ruleset *ruleset, penstock_error *error)
{
    return !ruleset_has_alerts(ruleset) ||
           event_reader_complete(&listing->reader, ruleset, alerts_list, error);
}

/* It outlasts an outage of the store, and goes on where it was. */
static int follow(struct listing *listing, penstock_rules *rules)
{
    uint64_t completing_due_ns = clock_ns() + completing_interval_ns(0);
    bool is_remote = penstock_store_is_remote(listing->reader.store);
    for (bool was_ok = true; flush(listing);) {
        penstock_error error;
        usleep(is_remote ? 999999 : 200000);
        uint64_t start_ns = clock_ns();
        bool ok = event_reader_read(&listing->reader, &error);
        if (ok && start_ns >= completing_due_ns) {
            penstock_rules_reload_if_changed(rules, NULL);
            struct version_reference reference = rules_acquire(rules, NULL);
            ok = complete(listing, reference.version->ruleset, &error);
            rules_release(rules, reference, NULL);
            completing_due_ns = clock_ns() + completing_interval_ns(clock_ns() - start_ns);
        }
        if (was_ok && !ok)
            cli_fail("warning: %s; trying again", error.message);
        was_ok = ok;
    }
    return EXIT_ERROR;
}

static bool print_log(struct listing *listing, const struct ruleset *ruleset)
{
    struct event_reader *reader = &listing->reader;
    penstock_error error;
    if (!event_reader_read(reader, &error))
        return cli_reject("%s", error.message);
    if (listing->is_skipping)
        return cli_reject("the log has no event %s, which may have expired; leave --after out to "
                          "print them all",
                          listing->after);
    if (!complete(listing, ruleset, &error))
        return cli_reject("some alerts may be missing: %s", error.message);
    if (listing->follows || !event_reader_holds_bans(reader))
        return true;
    sleep(1);
    return event_reader_read(reader, &error) || cli_reject("%s", error.message);
}

static bool open_and_print(struct listing *listing, penstock_rules *rules,
                           const struct ruleset *ruleset)
{
    if (store_is_private(penstock_rules_store_url(rules)))
        return cli_reject("the store of %s is memory:, which no command can reach; give it a store "
                          "such as file:PATH",
                          pk_quote(listing->rules_path).text);
    penstock_error error;
    penstock_store *store = cli_open_rules_store(
        ruleset, &(struct store_request){listing->rules_path, listing->store, STORE_FOR_OPERATOR,
                                         .purpose = STORE_TO_READ});
    bool is_open = store && (penstock_rules_open(rules, store, &error) == PENSTOCK_OK ||
                             cli_reject("%s", error.message));
    penstock_store_close(store);
    listing->reader =
        (struct event_reader){penstock_rules_store(rules), print_event, .context = listing};
    return is_open && print_log(listing, ruleset) && flush(listing);
}

static int run(struct listing *listing)
{
    penstock_error error;
    struct server_overrides overrides = {0};
    struct ruleset_extension extension = server_extension(&overrides);
    penstock_rules *rules =
        rules_new(&(struct load_options){.path = listing->rules_path, .extension = &extension},
                  &(penstock_rules_options){.store = listing->store}, &error);
    if (!rules)
        return cli_fail("%s", error.message);
    struct version_reference reference = rules_acquire(rules, NULL);
    bool ok = open_and_print(listing, rules, reference.version->ruleset);
    rules_release(rules, reference, NULL);
    int status = !ok ? EXIT_ERROR : listing->follows ? follow(listing, rules) : EXIT_DONE;
    event_reader_free(&listing->reader);
    buffer_free(&listing->line);
    penstock_rules_close(rules);
    return status;
}

int events_main(int argc, char **argv)
{
    static const struct option options[] = {
        {"rules", required_argument, NULL, 'r'}, {"store", required_argument, NULL, 's'},
        {"after", required_argument, NULL, 'a'}, {"follow", no_argument, NULL, 'f'},
        {"help", no_argument, NULL, 'h'},        {0},
    };
    struct listing listing = {0};
    for (int option; (option = cli_next_option(argc, argv, options)) != -1;) {
        if (option == 'r')
            listing.rules_path = optarg;
        else if (option == 's')
            listing.store = optarg;
        else if (option == 'a')
            listing.after = optarg;
        else if (option == 'f')
            listing.follows = true;
        else
            return option == 'h' ? cli_help(help) : EXIT_ERROR;
    }
    if (!listing.rules_path || optind < argc)
        return cli_fail(
            "events needs --rules FILE, and no other words; see penstock events --help");
    listing.is_skipping = listing.after;
    if (listing.after && !event_id_parse(text_of(listing.after), &listing.after_id))
        return cli_fail("--after is %s; give an event's id, such as evt_0123456789abcdef",
                        pk_quote(listing.after).text);
    return run(&listing);
}
