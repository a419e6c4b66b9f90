/* The fixed window's weakness: twice the limit passes across the boundary of two windows. */
#include <penstock.h>
#include <stdio.h>

static int64_t read_clock(void *now_ms)
{
    return *(int *)now_ms * PENSTOCK_MILLISECOND;
}

int main(void)
{
    int now_ms = 0;
    penstock_error error;
    penstock_options options = {.clock = read_clock, .clock_context = &now_ms};
    penstock_limiter *window = penstock_open("5/s fixed-window", &options, &error);
    if (!window) {
        fprintf(stderr, "%s\n", error.message);
        return 1;
    }
    int total = 0;
    for (now_ms = 900; now_ms <= 1100; now_ms += 200) {
        int passed = 0;
        while (penstock_allow(window, NULL, 0))
            passed++;
        printf("at %.1f s: %d passed\n", now_ms / 1000.0, passed);
        total += passed;
    }
    printf("%d passed within 0.2 s, under a limit of 5 a second\n", total);
    penstock_close(window);
    return 0;
}
