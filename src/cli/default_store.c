#include "cli/limit_command.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "base/error.h"
#include "cli/cli.h"
#include "rules/config/config.h"

static bool make_folders(char *path)
{
    for (char *slash = path; (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        if (mkdir(path, 0700) != 0 && errno != EEXIST)
            return cli_reject("cannot create %s: %s; name a store with --store",
                              pk_quote(path).text, strerror(errno));
        *slash = '/';
    }
    return true;
}

/* A state file takes all its disk space at once, and scripts have few keys, so a new file is small.
 */
bool default_store_url(struct buffer *url)
{
    const char *state = getenv("XDG_STATE_HOME"), *home = getenv("HOME");
    /* The XDG specification says to ignore a relative path. */
    bool has_state = state && state[0] == '/';
    if (!has_state && (!home || !*home))
        return cli_reject(
            "neither XDG_STATE_HOME nor HOME is set; name a store with --store file:PATH");
    struct buffer path = {0};
    buffer_printf(&path, "%s%s/penstock/state", has_state ? state : home,
                  has_state ? "" : "/.local/state");
    bool ok = path.failed ? cli_reject("out of memory") : make_folders(path.bytes);
    store_url_of_file(url, buffer_text(&path));
    struct stat status;
    if (ok && (stat(path.bytes, &status) != 0 || status.st_size < 4096 /* not set up yet */))
        buffer_add(url, TEXT("?size=8MiB"));
    buffer_free(&path);
    return ok;
}
