#include "replay/input/format.h"

#include "base/numbers.h"

#define AWS_FRONT "$word ${client:port} $word $word "
#define AWS_REQUEST " $word $status $word $number $number \"$request\""
#define HAPROXY_FRONT "${client:port} [$start_time] "
#define ENVOY_FRONT "[$start_time] \"$request\" $status "
#define ENVOY_BACK                                                                    \
    "$number $number $duration_ms $word \"$x_forwarded_for\" \"$user_agent\" \"$_\" " \
    "\"$authority\""
#define HEROKU_BACK                                                              \
    "at=$_ method=$method path=\"$path\" host=$host request_id=$_ fwd=\"$fwd\" " \
    "dyno=$_ service=$duration status=$status $_"
#define PROXY_MANAGER_BACK                                                                  \
    "$status - $request_method $word $host \"$request_uri\" [Client $remote_addr] [Length " \
    "$_\"$user_agent\" \"$referer\""

const struct known_format known_formats[] = {
    {"AWS Application Load Balancer",
     "$end_time " AWS_FRONT "$word" AWS_REQUEST " \"$user_agent\" $word $word $word \"$_\" \"$_\" "
     "\"$_\" $word $start_time \""},
    {"AWS Classic Load Balancer",
     "$start_time " AWS_FRONT "$duration_s" AWS_REQUEST " \"$user_agent\""},

    /* HAProxy cuts a long line off, even inside its request. */
    {"HAProxy", HAPROXY_FRONT "$word $word $number/$number/$number/$number/$duration_ms $status "
                              "$number $word $word $word $word $_\"$request"},
    {"Istio", ENVOY_FRONT "$word $_ \"$_\" " ENVOY_BACK
                          " \"$_\" $word $word $word $downstream_remote_address $_"},
    {"Envoy", ENVOY_FRONT "$word " ENVOY_BACK},
    {"Heroku", "$time heroku[router]: " HEROKU_BACK},
    {"Heroku", "$time $word heroku router - " HEROKU_BACK}, /* from a log drain */
    {"Nginx Proxy Manager", "[$time_local] " PROXY_MANAGER_BACK},
    {"Nginx Proxy Manager", "[$time_local] $word $upstream_status " PROXY_MANAGER_BACK},
    {"Caddy's console format", "$ts\t$level\thttp.log.access$_\t$_\t$json"},

    /* HAProxy's TCP connections, failed handshakes and own messages. */
    {NULL, HAPROXY_FRONT "$word $word $number/$number/$number $number $word $number/"},
    {NULL, HAPROXY_FRONT "$word: $_"},
    {NULL, "Connect from ${client:port} to $_"},
    {NULL, "Proxy $word $_"},
    {NULL, "Server $word/$word is $_"},
    {NULL, "Stopping $word $word in $_"},
    {NULL, "backend $word has no server$_"},
    {NULL, "[$level] $_"}, /* and nginx's errors */

    {NULL, "$time\t$level\t$_"},          /* Caddy and Istio */
    {NULL, "[$time][$number][$level]$_"}, /* Envoy */
    {NULL, "[$word:$level] [pid $_"},     /* Apache */
    {NULL, "/docker-entrypoint.sh: $_"},  /* nginx's image */
    {NULL, "$time heroku[$word.$number]:$_"},
    {NULL, "$time app[$word]:$_"},
};

const size_t known_format_count = COUNT_OF(known_formats);
