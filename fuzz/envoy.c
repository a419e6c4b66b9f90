/* A file of envoyproxy/ratelimit, and then after a NUL the JSON of a call to look up in it. */
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "fuzz.h"
#include "server/envoy/call.h"

static void look_up(const struct envoy_config *config, const envoy_request *request)
{
    struct buffer key = {0}, scratch = {0};
    const struct envoy_node *root = envoy_find_domain(config, text_of(request->domain), &scratch);
    for (size_t i = 0; root && i < request->n_descriptors; i++) {
        const struct envoy_node *node =
            envoy_find_node(config, root, request->descriptors[i], &key, &scratch);
        require(!node || node->rule->is_for_envoy);
    }
    buffer_free(&key);
    buffer_free(&scratch);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct text body = {(const char *)data, size}, file = text_cut(&body, '\0');
    char path[32];
    int fd = memfd_create("limits", 0);
    require(write(fd, file.bytes, file.size) == (ssize_t)file.size);
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);

    penstock_error error;
    struct server_overrides overrides = {.envoy_path = path};
    struct ruleset_extension extension = server_extension(&overrides);
    struct ruleset *ruleset = ruleset_load(&(struct load_options){.extension = &extension}, &error);
    require(ruleset || is_one_line(error.message));
    struct envoy_call call = {0};
    if (envoy_read_json(&call, body, &error) && ruleset)
        look_up(server_settings_of(ruleset)->envoy, call.request);
    envoy_call_free(&call, false);
    ruleset_free(ruleset);
    close(fd);
    return 0;
}
