/*
 * Sends requests at random times, whether or not earlier ones have been answered.
 *
 *     bench-load START PORT[,PORT]... FROM,UNTIL,RATE,FIRST_CLIENT,CLIENTS,PATIENCE,TARGET...
 *
 * Each argument after the ports is a stream of requests. Its clients are numbers, which go into
 * X-Forwarded-For as addresses in 198.18.0.0/16. A client leaves after PATIENCE seconds.
 *
 * It prints a line for each request: its stream, when it was due, how late it was sent, its latency
 * from when it was due, and its status, which is 0 if there was no answer.
 */
#include "traffic.h"

enum {
    STREAMS_MAX = 64,
    PORTS_MAX = 8,
    IDLE_MAX = 1024
};

struct stream {
    double due, until, rate, first_client, clients, patience;
    const char *target;
};

struct port {
    struct sockaddr_in address;
    int idle[IDLE_MAX];
    size_t idle_count;
};

struct connection {
    const struct stream *stream; /* NULL while it has no request */
    struct port *port;
    double due, lateness;
    long status, unread; /* the bytes of the body that are still to come */
    bool is_sent, closes;
};

static struct stream streams[STREAMS_MAX];
static struct port ports[PORTS_MAX];
static struct connection connections[SOCKETS_MAX];
static size_t stream_count, port_count, unanswered;
static int epoll, highest_fd;

static void hang_up(int fd)
{
    struct port *port = connections[fd].port;
    for (size_t i = 0; i < port->idle_count; i++)
        if (port->idle[i] == fd)
            port->idle[i] = port->idle[--port->idle_count];
    reset(fd);
}

static void finish(int fd, long status, double now)
{
    struct connection *connection = &connections[fd];
    struct port *port = connection->port;
    printf("%td %.4f %.4f %.4f %ld\n", connection->stream - streams, connection->due,
           connection->lateness, now - connection->due, status);
    connection->stream = NULL;
    unanswered--;
    if (status && !connection->closes && port->idle_count < IDLE_MAX)
        port->idle[port->idle_count++] = fd;
    else
        hang_up(fd);
}

static void send_request(int fd)
{
    const struct stream *stream = connections[fd].stream;
    unsigned client = (unsigned)(stream->first_client + drand48() * stream->clients);
    char text[512];
    int size = snprintf(text, sizeof text,
                        "GET %.256s HTTP/1.1\r\nHost: localhost\r\n"
                        "X-Forwarded-For: 198.18.%u.%u\r\n\r\n",
                        stream->target, client >> 8 & 255, client & 255);
    connections[fd].is_sent = send(fd, text, (size_t)size, MSG_NOSIGNAL) == size;
}

static void begin(const struct stream *stream, double now)
{
    struct port *port = &ports[(size_t)(drand48() * (double)port_count)];
    bool is_new = !port->idle_count;
    int fd =
        is_new ? socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0) : port->idle[--port->idle_count];
    if (is_new) {
        (void)connect(fd, (struct sockaddr *)&port->address, sizeof port->address);
        watch(epoll, EPOLL_CTL_ADD, fd, EPOLLIN);
    }
    highest_fd = fd > highest_fd ? fd : highest_fd;
    connections[fd] = (struct connection){stream, port, stream->due, .lateness = now - stream->due};
    unanswered++;
    send_request(fd);
    if (!connections[fd].is_sent)
        watch(epoll, EPOLL_CTL_MOD, fd, EPOLLIN | EPOLLOUT);
}

/* A proxy on loopback sends a short header in one piece. */
static void read_answer(int fd, double now)
{
    struct connection *connection = &connections[fd];
    char text[4096];
    ssize_t size = read(fd, text, sizeof text - 1);
    if (!connection->stream) {
        hang_up(fd);
        return;
    }
    if (size <= 0) {
        finish(fd, 0, now);
        return;
    }
    text[size] = '\0';
    if (!connection->status) {
        const char *end = strstr(text, "\r\n\r\n"), *length = strcasestr(text, "Content-Length:");
        if (!end || !length)
            errx(1, "cannot read this answer: %s", text);
        connection->status = strtol(text + strlen("HTTP/1.1"), NULL, 10);
        connection->unread = end + 4 - text + strtol(strchr(length, ':') + 1, NULL, 10);
        connection->closes = strcasestr(text, "Connection: close");
    }
    connection->unread -= size;
    if (connection->unread <= 0)
        finish(fd, connection->status, now);
}

/* Returns when the next request is due. A backlog is sent in parts, so that answers are read too.
 */
static double begin_all_due(double now)
{
    double next = INFINITY;
    for (struct stream *stream = streams; stream < streams + stream_count; stream++) {
        for (int sent = 0; sent < 64 && stream->due <= now && stream->due < stream->until; sent++) {
            begin(stream, now);
            stream->due -= log(uniform()) / stream->rate;
        }
        next = stream->due < stream->until ? fmin(next, stream->due) : next;
    }
    return next;
}

static void give_up_on_late_answers(double now)
{
    for (int fd = 0; fd <= highest_fd; fd++)
        if (connections[fd].stream && now > connections[fd].due + connections[fd].stream->patience)
            finish(fd, 0, now);
}

static struct stream parse_stream(char *text)
{
    struct stream stream;
    stream.due = next_number(&text);
    stream.until = next_number(&text);
    stream.rate = next_number(&text);
    stream.first_client = next_number(&text);
    stream.clients = next_number(&text);
    stream.patience = next_number(&text);
    stream.target = text;
    if (!(stream.rate > 0))
        errx(2, "a rate must be above 0");
    return stream;
}

int main(int argc, char **argv)
{
    if (argc < 4 || argc - 3 > STREAMS_MAX)
        errx(2, "usage: bench-load START PORT[,PORT]... "
                "FROM,UNTIL,RATE,FIRST_CLIENT,CLIENTS,PATIENCE,TARGET...");
    double start = next_number(&argv[1]), checked = 0;
    do
        ports[port_count++].address = loopback(next_number(&argv[2]));
    while (*argv[2] && port_count < PORTS_MAX);
    for (int i = 3; i < argc; i++)
        streams[stream_count++] = parse_stream(argv[i]);
    epoll = epoll_create1(0);
    srand48(2);
    for (;;) {
        struct epoll_event events[EVENTS_MAX];
        double now = seconds_since(start), next = begin_all_due(now);
        if (isinf(next) && !unanswered)
            return 0;
        /* Waking is most of the cost, here and in the proxy. This adds 3 ms to a latency. */
        nanosleep(&(struct timespec){0, 3000000}, NULL);
        int count = await_events(epoll, events, next - seconds_since(start));
        now = seconds_since(start);
        for (int i = 0; i < count; i++) {
            int fd = events[i].data.fd;
            if (events[i].events == EPOLLOUT) {
                watch(epoll, EPOLL_CTL_MOD, fd, EPOLLIN);
                send_request(fd);
            } else {
                read_answer(fd, now);
            }
        }
        if (now > checked + 0.1) {
            give_up_on_late_answers(now);
            checked = now;
        }
    }
}
