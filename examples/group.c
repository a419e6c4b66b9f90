/* A limit for each client and one for the whole site, as a group: a request that either refuses
 * spends nothing of the other, so Alice's retries leave room for Bob. */
#include <penstock.h>
#include <stdio.h>
#include <string.h>

static void request(penstock_limiter *per_client, penstock_limiter *site, const char *client)
{
    penstock_check checks[] = {
        {.limiter = per_client, .key = client, .key_size = strlen(client), .cost = 1},
        {.limiter = site, .cost = 1},
    };
    penstock_decision group, each[2];
    penstock_decide(PENSTOCK_TAKE, checks, 2, PENSTOCK_NOW, &group, each);
    if (group.verdict == PENSTOCK_ALLOW)
        printf("%s: allowed\n", client);
    else
        printf("%s: refused by the %s limit\n", client,
               each[0].verdict == PENSTOCK_ALLOW ? "site" : "client");
}

int main(void)
{
    static const char *const clients[] = {"alice", "alice", "alice", "alice", "bob", "carol"};
    penstock_error error;
    penstock_store *store = penstock_store_open("memory:", &error);
    penstock_limiter *per_client =
        penstock_open("2/min", &(penstock_options){.store = store, .name = "client"}, &error);
    penstock_limiter *site =
        penstock_open("3/min", &(penstock_options){.store = store, .name = "site"}, &error);
    if (!store || !per_client || !site) {
        fprintf(stderr, "%s\n", error.message);
        return 1;
    }
    for (size_t i = 0; i < sizeof clients / sizeof clients[0]; i++)
        request(per_client, site, clients[i]);
    penstock_close(per_client);
    penstock_close(site);
    penstock_store_close(store);
    return 0;
}
