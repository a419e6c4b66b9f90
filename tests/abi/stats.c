/* penstock_stats gains members in place of its reserved ones, which abidiff would report. So
 * stats.suppr hides the struct from abidiff, and compiling this checks what was released. */
#include <penstock.h>

#define RELEASED(member, offset)                                                        \
    _Static_assert(offsetof(penstock_stats, member) == (offset) &&                      \
                       _Generic((penstock_stats){0}.member, uint64_t : 1, default : 0), \
                   #member " keeps its place and type")

_Static_assert(sizeof(penstock_stats) == 128, "penstock_stats keeps its size");
RELEASED(keys, 0);
RELEASED(used_bytes, 8);
RELEASED(size_bytes, 16);
RELEASED(evictions, 24);
RELEASED(merges, 32);
RELEASED(overflows, 40);
RELEASED(waiters, 48);
RELEASED(degraded, 56);
RELEASED(declined_bans, 64);
