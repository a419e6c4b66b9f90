/* Where each API states its usage. */
#ifndef PENSTOCK_METERING_APIS_H
#define PENSTOCK_METERING_APIS_H

#include "base/text.h"

enum api {
    OPENAI_CHAT,
    OPENAI_RESPONSES,
    ANTHROPIC,
    GEMINI,
    OLLAMA,
    APIS
};

enum figure {
    INPUT,
    MORE_INPUT,
    CACHED_OF_INPUT,
    CACHED_BESIDE_INPUT,
    WRITTEN_OF_INPUT,
    WRITTEN_BESIDE_INPUT,
    OUTPUT,
    MORE_OUTPUT,
    FIGURES,
    OUTPUT_TEXT = FIGURES, /* for the estimate of a response that is cut short */
    CHOICES,               /* the event that include_usage adds has none */
};

struct usage_row {
    enum api api;
    enum figure figure;
    struct text path;
};

extern const struct usage_row usage_rows[];

/* A set of rows has a bit for each. */
extern const uint64_t all_usage_rows;

#endif
