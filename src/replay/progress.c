#include "replay/traffic.h"

#include <inttypes.h>
#include <stdbool.h>
#include <stdio.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/numbers.h"

enum {
    WIDTH = 30,
    FIRST_AFTER_NS = 300000000,
    EVERY_NS = 100000000,
};

static uint64_t next_ns;
static bool is_shown;

void progress_show(const char *label, uint64_t done, uint64_t total)
{
    uint64_t now_ns = clock_ns();
    next_ns = next_ns ? next_ns : isatty(STDERR_FILENO) ? now_ns + FIRST_AFTER_NS : UINT64_MAX;
    if (now_ns < next_ns)
        return;
    next_ns = now_ns + EVERY_NS;
    is_shown = true;
    int percent = total ? (int)(min_u64(done, total) * 100 / total) : 0;
    if (total)
        fprintf(stderr, "\r%-9s [%-*.*s] %3d%%", label, WIDTH, percent * WIDTH / 100,
                "##############################", percent);
    else
        fprintf(stderr, "\r%-9s %" PRIu64 " MB", label, done / 1000000);
}

void progress_hide(void)
{
    if (is_shown)
        fprintf(stderr, "\r%*s\r", WIDTH + 18, "");
    is_shown = false;
}
