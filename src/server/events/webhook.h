/* The parts of the posting thread: what waits to be posted, and the posts under way. */
#ifndef PENSTOCK_SERVER_EVENTS_WEBHOOK_H
#define PENSTOCK_SERVER_EVENTS_WEBHOOK_H

#include "base/heap.h"
#include "fleet/events.h"
#include "server/events/libcurl.h"

/* ---- The backlog ----------------------------------------------------------------------------- */

/* An event that has no receipt yet. */
struct delivery {
    struct heap_node node;
    uint64_t id;
    uint64_t first_failure_ns; /* on the wall clock; 0 until a post has failed */
    uint32_t index;            /* in the backlog's `all` */
    uint16_t size;
    bool has_receipt;
    char entry[];
};

static inline struct logged_event delivery_event(const struct delivery *delivery)
{
    return event_cut(&(struct text){delivery->entry, delivery->size});
}

/* All zeros is empty. */
struct backlog {
    ARRAY_OF(struct delivery *) all;
    struct hash_map indexes; /* each plus 1, by id */
    heap_array untried[EVENT_LANES], failed[EVENT_LANES];
    size_t added;
    size_t count, failed_count; /* without those that have receipts */
    bool lacks_memory;          /* so an event is missing from it */
};

/* The event_visitor that keeps a backlog, its context, in step with the log. */
void backlog_visit(void *context, const struct logged_event *event);

/* Takes out the next of a lane's untried events, or of its failed ones that are due; or NULL. The
 * caller gives it back with one of the next two calls. */
struct delivery *backlog_take(struct backlog *backlog, enum event_lane lane, bool is_retry);
void backlog_retry(struct backlog *backlog, struct delivery *delivery);
void backlog_remove(struct backlog *backlog, struct delivery *delivery);

void backlog_free(struct backlog *backlog);

/* ---- Posts ----------------------------------------------------------------------------------- */

enum {
    POSTS_MAX = 8
};

struct post {
    struct delivery *delivery; /* NULL while this is free */
    CURL *easy;
    struct buffer body, header_lines;
    struct curl_slist headers[6];
};

/* All zeros can be closed. */
struct sender {
    struct buffer secret;
    CURLM *multi;
    struct post posts[POSTS_MAX];
    size_t count;
};

struct post_outcome {
    struct delivery *delivery;
    penstock_error failure; /* PENSTOCK_OK if the event was accepted */
    bool is_outage;         /* the failure says nothing about this event */
};

/* Reads PENSTOCK_WEBHOOK_SECRET, and loads libcurl. */
bool sender_open(struct sender *sender, penstock_error *error);

/* It must have a free post. False without memory. */
bool sender_start(struct sender *sender, const char *url, struct delivery *delivery);

/* Goes on with the posts for at most this long. Returns true if one has ended. */
bool sender_finish_one(struct sender *sender, int wait_ms, struct post_outcome *outcome);

void sender_close(struct sender *sender);

#endif
