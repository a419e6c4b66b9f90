/* Times penstock_allow through the shared library, on the real clock. peer.go does the same work.
 *
 *     bench-decide STORE LIMIT KEYS CALLS
 *
 * Keys are IPv4 addresses as text, drawn at random. They are laid out beforehand in the order of
 * the calls, so that fetching a key costs what it would from a request that has just been read. */
#include <penstock.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

struct key {
    char text[15];
    uint8_t size;
};

static struct key key_for(uint32_t number)
{
    uint32_t address = number * 2654435761U;
    char text[16];
    struct key key;
    key.size = (uint8_t)snprintf(text, sizeof text, "%u.%u.%u.%u", address >> 24,
                                 address >> 16 & 255, address >> 8 & 255, address & 255);
    memcpy(key.text, text, sizeof key.text);
    return key;
}

static struct key *draw_keys(size_t keys, size_t calls)
{
    struct key *drawn = calloc(calls, sizeof *drawn);
    uint64_t random = 1;
    for (size_t i = 0; drawn && keys && i < calls; i++) {
        random = random * 6364136223846793005U + 1442695040888963407U;
        drawn[i] = key_for((uint32_t)((random >> 33) % keys));
    }
    return drawn;
}

static double now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e9 + (double)now.tv_nsec;
}

static double resident_bytes(void)
{
    char line[128] = " 0";
    FILE *file = fopen("/proc/self/statm", "r");
    if (!file || !fgets(line, sizeof line, file))
        abort();
    fclose(file);
    return strtod(strchr(line, ' '), NULL) * getpagesize();
}

int main(int argc, char **argv)
{
    if (argc != 5)
        return 2;
    size_t keys = strtoull(argv[3], NULL, 10), calls = strtoull(argv[4], NULL, 10);
    struct key *drawn = draw_keys(keys, keys ? calls : 1);
    double bytes = resident_bytes();
    penstock_error error;
    penstock_store *store = penstock_store_open(argv[1], &error);
    penstock_limiter *limiter =
        store ? penstock_open(argv[2], &(penstock_options){.store = store}, &error) : NULL;
    if (!drawn || !limiter) {
        fprintf(stderr, "%s\n", drawn ? error.message : "out of memory");
        free(drawn);
        return 2;
    }
    for (uint32_t i = 0; i < keys; i++) {
        struct key key = key_for(i);
        penstock_allow(limiter, key.text, key.size);
    }
    bytes = resident_bytes() - bytes;

    size_t allowed = 0;
    double start_ns = now_ns();
    for (size_t i = 0; i < calls; i++)
        allowed += keys ? penstock_allow(limiter, drawn[i].text, drawn[i].size)
                        : penstock_allow(limiter, NULL, 0);
    double elapsed_ns = now_ns() - start_ns;

    penstock_stats stats;
    penstock_store_stats(store, &stats);
    printf("{\"ns\": %f, \"bytes\": %f, \"allowed\": %zu, \"keys\": %zu}\n",
           elapsed_ns / (double)calls, bytes, allowed, (size_t)stats.keys);
    free(drawn);
    return 0;
}
