/* libcurl is loaded when it is first needed. Linking it, with all that it links itself, would add
 * milliseconds to the start of every `penstock take`. */
#ifndef PENSTOCK_SERVER_EVENTS_LIBCURL_H
#define PENSTOCK_SERVER_EVENTS_LIBCURL_H

#include <curl/curl.h>

struct libcurl {
    __typeof__(curl_easy_init) *easy_init;
    __typeof__(curl_easy_setopt) *easy_setopt;
    __typeof__(curl_easy_perform) *easy_perform;
    __typeof__(curl_easy_getinfo) *easy_getinfo;
    __typeof__(curl_easy_strerror) *easy_strerror;
    __typeof__(curl_easy_cleanup) *easy_cleanup;
    __typeof__(curl_multi_init) *multi_init;
    __typeof__(curl_multi_add_handle) *multi_add_handle;
    __typeof__(curl_multi_remove_handle) *multi_remove_handle;
    __typeof__(curl_multi_perform) *multi_perform;
    __typeof__(curl_multi_poll) *multi_poll;
    __typeof__(curl_multi_info_read) *multi_info_read;
    __typeof__(curl_multi_cleanup) *multi_cleanup;
};

extern struct libcurl libcurl;

/* Fills that in. Returns the cause of a failure, or NULL. */
const char *libcurl_load(void);

#endif
