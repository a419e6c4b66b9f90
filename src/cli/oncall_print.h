/* The answers to an operator's commands, as text for people. */
#ifndef PENSTOCK_CLI_ONCALL_PRINT_H
#define PENSTOCK_CLI_ONCALL_PRINT_H

#include "oncall/oncall.h"

void print_answer(enum oncall_command command, const json_t *request, const json_t *answer);

/* Fills no more than this many lines. */
void print_top(const json_t *answer, size_t lines);

#endif
