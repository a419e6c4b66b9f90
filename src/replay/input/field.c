#include "replay/input/format.h"

#include "base/numbers.h"

#define SECONDS PENSTOCK_SECOND
#define MS PENSTOCK_MILLISECOND

/* A name with dots is a path into nested JSON. Within a role, the best field is first. */
/* clang-format off */
static const struct log_field fields[] = {
    {"remote_addr",                      ROLE_CLIENT, FIELD_NGINX, 0},
    {"request.client_ip",                ROLE_CLIENT, FIELD_OWN_LOGGER, 0},
    {"request.remote_ip",                ROLE_CLIENT, FIELD_OWN_LOGGER, 0},
    {"request.remote_addr",              ROLE_CLIENT, FIELD_OWN_LOGGER, 0},
    {"ClientHost",                       ROLE_CLIENT, 0, 0}, /* Traefik */
    {"ClientAddr",                       ROLE_CLIENT, 0, 0},
    {"ClientIP",                         ROLE_CLIENT, 0, 0}, /* Cloudflare */
    {"downstream_remote_address",        ROLE_CLIENT, 0, 0}, /* Envoy */
    {"client:port",                      ROLE_CLIENT, FIELD_PORT, 0},
    {"c-ip",                             ROLE_CLIENT, 0, 0},
    {"httpRequest.remoteIp",             ROLE_CLIENT, 0, 0}, /* Google Cloud */
    {"client.ip",                        ROLE_CLIENT, 0, 0}, /* Elastic */
    {"source.ip",                        ROLE_CLIENT, 0, 0},
    {"client.address",                   ROLE_CLIENT, 0, 0}, /* OpenTelemetry */
    {"req.remoteAddress",                ROLE_CLIENT, 0, 0}, /* pino */
    {"client_ip",                        ROLE_CLIENT, 0, 0},
    {"clientip",                         ROLE_CLIENT, 0, 0},
    {"clientIp",                         ROLE_CLIENT, 0, 0},
    {"clientIP",                         ROLE_CLIENT, 0, 0},
    {"remote_ip",                        ROLE_CLIENT, 0, 0},
    {"remoteIP",                         ROLE_CLIENT, 0, 0},
    {"remoteAddr",                       ROLE_CLIENT, 0, 0},
    {"remote_address",                   ROLE_CLIENT, 0, 0},
    {"remote_host",                      ROLE_CLIENT, 0, 0},
    {"client",                           ROLE_CLIENT, 0, 0},
    {"ip",                               ROLE_CLIENT, 0, 0},
    {"peer-address",                     ROLE_CLIENT, 0, 0},

    {"http_x_forwarded_for",             ROLE_FORWARDED_FOR, FIELD_NGINX, 0},
    {"proxy_add_x_forwarded_for",        ROLE_FORWARDED_FOR, FIELD_NGINX, 0},
    {"request.headers.X-Forwarded-For",  ROLE_FORWARDED_FOR, 0, 0},
    {"request_X-Forwarded-For",          ROLE_FORWARDED_FOR, 0, 0},
    {"req.headers.x-forwarded-for",      ROLE_FORWARDED_FOR, 0, 0},
    {"cs(X-Forwarded-For)",              ROLE_FORWARDED_FOR, 0, 0},
    {"X-Forwarded-For",                  ROLE_FORWARDED_FOR, 0, 0},
    {"x-forwarded-for",                  ROLE_FORWARDED_FOR, 0, 0},
    {"x_forwarded_for",                  ROLE_FORWARDED_FOR, 0, 0},
    {"forwarded_for",                    ROLE_FORWARDED_FOR, 0, 0},
    {"xff",                              ROLE_FORWARDED_FOR, 0, 0},
    {"fwd",                              ROLE_FORWARDED_FOR, 0, 0}, /* Heroku */
    {"http_x_real_ip",                   ROLE_FORWARDED_FOR, FIELD_NGINX, 0},
    {"http_cf_connecting_ip",            ROLE_FORWARDED_FOR, FIELD_NGINX, 0},
    {"request.headers.X-Real-Ip",        ROLE_FORWARDED_FOR, 0, 0},
    {"request.headers.Cf-Connecting-Ip", ROLE_FORWARDED_FOR, 0, 0},
    {"proxy_protocol_addr",              ROLE_FORWARDED_FOR, FIELD_NGINX, 0},

    {"date",                             ROLE_DATE, 0, 0},
    {"msec",                             ROLE_TIME, FIELD_NGINX, 0},
    {"start_time",                       ROLE_TIME, FIELD_START, MS},
    {"StartUTC",                         ROLE_TIME, FIELD_START, 0},
    {"StartLocal",                       ROLE_TIME, FIELD_START, 0},
    {"EdgeStartTimestamp",               ROLE_TIME, FIELD_START, 0},
    {"ts",                               ROLE_TIME, FIELD_LARGE_IS_NS, SECONDS},
    {"time_iso8601",                     ROLE_TIME, FIELD_NGINX, 0},
    {"time_local",                       ROLE_TIME, FIELD_NGINX, 0},
    {"timestamp(ms)",                    ROLE_TIME, 0, 0},
    {"@timestamp",                       ROLE_TIME, 0, 0},
    {"timestamp",                        ROLE_TIME, 0, 0},
    {"time",                             ROLE_TIME, 0, 0},
    {"datetime",                         ROLE_TIME, 0, 0},
    {"end_time",                         ROLE_END_TIME, 0, 0},
    {"EdgeEndTimestamp",                 ROLE_END_TIME, 0, 0},

    {"request_time",                     ROLE_DURATION, FIELD_NGINX, SECONDS},
    {"Duration",                         ROLE_DURATION, 0, 1},
    {"event.duration",                   ROLE_DURATION, 0, 1},
    {"duration_us",                      ROLE_DURATION, 0, 1000},
    {"duration_ms",                      ROLE_DURATION, 0, MS},
    {"responseTime",                     ROLE_DURATION, 0, MS},
    {"duration_s",                       ROLE_DURATION, 0, SECONDS},
    {"time-taken",                       ROLE_DURATION, FIELD_WHOLE_MS, SECONDS},
    {"httpRequest.latency",              ROLE_DURATION, 0, 0},
    {"duration",                         ROLE_DURATION, 0, 0},

    {"status",                           ROLE_STATUS, FIELD_NGINX, 0},
    {"DownstreamStatus",                 ROLE_STATUS, 0, 0},
    {"EdgeResponseStatus",               ROLE_STATUS, 0, 0},
    {"response_code",                    ROLE_STATUS, 0, 0},
    {"sc-status",                        ROLE_STATUS, 0, 0},
    {"httpRequest.status",               ROLE_STATUS, 0, 0},
    {"http.response.status_code",        ROLE_STATUS, 0, 0},
    {"res.statusCode",                   ROLE_STATUS, 0, 0},
    {"status_code",                      ROLE_STATUS, 0, 0},
    {"statusCode",                       ROLE_STATUS, 0, 0},

    {"request",                          ROLE_REQUEST, FIELD_NGINX, 0},
    {"request_method",                   ROLE_METHOD, FIELD_NGINX, 0},
    {"request.method",                   ROLE_METHOD, 0, 0},
    {"RequestMethod",                    ROLE_METHOD, 0, 0},
    {"ClientRequestMethod",              ROLE_METHOD, 0, 0},
    {"cs-method",                        ROLE_METHOD, 0, 0},
    {"httpRequest.requestMethod",        ROLE_METHOD, 0, 0},
    {"http.request.method",              ROLE_METHOD, 0, 0},
    {"req.method",                       ROLE_METHOD, 0, 0},
    {"http_method",                      ROLE_METHOD, 0, 0},
    {"method",                           ROLE_METHOD, 0, 0},
    {"verb",                             ROLE_METHOD, 0, 0},

    {"request_uri",                      ROLE_PATH, FIELD_NGINX, 0},
    {"request.uri",                      ROLE_PATH, 0, 0},
    {"RequestPath",                      ROLE_PATH, 0, 0},
    {"ClientRequestURI",                 ROLE_PATH, 0, 0},
    {"ClientRequestPath",                ROLE_PATH, FIELD_NO_QUERY, 0},
    {"x-envoy-origin-path",              ROLE_PATH, 0, 0},
    {"cs-uri",                           ROLE_PATH, 0, 0},
    {"cs-uri-stem",                      ROLE_PATH, FIELD_NO_QUERY, 0},
    {"httpRequest.requestUrl",           ROLE_PATH, 0, 0},
    {"url.original",                     ROLE_PATH, 0, 0},
    {"url.path",                         ROLE_PATH, FIELD_NO_QUERY, 0},
    {"req.url",                          ROLE_PATH, 0, 0},
    {"url",                              ROLE_PATH, 0, 0},
    {"path",                             ROLE_PATH, 0, 0},
    {"uri",                              ROLE_PATH, FIELD_NGINX | FIELD_NO_QUERY, 0},
    {"cs-uri-query",                     ROLE_QUERY, 0, 0},
    {"url.query",                        ROLE_QUERY, 0, 0},
    {"query_string",                     ROLE_QUERY, 0, 0},
    {"request_query",                    ROLE_QUERY, 0, 0},
    {"args",                             ROLE_QUERY, 0, 0},
    {"query",                            ROLE_QUERY, 0, 0},

    {"request.host",                     ROLE_HOST, 0, 0},
    {"RequestHost",                      ROLE_HOST, 0, 0},
    {"ClientRequestHost",                ROLE_HOST, 0, 0},
    {"authority",                        ROLE_HOST, 0, 0},
    {":authority",                       ROLE_HOST, 0, 0},
    {"x-host-header",                    ROLE_HOST, 0, 0}, /* CloudFront's cs(Host) is its own */
    {"cs-host",                          ROLE_HOST, 0, 0},
    {"cs(Host)",                         ROLE_HOST, 0, 0},
    {"url.domain",                       ROLE_HOST, 0, 0},
    {"req.headers.host",                 ROLE_HOST, 0, 0},
    {"vhost",                            ROLE_HOST, 0, 0},
    {"host",                             ROLE_HOST, FIELD_NGINX, 0},
    {"http_host",                        ROLE_HOST, FIELD_NGINX, 0},
    {"server_name",                      ROLE_HOST, FIELD_NGINX, 0},

    {"logger",                           ROLE_LOGGER, 0, 0},
};
/* clang-format on */

const struct log_field *log_field_find(struct text name)
{
    for (size_t i = 0; i < COUNT_OF(fields); i++)
        if (text_equal(name, text_of(fields[i].name)))
            return &fields[i];
    return NULL;
}

struct text log_field_header(struct text name)
{
    static const char *const prefixes[] = {"http_", "request.headers.", "req.headers.",
                                           "RequestHeaders."};
    static const char *const plain[] = {"user_agent", "user-agent", "referer", "x_forwarded_for",
                                        "x-forwarded-for"};
    struct text rest = text_from(name, strlen("request_"));
    if (text_starts_with(name, TEXT("request_")) && rest.size &&
        ascii_lower(*rest.bytes) != *rest.bytes)
        return rest; /* Traefik's request_User-Agent, and not nginx's request_time */
    if (text_starts_with(name, TEXT("cs(")) && name.bytes[name.size - 1] == ')')
        return (struct text){name.bytes + 3, name.size - 4};
    for (size_t i = 0; i < COUNT_OF(prefixes); i++)
        if (text_starts_with(name, text_of(prefixes[i])))
            return text_from(name, strlen(prefixes[i]));
    for (size_t i = 0; i < COUNT_OF(plain); i++)
        if (text_equal(name, text_of(plain[i])))
            return name;
    return TEXT("");
}
