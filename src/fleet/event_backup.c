/* The log of events as bytes for a backup: messages of its events and notes, as a reader gets them.
 */
#include "fleet/events.h"

#include "base/error.h"
#include "base/packing.h"

enum {
    MESSAGE_BYTES = 1 << 20
};

struct backup {
    struct buffer *out;
    size_t mark;
};

static void add_event(void *context, const struct logged_event *event)
{
    struct backup *backup = context;
    struct logged_event copy = *event;
    copy.is_restored = true;
    event_pack(backup->out, &copy);
    if (backup->out->size - backup->mark >= MESSAGE_BYTES) {
        pack_message_end(backup->out, backup->mark);
        backup->mark = pack_message(backup->out);
    }
}

bool events_backup(penstock_store *store, struct buffer *out, penstock_error *error)
{
    struct backup backup = {out, pack_message(out)};
    struct event_reader reader = {store, add_event, .context = &backup};
    bool ok = event_reader_read(&reader, error);
    ban_tally_finish(&reader.bans, add_event, &backup);
    pack_message_end(out, backup.mark);
    event_reader_free(&reader);
    return ok && (!out->failed || pk_fail_plainly(error, PENSTOCK_NO_MEMORY));
}

struct restoration {
    penstock_store *store;
    struct event_writer writers[EVENT_LANES];
    struct event_writer *current;
};

/* Waiting for the store would also wait for the disk, each time that the lane changes. */
static void send_unsent(struct restoration *restoration)
{
    struct event_writer *writer = restoration->current;
    while (event_writer_step(writer, restoration->store, false) && !writer->outcome.status)
        nanosleep(&(struct timespec){.tv_nsec = 50000}, NULL);
}

static void restore_entry(void *context, unsigned kind, struct text entry)
{
    struct restoration *restoration = context;
    struct logged_event event;
    if (restoration->current->outcome.status || !event_unpack(kind, entry, &event))
        return;
    struct event_writer *writer = &restoration->writers[event_lane(&event)];
    if (writer != restoration->current || writer->unsent.size >= MESSAGE_BYTES)
        send_unsent(restoration);
    if (restoration->current->outcome.status)
        return;
    restoration->current = writer;
    event_pack(&writer->unsent, &event);
}

static void pass_over(__attribute__((unused)) void *context, __attribute__((unused)) unsigned kind,
                      __attribute__((unused)) struct text entry)
{
}

bool events_restore(penstock_store *store, struct text backup, penstock_error *error)
{
    if (!messages_read(backup, pass_over, NULL))
        return pk_fail(error, PENSTOCK_DAMAGED, "the backup's events are damaged");
    struct restoration restoration = {store, .writers[LANE_OTHERS].lane = LANE_OTHERS};
    restoration.current = restoration.writers;
    messages_read(backup, restore_entry, &restoration);
    send_unsent(&restoration);
    bool ok = true;
    for (enum event_lane lane = 0; lane < EVENT_LANES; lane++) {
        struct event_writer *writer = &restoration.writers[lane];
        if (writer->has_appended && !writer->outcome.status) {
            /* This note is about no event. Waiting for it gets the whole lane to the disk. */
            struct logged_event last = event_note(NOTE_RECEIPT, 0, lane);
            event_pack(&writer->unsent, &last);
            event_writer_step(writer, store, true);
        }
        if (writer->outcome.status)
            ok = pk_fail(error, writer->outcome.status, "%s", writer->outcome.message);
        event_writer_free(writer);
    }
    return ok;
}
