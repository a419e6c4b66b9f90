#include "fleet/fleet.h"

#include <stdlib.h>

#include "base/clock.h"

#define BY_HAND_NS (366 * UINT64_C(86400) * PENSTOCK_SECOND)

static void lock(struct client_names *names)
{
    pthread_mutex_lock(&names->mutex);
    names->recorded.now_ns = names->by_hand.now_ns = wall_clock_ns();
}

void client_names_take_refused(struct client_names *names, const struct rule_activity *of_rule,
                               struct heavy_hitters *refused)
{
    lock(names);
    struct activity *recorded = &names->recorded;
    struct rule_activity *rule =
        activity_rule(recorded, short_text(&of_rule->name), of_rule->is_shadow);
    if (rule)
        heavy_hitters_merge(activity_hitters(recorded, rule, activity_minute(recorded)), refused);
    pthread_mutex_unlock(&names->mutex);
    for (size_t i = 0; i < refused->listed.count; i++)
        refused->listed.items[i].client.name.size = 0;
}

void client_names_take_ban(struct client_names *names, struct listed_ban *ban)
{
    lock(names);
    activity_add_ban(&names->recorded, ban);
    pthread_mutex_unlock(&names->mutex);
    ban->client.name.size = 0;
}

void client_names_note(struct client_names *names, const struct client *client)
{
    if (!client->name.size)
        return;
    lock(names);
    activity_add_ban(&names->by_hand,
                     &(struct listed_ban){*client, .until_ns = names->by_hand.now_ns + BY_HAND_NS});
    pthread_mutex_unlock(&names->mutex);
}

static void list_clients(const struct activity *activity, client_array *clients)
{
    for (size_t i = 0; i < activity->bans.count; i++)
        array_add(clients, activity->bans.items[i].client);
    for (size_t r = 0; r < activity->rules.count; r++) {
        for (size_t minute = 0; minute < HITTER_MINUTES; minute++) {
            const struct heavy_hitters *hitters =
                &activity->rules.items[r]->hitters[minute].hitters;
            for (size_t i = 0; i < hitters->listed.count; i++)
                array_add(clients, hitters->listed.items[i].client);
        }
    }
}

void client_names_list(struct client_names *names, client_array *clients)
{
    lock(names);
    list_clients(&names->recorded, clients);
    list_clients(&names->by_hand, clients);
    pthread_mutex_unlock(&names->mutex);
    if (clients->count)
        qsort(clients->items, clients->count, sizeof *clients->items, client_compare);
}

void client_fill_name(struct client *client, const client_array *known)
{
    const struct client *found =
        known->count && !client->name.size
            ? bsearch(client, known->items, known->count, sizeof *found, client_compare)
            : NULL;
    if (found)
        client->name = found->name;
}

void client_names_free(struct client_names *names)
{
    activity_free(&names->recorded);
    activity_free(&names->by_hand);
    pthread_mutex_destroy(&names->mutex);
}
