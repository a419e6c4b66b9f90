/*
 * The file of `penstock backup` and `penstock restore`. docs/formats.md describes it.
 *
 * A store knows most keys only by their fingerprints, which hold in no store with another secret.
 * So the file also has each key's text, where the rules, the customers file or a meter can tell it.
 */
#ifndef PENSTOCK_CLI_BACKUP_H
#define PENSTOCK_CLI_BACKUP_H

#include "cli/limit_command.h"

#define BACKUP_MAGIC "Penstock backup 1\n"

/* These numbers are stored. An entry belongs to the last rule before it, and a count to the last
 * limit. A key is a fingerprint, whether it is protected, whether its text is known, and that text.
 */
enum backup_entry {
    BACKUP_STORE = 1, /* the two halves of its secret */
    BACKUP_RULE,      /* its name, and the fingerprint of the empty key */
    BACKUP_LIMIT,     /* its text */
    BACKUP_COUNT,     /* a key, the window's end, and the count */
    BACKUP_BAN,       /* a key, and the end */
    BACKUP_GRANT,     /* a key, the end, the plan and the start */
    BACKUP_ACCOUNT,   /* a key's text, and for each period three times, its limit, kind and count */
    BACKUP_EVENTS,    /* a piece of the log */
    BACKUP_END,       /* how many entries came before it */
};

struct backup_tally {
    uint64_t counts, periods, bans, grants;
};

/* Reads the arguments, which name the file and the rules. Returns the rules, or NULL with the exit
 * status in `*status`. */
struct ruleset *backup_read_arguments(int argc, char **argv, const char *usage,
                                      struct arguments *arguments, int *status);

/* Prints a line such as "saved 3 counts, 5 periods of usage, 0 bans and 0 grants". */
void backup_print_tally(const char *verb, struct backup_tally tally);

/* Whether a limit's counts are saved. Shorter ones would be stale by the time they were loaded. */
static inline bool limit_is_lasting(const penstock_limit *limit)
{
    return limit->algorithm == PENSTOCK_FIXED_WINDOW && limit->period_ns >= DAY_NS;
}

#endif
