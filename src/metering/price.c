#include "metering/metering.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/numbers.h"

const char *const measure_names[] = {[MEASURE_NONE] = "",
                                     [MEASURE_TOKENS] = "tokens",
                                     [MEASURE_INPUT_TOKENS] = "input_tokens",
                                     [MEASURE_OUTPUT_TOKENS] = "output_tokens",
                                     [MEASURE_PRICE] = "price"};

static uint64_t price_of(struct tokens tokens, const struct price *price)
{
    uint128 sum =
        (uint128)tokens.input * price->input + (uint128)tokens.cached_input * price->cached_input +
        (uint128)tokens.cache_write * price->cache_write + (uint128)tokens.output * price->output;
    return (uint64_t)capped_i64(div_up(sum, 1000000000));
}

uint64_t tokens_measured(struct tokens tokens, enum measure measure, const struct price *price)
{
    uint64_t input = tokens.input + tokens.cached_input + tokens.cache_write;
    switch (measure) {
    case MEASURE_TOKENS:
        return input + tokens.output;
    case MEASURE_INPUT_TOKENS:
        return input;
    case MEASURE_OUTPUT_TOKENS:
        return tokens.output;
    case MEASURE_PRICE:
        return price_of(tokens, price);
    case MEASURE_NONE:
        break;
    }
    return 0;
}

bool decimal_parse(struct text text, unsigned decimals, uint64_t *number)
{
    char scaled[160];
    if (!text_to_u64_rounded_up(text, number))
        return false;
    if (!decimals)
        return true;
    size_t size = min_u64(text_find(text, 'e'), text_find(text, 'E'));
    struct text rest = text_from(text, size + 1);
    bool is_negative = text_starts_with(rest, TEXT("-"));
    uint64_t exponent = 0;
    text_cut_one_of(&rest, "+-");
    if (size > 128 || (rest.size && !text_to_u64(rest, &exponent)))
        return false;
    int power = (int)min_u64(exponent, 1000) * (is_negative ? -1 : 1) + (int)decimals;
    snprintf(scaled, sizeof scaled, "%.*se%d", (int)size, text.bytes, power);
    return text_to_u64_rounded_up(text_of(scaled), number);
}

char *amount_format(uint64_t amount, char text[AMOUNT_TEXT_SIZE])
{
    char *end = text + snprintf(text, AMOUNT_TEXT_SIZE, "%" PRIu64 ".%06" PRIu64,
                                amount / AMOUNT_UNIT, amount % AMOUNT_UNIT);
    while (end[-1] == '0')
        end--;
    end[end[-1] == '.' ? -1 : 0] = '\0';
    return text;
}

bool decimal_parse_exactly(struct text text, unsigned decimals, uint64_t *number)
{
    uint64_t finer;
    return decimal_parse(text, decimals, number) && decimal_parse(text, decimals + 1, &finer) &&
           finer % 10 == 0 && finer / 10 == *number;
}

struct text amount_cut(struct text *rest)
{
    struct text amount = *rest = text_trim(*rest);
    while (text_cut_one_of(rest, "0123456789."))
        continue;
    amount.size -= rest->size;
    return amount;
}

struct text currency_cut(struct text *rest)
{
    struct text text = text_trim(*rest), code = {text.bytes, 0};
    while (code.size < text.size && ascii_is_letter(text.bytes[code.size]))
        code.size++;
    bool is_code = code.size == CURRENCY_SIZE && !text_equal_nocase(code, TEXT("req")) &&
                   !text_equal_nocase(code, TEXT("per")) && !text_equal_nocase(code, TEXT("ban"));
    if (is_code)
        *rest = text_from(text, code.size);
    return is_code ? code : TEXT("");
}
