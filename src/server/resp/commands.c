/* The table of commands, and those that clients send to set up and check a connection. */
#include "server/resp/resp.h"

#include "base/error.h"
#include "base/numbers.h"

/* Clients choose the commands that they send by the server's version. */
#define REDIS_VERSION "7.2.0"

enum {
    DATABASES = 16,
    MULTI_COMMANDS_MAX = 1000,
    MULTI_MAX_BYTES = 64 << 10,
    CLIENT_NAME_MAX_BYTES = 1024,
};

static const char needs_token[] = "NOAUTH Authentication required; send the API's token with AUTH";

static void write_ok(struct resp_session *session)
{
    buffer_add(resp_output(session), TEXT("+OK\r\n"));
}

static void write_map_size(struct resp_session *session, int64_t pairs)
{
    resp_write_number(resp_output(session), session->speaks_resp3 ? '%' : '*',
                      session->speaks_resp3 ? pairs : 2 * pairs);
}

static void write_pair(struct buffer *out, const char *name, const char *value)
{
    resp_write_string(out, text_of(name));
    resp_write_string(out, text_of(value));
}

static void write_null(struct resp_session *session)
{
    buffer_add(resp_output(session), session->speaks_resp3 ? TEXT("_\r\n") : TEXT("$-1\r\n"));
}

static bool is(struct text word, const char *name)
{
    return text_equal_nocase(word, text_of(name));
}

static void refuse_subcommand(struct resp_session *session, struct text word, const char *known)
{
    resp_write_error(resp_output(session),
                     "ERR unknown subcommand or wrong arguments for %s; use %s",
                     pk_quote_part(word.bytes, word.size).text, known);
}

/* ---- Connecting ------------------------------------------------------------------------------ */

/* These two write the error if they fail. */
static bool authenticate(struct resp_session *session, struct text password)
{
    const struct server *server = session->connection->worker->server;
    bool is_right = server->token && server_has_token(server, password);
    if (!is_right)
        resp_write_error(resp_output(session), "%s",
                         server->token ? "WRONGPASS the password is not the API's token"
                                       : "ERR AUTH called without any password configured; set "
                                         "PENSTOCK_API_TOKEN for the server, or send none");
    session->is_authenticated |= is_right;
    return is_right;
}

static bool set_name(struct resp_session *session, struct text name)
{
    if (name.size > CLIENT_NAME_MAX_BYTES) {
        resp_write_error(resp_output(session), "ERR a client's name may have 1 KiB");
        return false;
    }
    buffer_clear(&session->name);
    buffer_add(&session->name, name);
    return true;
}

static void auth(struct resp_session *session, const struct text *words, size_t count)
{
    if (authenticate(session, words[count - 1]))
        write_ok(session);
}

static void describe_server(struct resp_session *session)
{
    struct buffer *out = resp_output(session);
    write_map_size(session, 7);
    write_pair(out, "server", "penstock");
    write_pair(out, "version", REDIS_VERSION);
    resp_write_string(out, TEXT("proto"));
    resp_write_number(out, ':', session->speaks_resp3 ? 3 : 2);
    resp_write_string(out, TEXT("id"));
    resp_write_number(out, ':', (int64_t)session->id);
    write_pair(out, "mode", "standalone");
    write_pair(out, "role", "master");
    resp_write_string(out, TEXT("modules"));
    resp_write_number(out, '*', 0);
}

static void hello(struct resp_session *session, const struct text *words, size_t count)
{
    const struct text *password = NULL, *name = NULL;
    if (count && !is(words[0], "2") && !is(words[0], "3")) {
        resp_write_error(resp_output(session), "NOPROTO unsupported protocol version; use 2 or 3");
        return;
    }
    for (size_t i = 1; i < count; i++) {
        if (is(words[i], "AUTH") && i + 2 < count) {
            password = &words[i += 2];
        } else if (is(words[i], "SETNAME") && i + 1 < count) {
            name = &words[++i];
        } else {
            refuse_subcommand(session, words[i], "AUTH user token, or SETNAME name");
            return;
        }
    }
    if (password && !authenticate(session, *password))
        return;
    if (!resp_is_admitted(session)) {
        resp_write_error(resp_output(session), "%s", needs_token);
    } else if (!name || set_name(session, *name)) {
        session->speaks_resp3 = count ? is(words[0], "3") : session->speaks_resp3;
        describe_server(session);
    }
}

static void client(struct resp_session *session, const struct text *words, size_t count)
{
    if (is(words[0], "SETNAME") && count == 2) {
        if (set_name(session, words[1]))
            write_ok(session);
    } else if (is(words[0], "GETNAME") && !session->name.size) {
        write_null(session);
    } else if (is(words[0], "GETNAME")) {
        resp_write_string(resp_output(session), buffer_text(&session->name));
    } else if (is(words[0], "ID")) {
        resp_write_number(resp_output(session), ':', (int64_t)session->id);
    } else if (is(words[0], "SETINFO") && count == 3) {
        write_ok(session);
    } else {
        refuse_subcommand(session, words[0], "SETNAME, GETNAME, SETINFO or ID");
    }
}

static void select_database(struct resp_session *session, const struct text *words,
                            __attribute__((unused)) size_t count)
{
    uint64_t number;
    if (!text_to_u64(words[0], &number) || number >= DATABASES) {
        resp_write_error(resp_output(session), "ERR DB index is out of range; use 0 to %d",
                         DATABASES - 1);
        return;
    }
    session->database = (uint8_t)number;
    write_ok(session);
}

static void ping(struct resp_session *session, const struct text *words, size_t count)
{
    if (count)
        resp_write_string(resp_output(session), words[0]);
    else
        buffer_add(resp_output(session), TEXT("+PONG\r\n"));
}

static void config(struct resp_session *session, const struct text *words, size_t count)
{
    if (is(words[0], "GET") && count > 1)
        write_map_size(session, 0);
    else
        refuse_subcommand(session, words[0], "GET");
}

static void info(struct resp_session *session)
{
    resp_write_string(resp_output(session),
                      TEXT("# Server\r\nredis_version:" REDIS_VERSION
                           "\r\nredis_mode:standalone\r\n"
                           "penstock_version:" PENSTOCK_VERSION "\r\n\r\n"
                           "# Persistence\r\nloading:0\r\n\r\n"
                           "# Replication\r\nrole:master\r\nconnected_slaves:0\r\n\r\n"
                           "# Cluster\r\ncluster_enabled:0\r\n"));
}

static void quit(struct resp_session *session)
{
    write_ok(session);
    connection_end(session->connection);
}

static void end_multi(struct resp_session *session)
{
    buffer_free(&session->multi.commands);
    session->multi = (struct resp_multi){0};
}

static void reset(struct resp_session *session)
{
    end_multi(session);
    buffer_clear(&session->name);
    session->is_authenticated = session->speaks_resp3 = false;
    session->database = 0;
    buffer_add(resp_output(session), TEXT("+RESET\r\n"));
}

/* ---- MULTI, in which some clients wrap every pipeline ---------------------------------------- */

static void multi(struct resp_session *session)
{
    if (session->multi.is_open)
        resp_write_error(resp_output(session), "ERR MULTI calls can not be nested");
    else
        write_ok(session);
    session->multi.is_open = true;
}

static void discard(struct resp_session *session)
{
    if (session->multi.is_open)
        write_ok(session);
    else
        resp_write_error(resp_output(session), "ERR DISCARD without MULTI");
    end_multi(session);
}

static void exec(struct resp_session *session)
{
    struct resp_multi queued = session->multi;
    struct text rest = buffer_text(&queued.commands);
    session->multi = (struct resp_multi){0};
    if (!queued.is_open) {
        resp_write_error(resp_output(session), "ERR EXEC without MULTI");
    } else if (queued.has_failed || queued.commands.failed) {
        resp_write_error(resp_output(session), "EXECABORT nothing was run, after an earlier error");
    } else {
        resp_write_number(resp_output(session), '*', (int64_t)queued.count);
        for (struct resp_command command; rest.size && resp_read(rest, &command) == RESP_COMPLETE;
             rest = text_from(rest, command.size))
            resp_run(session, &command, (struct text){rest.bytes, command.size});
        resp_count_waiting(session, queued.commands.size);
    }
    buffer_free(&queued.commands);
}

static bool add_to_multi(struct resp_session *session, struct text bytes)
{
    if (session->multi.commands.size + bytes.size > MULTI_MAX_BYTES ||
        session->multi.count == MULTI_COMMANDS_MAX) {
        resp_write_error(resp_output(session), "ERR a MULTI may have 1,000 commands and 64 KiB");
        return false;
    }
    buffer_add(&session->multi.commands, bytes);
    session->multi.count++;
    buffer_add(resp_output(session), TEXT("+QUEUED\r\n"));
    return true;
}

/* ---- The table ------------------------------------------------------------------------------- */

static void describe_commands(struct resp_session *session, const struct text *words, size_t count);

static const struct command_entry {
    const char *name, *arguments;
    size_t least, most; /* words after the name */
    void (*run)(struct resp_session *session, const struct text *words, size_t count);
    void (*run_plainly)(struct resp_session *session); /* in its place, if no word matters */
    bool needs_no_token, is_never_queued;
} entries[] = {
    {"cl.throttle", " key max_burst count period [quantity]", 4, 5, .run = resp_throttle},
    {"penstock.take", " rule key [cost]", 2, 3, .run = resp_take},
    {"ping", " [message]", 0, 1, .run = ping},
    {"echo", " message", 1, 1, .run = ping},
    {"auth", " [user] token", 1, 2, .run = auth, .needs_no_token = true},
    {"hello", " [2|3 [AUTH user token] [SETNAME name]]", 0, 6, .run = hello,
     .needs_no_token = true},
    {"client", " subcommand", 1, RESP_WORDS_MAX, .run = client},
    {"select", " index", 1, 1, .run = select_database},
    {"command", "", 0, RESP_WORDS_MAX, .run = describe_commands},
    {"config", " GET name", 1, RESP_WORDS_MAX, .run = config},
    {"info", "", 0, RESP_WORDS_MAX, .run_plainly = info},
    {"multi", "", .run_plainly = multi, .is_never_queued = true},
    {"exec", "", .run_plainly = exec, .is_never_queued = true},
    {"discard", "", .run_plainly = discard, .is_never_queued = true},
    {"reset", "", .run_plainly = reset, .needs_no_token = true, .is_never_queued = true},
    {"quit", "", 0, RESP_WORDS_MAX, .run_plainly = quit, .needs_no_token = true,
     .is_never_queued = true},
};

static const struct command_entry *find_entry(struct text name)
{
    for (size_t i = 0; i < COUNT_OF(entries); i++)
        if (is(name, entries[i].name))
            return &entries[i];
    return NULL;
}

/* Its name, arity and flags, and the first, last and step of its keys. */
static void describe_command(struct resp_session *session, const struct command_entry *entry)
{
    struct buffer *out = resp_output(session);
    if (!entry) {
        write_null(session);
        return;
    }
    int64_t arity = (int64_t)entry->least + 1;
    resp_write_number(out, '*', 6);
    resp_write_string(out, text_of(entry->name));
    resp_write_number(out, ':', entry->least == entry->most ? arity : -arity);
    buffer_add(out, entry->run == resp_throttle ? TEXT("*1\r\n+write\r\n:1\r\n:1\r\n:1\r\n")
                                                : TEXT("*0\r\n:0\r\n:0\r\n:0\r\n"));
}

static void describe_commands(struct resp_session *session, const struct text *words, size_t count)
{
    if (!count || is(words[0], "INFO")) {
        size_t listed = count > 1 ? count - 1 : COUNT_OF(entries);
        resp_write_number(resp_output(session), '*', (int64_t)listed);
        for (size_t i = 0; i < listed; i++)
            describe_command(session, count > 1 ? find_entry(words[i + 1]) : &entries[i]);
    } else if (is(words[0], "COUNT")) {
        resp_write_number(resp_output(session), ':', COUNT_OF(entries));
    } else if (is(words[0], "DOCS")) {
        write_map_size(session, 0);
    } else {
        refuse_subcommand(session, words[0], "INFO, COUNT or DOCS");
    }
}

/* The command's entry, or NULL if the command has been refused. */
static const struct command_entry *admit(struct resp_session *session,
                                         const struct resp_command *command)
{
    struct text name = command->words[0];
    const struct command_entry *entry = find_entry(name);
    struct buffer *out = resp_output(session);
    if (!entry)
        resp_write_error(out, "ERR unknown command %s; Penstock has CL.THROTTLE and PENSTOCK.TAKE",
                         pk_quote_part(name.bytes, name.size).text);
    else if (!entry->needs_no_token && !resp_is_admitted(session))
        resp_write_error(out, "%s", needs_token);
    else if (command->count - 1 < entry->least || command->count - 1 > entry->most)
        resp_write_error(out, "ERR wrong number of arguments; use %s%s", entry->name,
                         entry->arguments);
    else
        return entry;
    /* It may be the first line of another protocol, whose later lines must not be run. */
    if (!entry && command->is_inline)
        connection_end(session->connection);
    return NULL;
}

void resp_run(struct resp_session *session, const struct resp_command *command, struct text bytes)
{
    const struct command_entry *entry = admit(session, command);
    if (!entry)
        session->multi.has_failed = session->multi.is_open;
    else if (session->multi.is_open && !entry->is_never_queued)
        session->multi.has_failed |= !add_to_multi(session, bytes);
    else if (entry->run)
        entry->run(session, command->words + 1, command->count - 1);
    else
        entry->run_plainly(session);
}
