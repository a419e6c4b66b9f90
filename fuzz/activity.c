/* The store's topics, as an operator's commands read them. The bytes are used as they are, and
 * again as the body of a message whose checksums are right. */
#include "base/packing.h"
#include "fleet/oncall/oncall.h"
#include "fuzz.h"

static void replace(penstock_store *store, const char *name, struct text bytes)
{
    penstock_topic *topic = penstock_topic_open(store, name, NULL);
    penstock_topic_result result;
    require(topic_read(topic, &result, NULL));
    penstock_topic_start(topic, PENSTOCK_TOPIC_COMPACT, bytes.bytes, bytes.size);
    require(penstock_topic_finish(topic, true, NULL, NULL) == PENSTOCK_OK);
    penstock_topic_close(topic);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static struct oncall oncall;
    require(oncall.rules || oncall_open(&oncall, open_rules(), NULL));
    struct buffer topic = {0}, out = {0};
    size_t mark = pack_message(&topic);
    buffer_add(&topic, (struct text){(const char *)data, size});
    pack_message_end(&topic, mark);
    buffer_add(&topic, (struct text){(const char *)data, size});
    replace(penstock_rules_store(oncall.rules), ACTIVITY_TOPIC, buffer_text(&topic));
    replace(penstock_rules_store(oncall.rules), GRANTS_TOPIC, buffer_text(&topic));
    for (enum oncall_command command = ONCALL_TOP; oncall_only_lists(command); command++) {
        penstock_error error;
        json_t *request = json_object(), *answer = oncall_run(&oncall, command, request, &error);
        require(answer);
        json_decref(answer);
        json_decref(request);
    }
    oncall_write_metrics(&oncall, &out);
    grant_poller_catch_up(oncall.rules);

    buffer_clear(&out);
    activity_summarize(buffer_text(&topic), &out);
    buffer_clear(&topic);
    require(activity_summarize(buffer_text(&out), &topic));
    buffer_free(&topic);
    buffer_free(&out);
    return 0;
}
