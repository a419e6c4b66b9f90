#include "replay/summary.h"

#include <inttypes.h>
#include <jansson.h>

enum {
    WORST_SHOWN = 10
};

/* Finds the clients refused most, worst first, and returns how many there are. */
static size_t find_worst(const struct traffic *traffic, const struct outcome *outcome,
                         uint32_t worst[WORST_SHOWN + 1])
{
    size_t count = 0;
    for (uint32_t client = 0; client < traffic->clients.count; client++) {
        uint64_t denied = outcome->clients[client].denied;
        size_t at = count;
        for (; at > 0 && outcome->clients[worst[at - 1]].denied < denied; at--)
            worst[at] = worst[at - 1];
        worst[at] = client;
        count += denied && count < WORST_SHOWN;
    }
    return count;
}

static double percent(uint64_t part, uint64_t whole)
{
    return 100.0 * (double)part / (double)whole;
}

void summary_print(FILE *out, const struct traffic *traffic, const struct run_options *options,
                   const struct outcome *outcome)
{
    struct tally total = outcome->total;
    for (size_t i = 0; i < options->limit_count; i++) {
        char text[PENSTOCK_LIMIT_TEXT_SIZE];
        fprintf(out, "Limit     %s, for each client\n",
                penstock_limit_format(&options->limits[i], text));
    }
    fprintf(out, "Requests  %" PRIu64 ": %" PRIu64 " allowed, %" PRIu64 " refused (%.2f%%)\n",
            total.requests, total.requests - total.denied, total.denied,
            percent(total.denied, total.requests));
    fprintf(out, "Clients   %" PRIu32 ": %" PRIu64 " refused at least once (%.2f%%)\n",
            traffic->clients.count, outcome->clients_denied,
            percent(outcome->clients_denied, traffic->clients.count));
    if (traffic->skipped)
        fprintf(out, "Skipped   %" PRIu64 " unreadable line%s\n", traffic->skipped,
                traffic->skipped == 1 ? "" : "s");

    uint32_t worst[WORST_SHOWN + 1];
    size_t count = find_worst(traffic, outcome, worst);
    if (count)
        fprintf(out, "\n%10s %10s  Client\n", "Refused", "Requests");
    for (size_t i = 0; i < count; i++) {
        struct buffer name = {0};
        buffer_add_printable(&name, catalog_text(&traffic->clients, worst[i]));
        fprintf(out, "%10" PRIu64 " %10" PRIu64 "  %s\n", outcome->clients[worst[i]].denied,
                outcome->clients[worst[i]].requests, buffer_string(&name));
        buffer_free(&name);
    }
}

bool summary_print_json(FILE *out, const struct traffic *traffic, const struct run_options *options,
                        const struct outcome *outcome)
{
    json_t *limits = json_array(), *clients = json_array();
    for (size_t i = 0; i < options->limit_count; i++) {
        char text[PENSTOCK_LIMIT_TEXT_SIZE];
        json_array_append_new(limits,
                              json_string(penstock_limit_format(&options->limits[i], text)));
    }
    uint32_t worst[WORST_SHOWN + 1];
    for (size_t i = 0, count = find_worst(traffic, outcome, worst); i < count; i++) {
        struct buffer name = {0};
        struct tally tally = outcome->clients[worst[i]];
        buffer_add_printable(&name, catalog_text(&traffic->clients, worst[i]));
        json_array_append_new(clients, json_pack("{ss sI sI}", "client", buffer_string(&name),
                                                 "requests", (json_int_t)tally.requests, "denied",
                                                 (json_int_t)tally.denied));
        buffer_free(&name);
    }
    struct tally total = outcome->total;
    json_t *summary = json_pack(
        "{so sI sI sI sI sI sI so}", "limits", limits, "requests", (json_int_t)total.requests,
        "allowed", (json_int_t)(total.requests - total.denied), "denied", (json_int_t)total.denied,
        "skipped", (json_int_t)traffic->skipped, "clients", (json_int_t)traffic->clients.count,
        "clients_denied", (json_int_t)outcome->clients_denied, "most_denied_clients", clients);
    if (!summary)
        return false;
    json_dumpf(summary, out, JSON_INDENT(2));
    fputc('\n', out);
    json_decref(summary);
    return true;
}
