/* Limits that are given as texts and apply together, as with a repeated --limit. */
#ifndef PENSTOCK_RULES_LIMIT_LIST_H
#define PENSTOCK_RULES_LIMIT_LIST_H

#include <penstock.h>

struct limit_list {
    penstock_limit limits[PENSTOCK_GROUP_MAX];
    size_t count;
};

/* Fails if the text is no limit, the list is full, or two limits would share their state. */
bool limit_list_add(struct limit_list *list, const char *text, penstock_error *error);

#endif
