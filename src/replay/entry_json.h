/* Lines of Caddy's and Traefik's JSON access logs. */
#ifndef PENSTOCK_REPLAY_ENTRY_JSON_H
#define PENSTOCK_REPLAY_ENTRY_JSON_H

#include "replay/entry.h"

const char *entry_from_json(struct text line, struct entry *entry);

#endif
