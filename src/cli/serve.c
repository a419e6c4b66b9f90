#include "cli/cli.h"

#include <malloc.h>
#include <stdlib.h>

#include "base/error.h"
#include "base/numbers.h"
#include "server/grpc/grpc.h"
#include "server/http/session.h"
#include "server/resp/resp.h"
#include "server/server.h"
#include "server/spoe/spoe.h"

static const char help[] =
    "Usage: penstock serve [RULES.yaml | --limit LIMIT...] [OPTION]...\n"
    "Answer reverse proxies' checks and a JSON API.\n"
    "\n"
    "  --limit LIMIT  in place of a rules file: a limit for each client address\n"
    "  --listen ADDR  where proxies' checks come in (default 127.0.0.1:4290)\n"
    "  --api ADDR     where the API, the page and /metrics are (default 127.0.0.1:4291)\n"
    "  --spoe ADDR    where HAProxy's checks come in\n"
    "  --resp ADDR    where Redis clients call CL.THROTTLE and PENSTOCK.TAKE\n"
    "  --envoy-config PATH\n"
    "                 a file of envoyproxy/ratelimit, or a folder of them; it is watched\n"
    "  --grpc ADDR    where Envoy's calls come in (default 127.0.0.1:4293)\n"
    "  --trust CIDR   believe X-Forwarded-* from here; replaces the default, loopback\n"
    "  --store STORE  where counts are kept (default: a state file, or memory: for --limit)\n"
    "  --threads N    (default: the number of cores)\n"
    "  --tls-cert FILE, --tls-key FILE\n"
    "                 serve TLS with this certificate chain and key, in PEM\n"
    "  --tls-client-ca FILE\n"
    "                 demand a client certificate that one of these CAs has signed\n"
    "  --tls-listeners NAMES\n"
    "                 those that have TLS, such as api,grpc (default: all)\n"
    "\n"
    "An ADDR may be unix:PATH. Options override the rules file. SIGHUP reloads it.\n"
    "With PENSTOCK_API_TOKEN set, /v1 needs that bearer token, and --resp needs it in AUTH.\n"
    "Events are posted to the rules' webhook, signed with PENSTOCK_WEBHOOK_SECRET.\n";

static const struct listener_config listeners[] = {
    {ENDPOINT_CHECKS, &http_proxy_protocol, .is_privileged = false},
    {ENDPOINT_API, &http_api_protocol, .is_privileged = true},
    {ENDPOINT_GRPC, &grpc_protocol, .is_privileged = false},
    {ENDPOINT_SPOE, &spoe_protocol, .is_privileged = false},
    {ENDPOINT_RESP, &resp_protocol, .is_privileged = true},
};

struct arguments {
    const char *path, *listen, *api, *grpc, *spoe, *resp, *envoy_path, *store;
    struct tls_files tls;
    const char *tls_listeners;
    struct limit_list limits;
    struct cli_networks trusted;
    uint64_t threads;
};

static bool read_option(struct arguments *arguments, int option)
{
    switch (option) {
    case 'l':
        return cli_add_limit(&arguments->limits, optarg);
    case 'c':
        arguments->listen = optarg;
        return true;
    case 'a':
        arguments->api = optarg;
        return true;
    case 'g':
        arguments->grpc = optarg;
        return true;
    case 'p':
        arguments->spoe = optarg;
        return true;
    case 'r':
        arguments->resp = optarg;
        return true;
    case 'C':
        arguments->tls.cert = optarg;
        return true;
    case 'K':
        arguments->tls.key = optarg;
        return true;
    case 'A':
        arguments->tls.client_ca = optarg;
        return true;
    case 'L':
        arguments->tls_listeners = optarg;
        return true;
    case 'e':
        arguments->envoy_path = optarg;
        return true;
    case 's':
        arguments->store = optarg;
        return true;
    case 't':
        return cli_add_network(&arguments->trusted, optarg);
    case 'n':
        return (text_to_u64(text_of(optarg), &arguments->threads) && arguments->threads >= 1 &&
                arguments->threads <= THREADS_MAX) ||
               cli_reject("--threads is %s; use 1 to %d", pk_quote(optarg).text, THREADS_MAX);
    default:
        return false;
    }
}

/* glibc would raise this threshold to the size of the customers' tables, and then keep a part of
 * each table that a reload frees. */
static void map_large_blocks(void)
{
#ifdef __GLIBC__
    mallopt(M_MMAP_THRESHOLD, 1 << 20);
#endif
}

int serve_main(int argc, char **argv)
{
    static const struct option options[] = {
        {"limit", required_argument, NULL, 'l'},
        {"listen", required_argument, NULL, 'c'},
        {"api", required_argument, NULL, 'a'},
        {"trust", required_argument, NULL, 't'},
        {"store", required_argument, NULL, 's'},
        {"threads", required_argument, NULL, 'n'},
        {"grpc", required_argument, NULL, 'g'},
        {"spoe", required_argument, NULL, 'p'},
        {"resp", required_argument, NULL, 'r'},
        {"tls-cert", required_argument, NULL, 'C'},
        {"tls-key", required_argument, NULL, 'K'},
        {"tls-client-ca", required_argument, NULL, 'A'},
        {"tls-listeners", required_argument, NULL, 'L'},
        {"envoy-config", required_argument, NULL, 'e'},
        {"help", no_argument, NULL, 'h'},
        {0},
    };
    map_large_blocks();
    struct arguments arguments = {0};
    for (int option; (option = cli_next_option(argc, argv, options)) != -1;) {
        if (option == 'h')
            return cli_help(help);
        if (!read_option(&arguments, option))
            return EXIT_ERROR;
    }
    arguments.path = argv[optind];
    int sources = argc - optind + (arguments.limits.count > 0);
    if (sources > 1 || (!sources && !arguments.envoy_path && !arguments.resp))
        return cli_fail(
            "serve needs either one rules file or --limit, or --envoy-config or --resp; see "
            "penstock serve --help");
    const struct tls_files *tls = &arguments.tls;
    if ((tls->cert || tls->key || tls->client_ca || arguments.tls_listeners) &&
        !(tls->cert && tls->key))
        return cli_fail("TLS needs both --tls-cert and --tls-key");
    struct server_config config = {
        .listeners = listeners,
        .listener_count = COUNT_OF(listeners),
        .source = {.path = arguments.path,
                   .limits = arguments.limits.limits,
                   .limit_count = arguments.limits.count},
        .store = arguments.store,
        .overrides = {.endpoints = {[ENDPOINT_CHECKS] = arguments.listen,
                                    [ENDPOINT_API] = arguments.api,
                                    [ENDPOINT_GRPC] = arguments.grpc,
                                    [ENDPOINT_SPOE] = arguments.spoe,
                                    [ENDPOINT_RESP] = arguments.resp},
                      .tls = *tls,
                      .tls_listeners = arguments.tls_listeners,
                      .envoy_path = arguments.envoy_path,
                      .threads = arguments.threads,
                      .trusted = {arguments.trusted.networks, arguments.trusted.count}},
        .token = getenv("PENSTOCK_API_TOKEN")};
    if (config.token && (!*config.token || strpbrk(config.token, " \t\r\n")))
        return cli_fail("PENSTOCK_API_TOKEN is empty or has blanks; unset it, or make it one word");
    penstock_error error;
    return server_run(&config, &error) ? EXIT_DONE : cli_fail("%s", error.message);
}
