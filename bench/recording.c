/* Times requests in the rules engine, with a log and a tick as every host has them.
 *
 *     bench-recording RULES CLIENTS CALLS
 *
 * The tick is called when it asks to be, and closing the rules is part of the time. */
#include <arpa/inet.h>
#include <penstock-rules.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static void count_line(void *count, __attribute__((unused)) penstock_log_level level,
                       __attribute__((unused)) const char *line)
{
    ++*(size_t *)count;
}

static double now_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

static bool is_allowed(penstock_rules *rules, size_t client)
{
    struct sockaddr_in peer = {AF_INET, .sin_addr = {htonl(0x0a000000 + (uint32_t)client)}};
    penstock_request request = {.target = {"/", 1}, .peer = (struct sockaddr *)&peer};
    penstock_transaction *transaction = penstock_rules_decide(rules, &request);
    bool allowed = penstock_transaction_answer(transaction)->status == 200;
    penstock_transaction_finish(transaction, NULL);
    return allowed;
}

int main(int argc, char **argv)
{
    size_t lines = 0, allowed = 0;
    size_t clients = argc == 4 ? strtoull(argv[2], NULL, 10) : 0;
    size_t calls = clients ? strtoull(argv[3], NULL, 10) : 0;
    penstock_rules_options options = {.log = count_line, .log_context = &lines};
    penstock_rules *rules = calls ? penstock_rules_load(argv[1], &options, NULL) : NULL;
    if (!rules || penstock_rules_open(rules, NULL, NULL) != PENSTOCK_OK)
        return 2;
    for (size_t i = 0; i < clients; i++)
        is_allowed(rules, i);
    double start_ms = now_ms(), due_ms = 0;
    for (size_t i = 0; i < calls; i++) {
        allowed += is_allowed(rules, i * 7919 % clients);
        if (i % 1024 == 0 && now_ms() >= due_ms)
            due_ms = now_ms() + penstock_rules_tick(rules);
    }
    penstock_rules_close(rules);
    printf("{\"ns\": %f, \"allowed\": %zu}\n", (now_ms() - start_ms) * 1e6 / (double)calls,
           allowed);
    return 0;
}
