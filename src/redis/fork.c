#include "redis/connection.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

/* Writers go first where the C library allows it, or busy threads could keep fork() waiting. */
#ifdef PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP
#define FORK_LOCK_INITIALIZER PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP
#else
#define FORK_LOCK_INITIALIZER PTHREAD_RWLOCK_INITIALIZER
#endif

struct descriptor {
    int fd;
    struct descriptor *next;
};

/* The locks are taken in the order in which they are declared, with the watchers' own second. */
static pthread_mutex_t watchers_mutex = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, fork_watcher) watchers;

/* fork() holds this for writing, and pk_fork_block for reading. */
static pthread_rwlock_t fork_lock = FORK_LOCK_INITIALIZER;
static _Thread_local unsigned block_depth;

static pthread_mutex_t descriptors_mutex = PTHREAD_MUTEX_INITIALIZER;
static struct descriptor *descriptors;

static bool has_handlers;

static void before_fork(void)
{
    pthread_mutex_lock(&watchers_mutex);
    for (struct fork_watcher *each = LIST_FIRST(&watchers); each; each = LIST_NEXT(each, link))
        each->lock(each->context);
    pthread_rwlock_wrlock(&fork_lock);
    pthread_mutex_lock(&descriptors_mutex);
}

static void unlock_mutexes(void)
{
    pthread_mutex_unlock(&descriptors_mutex);
    for (struct fork_watcher *each = LIST_FIRST(&watchers); each; each = LIST_NEXT(each, link))
        each->unlock(each->context);
    pthread_mutex_unlock(&watchers_mutex);
}

static void after_fork_in_parent(void)
{
    pthread_rwlock_unlock(&fork_lock);
    unlock_mutexes();
}

static void after_fork_in_child(void)
{
    for (struct descriptor *descriptor; (descriptor = descriptors);) {
        descriptors = descriptor->next;
        close(descriptor->fd);
        free(descriptor);
    }
    for (struct fork_watcher *each = LIST_FIRST(&watchers); each; each = LIST_NEXT(each, link))
        each->enter_child(each->context);
    /* It cannot be unlocked here, because it knows its writer by a thread id, which has changed. */
    fork_lock = (pthread_rwlock_t)FORK_LOCK_INITIALIZER;
    unlock_mutexes();
}

static void install_handlers(void)
{
    has_handlers = pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child) == 0;
}

bool pk_fork_init(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, install_handlers);
    return has_handlers;
}

void pk_fork_watch(struct fork_watcher *watcher)
{
    pthread_mutex_lock(&watchers_mutex);
    LIST_INSERT_HEAD(&watchers, watcher, link);
    pthread_mutex_unlock(&watchers_mutex);
}

void pk_fork_unwatch(struct fork_watcher *watcher)
{
    pthread_mutex_lock(&watchers_mutex);
    LIST_REMOVE(watcher, link);
    pthread_mutex_unlock(&watchers_mutex);
}

void pk_fork_block(void)
{
    if (block_depth++ == 0)
        pthread_rwlock_rdlock(&fork_lock);
}

void pk_fork_unblock(void)
{
    if (--block_depth == 0)
        pthread_rwlock_unlock(&fork_lock);
}

/* Adds a new descriptor to the list, or closes it if there is no memory. Needs the list's mutex. */
static int track(int fd)
{
    if (fd < 0)
        return -1;
    struct descriptor *descriptor = malloc(sizeof *descriptor);
    if (!descriptor) {
        close(fd);
        errno = ENOMEM;
        return -1;
    }
    *descriptor = (struct descriptor){fd, descriptors};
    descriptors = descriptor;
    return fd;
}

int pk_descriptor_socket(int family)
{
    pthread_mutex_lock(&descriptors_mutex);
    int fd = track(socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
    pthread_mutex_unlock(&descriptors_mutex);
    return fd;
}

int pk_descriptor_event(void)
{
    pthread_mutex_lock(&descriptors_mutex);
    int fd = track(eventfd(0, EFD_CLOEXEC));
    pthread_mutex_unlock(&descriptors_mutex);
    return fd;
}

void pk_descriptor_close(int fd)
{
    pthread_mutex_lock(&descriptors_mutex);
    struct descriptor **link = &descriptors;
    while (*link && (*link)->fd != fd)
        link = &(*link)->next;
    struct descriptor *descriptor = *link;
    if (descriptor) {
        *link = descriptor->next;
        close(fd);
        free(descriptor);
    }
    pthread_mutex_unlock(&descriptors_mutex);
}
