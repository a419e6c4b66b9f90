/* A bucket lets its burst through at once, and then keeps to its rate. */
#include <penstock.h>
#include <stdio.h>

int main(void)
{
    penstock_error error;
    penstock_limiter *bucket = penstock_open("5/s burst 3", NULL, &error);
    if (!bucket) {
        fprintf(stderr, "%s\n", error.message);
        return 1;
    }
    penstock_check one = {.limiter = bucket, .cost = 1};
    penstock_decision decision;
    int64_t start_ns = penstock_now(bucket);
    int64_t deadline_ns = start_ns + 2 * PENSTOCK_SECOND;
    for (int i = 1; i <= 10; i++) {
        if (penstock_wait_until(&one, 1, deadline_ns, NULL, &decision, NULL) != PENSTOCK_OK)
            break;
        printf("wait %2d: passed at %4d ms\n", i,
               (int)((decision.time_ns - start_ns) / PENSTOCK_MILLISECOND));
    }
    printf("allow on an empty bucket: %s\n", penstock_allow(bucket, NULL, 0) ? "yes" : "no");

    penstock_stop(bucket);
    printf("take after stop: %s\n", penstock_status_text(penstock_take(bucket, NULL, 0, 1, NULL)));
    penstock_close(bucket);
    return 0;
}
