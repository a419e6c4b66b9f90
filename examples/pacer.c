/* A burst of 1 spaces work evenly. Ten waits share one deadline, which only six can meet. */
#include <penstock.h>
#include <stdio.h>

int main(void)
{
    penstock_error error;
    penstock_limiter *pacer = penstock_open("1/120ms burst 1", NULL, &error);
    if (!pacer) {
        fprintf(stderr, "%s\n", error.message);
        return 1;
    }
    penstock_decision first, decision;
    penstock_take(pacer, NULL, 0, 1, &first);

    penstock_check one = {.limiter = pacer, .cost = 1};
    int64_t deadline_ns = first.time_ns + 800 * PENSTOCK_MILLISECOND;
    for (int i = 1; i <= 10; i++) {
        penstock_status status = penstock_wait_until(&one, 1, deadline_ns, NULL, &decision, NULL);
        if (status != PENSTOCK_OK) {
            printf("wait %d: %s\n", i,
                   status == PENSTOCK_TIMED_OUT ? "stopped by the deadline"
                                                : penstock_status_text(status));
            break;
        }
        printf("wait %d: passed at %3d ms\n", i,
               (int)((decision.time_ns - first.time_ns) / PENSTOCK_MILLISECOND));
    }
    penstock_close(pacer);
    return 0;
}
