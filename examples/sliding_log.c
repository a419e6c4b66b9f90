/* A sliding log never lets more than its count through in any one period. */
#include <penstock.h>
#include <stdio.h>

int main(void)
{
    static const int times_ms[] = {0, 100, 200, 500, 1100, 1200, 1300};
    penstock_error error;
    penstock_limiter *log = penstock_open("3/s sliding-log", NULL, &error);
    if (!log) {
        fprintf(stderr, "%s\n", error.message);
        return 1;
    }
    penstock_check one = {.limiter = log, .cost = 1};
    for (size_t i = 0; i < sizeof times_ms / sizeof times_ms[0]; i++) {
        penstock_decision decision;
        penstock_decide(PENSTOCK_TAKE, &one, 1, times_ms[i] * PENSTOCK_MILLISECOND, &decision,
                        NULL);
        if (decision.verdict == PENSTOCK_ALLOW)
            printf("%4d ms: allowed, %d left\n", times_ms[i], (int)decision.remaining);
        else
            printf("%4d ms: refused, try again in %d ms\n", times_ms[i],
                   (int)(decision.retry_after_ns / PENSTOCK_MILLISECOND));
    }
    penstock_close(log);
    return 0;
}
