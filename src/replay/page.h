/* A report as one HTML page. It has no script and fetches nothing, so it works offline and in mail.
 */
#ifndef PENSTOCK_REPLAY_PAGE_H
#define PENSTOCK_REPLAY_PAGE_H

#include <jansson.h>
#include <stdio.h>

void page_write(FILE *out, const json_t *report);

#endif
