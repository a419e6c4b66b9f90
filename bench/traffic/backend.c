/*
 * An HTTP backend whose workers only sleep.
 *
 *     bench-backend START SECONDS PORT PENALTY AT,WORKERS,SLOWNESS...
 *
 * From the time AT, it has that many workers, and work takes SLOWNESS times as long. With no
 * workers it refuses connections. Each queued request slows the work by the share PENALTY.
 *
 * A request for /any?ms=50 takes a worker for about that long, even if its client has left.
 * /poll?ms=50 needs no worker, and /fail gets 503 at once.
 */
#include "traffic.h"

#define SPREAD 0.3 /* the sigma of the work's lognormal distribution */

enum {
    QUEUED_MAX = 1 << 18,
    RUNNING_MAX = 1 << 14
};

struct job {
    int fd;
    unsigned generation; /* of that descriptor */
    bool is_poll;
    double work, arrived, ends;
};

static struct job queue[QUEUED_MAX], running[RUNNING_MAX];
static size_t first_queued, queued, running_count, busy, workers;
static unsigned generations[SOCKETS_MAX];
static bool is_open[SOCKETS_MAX];
static double slowness, penalty;
static int epoll, listener = -1;

static void hang_up(int fd)
{
    generations[fd]++;
    is_open[fd] = false;
    reset(fd);
}

static void answer(int fd, const char *status)
{
    char text[80];
    int size = snprintf(text, sizeof text, "HTTP/1.1 %s\r\nContent-Length: 0\r\n\r\n", status);
    if (send(fd, text, (size_t)size, MSG_NOSIGNAL) != size)
        hang_up(fd);
}

/* Work starts when a worker was due to be free, so waking late costs no capacity. */
static void start_jobs(double free_since)
{
    while (queued && busy < workers && running_count < RUNNING_MAX) {
        struct job job = queue[first_queued++ % QUEUED_MAX];
        double normal = sqrt(-2 * log(uniform())) * cos(2 * M_PI * uniform());
        queued--;
        busy++;
        job.ends = fmax(free_since, job.arrived) + job.work * slowness *
                                                       (1 + penalty * (double)queued) *
                                                       exp(SPREAD * normal - SPREAD * SPREAD / 2);
        running[running_count++] = job;
    }
}

/* Returns when the next one ends. */
static double finish_jobs(double now)
{
    while (running_count) {
        struct job *next = running;
        for (struct job *job = running; job < running + running_count; job++)
            next = job->ends < next->ends ? job : next;
        struct job job = *next;
        if (job.ends > now)
            return job.ends;
        *next = running[--running_count];
        busy -= !job.is_poll;
        if (generations[job.fd] == job.generation)
            answer(job.fd, "200 OK");
        start_jobs(job.ends);
    }
    return INFINITY;
}

/* A proxy on loopback sends a short request in one piece. */
static void read_request(int fd, double now)
{
    char text[2048];
    ssize_t size = read(fd, text, sizeof text - 1);
    if (size <= 0) {
        hang_up(fd);
        return;
    }
    text[size] = '\0';
    const char *ms = strstr(text, "?ms=");
    struct job job = {fd, generations[fd], strstr(text, " /poll"), .arrived = now};
    job.work = ms ? strtod(ms + 4, NULL) / 1000 : 0;
    job.ends = now + job.work;
    if (strstr(text, " /fail") || queued == QUEUED_MAX || running_count == RUNNING_MAX)
        answer(fd, "503 Service Unavailable");
    else if (job.is_poll)
        running[running_count++] = job;
    else
        queue[(first_queued + queued++) % QUEUED_MAX] = job;
    start_jobs(now);
}

static void accept_all(void)
{
    for (int fd; (fd = accept4(listener, NULL, NULL, SOCK_NONBLOCK)) >= 0;) {
        watch(epoll, EPOLL_CTL_ADD, fd, EPOLLIN);
        is_open[fd] = true;
    }
}

static void listen_if_working(struct sockaddr_in address)
{
    if (workers && listener < 0) {
        listener = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);
        watch(epoll, EPOLL_CTL_ADD, listener, EPOLLIN);
        setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
        if (bind(listener, (struct sockaddr *)&address, sizeof address) != 0 ||
            listen(listener, SOMAXCONN) != 0)
            err(1, "cannot listen");
    } else if (!workers && listener >= 0) {
        close(listener);
        listener = -1;
        for (int fd = 0; fd < SOCKETS_MAX; fd++)
            if (is_open[fd])
                hang_up(fd);
    }
}

int main(int argc, char **argv)
{
    if (argc < 6)
        errx(2, "usage: bench-backend START SECONDS PORT PENALTY AT,WORKERS,SLOWNESS...");
    double start = next_number(&argv[1]), seconds = next_number(&argv[2]), now;
    struct sockaddr_in address = loopback(next_number(&argv[3]));
    penalty = next_number(&argv[4]);
    epoll = epoll_create1(0);
    srand48(1);
    for (char **change = argv + 5; (now = seconds_since(start)) < seconds;) {
        if (*change && strtod(*change, NULL) <= fmax(now, 0)) {
            next_number(change);
            workers = (size_t)next_number(change);
            slowness = next_number(change++);
            listen_if_working(address);
            start_jobs(now);
        }
        struct epoll_event events[EVENTS_MAX];
        int count = await_events(epoll, events, finish_jobs(now) - now);
        now = seconds_since(start);
        finish_jobs(now);
        for (int i = 0; i < count; i++)
            if (events[i].data.fd == listener)
                accept_all();
            else if (is_open[events[i].data.fd])
                read_request(events[i].data.fd, now);
    }
    return 0;
}
