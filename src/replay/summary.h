/* A report as text, for a terminal. */
#ifndef PENSTOCK_REPLAY_SUMMARY_H
#define PENSTOCK_REPLAY_SUMMARY_H

#include <jansson.h>
#include <stdbool.h>
#include <stdio.h>

void summary_print(FILE *out, const json_t *report, bool in_colour);

#endif
