/*
 * GET /v1/usage.
 *
 * A page's cursor has the time of the first page and the last row so far. So any server can give
 * the next page, no row comes twice, and "previous" stays the same period throughout.
 */
#include "base/clock.h"
#include "base/error.h"
#include "base/packing.h"
#include "billing/billing.h"

enum {
    PAGE_ROWS = 1000,
    PAGE_ROWS_MAX = 100000,
};

enum parameter {
    PERIOD,
    RULE,
    FORMAT,
    LIMIT,
    AFTER,
    KEY, /* there may be several, which come last */
};

static const char *const parameter_names[] = {"period", "rule", "format", "limit", "after", "key"};

struct page_request {
    struct buffer values[KEY + KEY_PARTS_MAX];
    struct text parts[KEY_PARTS_MAX];
    struct bill_query query;
    uint64_t row_count;
    bool wants_csv;
    struct buffer cursor;   /* decoded */
    struct bill_row after;  /* its rule is NULL for the first page */
    struct buffer identity; /* of the bill that it is a page of */
};

void bill_cache_free(struct bill_cache *cache)
{
    bill_free(&cache->bill);
    buffer_free(&cache->query);
}

static bool read_parameters(struct page_request *request, struct text query, penstock_error *error)
{
    while (query.size) {
        struct text value = text_cut(&query, '&'), name = text_cut(&value, '=');
        size_t i = 0;
        while (i < COUNT_OF(parameter_names) && !text_equal(name, text_of(parameter_names[i])))
            i++;
        if (i == COUNT_OF(parameter_names))
            return pk_fail(
                error, PENSTOCK_INVALID,
                "the query has %s; it may have period, rule, key, format, limit and after",
                pk_quote_part(name.bytes, name.size).text);
        size_t *parts = &request->query.key.count, at = i == KEY ? KEY + (*parts)++ : i;
        if (at == COUNT_OF(request->values) || request->values[at].size || !value.size)
            return pk_fail(error, PENSTOCK_INVALID, "\"%s\" is empty, or is given too often",
                           parameter_names[i]);
        percent_decoded(&request->values[at], value, true);
        if (request->values[at].failed)
            return pk_fail_plainly(error, PENSTOCK_NO_MEMORY);
        if (i == KEY)
            request->parts[at - KEY] = buffer_text(&request->values[at]);
    }
    request->query.period = buffer_text(&request->values[PERIOD]);
    request->query.rule = buffer_text(&request->values[RULE]);
    request->query.key.items = request->parts;
    return true;
}

static void add_cursor(struct buffer *out, int64_t now_ns, const struct bill_row *row)
{
    struct buffer cursor = {0};
    pack_number(&cursor, (uint64_t)now_ns);
    pack_number(&cursor, (uint64_t)row->to_ns);
    pack_number(&cursor, row->id);
    buffer_printf(&cursor, "%s%c%s%c", row->rule, '\0', row->customer, '\0');
    for (size_t i = 0; i < cursor.size; i++)
        buffer_printf(out, "%02x", (unsigned char)cursor.bytes[i]);
    out->failed |= cursor.failed;
    buffer_free(&cursor);
}

static bool read_cursor(struct page_request *request, struct text hex, penstock_error *error)
{
    for (size_t at = 0; text_hex_byte(hex, at) >= 0; at += 2)
        buffer_add_byte(&request->cursor, (char)text_hex_byte(hex, at));
    struct text rest = buffer_text(&request->cursor);
    uint64_t now_ns = unpack_number(&rest);
    request->after.to_ns = capped_i64(unpack_number(&rest));
    request->after.id = unpack_number(&rest);
    request->after.rule = text_cut(&rest, '\0').bytes;
    request->after.customer = rest.bytes;
    bool is_ours = hex.size == 2 * request->cursor.size && rest.size &&
                   text_find(rest, '\0') + 1 == rest.size &&
                   now_ns < (uint64_t)request->query.now_ns + DAY_NS;
    request->query.now_ns = (int64_t)now_ns;
    return is_ours ||
           pk_fail(error, PENSTOCK_INVALID, "\"after\" is not the \"next\" of an earlier page");
}

static bool read_request(struct page_request *request, struct text query, penstock_error *error)
{
    if (!read_parameters(request, query, error))
        return false;
    struct text format = buffer_text(&request->values[FORMAT]),
                limit = buffer_text(&request->values[LIMIT]);
    struct text after = buffer_text(&request->values[AFTER]);
    request->wants_csv = text_equal(format, TEXT("csv"));
    if (format.size && !request->wants_csv && !text_equal(format, TEXT("json")))
        return pk_fail(error, PENSTOCK_INVALID, "\"format\" is json or csv");
    if (request->wants_csv && (limit.size || after.size))
        return pk_fail(error, PENSTOCK_INVALID,
                       "a CSV file has no pages; leave out \"limit\" and \"after\"");
    if (limit.size && (!text_to_u64(limit, &request->row_count) || !request->row_count ||
                       request->row_count > PAGE_ROWS_MAX))
        return pk_fail(error, PENSTOCK_INVALID, "\"limit\" is a number of rows from 1 to %d",
                       PAGE_ROWS_MAX);
    if (after.size && !read_cursor(request, after, error))
        return false;
    pack_number(&request->identity, (uint64_t)request->query.now_ns);
    for (size_t i = 0; i < COUNT_OF(request->values); i++)
        if (i <= RULE || i >= KEY)
            pack_text(&request->identity, buffer_text(&request->values[i]));
    return !request->identity.failed || pk_fail_plainly(error, PENSTOCK_NO_MEMORY);
}

/* Exchanges a bill and its query for the cache's. Unless it is `keeping`, that happens only if the
 * two queries are the same. Returns whether it has. */
static bool exchange(struct bill_cache *cache, struct bill *bill, struct buffer *query,
                     bool keeping)
{
    pthread_mutex_lock(&cache->mutex);
    bool does = keeping || text_equal(buffer_text(&cache->query), buffer_text(query));
    if (does) {
        struct bill cached = cache->bill;
        cache->bill = *bill;
        *bill = cached;
        buffer_clear(&cache->query);
        buffer_add(&cache->query, keeping ? buffer_text(query) : TEXT(""));
    }
    pthread_mutex_unlock(&cache->mutex);
    return does;
}

static size_t first_after(const struct bill *bill, const struct bill_row *after)
{
    size_t low = 0, high = after->rule ? bill->rows.count : 0;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (bill_row_compare(&bill->rows.items[middle], after) <= 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* Returns whether there is another. */
static bool add_page(struct buffer *body, const struct bill *bill,
                     const struct page_request *request)
{
    size_t first = first_after(bill, &request->after),
           end = min_u64(first + request->row_count, bill->rows.count);
    buffer_add(body, TEXT("{\"usage\":["));
    for (size_t i = first; i < end; i++) {
        buffer_add(body, i > first ? TEXT(",") : TEXT(""));
        bill_row_add_json(body, &bill->rows.items[i]);
    }
    bool has_more = end < bill->rows.count;
    buffer_printf(body, "],\"more\":%zu,\"next\":%s", bill->rows.count - end,
                  has_more ? "\"" : "null");
    if (has_more)
        add_cursor(body, request->query.now_ns, &bill->rows.items[end - 1]);
    buffer_add(body, has_more ? TEXT("\"}\n") : TEXT("}\n"));
    return has_more;
}

static bool answer(penstock_rules *rules, struct bill_cache *cache, struct page_request *request,
                   struct buffer *body, penstock_error *error)
{
    struct bill bill = {0};
    struct version_reference reference = rules_acquire(rules, NULL);
    bool ok = exchange(cache, &bill, &request->identity, false) ||
              (rules_check_bills(rules, reference.version->ruleset, error) &&
               bill_read(&bill, reference.version->ruleset, &request->query, error));
    rules_release(rules, reference, NULL);
    if (ok && request->wants_csv) {
        buffer_add(body, TEXT(BILL_CSV_HEADER));
        for (size_t i = 0; i < bill.rows.count; i++)
            bill_row_add_csv(body, &bill.rows.items[i]);
    } else if (ok && add_page(body, &bill, request) &&
               request->after.rule) { /* Most callers want only the first. */
        exchange(cache, &bill, &request->identity, true);
    }
    bill_free(&bill);
    return ok;
}

bool bill_answer(penstock_rules *rules, struct bill_cache *cache, struct text query,
                 struct buffer *body, struct text *content_type, penstock_error *error)
{
    struct page_request request = {.query.now_ns = (int64_t)wall_clock_ns(),
                                   .row_count = PAGE_ROWS};
    bool ok = read_request(&request, query, error) && answer(rules, cache, &request, body, error);
    *content_type = request.wants_csv ? TEXT("text/csv; charset=utf-8") : TEXT("application/json");
    for (size_t i = 0; i < COUNT_OF(request.values); i++)
        buffer_free(&request.values[i]);
    buffer_free(&request.cursor);
    buffer_free(&request.identity);
    return ok;
}
