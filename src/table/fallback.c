#include "table/table.h"

#include <inttypes.h>
#include <stdio.h>

#include "core/store.h"
#include "table/file.h"

penstock_status pk_table_open_fallback(penstock_limiter *limiter, penstock_error *error)
{
    struct table *table = table_of(limiter);
    if (limiter->on_error != PENSTOCK_ON_ERROR_LOCAL || !is_in_file(table))
        return PENSTOCK_OK;
    pthread_mutex_lock(&table->store.mutex);
    if (!table->fallback)
        table->fallback = penstock_store_open("memory:", error);
    penstock_store *store = table->fallback;
    pthread_mutex_unlock(&table->store.mutex);

    char name[17];
    snprintf(name, sizeof name, "%016" PRIx64, limiter->keyless_hash);
    if (store)
        limiter->fallback =
            pk_limiter_open(store, &limiter->limit, &(penstock_options){.name = name}, error);
    return limiter->fallback ? PENSTOCK_OK : PENSTOCK_NO_MEMORY;
}

penstock_status pk_table_decide_on_error(struct table *table, const struct store_request *request,
                                         penstock_status status)
{
    if (status != PENSTOCK_UNAVAILABLE || !is_in_file(table) ||
        !pk_decide_on_error(request, PENSTOCK_ON_ERROR_FAIL, pk_table_now(&table->store)))
        return status;
    table->degraded++;
    return PENSTOCK_OK;
}
