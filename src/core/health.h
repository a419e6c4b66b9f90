/* What is wrong with a store. A store notes a problem each time it meets it. The problem stays
 * listed for a while after the last note, so that one which comes and goes does not flap. */
#ifndef PENSTOCK_CORE_HEALTH_H
#define PENSTOCK_CORE_HEALTH_H

#include <penstock.h>

/* How long a problem that comes and goes must stay away to be over. */
#define HEALTH_QUIET_NS (5 * PENSTOCK_SECOND)

struct problem {
    uint64_t until_ns; /* on clock_ns; 0 if there is none */
    penstock_error error;
};

/* At most one problem for each cause. Guarded by the store's mutex. */
struct health {
    struct problem problems[PENSTOCK_PROBLEMS_MAX];
};

/* Lists a problem for the next `lasts_ns`, in place of any other with this cause. The causes are
 * those of penstock_store_problems. All the calls here take the store's mutex. */
__attribute__((format(printf, 4, 5))) void pk_health_note(penstock_store *store,
                                                          penstock_status cause, int64_t lasts_ns,
                                                          const char *format, ...);

/* Ends the problem with this cause at once, for a store that can tell that it is over. */
void pk_health_clear(penstock_store *store, penstock_status cause);

/* Copies out the problems that have not ended, and returns how many there are. */
size_t pk_health_list(penstock_store *store, penstock_error problems[PENSTOCK_PROBLEMS_MAX]);

#endif
