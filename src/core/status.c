#include <penstock.h>

const char *penstock_version(void)
{
    return PENSTOCK_VERSION;
}

const char *penstock_status_text(penstock_status status)
{
    switch (status) {
    case PENSTOCK_OK:
        return "done";
    case PENSTOCK_PENDING:
        return "not decided yet";
    case PENSTOCK_INVALID:
        return "invalid argument";
    case PENSTOCK_NO_MEMORY:
        return "out of memory";
    case PENSTOCK_STOPPED:
        return "the limiter is stopped";
    case PENSTOCK_TIMED_OUT:
        return "the wait cannot be admitted in time";
    case PENSTOCK_CANCELLED:
        return "the wait was cancelled";
    case PENSTOCK_TOO_COSTLY:
        return "the cost exceeds the limit's capacity";
    case PENSTOCK_FULL:
        return "the store has no room for another limit or ban; give it a larger size";
    case PENSTOCK_UNAVAILABLE:
        return "the store did not answer";
    case PENSTOCK_DAMAGED:
        return "the store holds data that Penstock did not write";
    case PENSTOCK_MIXED_GROUP:
        return "a group's limiters must be opened with the same store and clock";
    case PENSTOCK_WRONG_CLOCK:
        return "the store's clock is not the system's";
    case PENSTOCK_EXPIRED:
        return "the lease has expired, or has been released";
    }
    return "unknown status";
}
