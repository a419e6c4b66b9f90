/* One automatic cap, used by several threads and processes at once, some of which die or stop. */
#include <glob.h>
#include <penstock-rules.h>
#include <pthread.h>
#include <sys/prctl.h>

#include "files.h"
#include "overload/cap_memory.h"

#define ONE_SLOT "limit: auto min 1 max 1, wait: 50s"
#define EVENTUALLY(condition)                    \
    for (int tries = 0; !(condition); tries++) { \
        assert_true(tries < 30000);              \
        usleep(1000);                            \
    }

static char folder[] = "/tmp/penstock-test-XXXXXX", rules_path[64];
static const penstock_request plain = {.method = {"GET", 3}, .target = {"/", 1}};
static const penstock_response answered = {.status = 200};

static void write_rule(const char *name, const char *fields)
{
    FILE *file = fopen(rules_path, "w");
    assert_non_null(file);
    fprintf(file, "store: file:state?size=1MiB\nrules: [{name: %s, %s}]", name, fields);
    fclose(file);
}

static penstock_rules *open_rules(void)
{
    penstock_error error;
    penstock_rules *rules = penstock_rules_load(rules_path, NULL, &error);
    if (!rules || penstock_rules_open(rules, NULL, &error) != PENSTOCK_OK)
        fail_msg("%s", error.message);
    return rules;
}

static penstock_rules *open_rule(const char *fields)
{
    write_rule("r", fields);
    return open_rules();
}

struct metric {
    const char *name;
    double value;
};

static void find_metric(void *context, penstock_text text)
{
    struct metric *metric = context;
    const char *line = memmem(text.bytes, text.size, metric->name, strlen(metric->name));
    metric->value = line ? strtod(strchr(line, ' '), NULL) : -1;
}

static double metric_of(penstock_rules *rules, const char *name)
{
    struct metric metric = {name, -1};
    assert_ok(penstock_rules_metrics(rules, find_metric, &metric));
    return metric.value;
}

static int in_flight(penstock_rules *rules)
{
    return (int)metric_of(rules, "\npenstock_auto_in_flight{");
}

static int queued(penstock_rules *rules)
{
    return (int)metric_of(rules, "\npenstock_auto_queued{");
}

static unsigned status_of(penstock_transaction *transaction)
{
    return penstock_transaction_step(transaction) == PENSTOCK_PENDING
               ? 0
               : penstock_transaction_answer(transaction)->status;
}

static void count_wake(void *count)
{
    ++*(atomic_uint *)count;
}

static penstock_transaction *queue(penstock_rules *rules, atomic_uint *wakes)
{
    penstock_transaction *transaction =
        penstock_rules_start(rules, &plain, wakes ? count_wake : NULL, wakes);
    assert_int_equal(status_of(transaction), 0);
    return transaction;
}

/* Returns how many files match, and gives the first. */
static size_t find_files(const char *pattern, char first[static 128])
{
    glob_t found = {0};
    snprintf(first, 128, "%s/%s", folder, pattern);
    glob(first, 0, NULL, &found);
    size_t count = found.gl_pathc;
    if (count)
        snprintf(first, 128, "%s", found.gl_pathv[0]);
    globfree(&found);
    return count;
}

static size_t cap_files(void)
{
    return find_files("*.auto-*", (char[128]){0});
}

static struct cap_memory *map_the_cap(void)
{
    char name[128];
    assert_int_equal(find_files("*.auto-*", name), 1);
    struct cap_memory *memory = cap_memory_map_file(name, NULL);
    assert_non_null(memory);
    return memory;
}

/* An alarm would not end a child that a failed test has left stopped. */
static void stop(void)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    raise(SIGSTOP);
}

static void await_stop(pid_t child)
{
    int status;
    assert_int_equal(waitpid(child, &status, WUNTRACED), child);
    assert_true(WIFSTOPPED(status));
}

/* It takes a slot, and stops. */
static pid_t start_holder(void)
{
    pid_t child = start_child();
    if (!child) {
        penstock_transaction *transaction = penstock_rules_decide(open_rules(), &plain);
        stop();
        penstock_transaction_finish(transaction, &answered);
        _exit(0);
    }
    await_stop(child);
    return child;
}

/* ---- Many at once --------------------------------------------------------------------------- */

enum {
    PROCESSES = 3,
    THREADS = 4,
    REQUESTS = 150
};

static struct tally {
    atomic_uint inside, too_many, served, waited;
} * tally;

static void *send_requests(void *rules)
{
    for (unsigned i = 0; i < REQUESTS; i++) {
        penstock_transaction *leaving = penstock_rules_start(rules, &plain, NULL, NULL);
        penstock_transaction_step(leaving);
        penstock_transaction_finish(leaving, NULL);
        penstock_transaction *transaction = penstock_rules_decide(rules, &plain);
        const penstock_answer *answer = penstock_transaction_answer(transaction);
        if (answer->status == 200) {
            tally->too_many += ++tally->inside > 2;
            usleep(100);
            tally->inside--;
            tally->served++;
            tally->waited += (answer->flags & PENSTOCK_ANSWER_HELD) != 0;
        }
        penstock_transaction_finish(transaction, &answered);
    }
    return NULL;
}

static void work_and_reload(penstock_rules *rules)
{
    pthread_t threads[THREADS];
    bool ok = true;
    for (size_t i = 0; i < THREADS; i++)
        pthread_create(&threads[i], NULL, send_requests, rules);
    for (size_t i = 0; i < 20; i++) {
        ok &= penstock_rules_reload(rules, NULL) == PENSTOCK_OK;
        penstock_rules_tick(rules);
        usleep(2000);
    }
    for (size_t i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    penstock_rules_close(rules);
    _exit(!ok);
}

TEST(threads_and_processes_keep_to_the_cap_through_reloads)
{
    penstock_rules *rules = open_rule("limit: auto min 2 max 2, wait: 50s");
    pid_t children[PROCESSES];
    for (size_t i = 0; i < PROCESSES; i++)
        if (!(children[i] = start_child())) {
            if (i)
                penstock_rules_close(rules);
            work_and_reload(i ? open_rules() : rules);
        }
    for (size_t i = 0; i < PROCESSES; i++)
        assert_int_equal(exit_status(children[i]), 0);
    assert_int_equal(tally->served, PROCESSES * THREADS * REQUESTS);
    assert_int_equal(tally->too_many, 0);
    assert_true(tally->waited > 0);
    assert_int_equal(in_flight(rules), 0);
    assert_int_equal(queued(rules), 0);
    penstock_rules_close(rules);
    assert_int_equal(cap_files(), 0);
}

TEST(a_slot_that_another_process_frees_wakes_the_request)
{
    penstock_rules *rules = open_rule(ONE_SLOT);
    pid_t holder = start_holder();
    atomic_uint wakes = 0;
    penstock_transaction *transaction = queue(rules, &wakes);
    kill(holder, SIGCONT);
    EVENTUALLY(atomic_load(&wakes));
    assert_int_equal(status_of(transaction), 200);
    penstock_transaction_finish(transaction, &answered);
    assert_int_equal(exit_status(holder), 0);
    penstock_rules_close(rules);
}

/* ---- Processes that die, stop or fork ------------------------------------------------------- */

TEST(a_process_that_has_had_no_request_takes_back_a_dead_ones_slot)
{
    penstock_rules *rules = open_rule(ONE_SLOT);
    kill_child(start_holder());
    usleep(250000); /* They are looked for five times a second. */
    assert_int_equal(in_flight(rules), 0);
    penstock_rules_close(rules);
}

static void work_until_killed(penstock_rules *rules, uint64_t seed)
{
    die_within(2000, seed);
    for (;;) {
        penstock_transaction *first = penstock_rules_decide(rules, &plain);
        penstock_transaction *second = penstock_rules_start(rules, &plain, NULL, NULL);
        penstock_transaction_step(second);
        penstock_transaction_finish(first, &answered);
        penstock_transaction_finish(second, NULL);
    }
}

TEST(processes_that_are_killed_amid_their_calls_leave_the_cap_whole)
{
    for (uint64_t seed = 1; seed <= 8; seed++) {
        penstock_rules *rules = open_rule(ONE_SLOT);
        pid_t child = start_child();
        if (!child)
            work_until_killed(rules, seed);
        assert_int_equal(exit_status(child), -SIGKILL);
        penstock_transaction *first = penstock_rules_decide(rules, &plain);
        assert_int_equal(status_of(first), 200);
        penstock_transaction_finish(queue(rules, NULL), NULL);
        penstock_transaction_finish(first, &answered);
        EVENTUALLY(!in_flight(rules) && !queued(rules));
        penstock_rules_close(rules);
    }
}

static void *hold_lock_briefly(void *memory)
{
    pthread_mutex_t *mutex = &((struct cap_memory *)memory)->mutex;
    pthread_mutex_lock(mutex);
    tally->inside = 1;
    usleep(5000);
    pthread_mutex_unlock(mutex);
    return NULL;
}

TEST(a_stopped_process_with_the_lock_lets_all_pass_until_it_goes_on)
{
    penstock_rules *rules = open_rule(ONE_SLOT);
    struct cap_memory *memory = map_the_cap();
    penstock_transaction *first = penstock_rules_decide(rules, &plain);
    penstock_transaction *second = queue(rules, NULL);
    pid_t child = start_child();
    if (!child) {
        pthread_mutex_lock(&memory->mutex);
        stop();
        pthread_mutex_unlock(&memory->mutex);
        _exit(0);
    }
    await_stop(child);
    assert_int_equal(status_of(second), 200);
    penstock_transaction_finish(first, &answered);
    penstock_transaction_finish(second, &answered);
    kill(child, SIGCONT);
    assert_int_equal(exit_status(child), 0);

    first = penstock_rules_decide(rules, &plain);
    assert_int_equal(in_flight(rules), 1);
    pthread_t thread;
    tally->inside = 0;
    pthread_create(&thread, NULL, hold_lock_briefly, memory);
    EVENTUALLY(tally->inside > 0);
    second = queue(rules, NULL);
    pthread_join(thread, NULL);
    penstock_transaction_finish(second, NULL);
    penstock_transaction_finish(first, &answered);
    cap_memory_unmap(memory, NULL);
    penstock_rules_close(rules);
}

TEST(a_child_that_ends_its_parents_request_keeps_its_own)
{
    penstock_rules *rules = open_rule(ONE_SLOT);
    penstock_transaction *first = penstock_rules_decide(rules, &plain);
    penstock_transaction *inherited = queue(rules, NULL);
    pid_t child = start_child();
    if (!child) {
        atomic_uint wakes = 0;
        penstock_transaction *own = penstock_rules_start(rules, &plain, count_wake, &wakes);
        penstock_transaction_step(own);
        penstock_transaction_finish(inherited, NULL);
        stop();
        penstock_rules_tick(rules);
        _exit(wakes != 1);
    }
    await_stop(child);
    assert_int_equal(queued(rules), 2);
    penstock_transaction_finish(inherited, NULL);
    penstock_transaction_finish(first, &answered);
    kill(child, SIGCONT);
    assert_int_equal(exit_status(child), 0);
    penstock_rules_close(rules);
}

TEST(the_file_of_a_cap_that_nobody_uses_is_removed)
{
    write_rule("old", ONE_SLOT);
    kill_child(start_holder());
    write_rule("running", ONE_SLOT);
    pid_t running = start_holder();
    penstock_rules *rules = open_rule(ONE_SLOT);
    assert_int_equal(cap_files(), 2);
    kill_child(running);
    penstock_rules_close(rules);
    penstock_rules_close(open_rules());
    assert_int_equal(cap_files(), 0);
}

/* ---- One request ---------------------------------------------------------------------------- */

TEST(a_request_that_leaves_the_queue_spends_nothing_and_is_not_counted)
{
    penstock_rules *rules = open_rule("limit: [auto min 1 max 1, 2/h], wait: 50s");
    penstock_transaction *first = penstock_rules_decide(rules, &plain);
    penstock_transaction_finish(queue(rules, NULL), NULL);
    assert_int_equal(metric_of(rules, "\npenstock_checks_total{result=\"allowed\""), 1);
    penstock_transaction *ended = queue(rules, NULL);
    penstock_transaction_end_hold(ended);
    assert_int_equal(status_of(ended), 503);
    penstock_transaction_finish(ended, NULL);
    penstock_transaction_finish(queue(rules, NULL), NULL);
    penstock_transaction_finish(first, &answered);
    penstock_rules_close(rules);
}

TEST(a_reload_that_drops_the_rule_leaves_its_queue_working)
{
    penstock_rules *rules = open_rule(ONE_SLOT);
    atomic_uint wakes = 0;
    penstock_transaction *first = penstock_rules_decide(rules, &plain),
                         *second = queue(rules, &wakes);
    write_rule("r", "limit: 9/h");
    assert_ok(penstock_rules_reload(rules, NULL));
    penstock_transaction_report_status(first, 200);
    assert_int_equal(wakes, 1);
    assert_int_equal(status_of(second), 200);
    assert_true(penstock_transaction_answer(second)->flags & PENSTOCK_ANSWER_AUTO);
    penstock_transaction_finish(first, &answered);
    penstock_transaction_finish(second, &answered);
    assert_int_equal(cap_files(), 0);
    first = penstock_rules_decide(rules, &plain);
    assert_int_equal(penstock_transaction_answer(first)->flags, 0);
    penstock_transaction_finish(first, &answered);
    penstock_rules_close(rules);
}

TEST(a_list_of_limits_can_have_auto_and_a_blocking_call_can_defer_its_slot)
{
    penstock_rules *rules =
        penstock_rules_from_limits((const char *[]){"auto max 1", "9/h"}, 2,
                                   &(penstock_rules_options){.store = "memory:"}, NULL);
    assert_ok(penstock_rules_open(rules, NULL, NULL));
    penstock_request deferring = plain;
    deferring.flags = PENSTOCK_REQUEST_DEFERS_SLOT;
    penstock_transaction *first = penstock_rules_decide(rules, &plain);
    penstock_transaction *second = penstock_rules_decide(rules, &deferring);
    assert_true(penstock_transaction_ask_for_slot(second));
    assert_int_equal(status_of(second), 0);
    penstock_transaction_finish(first, &answered);
    assert_int_equal(status_of(second), 200);
    penstock_transaction_finish(second, &answered);
    penstock_rules_close(rules);
}

/* ---- In virtual time ------------------------------------------------------------------------ */

static struct admission admission;

static void start_admission(uint32_t max)
{
    admission = (struct admission){.controller = {.min = max, .max = max}, .worker_count = 1};
}

TEST(the_time_between_reads_is_the_backends_and_a_trickle_keeps_no_slot)
{
    struct claim upload = {0}, other = {.wait_ns = SECOND};
    uint64_t time_ns = SECOND;
    start_admission(1);
    admission_enter(&admission, &upload, time_ns);
    admission_set_uploading(&admission, &upload, true, time_ns += 70 * MS);
    admission_enter(&admission, &other, time_ns);
    for (int part = 0; part < 10; part++) {
        admission_set_uploading(&admission, &upload, false, time_ns += 3 * MS);
        assert_true(part || admission.waiting_count == 1);
        admission_set_uploading(&admission, &upload, true, time_ns += MS);
    }
    assert_int_equal(admission.waiting_count, 0);
    admission_set_uploading(&admission, &upload, false, time_ns += 500 * MS);
    assert_int_equal(time_ns - upload.since_ns, 80 * MS);
}

static bool admits_after(uint64_t waited_ns, uint64_t time_ns)
{
    struct claim claim = {.priority = PRIORITY_NORMAL,
                          .cannot_queue = true,
                          .wait_ns = 100 * MS,
                          .waited_ns = waited_ns};
    admission_enter(&admission, &claim, time_ns);
    bool is_admitted = claim.state == CLAIM_ADMITTED;
    admission_leave(&admission, &claim, ENDED_ANSWERED, time_ns);
    return is_admitted;
}

TEST(a_proxy_whose_clock_is_behind_does_not_get_everything_shed)
{
    uint64_t time_ns = SECOND;
    unsigned shed = 0;
    start_admission(10);
    for (unsigned i = 0; i < 1000; i++)
        shed += !admits_after(3 * SECOND + i % 7 * MS, time_ns += 10 * MS);
    assert_in_range(shed, 1, 110);
    assert_false(admits_after(3 * SECOND + 150 * MS, time_ns += MS));
    assert_true(admits_after(MS, time_ns += MS));
    assert_false(admits_after(150 * MS, time_ns + MS));
}

static int make_folder(__attribute__((unused)) void **state)
{
    tally = mmap(NULL, sizeof *tally, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (tally == MAP_FAILED || !mkdtemp(folder))
        return -1;
    snprintf(rules_path, sizeof rules_path, "%s/rules.yaml", folder);
    return 0;
}

static int remove_files(__attribute__((unused)) void **state)
{
    char name[128];
    while (find_files("*", name) && unlink(name) == 0)
        continue;
    return 0;
}

int main(void)
{
#define CASE(name) cmocka_unit_test_teardown(name, remove_files)
    const struct CMUnitTest tests[] = {
        CASE(threads_and_processes_keep_to_the_cap_through_reloads),
        CASE(a_slot_that_another_process_frees_wakes_the_request),
        CASE(a_process_that_has_had_no_request_takes_back_a_dead_ones_slot),
        CASE(processes_that_are_killed_amid_their_calls_leave_the_cap_whole),
        CASE(a_stopped_process_with_the_lock_lets_all_pass_until_it_goes_on),
        CASE(a_child_that_ends_its_parents_request_keeps_its_own),
        CASE(the_file_of_a_cap_that_nobody_uses_is_removed),
        CASE(a_request_that_leaves_the_queue_spends_nothing_and_is_not_counted),
        CASE(a_reload_that_drops_the_rule_leaves_its_queue_working),
        CASE(a_list_of_limits_can_have_auto_and_a_blocking_call_can_defer_its_slot),
        CASE(the_time_between_reads_is_the_backends_and_a_trickle_keeps_no_slot),
        CASE(a_proxy_whose_clock_is_behind_does_not_get_everything_shed),
    };
    int failed = cmocka_run_group_tests(tests, make_folder, NULL);
    rmdir(folder);
    return failed;
}
