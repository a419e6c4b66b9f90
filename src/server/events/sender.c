/* Signing events as Standard Webhooks describes, and posting them. No message has the URL, which
 * may hold a password. */
#include "server/events/webhook.h"

#include <inttypes.h>
#include <openssl/hmac.h>

#include "base/base64.h"
#include "base/clock.h"
#include "base/error.h"
#include "server/events/events.h"

enum {
    TIMEOUT_S = 15
};

bool sender_open(struct sender *sender, penstock_error *error)
{
    struct text secret = text_trim(text_bare_line(text_of(getenv("PENSTOCK_WEBHOOK_SECRET"))));
    secret = text_trim(text_bare_line(text_cut(&secret, '\n')));
    base64_decoded(&sender->secret,
                   text_from(secret, text_starts_with(secret, TEXT("whsec_")) ? 6 : 0));
    if (!sender->secret.size)
        return pk_fail(error, PENSTOCK_INVALID,
                       "nothing is posted, because PENSTOCK_WEBHOOK_SECRET is %s; set it to whsec_ "
                       "and the output of \"openssl rand -base64 32\", and restart",
                       secret.size ? "not Base64" : "not set");
    const char *cause = libcurl_load();
    if (cause)
        return pk_fail(error, PENSTOCK_UNAVAILABLE, "nothing is posted; install libcurl: %s",
                       cause);
    sender->multi = libcurl.multi_init();
    return sender->multi || pk_fail_plainly(error, PENSTOCK_NO_MEMORY);
}

static void write_headers(const struct sender *sender, struct post *post)
{
    struct buffer content = {0}, *out = &post->header_lines;
    char id[EVENT_ID_SIZE];
    unsigned char signature[EVP_MAX_MD_SIZE];
    unsigned size = 0;
    uint64_t seconds = wall_clock_ns() / PENSTOCK_SECOND;
    event_id_format(post->delivery->id, id);
    buffer_printf(&content, "%s.%" PRIu64 ".%s", id, seconds, buffer_string(&post->body));
    out->failed |=
        content.failed || !HMAC(EVP_sha256(), sender->secret.bytes, (int)sender->secret.size,
                                (unsigned char *)content.bytes, content.size, signature, &size);
    buffer_printf(out,
                  "Content-Type: application/json\nUser-Agent: penstock/%s\nExpect:\n"
                  "webhook-id: %s\nwebhook-timestamp: %" PRIu64 "\nwebhook-signature: v1,",
                  penstock_version(), id, seconds);
    base64_encoded(out, (struct text){(const char *)signature, size});
    buffer_string(out);
    char *lines = out->failed ? NULL : out->bytes;
    for (size_t i = 0; i < COUNT_OF(post->headers); i++) {
        char *line = strsep(&lines, "\n");
        post->headers[i] = (struct curl_slist){line, lines ? &post->headers[i + 1] : NULL};
    }
    buffer_free(&content);
}

static size_t discard(__attribute__((unused)) const char *bytes, size_t size, size_t count,
                      __attribute__((unused)) void *context)
{
    return size * count;
}

/* libcurl follows no redirect unless it is told to. */
bool sender_start(struct sender *sender, const char *url, struct delivery *delivery)
{
    struct post *post = sender->posts;
    while (post->delivery)
        post++;
    struct logged_event event = delivery_event(delivery);
    post->delivery = delivery;
    buffer_clear(&post->body);
    buffer_clear(&post->header_lines);
    event_write_json(&post->body, &event);
    write_headers(sender, post);
    CURL *easy = post->easy = post->easy ? post->easy : libcurl.easy_init();
    bool ok = easy && !post->body.failed && !post->header_lines.failed &&
              !libcurl.easy_setopt(easy, CURLOPT_URL, url) &&
              !libcurl.easy_setopt(easy, CURLOPT_HTTPHEADER, post->headers) &&
              !libcurl.easy_setopt(easy, CURLOPT_POSTFIELDS, buffer_string(&post->body)) &&
              !libcurl.easy_setopt(easy, CURLOPT_WRITEFUNCTION, discard) &&
              !libcurl.easy_setopt(easy, CURLOPT_NOSIGNAL, 1L) &&
              !libcurl.easy_setopt(easy, CURLOPT_TIMEOUT, (long)TIMEOUT_S) &&
              !libcurl.multi_add_handle(sender->multi, easy);
    post->delivery = ok ? delivery : NULL;
    sender->count += ok;
    return ok;
}

/* The status decides, even if the rest of the answer never came. */
static void describe(struct post_outcome *outcome, CURLcode code, long status)
{
    penstock_error *failure = &outcome->failure;
    outcome->is_outage = status < 200 || status == 429 || (status >= 502 && status <= 504);
    if (status >= 200 && status < 300)
        failure->status = PENSTOCK_OK;
    else if (status >= 300 && status < 400)
        pk_fail(failure, PENSTOCK_UNAVAILABLE,
                "the webhook answered %ld, and no redirect is followed; give its final URL",
                status);
    else if (status >= 400)
        pk_fail(failure, PENSTOCK_UNAVAILABLE, "the webhook answered %ld%s", status,
                status == 400 || status == 401 || status == 403
                    ? "; check that it has the same secret"
                    : "");
    else if (code == CURLE_OPERATION_TIMEDOUT)
        pk_fail(failure, PENSTOCK_UNAVAILABLE, "the webhook did not answer within %d s", TIMEOUT_S);
    else
        pk_fail(failure, PENSTOCK_UNAVAILABLE, "cannot post to the webhook: %s",
                libcurl.easy_strerror(code));
}

static const CURLMsg *next_message(struct sender *sender)
{
    int count;
    libcurl.multi_perform(sender->multi, &count);
    return libcurl.multi_info_read(sender->multi, &count);
}

bool sender_finish_one(struct sender *sender, int wait_ms, struct post_outcome *outcome)
{
    const CURLMsg *message = next_message(sender);
    if (!message && libcurl.multi_poll(sender->multi, NULL, 0, wait_ms, NULL) == CURLM_OK)
        message = next_message(sender);
    if (!message)
        return false;
    struct post *post = sender->posts;
    while (post->easy != message->easy_handle)
        post++;
    long status = 0;
    libcurl.easy_getinfo(post->easy, CURLINFO_RESPONSE_CODE, &status);
    outcome->delivery = post->delivery;
    describe(outcome, message->data.result, status);
    libcurl.multi_remove_handle(sender->multi, post->easy);
    post->delivery = NULL;
    sender->count--;
    return true;
}

void sender_close(struct sender *sender)
{
    for (struct post *post = sender->posts; post < sender->posts + POSTS_MAX; post++) {
        if (post->delivery)
            libcurl.multi_remove_handle(sender->multi, post->easy);
        if (post->easy)
            libcurl.easy_cleanup(post->easy);
        buffer_free(&post->body);
        buffer_free(&post->header_lines);
    }
    if (sender->multi)
        libcurl.multi_cleanup(sender->multi);
    buffer_free(&sender->secret);
}
