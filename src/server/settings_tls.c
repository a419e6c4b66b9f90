/* The field `tls`. A wrong certificate stops a start. At a reload it holds back only itself, so
 * that new rules and customers do not have to wait for it. */
#include "server/settings.h"

#include <openssl/ssl.h>

static const char needs_files[] = "tls needs cert and key, as in {cert: tls.crt, key: tls.key}";

static void choose_listener(struct loader *loader, unsigned line, struct text name,
                            const struct tls_files *files, struct server_settings *settings)
{
    size_t endpoint = load_choice(loader, line, text_trim(name), "a listener", endpoint_names);
    if (settings->tls[endpoint].files.cert)
        load_fail(loader, line, "tls names the listener %s twice; give it one certificate",
                  endpoint_names[endpoint]);
    settings->tls[endpoint].files = *files;
}

static void choose_all(struct loader *loader, unsigned line, const struct tls_files *files,
                       struct server_settings *settings)
{
    for (size_t i = 0; i < ENDPOINTS; i++)
        choose_listener(loader, line, text_of(endpoint_names[i]), files, settings);
}

static void load_entry(struct loader *loader, const struct node *node,
                       struct server_settings *settings)
{
    enum {
        CERT,
        KEY,
        CLIENT_CA,
        LISTENERS,
        FIELDS
    };
    static const char *const names[] = {"cert", "key", "client_ca", "listeners", NULL};
    const struct node *fields[FIELDS];
    load_fields(loader, node, "tls", names, fields);
    if (!fields[CERT] || !fields[KEY])
        load_fail(loader, node->line, "%s", needs_files);
    struct tls_files files = {0};
    files.cert = load_path(loader, fields[CERT], names[CERT]);
    files.key = load_path(loader, fields[KEY], names[KEY]);
    if (fields[CLIENT_CA])
        files.client_ca = load_path(loader, fields[CLIENT_CA], names[CLIENT_CA]);
    struct items listeners = items_of(fields[LISTENERS]);
    if (!fields[LISTENERS])
        choose_all(loader, node->line, &files, settings);
    else if (!listeners.count)
        load_fail(loader, node->line, "listeners is empty; leave it out to have TLS on all");
    for (const struct node *item = listeners.first; listeners.count--; item = item->next)
        choose_listener(loader, item->line, load_text(loader, item, names[LISTENERS]), &files,
                        settings);
}

static void apply_flags(struct loader *loader, const struct server_overrides *overrides,
                        struct server_settings *settings)
{
    memset(settings->tls, 0, sizeof settings->tls);
    struct text rest = text_of(overrides->tls_listeners);
    if (!overrides->tls_listeners)
        choose_all(loader, 0, &overrides->tls, settings);
    else
        do
            choose_listener(loader, 0, text_cut(&rest, ','), &overrides->tls, settings);
        while (rest.size);
}

static void open_context(struct loader *loader, enum endpoint endpoint,
                         struct server_settings *settings)
{
    struct listener_tls *tls = &settings->tls[endpoint];
    const char *paths[] = {tls->files.cert, tls->files.key, tls->files.client_ca, NULL};
    for (const char **path = paths; *path && loader->options->watch; path++)
        watch_add(loader->options->watch, *path);
    penstock_error error;
    tls->context = tls_context_new(&tls->files, &error);
    if (tls->context)
        return;
    const struct ruleset *in_force = loader->options->in_force;
    SSL_CTX *old = in_force ? server_settings_of(in_force)->tls[endpoint].context : NULL;
    if (!old || !SSL_CTX_up_ref(old))
        load_fail(loader, 0, "%s", error.message);
    tls->context = old;
    buffer_printf(&loader->scratch, "the old TLS files stay in force: %s", error.message);
    settings->tls_problem = load_copy_scratch(loader).bytes;
}

void settings_load_tls(struct loader *loader, const struct node *node,
                       const struct server_overrides *overrides, struct server_settings *settings)
{
    struct items entries = items_of(node);
    if (node && !entries.count)
        load_fail(loader, node->line, "%s", needs_files);
    for (const struct node *entry = entries.first; entries.count--; entry = entry->next)
        load_entry(loader, entry, settings);
    if (overrides->tls.cert)
        apply_flags(loader, overrides, settings);
    for (size_t i = 0; overrides->reads_certificates && i < ENDPOINTS; i++)
        if (settings->endpoints[i] && settings->tls[i].files.cert)
            open_context(loader, i, settings);
}

void settings_free_tls(struct server_settings *settings)
{
    for (size_t i = 0; i < ENDPOINTS; i++)
        SSL_CTX_free(settings->tls[i].context);
}

bool settings_tls_is_healthy(const struct server_settings *settings, penstock_error *problem)
{
    if (settings->tls_problem)
        return pk_fail(problem, PENSTOCK_INVALID, "%s", settings->tls_problem);
    for (const struct listener_tls *tls = settings->tls; tls < settings->tls + ENDPOINTS; tls++)
        if (tls->context && !tls_context_is_current(tls->context, tls->files.cert, problem))
            return false;
    return true;
}
