#include "rules/customers.h"

#include <openssl/evp.h>

uint64_t customers_hash_digest(const struct customers *customers, const uint8_t *digest)
{
    return siphash(customers->hash_key, digest, SHA256_BYTES);
}

/* If OpenSSL has no memory, the result is as good as random, and so finds nobody. */
uint64_t customers_hash_key(const struct customers *customers, struct text key)
{
    uint8_t digest[SHA256_BYTES];
    if (customers->sha256 && EVP_Digest(key.bytes, key.size, digest, NULL, customers->sha256, NULL))
        return customers_hash_digest(customers, digest);
    return ~siphash(customers->hash_key, key.bytes, key.size);
}

uint32_t customers_find(const struct customers *customers, struct text key)
{
    uint64_t hash = customers_hash_key(customers, key);
    return string_table_find(&customers->key_hashes, (struct text){(char *)&hash, sizeof hash});
}

uint32_t customers_find_id(const struct customers *customers, struct text id)
{
    uint32_t number = string_table_find(&customers->texts, id);
    return number < customers->rows_by_id.count ? customers->rows_by_id.items[number] : NO_CUSTOMER;
}

bool customer_next_cell(struct customer_cursor *cursor, struct text *column, struct text *value)
{
    const struct customers *customers = cursor->customers;
    if (cursor->row == NO_CUSTOMER || cursor->column == customers->shown_columns.count)
        return false;
    *column = string_table_text(&customers->shown_columns, cursor->column);
    uint32_t read_column = customers->read_columns[cursor->column++];
    if (read_column != NO_STRING) {
        *value = customer_cell(customers, cursor->row, read_column);
        return true;
    }
    *value = text_of(customers->other_cells.bytes + customers->other_starts.items[cursor->row] +
                     cursor->offset);
    cursor->offset += value->size + 1;
    return true;
}

void customers_free(struct customers *customers)
{
    if (!customers)
        return;
    EVP_MD_free(customers->sha256);
    string_table_free(&customers->columns);
    string_table_free(&customers->key_hashes);
    string_table_free(&customers->texts);
    array_free(&customers->cells);
    array_free(&customers->rows_by_id);
    string_table_free(&customers->shown_columns);
    buffer_free(&customers->other_cells);
    array_free(&customers->other_starts);
}

void customer_groups_free(struct customer_groups *groups)
{
    string_table_free(&groups->names);
    array_free(&groups->groups);
}
