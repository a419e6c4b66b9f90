#include "server/log.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

#include "text/text.h"

enum {
    BACKLOG_MAX = 1 << 20
};

static struct {
    pthread_t thread;
    pthread_mutex_t mutex;
    pthread_cond_t changed;
    struct buffer backlog;
    size_t dropped;
    bool stopping;
} logger = {.mutex = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};

static void write_all(struct text text)
{
    while (text.size) {
        ssize_t written = write(STDERR_FILENO, text.bytes, text.size);
        if (written > 0)
            text = text_from(text, (size_t)written);
        else if (errno == EAGAIN)
            poll(&(struct pollfd){STDERR_FILENO, POLLOUT, 0}, 1, -1);
        else if (errno != EINTR)
            return;
    }
}

static void *write_backlog(void *unused)
{
    pthread_mutex_lock(&logger.mutex);
    while (logger.backlog.size || !logger.stopping) {
        if (!logger.backlog.size) {
            pthread_cond_wait(&logger.changed, &logger.mutex);
            continue;
        }
        struct buffer lines = logger.backlog;
        size_t dropped = logger.dropped;
        logger.backlog = (struct buffer){0};
        logger.dropped = 0;
        pthread_mutex_unlock(&logger.mutex);
        write_all(buffer_text(&lines));
        buffer_free(&lines);
        if (dropped)
            log_line("dropped %zu lines of this log, which was not being read", dropped);
        pthread_mutex_lock(&logger.mutex);
    }
    pthread_mutex_unlock(&logger.mutex);
    return unused;
}

bool log_start(void)
{
    return pthread_create(&logger.thread, NULL, write_backlog, NULL) == 0;
}

void log_line(const char *format, ...)
{
    char line[1024];
    struct tm utc;
    size_t size = strftime(line, sizeof line, "%FT%TZ ", gmtime_r(&(time_t){time(NULL)}, &utc));
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line + size, sizeof line - size, format, arguments);
    va_end(arguments);

    pthread_mutex_lock(&logger.mutex);
    logger.backlog.failed = false;
    if (logger.backlog.size < BACKLOG_MAX)
        buffer_printf(&logger.backlog, "%s\n", line);
    else
        logger.dropped++;
    pthread_cond_signal(&logger.changed);
    pthread_mutex_unlock(&logger.mutex);
}

void log_stop(void)
{
    pthread_mutex_lock(&logger.mutex);
    logger.stopping = true;
    pthread_cond_signal(&logger.changed);
    pthread_mutex_unlock(&logger.mutex);
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec++;
    pthread_timedjoin_np(logger.thread, NULL, &deadline);
}
