/* An agent for HAProxy's Stream Processing Offload Engine. */
#ifndef PENSTOCK_SERVER_SPOE_SESSION_H
#define PENSTOCK_SERVER_SPOE_SESSION_H

#include "server/protocol.h"

extern const struct protocol spoe_protocol;

#endif
