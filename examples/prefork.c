/* Four workers share one limit through a file, as those of a pre-fork server would. */
#include <penstock.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

int main(int argc, char **argv)
{
    penstock_error error;
    penstock_store *store =
        penstock_store_open(argc > 1 ? argv[1] : "file:state?size=1MiB", &error);
    penstock_limiter *api =
        store ? penstock_open("100/d", &(penstock_options){.store = store}, &error) : NULL;
    if (!api) {
        fprintf(stderr, "%s\n", error.message);
        return 1;
    }
    for (int worker = 1; worker <= 4; worker++) {
        if (fork() != 0)
            continue;
        int allowed = 0;
        for (int request = 0; request < 40; request++)
            allowed += penstock_allow(api, "alice", 5);
        printf("worker %d allowed %d\n", worker, allowed);
        break;
    }
    while (wait(NULL) > 0)
        continue;
    penstock_close(api);
    penstock_store_close(store);
    return 0;
}
