#include "server/events/libcurl.h"

#include <dlfcn.h>
#include <stdbool.h>

struct libcurl libcurl;

#define LOAD(name) (*(void **)&libcurl.name = dlsym(library, "curl_" #name))

const char *libcurl_load(void)
{
    void *library = dlopen("libcurl.so.4", RTLD_LAZY);
    bool ok = library && LOAD(easy_init) && LOAD(easy_setopt) && LOAD(easy_perform) &&
              LOAD(easy_getinfo) && LOAD(easy_strerror) && LOAD(easy_cleanup) && LOAD(multi_init) &&
              LOAD(multi_add_handle) && LOAD(multi_remove_handle) && LOAD(multi_perform) &&
              LOAD(multi_poll) && LOAD(multi_info_read) && LOAD(multi_cleanup);
    return ok ? NULL : dlerror();
}
