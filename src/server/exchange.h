/* One request and its answer, apart from any connection. */
#ifndef PENSTOCK_SERVER_EXCHANGE_H
#define PENSTOCK_SERVER_EXCHANGE_H

#include "server/http.h"
#include "server/state.h"

/* Where a request came from. */
struct origin {
    bool is_api, is_unix;
    struct address peer;
};

/* What a worker lends to the exchanges that it runs. */
struct desk {
    struct server *server;
    size_t worker;
    struct edition *edition;
    struct buffer headers, scratch;
    struct buffer out; /* the answers that are ready for the connection in hand */
};

enum exchange_kind {
    EXCHANGE_CHECK,
    EXCHANGE_CALL,
    EXCHANGE_EXPLAIN,
};

struct exchange {
    enum exchange_kind kind;
    struct http_manner manner;
    struct address client;
    uint64_t start_ns;
    struct edition *edition; /* held only while the exchange waits */
    _Atomic uint32_t *hold;  /* the key's count of held requests, while this is one of them */
    struct evaluation evaluation;
};

/* These two return whether the answer is in desk->out. If not, resume the exchange when its
 * evaluation is woken or due. */
bool exchange_start(struct exchange *exchange, struct desk *desk, const struct origin *origin,
                    const struct http_reader *reader);
bool exchange_resume(struct exchange *exchange, struct desk *desk);

/* An exchange that is still waiting spends nothing. */
void exchange_free(struct exchange *exchange, struct desk *desk);

/* Either answers a request to the API and returns true, or readies the exchange's evaluation. */
bool api_route(struct exchange *exchange, struct desk *desk, const struct origin *origin,
               const struct request *request, struct text body);

#endif
