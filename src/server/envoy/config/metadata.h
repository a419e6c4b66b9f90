/* A descriptor's `metadata`, which goes back to Envoy with each call that is within its limit. */
#ifndef PENSTOCK_SERVER_ENVOY_CONFIG_METADATA_H
#define PENSTOCK_SERVER_ENVOY_CONFIG_METADATA_H

#include "base/arena.h"
#include "rules/document.h"
#include "server/envoy/config/messages.h"

/* The result lasts as long as the ruleset, and must not be changed. */
envoy_struct *envoy_metadata_load(struct loader *loader, const struct node *map);

/* The fields of both. Where they have the same name, two maps are merged in turn, and otherwise the
 * first wins. The result may share parts with either. NULL without memory. */
envoy_struct *envoy_metadata_merge(envoy_struct *first, envoy_struct *second, struct arena *arena);

/* A map whose only field is "metadata", as envoyproxy/ratelimit sends it. NULL without memory. */
envoy_struct *envoy_metadata_wrap(envoy_struct *metadata, struct arena *arena);

#endif
