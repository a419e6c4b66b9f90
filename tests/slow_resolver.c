/* Preloaded by the end-to-end tests. The name "slow.test" is 127.0.0.1, but only once the file that
 * RESOLVE_WHEN_EXISTS names is there, or after 20 s. */
#include <dlfcn.h>
#include <netdb.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int getaddrinfo(const char *name, const char *service, const struct addrinfo *req,
                struct addrinfo **pai)
{
    __typeof__(&getaddrinfo) real;
    *(void **)&real = dlsym(RTLD_NEXT, "getaddrinfo");
    const char *path = getenv("RESOLVE_WHEN_EXISTS");
    if (!path || !name || strcmp(name, "slow.test") != 0 || (req && req->ai_flags & AI_NUMERICHOST))
        return real(name, service, req, pai);
    for (int i = 0; i < 2000 && access(path, F_OK) != 0; i++)
        usleep(10000);
    return real("127.0.0.1", service, req, pai);
}
