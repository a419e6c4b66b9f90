#include "replay/input/parser.h"

#include <stdlib.h>

#include "base/numbers.h"
#include "base/timestamp.h"
#include "replay/input/format.h"

/* The formats that are recognized without --format, other than the common format and JSON. */

/* A format need not start a line, nor describe its end. The first that fits is used. */
struct known_format {
    const char *name; /* NULL for a line that is not a request */
    const char *text; /* as FORMAT_STRICT has it */
};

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

static const struct known_format known_formats[] = {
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

const char trace_format[] = "trace";

static bool looks_like_trace(struct text line)
{
    uint64_t seconds;
    struct text word = text_cut_word(&line);
    return text_to_u64(text_cut(&word, '.'), &seconds) && text_find(word, '.') == word.size;
}

static struct text take_column(struct text *rest)
{
    struct text word = text_cut_word(rest);
    if (text_starts_with(word, TEXT("#")))
        word.size = rest->size = 0;
    return word;
}

static const char *entry_from_trace(struct text line, struct entry *entry)
{
    entry->format = trace_format;
    entry->client_field = "the second column";
    if (!timestamp_from_seconds(take_column(&line), &entry->time_ns))
        return "its time is not seconds since 1970, before 2262 and with up to nine decimals";
    entry->client = take_column(&line);
    if (!entry->client.size)
        return "it has a time but no key";
    struct text cost = take_column(&line);
    if (cost.size && !text_to_u64(cost, &entry->cost))
        return "its cost is not a whole number below 2^64";
    return NULL;
}

/* Enough for what syslog, Docker and Kubernetes put in front of a line. */
enum {
    PREFIX_WORDS_MAX = 10
};

bool log_parser_init(struct log_parser *parser, const struct log_options *options)
{
    *parser = (struct log_parser){
        .options = options,
        .entry.times = {.pattern = options->time_pattern, .zone = options->zone},
        .json.named = &options->fields,
        .known = calloc(COUNT_OF(known_formats), sizeof(struct log_format *))};
    const char *cause = NULL;
    for (size_t i = 0; parser->known && !cause && i < COUNT_OF(known_formats); i++)
        parser->known[i] =
            log_format_new(known_formats[i].name, known_formats[i].text,
                           known_formats[i].name ? FORMAT_STRICT : FORMAT_OTHER, &cause);
    return parser->known && !cause;
}

void log_parser_free(struct log_parser *parser)
{
    for (size_t i = 0; parser->known && i < COUNT_OF(known_formats); i++)
        log_format_free(parser->known[i]);
    free((void *)parser->known);
    log_format_free(parser->w3c_with_spaces);
    log_format_free(parser->w3c_with_tabs);
    json_reader_free(&parser->json);
    entry_free(&parser->entry);
}

/* IIS writes a new #Fields line when its fields change. CloudFront's lines have tabs. */
static void read_comment(struct log_parser *parser, struct text line)
{
    if (!text_equal(text_cut(&line, ':'), TEXT("#Fields")))
        return;
    log_format_free(parser->w3c_with_spaces);
    log_format_free(parser->w3c_with_tabs);
    parser->w3c_with_spaces = log_format_from_w3c(line, ' ');
    parser->w3c_with_tabs = log_format_from_w3c(line, '\t');
    parser->has_w3c_fields = true;
}

static const char *read_as_w3c(struct log_parser *parser, struct text line)
{
    const struct log_format *format =
        text_has(line, '\t') ? parser->w3c_with_tabs : parser->w3c_with_spaces;
    entry_begin(&parser->entry, line);
    const char *reason = format ? entry_from_format(format, &parser->json, line, &parser->entry)
                                : "#Fields lacks c-ip, or date and time";
    return reason == does_not_fit ? "it has fewer fields than #Fields" : reason;
}

/* The object that ends the line, after any prefix. Empty if there is none. */
static struct text json_in(struct text line)
{
    size_t start = line.bytes[0] == '{' ? 0 : text_find(line, '{');
    struct text object = text_from(line, start);
    bool is_json =
        !start || (text_find(line, '"') == start + 1 && line.bytes[line.size - 1] == '}');
    return is_json ? object : TEXT("");
}

static const char *read_as(struct log_parser *parser, struct reading reading, struct text line)
{
    struct entry *entry = &parser->entry;
    entry_begin(entry, line);
    switch (reading.kind) {
    case READ_COMMON:
        return entry_from_common(line, entry);
    case READ_JSON:
        line = json_in(line);
        return line.size ? entry_from_json(&parser->json, line, entry) : does_not_fit;
    case READ_KNOWN:
        for (size_t i = 0; i < reading.prefix_words; i++)
            text_cut_word(&line);
        return entry_from_format(parser->known[reading.known], &parser->json, text_trim(line),
                                 entry);
    case READ_TRACE:
        return !parser->is_access_log && looks_like_trace(line) ? entry_from_trace(line, entry)
                                                                : does_not_fit;
    default:
        return does_not_fit;
    }
}

static const char *try_reading(struct log_parser *parser, struct reading reading, struct text line)
{
    const char *reason = read_as(parser, reading, line);
    if (!reason)
        parser->latest = reading;
    return reason;
}

static const char *try_known_formats(struct log_parser *parser, bool of_requests, struct text line)
{
    const char *reason = does_not_fit;
    for (size_t i = 0; reason == does_not_fit && i < COUNT_OF(known_formats); i++)
        for (size_t words = 0; (known_formats[i].name != NULL) == of_requests &&
                               reason == does_not_fit && words <= PREFIX_WORDS_MAX;
             words++)
            reason = try_reading(parser, (struct reading){READ_KNOWN, i, words}, line);
    return reason;
}

static const char *find_format(struct log_parser *parser, struct text line)
{
    const char *reason =
        line.bytes[0] == '{' ? does_not_fit : try_known_formats(parser, true, line);
    if (reason == does_not_fit)
        reason = try_reading(parser, (struct reading){.kind = READ_JSON}, line);
    if (reason != does_not_fit && (!reason || line.bytes[0] == '{' || reason == not_a_request))
        return reason;
    const char *as_common = try_reading(parser, (struct reading){.kind = READ_COMMON}, line);
    const char *as_trace =
        as_common ? try_reading(parser, (struct reading){.kind = READ_TRACE}, line) : NULL;
    if (!as_trace || reason != does_not_fit)
        return as_trace ? reason : NULL;
    if (try_known_formats(parser, false, line) == not_a_request)
        return not_a_request;
    if (as_trace != does_not_fit)
        return as_trace;
    if (parser->latest.kind == READ_COMMON || as_common != has_no_time_and_request)
        return as_common;
    return parser->is_access_log ? "it is cut off, or not in the format of the lines before it"
                                 : "it is in no format of access log that is known, nor is it a "
                                   "trace's SECONDS KEY [COST]";
}

static const char *read_line(struct log_parser *parser, struct text line)
{
    if (parser->options->format) {
        entry_begin(&parser->entry, line);
        const char *reason =
            entry_from_format(parser->options->format, &parser->json, line, &parser->entry);
        return reason == does_not_fit ? "it does not fit --format" : reason;
    }
    const char *as_w3c = parser->has_w3c_fields ? read_as_w3c(parser, line) : does_not_fit;
    if (!as_w3c || !read_as(parser, parser->latest, line))
        return NULL;
    const char *reason = find_format(parser, line);
    return reason && reason != not_a_request && parser->has_w3c_fields ? as_w3c : reason;
}

const char *log_parser_read(struct log_parser *parser, struct text line)
{
    if (line.bytes[0] == '#') {
        read_comment(parser, line);
        return not_a_request;
    }
    if (text_has(line, '\r') && !text_has(line, '\0'))
        return "it has a carriage return inside; end lines with LF or CRLF";
    const char *reason = read_line(parser, line);
    parser->is_access_log |= !reason && parser->entry.format != trace_format;
    return reason && text_has(line, '\0')
               ? "it has NUL bytes; convert UTF-16 to UTF-8, and unpack anything but gzip"
               : reason;
}
