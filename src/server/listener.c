#include "server/main_thread.h"

#include <errno.h>
#include <netinet/in.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/error.h"
#include "server/settings.h"

static const char *path_of(const struct listener *listener)
{
    return listener->address.ss_family == AF_UNIX
               ? ((const struct sockaddr_un *)&listener->address)->sun_path
               : NULL;
}

bool listener_init(struct listener *listener, const struct listener_config *config,
                   const char *endpoint, penstock_error *error)
{
    *listener = (struct listener){.fd = -1,
                                  .flag = endpoint_names[config->endpoint],
                                  .endpoint = config->endpoint,
                                  .protocol = config->protocol};
    struct buffer name = {0};
    buffer_add_printable(&name, text_of(endpoint));
    snprintf(listener->name, sizeof listener->name, "%s", buffer_string(&name));
    buffer_free(&name);
    listener->address_size = endpoint_parse(endpoint, &listener->address, error);
    return listener->address_size;
}

bool listener_is_local(const struct listener *listener)
{
    struct address address;
    if (!address_from_socket((const struct sockaddr *)&listener->address, &address))
        return true;
    return address_is_ipv4(&address)
               ? address.bytes[12] == 127
               : memcmp(address.bytes, &in6addr_loopback, sizeof address.bytes) == 0;
}

/* A server that was killed leaves its socket's file behind, with nobody listening. */
static void remove_stale_socket(const struct listener *listener)
{
    struct stat file;
    if (lstat(path_of(listener), &file) != 0 || !S_ISSOCK(file.st_mode))
        return;
    int probe = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (probe < 0)
        return;
    if (connect(probe, (const struct sockaddr *)&listener->address, listener->address_size) != 0 &&
        errno == ECONNREFUSED)
        unlink(path_of(listener));
    close(probe);
}

static void note_what_was_bound(struct listener *listener)
{
    struct stat file;
    struct address address;
    struct sockaddr *bound = (struct sockaddr *)&listener->address;
    if (path_of(listener) && stat(path_of(listener), &file) == 0)
        listener->inode = file.st_ino;
    if (path_of(listener) || getsockname(listener->fd, bound, &listener->address_size) != 0)
        return;
    address_from_socket(bound, &address);
    bool four = address_is_ipv4(&address);
    snprintf(listener->name, sizeof listener->name, "%s%s%s:%u", four ? "" : "[",
             address_key(&address, 128).text, four ? "" : "]",
             ntohs(((struct sockaddr_in *)&listener->address)->sin_port));
}

bool listener_open(struct listener *listener, penstock_error *error)
{
    if (path_of(listener))
        remove_stale_socket(listener);
    int fd = socket(listener->address.ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd >= 0 && setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) == 0 &&
        bind(fd, (struct sockaddr *)&listener->address, listener->address_size) == 0 &&
        listen(fd, SOMAXCONN) == 0) {
        listener->fd = fd;
        note_what_was_bound(listener);
        return true;
    }
    pk_fail(error, PENSTOCK_UNAVAILABLE, "cannot listen on %s: %s; choose another with --%s",
            listener->name, strerror(errno), listener->flag);
    if (fd >= 0)
        close(fd);
    return false;
}

bool listener_accept(const struct listener *listener, struct accepted_socket *socket)
{
    *socket = (struct accepted_socket){.protocol = listener->protocol,
                                       .endpoint = listener->endpoint,
                                       .has_tls = listener->has_tls};
    socket->fd = accept4(listener->fd, &socket->peer.any, &(socklen_t){sizeof socket->peer},
                         SOCK_NONBLOCK | SOCK_CLOEXEC);
    return socket->fd >= 0;
}

void listener_close(struct listener *listener)
{
    struct stat file;
    if (listener->fd < 0)
        return;
    /* A successor may have put its own socket there. */
    if (path_of(listener) && stat(path_of(listener), &file) == 0 && file.st_ino == listener->inode)
        unlink(path_of(listener));
    close(listener->fd);
    listener->fd = -1;
}
