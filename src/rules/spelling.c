#include "rules/spelling.h"

#include "base/numbers.h"

enum {
    WORD_MAX_BYTES = 32 /* no name in a rules file is longer */
};

static bool same_letter(char a, char b)
{
    return ascii_lower(a) == ascii_lower(b);
}

/* How many letters must be added, dropped, changed or swapped to turn one word into the other. */
static size_t edit_distance(struct text a, struct text b)
{
    size_t edits[WORD_MAX_BYTES + 1][WORD_MAX_BYTES + 1] = {0};
    if (a.size > WORD_MAX_BYTES || b.size > WORD_MAX_BYTES)
        return max_u64(a.size, b.size);
    for (size_t i = 0; i <= a.size; i++) {
        for (size_t j = 0; j <= b.size; j++) {
            size_t least = i + j;
            if (i && j)
                least = min_u64(edits[i - 1][j - 1] + !same_letter(a.bytes[i - 1], b.bytes[j - 1]),
                                min_u64(edits[i - 1][j], edits[i][j - 1]) + 1);
            if (i > 1 && j > 1 && same_letter(a.bytes[i - 1], b.bytes[j - 2]) &&
                same_letter(a.bytes[i - 2], b.bytes[j - 1]))
                least = min_u64(least, edits[i - 2][j - 2] + 1);
            edits[i][j] = least;
        }
    }
    return edits[a.size][b.size];
}

const char *nearest_name(struct text word, const char *const *names)
{
    const char *nearest = NULL;
    size_t least = SIZE_MAX;
    for (; *names; names++) {
        size_t edits = edit_distance(word, text_of(*names));
        if (edits < least && 3 * edits <= max_u64(word.size, strlen(*names))) {
            nearest = *names;
            least = edits;
        }
    }
    return nearest;
}
