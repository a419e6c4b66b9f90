/* Finding the client, and its request, behind trusted proxies. */
#ifndef PENSTOCK_RULES_FORWARDED_H
#define PENSTOCK_RULES_FORWARDED_H

#include "rules/request.h"

/* `client` comes as the peer's address. If the peer is trusted, this replaces it by what
 * X-Forwarded-For or the rules' client_header says and, as far as `forwarding` allows, the method,
 * host and target too. Returns false if it ignored such headers; `client` is then the hop that was
 * not trusted. */
bool request_follow_proxies(struct request *request, const struct ruleset *ruleset,
                            penstock_forwarding forwarding);

/* Makes the client the last hop in `header` that is not trusted, or else the first. A hop that is
 * no address ends the walk. */
void request_follow_hops(struct request *request, const struct networks *trusted,
                         struct text header);

/* Whether a header that lists hops has any, and not just commas and blanks. */
bool request_lists_hops(const struct request *request, struct text header);

#endif
