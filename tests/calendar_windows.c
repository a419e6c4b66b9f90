/* For test_calendar.py: calendar-windows LIMIT FROM UNTIL writes the start of each of the limit's
 * windows between two times, as seconds in 64-bit words. It fails if they do not join up. */
#include <penstock.h>
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv)
{
    penstock_limit limit;
    if (argc != 4 || penstock_limit_parse(argv[1], &limit, NULL) != PENSTOCK_OK)
        return 2;
    int64_t until_ns = strtoll(argv[3], NULL, 10) * PENSTOCK_SECOND, start_ns, end_ns;
    penstock_limit_window(&limit, 0, strtoll(argv[2], NULL, 10) * PENSTOCK_SECOND, &start_ns,
                          &end_ns);
    while (end_ns < until_ns) {
        int64_t first_ns = end_ns, first_s = first_ns / PENSTOCK_SECOND;
        penstock_limit_window(&limit, 0, first_ns, &start_ns, &end_ns);
        /* Half an hour in, a zone may have gone back across midnight. */
        const int64_t within_ns[] = {first_ns + 1800 * PENSTOCK_SECOND, end_ns - 1};
        for (size_t i = 0; i < 2; i++) {
            int64_t same_start_ns, same_end_ns;
            penstock_limit_window(&limit, 0, within_ns[i], &same_start_ns, &same_end_ns);
            if (start_ns != first_ns || same_start_ns != first_ns || same_end_ns != end_ns)
                return 1;
        }
        fwrite(&first_s, sizeof first_s, 1, stdout);
    }
    return 0;
}
