#include "server/main_thread.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

#include "base/text.h"

enum {
    BACKLOG_BYTES = 1 << 20
};

struct backlog {
    size_t size;
    size_t dropped; /* lines that did not fit */
    char bytes[BACKLOG_BYTES];
};

/* One fills while the other is written out. They are static, so that the log can still say that
 * memory has run out. */
static struct backlog backlogs[2];

static struct {
    pthread_t thread;
    pthread_mutex_t mutex;
    pthread_cond_t changed;
    struct backlog *filling;
    bool stopping;
} logger = {
    .mutex = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER, .filling = backlogs};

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
    while (logger.filling->size || !logger.stopping) {
        struct backlog *lines = logger.filling;
        if (!lines->size) {
            pthread_cond_wait(&logger.changed, &logger.mutex);
            continue;
        }
        logger.filling = &backlogs[lines == backlogs];
        pthread_mutex_unlock(&logger.mutex);
        write_all((struct text){lines->bytes, lines->size});
        if (lines->dropped)
            log_line("dropped %zu lines of this log, which was not being read", lines->dropped);
        lines->size = lines->dropped = 0;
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
    size = strlen(line);
    line[size++] = '\n';

    pthread_mutex_lock(&logger.mutex);
    struct backlog *backlog = logger.filling;
    if (size <= BACKLOG_BYTES - backlog->size) {
        memcpy(backlog->bytes + backlog->size, line, size);
        backlog->size += size;
    } else {
        backlog->dropped++;
    }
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
