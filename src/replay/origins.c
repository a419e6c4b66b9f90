#include "replay/traffic.h"

#include "replay/input/parser.h"

void origins_add_new(struct origins *origins, const char *format, const char *field)
{
    size_t i = 0;
    while (i < origins->list.count && (strcmp(origins->list.items[i].format, format) != 0 ||
                                       strcmp(origins->list.items[i].field, field) != 0))
        i++;
    if (i == origins->list.count)
        array_add(&origins->list, (struct origin){format, field, 0});
    if (i == origins->list.count)
        return;
    origins->list.items[i].requests++;
    origins->latest = i;
}

void origins_add_sample(struct origins *origins, struct text line, struct text client)
{
    struct address address;
    origins->sampled++;
    if (address_parse(text_cut(&client, '/'), &address) && !address_is_private(&address))
        return;
    origins->private_clients++;
    buffer_clear(&origins->scratch);
    origins->public_elsewhere += find_public_address(
        origins->public_field.size ? &origins->scratch : &origins->public_field, line);
}

const struct buffer *origins_better_field(const struct origins *origins)
{
    bool is_better = origins->public_field.size &&
                     origins->private_clients * 10 >= origins->sampled * 9 &&
                     origins->public_elsewhere * 4 >= origins->private_clients;
    return is_better ? &origins->public_field : NULL;
}

void origins_free(struct origins *origins)
{
    array_free(&origins->list);
    buffer_free(&origins->public_field);
    buffer_free(&origins->scratch);
}
