/* Times months, leases and customers through the shared libraries, on the real clock.
 *
 *     bench-quotas limit LIMIT KEYS CALLS      takes, and releases the lease if there is one
 *     bench-quotas rules FILE KEYS CALLS       decides requests that carry a bearer token
 *
 * Key number N is "sk-" and N in 32 hexadecimal digits. The keys are drawn at random beforehand. */
#include <penstock-rules.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define SCHEME "Bearer "

struct credential {
    char text[sizeof SCHEME "sk-" + 32];
};

static const size_t credential_size = sizeof(struct credential) - 1;

/* Every key comes once, to warm up, and then come the calls that are timed. */
static struct credential *draw_credentials(size_t keys, size_t calls)
{
    struct credential *drawn = calloc(keys + calls, sizeof *drawn);
    uint64_t random = 1;
    for (size_t i = 0; drawn && i < keys + calls; i++) {
        random = random * 6364136223846793005U + 1442695040888963407U;
        snprintf(drawn[i].text, sizeof drawn[i].text, SCHEME "sk-%032zx",
                 i < keys ? i : (size_t)(random >> 33) % keys);
    }
    return drawn;
}

static bool take(void *limiter, const struct credential *credential)
{
    const char *key = credential->text + strlen(SCHEME);
    size_t size = credential_size - strlen(SCHEME);
    penstock_decision taken;
    if (penstock_take(limiter, key, size, 1, &taken) != PENSTOCK_OK)
        return false;
    if (taken.lease)
        return penstock_release(limiter, key, size, taken.lease, NULL) == PENSTOCK_OK;
    return taken.verdict == PENSTOCK_ALLOW;
}

static bool decide(void *rules, const struct credential *credential)
{
    penstock_header header = {{"Authorization", strlen("Authorization")},
                              {credential->text, credential_size}};
    penstock_request request = {.target = {"/", 1}, .headers = &header, .header_count = 1};
    penstock_transaction *transaction = penstock_rules_decide(rules, &request);
    bool allowed = penstock_transaction_answer(transaction)->status == 200;
    penstock_transaction_finish(transaction, &(penstock_response){.status = 200});
    return allowed;
}

static penstock_rules *open_rules(const char *path, penstock_error *error)
{
    penstock_rules *rules = penstock_rules_load(path, NULL, error);
    return rules && penstock_rules_open(rules, NULL, error) == PENSTOCK_OK ? rules : NULL;
}

static double now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e9 + (double)now.tv_nsec;
}

int main(int argc, char **argv)
{
    if (argc != 5)
        return 2;
    bool uses_rules = strcmp(argv[1], "rules") == 0;
    size_t keys = strtoull(argv[3], NULL, 10), calls = strtoull(argv[4], NULL, 10), allowed = 0;
    penstock_error error = {.message = "no keys, or no memory for them"};
    double start_ns = now_ns();
    void *subject = uses_rules ? (void *)open_rules(argv[2], &error)
                               : (void *)penstock_open(argv[2], NULL, &error);
    double load_ns = now_ns() - start_ns;
    struct credential *drawn = subject && keys ? draw_credentials(keys, calls) : NULL;
    if (!drawn) {
        fprintf(stderr, "%s\n", error.message);
        return 2;
    }
    bool (*call)(void *, const struct credential *) = uses_rules ? decide : take;
    for (size_t i = 0; i < keys; i++)
        call(subject, &drawn[i]);
    start_ns = now_ns();
    for (size_t i = keys; i < keys + calls; i++)
        allowed += call(subject, &drawn[i]);
    printf("{\"ns\": %f, \"allowed\": %zu, \"load\": %f}\n", (now_ns() - start_ns) / (double)calls,
           allowed, load_ns);
    free(drawn);
    return 0;
}
