/* A zone's file: under any that decodes, each instant is in the window that is found for it. */
#include "fuzz.h"
#include "limit/calendar.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct zone *zone = pk_zone_decode((struct text){(const char *)data, size});
    for (uint64_t step = 0; zone && step < 40; step++) {
        uint64_t time_ns = step * (INT64_MAX / 39);
        struct calendar calendar = {(penstock_calendar)(1 + step % 4), step % 32, zone};
        struct time_span window = pk_calendar_window(&calendar, 0, time_ns);
        require(window.start_ns <= time_ns && time_ns < window.end_ns);
    }
    free(zone);
    return 0;
}
