/* A small web server that enforces a rules file: server RULES.yaml PORT. It serves one client at a
 * time, on loopback, and gives the engine no headers. */
#include <netinet/in.h>
#include <penstock-rules.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define PRINTED(text) (int)(text).size, (text).bytes

static void serve(penstock_rules *rules, int client, const struct sockaddr *peer)
{
    char head[4096] = "", method[16] = "", target[2048] = "";
    if (read(client, head, sizeof head - 1) <= 0 || sscanf(head, "%15s %2047s", method, target) < 2)
        return;
    penstock_request request = {
        .method = {method, strlen(method)}, .target = {target, strlen(target)}, .peer = peer};
    penstock_transaction *transaction = penstock_rules_decide(rules, &request);
    const penstock_answer *answer = penstock_transaction_answer(transaction);

    dprintf(client, "HTTP/1.0 %u \r\n", answer->status);
    for (size_t i = 0; i < answer->header_count; i++)
        dprintf(client, "%.*s: %.*s\r\n", PRINTED(answer->headers[i].name),
                PRINTED(answer->headers[i].value));
    if (answer->status == 200)
        dprintf(client, "Content-Type: text/plain\r\n\r\nHello.\n");
    else
        dprintf(client, "Content-Type: %.*s\r\n\r\n%.*s", PRINTED(answer->content_type),
                PRINTED(answer->body));
    penstock_transaction_finish(transaction, &(penstock_response){.status = answer->status});
}

int main(int argc, char **argv)
{
    penstock_error error = {.message = "usage: server RULES.yaml PORT"};
    penstock_rules *rules = argc == 3 ? penstock_rules_load(argv[1], NULL, &error) : NULL;
    if (!rules || penstock_rules_open(rules, NULL, &error) != PENSTOCK_OK)
        return fprintf(stderr, "%s\n", error.message), 1;

    struct sockaddr_in address = {.sin_family = AF_INET,
                                  .sin_port = htons((uint16_t)strtoul(argv[2], NULL, 10)),
                                  .sin_addr = {htonl(INADDR_LOOPBACK)}};
    struct sockaddr *any = (struct sockaddr *)&address;
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    if (listener < 0 || bind(listener, any, sizeof address) != 0 || listen(listener, 16) != 0)
        return perror("cannot listen"), 1;
    signal(SIGPIPE, SIG_IGN);
    for (int client; (client = accept(listener, any, &(socklen_t){sizeof address})) >= 0;
         close(client))
        serve(rules, client, any);
    penstock_rules_close(rules);
    return 1;
}
