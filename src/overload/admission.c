#include "overload/admission.h"

#include <math.h>
#include <stdatomic.h>
#include <string.h>

#include "base/numbers.h"

#define MS_NS UINT64_C(1000000)
#define USE_DECAY_NS 2e9
#define LAG_AFTER_NS (1000 * MS_NS)
#define UPLOAD_GENERATION_NS (10 * MS_NS)

enum {
    QUEUE_MIN = 32,
};

/* ---- Slots ---------------------------------------------------------------------------------- */

static uint32_t total_of(const struct aging_count *count)
{
    return count->counts[0] + count->counts[1];
}

static void decrement(uint32_t *count)
{
    *count -= *count > 0;
}

static bool still_counts(const struct aging_count *count, const struct claim *claim)
{
    return count->generation - claim->generation < 2;
}

/* Starts a generation, in place of the one before last. A long pause starts two. */
static bool next_generation(struct aging_count *count, uint64_t now_ns, uint64_t length_ns)
{
    if (now_ns < count->ends_ns)
        return false;
    count->counts[++count->generation % 2] = 0;
    count->ends_ns = max_u64(count->ends_ns + length_ns, now_ns);
    return true;
}

static uint32_t counted_in_flight(const struct admission *admission)
{
    return total_of(&admission->recent) + total_of(&admission->uploading);
}

static bool has_free_slot(const struct admission *admission)
{
    return admission->in_flight + total_of(&admission->uploading) < admission->controller.max &&
           counted_in_flight(admission) < controller_cap(&admission->controller);
}

static void take_slot(struct admission *admission, struct claim *claim)
{
    struct worker_slots *worker = &admission->workers[claim->worker % WORKERS_MAX];
    claim->state = CLAIM_ADMITTED;
    claim->generation = admission->recent.generation;
    /* If this process dies here, another's claim must not be counted and still be queued. */
    atomic_signal_fence(memory_order_seq_cst);
    worker->in_flight++;
    worker->recent[claim->generation % 2]++;
    admission->in_flight++;
    admission->recent.counts[claim->generation % 2]++;
    claim->since_ns = admission->controller.now_ns;
    claim->in_flight = total_of(&admission->recent);
    claim->is_low_phase = controller_is_in_low_phase(&admission->controller);
}

static void free_slot(struct admission *admission, const struct claim *claim)
{
    struct worker_slots *worker = &admission->workers[claim->worker % WORKERS_MAX];
    if (claim->state == CLAIM_UPLOADING && still_counts(&admission->uploading, claim))
        decrement(&admission->uploading.counts[claim->generation % 2]);
    if (claim->state != CLAIM_ADMITTED)
        return;
    decrement(&worker->in_flight);
    decrement(&admission->in_flight);
    if (still_counts(&admission->recent, claim)) {
        decrement(&worker->recent[claim->generation % 2]);
        decrement(&admission->recent.counts[claim->generation % 2]);
    }
}

/* ---- Fair shares ---------------------------------------------------------------------------- */

static float *use_cell(struct admission *admission, const struct claim *claim, unsigned row)
{
    return &admission->use[row][(claim->key_hash >> 16 * row) % USE_CELLS];
}

static float use_of(struct admission *admission, const struct claim *claim)
{
    float first = *use_cell(admission, claim, 0), second = *use_cell(admission, claim, 1);
    return first < second ? first : second;
}

/* Only a cell that would be too low is raised, which keeps the keys that share it apart. */
static void add_use(struct admission *admission, const struct claim *claim)
{
    float use = use_of(admission, claim) + admission->use_weight;
    for (unsigned row = 0; row < 2; row++)
        if (*use_cell(admission, claim, row) < use)
            *use_cell(admission, claim, row) = use;
}

static void decay_use(struct admission *admission, uint64_t now_ns)
{
    if (now_ns < admission->use_weighed_ns + 20 * MS_NS)
        return;
    admission->use_weighed_ns = now_ns;
    double decays = (double)(now_ns - admission->use_epoch_ns) / USE_DECAY_NS;
    if (decays > 20) {
        float factor = decays > 40 ? 0 : (float)exp(-decays);
        for (unsigned i = 0; i < 2 * USE_CELLS; i++) {
            float *cell = &admission->use[i / USE_CELLS][i % USE_CELLS];
            *cell = *cell * factor > 1e-3F ? *cell * factor : 0;
        }
        admission->use_epoch_ns = now_ns;
        decays = 0;
    }
    admission->use_weight = (float)exp(decays);
}

/* A float's bits are its logarithm to within a tenth, at a fraction of the cost. */
static float rough_log2(float value)
{
    int32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return (float)bits / (1 << 23);
}

/* Otherwise the queue is taken for a burst, which it can work off in order. */
static bool is_standing(const struct admission *admission)
{
    const struct controller *controller = &admission->controller;
    return admission->shed_ns &&
           controller->now_ns - admission->shed_ns < 10 * admission_default_wait_ns(admission);
}

static float age_weight_of(const struct admission *admission)
{
    const struct controller *controller = &admission->controller;
    double latency_ns =
        fmax(controller->latency_ns, (double)admission_default_wait_ns(admission) / 8);
    return (float)((is_standing(admission) ? 1.5 : -0.25) / latency_ns);
}

/* The lowest is served first, and the highest shed first. One unit is twice the use. */
static float rank_of(struct admission *admission, const struct claim *claim, float age_weight)
{
    float age = age_weight * (float)(int64_t)(admission->controller.now_ns - claim->since_ns);
    return rough_log2(use_of(admission, claim) + 2 * admission->use_weight) +
           (age < 64 ? age : 64) - 256.0F * (float)claim->priority;
}

/* ---- The queue ------------------------------------------------------------------------------ */

static struct claim *waiter_at(struct admission *admission, unsigned place)
{
    return &admission->waiters[admission->waiting[place] % WAITERS_MAX];
}

/* The place of the first to serve or, with a `sign` of -1, of the first to shed. */
static unsigned find_first(struct admission *admission, float sign)
{
    float age_weight = age_weight_of(admission), least = INFINITY;
    unsigned first = 0;
    for (unsigned place = 0; place < admission->waiting_count; place++) {
        float rank = sign * rank_of(admission, waiter_at(admission, place), age_weight);
        first = rank < least ? place : first;
        least = rank < least ? rank : least;
    }
    return first;
}

static void admit(struct admission *admission, struct claim *claim)
{
    take_slot(admission, claim);
    add_use(admission, claim);
}

static void shed(struct admission *admission, struct claim *claim)
{
    claim->state = CLAIM_SHED;
    admission->shed_ns = admission->controller.now_ns;
    admission->shed[claim->priority % PRIORITIES]++;
}

/* A waiter stays its worker's until that has polled it. */
static void decide(struct admission *admission, unsigned place, bool admits)
{
    struct claim *waiter = waiter_at(admission, place);
    admission->waiting[place] = admission->waiting[--admission->waiting_count];
    (admits ? admit : shed)(admission, waiter);
    admission->workers[waiter->worker % WORKERS_MAX].decided++;
    admission->has_news = true;
}

static void fill_free_slots(struct admission *admission)
{
    while (admission->waiting_count && has_free_slot(admission)) {
        unsigned place = find_first(admission, 1);
        decide(admission, place,
               waiter_at(admission, place)->deadline_ns > admission->controller.now_ns);
    }
}

uint64_t admission_default_wait_ns(const struct admission *admission)
{
    double latency_ns = admission->controller.latency_ns;
    return latency_ns ? min_u64(max_u64((uint64_t)(4 * latency_ns), 100 * MS_NS), 10000 * MS_NS)
                      : 1000 * MS_NS;
}

/* The queue is no longer than the backend can serve within the wait, so that the others hear soon.
 */
static bool has_room_for(const struct admission *admission, uint64_t wait_ns)
{
    const struct controller *controller = &admission->controller;
    double cap = controller->is_limiting ? controller->cap : controller->max;
    return admission->waiting_count < QUEUE_MIN ||
           (admission->waiting_count < WAITERS_MAX * 7 / 8 &&
            admission->waiting_count * controller->latency_ns < cap * (double)wait_ns);
}

/* When the limiting starts, no slot is free until the backend has worked off what it already has.
 */
static uint64_t backlog_ns(const struct admission *admission, uint64_t wait_ns)
{
    const struct controller *controller = &admission->controller;
    double caps = controller->is_limiting ? counted_in_flight(admission) / controller->cap - 1 : 0;
    return caps > 0 ? min_u64((uint64_t)(caps * controller->latency_ns * 1.25), wait_ns) : 0;
}

static void enqueue(struct admission *admission, struct claim *claim)
{
    uint64_t now_ns = admission->controller.now_ns;
    uint64_t wait_ns =
        claim->wait_ns ? claim->wait_ns
                       : admission_default_wait_ns(admission) * (is_standing(admission) ? 1 : 2);
    claim->since_ns = now_ns;
    claim->deadline_ns =
        add_capped(now_ns, claim->wait_ns ? wait_ns : wait_ns + backlog_ns(admission, wait_ns));
    bool has_waiter = admission->free_count || admission->waiter_count < WAITERS_MAX;
    if (has_waiter && !has_room_for(admission, wait_ns)) {
        unsigned place = find_first(admission, -1);
        float age_weight = age_weight_of(admission);
        has_waiter = rank_of(admission, claim, age_weight) <
                     rank_of(admission, waiter_at(admission, place), age_weight);
        if (has_waiter)
            decide(admission, place, false);
    }
    if (!has_waiter) {
        shed(admission, claim);
        return;
    }
    claim->state = CLAIM_QUEUED;
    claim->waiter = admission->free_count ? admission->free[--admission->free_count]
                                          : admission->waiter_count++;
    admission->waiters[claim->waiter] = *claim;
    admission->waiting[admission->waiting_count++] = claim->waiter;
}

/* Copies the waiter's state to its claim, and frees it. It may still be queued. */
static void collect(struct admission *admission, struct claim *claim)
{
    struct claim *waiter = &admission->waiters[claim->waiter];
    if (waiter->state != CLAIM_QUEUED)
        admission->workers[claim->worker].decided--;
    for (unsigned place = 0; waiter->state == CLAIM_QUEUED && place < admission->waiting_count;
         place++)
        if (admission->waiting[place] == claim->waiter)
            admission->waiting[place] = admission->waiting[--admission->waiting_count];
    *claim = *waiter;
    waiter->state = CLAIM_NONE;
    admission->free[admission->free_count++] = claim->waiter;
}

/* Shedding is quick, so a second of nothing else would have emptied any queue. A wait that remains
 * is the difference between two clocks. */
static uint64_t waited_without_lag_ns(struct admission *admission, const struct claim *claim)
{
    bool is_lag = admission->too_late_since_ns &&
                  admission->controller.now_ns - admission->too_late_since_ns > LAG_AFTER_NS;
    if (is_lag || claim->waited_ns < admission->proxy_lag_ns)
        admission->proxy_lag_ns = claim->waited_ns;
    return claim->waited_ns - admission->proxy_lag_ns;
}

/* For a queue that lies before us, in a proxy or the kernel. By default a burst may be worked off.
 */
static bool comes_too_late(struct admission *admission, const struct claim *claim)
{
    uint64_t now_ns = admission->controller.now_ns;
    uint64_t wait_ns = claim->wait_ns ? claim->wait_ns : admission_default_wait_ns(admission);
    uint64_t waited_ns = waited_without_lag_ns(admission, claim);
    if (waited_ns < wait_ns / 4)
        admission->late_since_ns = 0;
    else if (!admission->late_since_ns)
        admission->late_since_ns = now_ns;
    bool is_burst = !claim->wait_ns && !is_standing(admission) &&
                    now_ns - admission->late_since_ns < 5 * wait_ns;
    /* With less time for the others, the queue is never long enough to cost a high priority its
     * turn. */
    bool is_too_late = !is_burst && waited_ns > (claim->priority == PRIORITY_HIGH  ? 4 * wait_ns
                                                 : claim->priority == PRIORITY_LOW ? wait_ns / 2
                                                                                   : wait_ns);
    if (!is_too_late)
        admission->too_late_since_ns = 0;
    else if (!admission->too_late_since_ns)
        admission->too_late_since_ns = now_ns;
    return is_too_late;
}

/* ---- In shadow ------------------------------------------------------------------------------ */

/* The backend has all the requests, so its slots say little. But an enforced cap would admit what
 * the backend gets done, and a burst of one cap. The last half of that is for those who would go
 * first. */
static bool would_admit(struct admission *admission, const struct claim *claim)
{
    const struct controller *controller = &admission->controller;
    if (controller->min == controller->max)
        return has_free_slot(admission);
    if (has_free_slot(admission))
        admission->shadow_slots = controller->cap;
    double fair_use = controller->throughput_per_ns * USE_DECAY_NS / 16 * admission->use_weight;
    bool goes_first = claim->priority == PRIORITY_HIGH ||
                      (claim->priority == PRIORITY_NORMAL && use_of(admission, claim) < fair_use);
    if (!has_free_slot(admission) &&
        admission->shadow_slots < (goes_first ? 1 : controller->cap / 2 + 1))
        return false;
    admission->shadow_slots--;
    return true;
}

static bool enter_in_shadow(struct admission *admission, struct claim *claim)
{
    bool is_admitted =
        claim->waited_ns ? !comes_too_late(admission, claim) : would_admit(admission, claim);
    if (is_admitted) {
        admit(admission, claim);
    } else {
        shed(admission, claim);
        /* A fixed cap can tell exactly, if those that it would shed take no slot. */
        if (admission->controller.min < admission->controller.max)
            take_slot(admission, claim);
    }
    return is_admitted;
}

/* ---- The calls ------------------------------------------------------------------------------ */

void admission_advance(struct admission *admission, uint64_t now_ns)
{
    struct controller *controller = &admission->controller;
    controller_advance(controller, now_ns, total_of(&admission->recent));
    now_ns = controller->now_ns;
    while (now_ns >= admission->recent.ends_ns) {
        /* Until a request has ended, nothing says how long is long. */
        double length_ns = controller->log_latency
                               ? fmax(20 * exp(controller->log_latency), 2000 * MS_NS)
                               : 10000 * MS_NS;
        next_generation(&admission->recent, now_ns, (uint64_t)length_ns);
        for (unsigned i = 0; i < admission->worker_count; i++)
            admission->workers[i].recent[admission->recent.generation % 2] = 0;
    }
    while (next_generation(&admission->uploading, now_ns, UPLOAD_GENERATION_NS))
        continue;
    decay_use(admission, now_ns);
    fill_free_slots(admission);
}

bool admission_enter(struct admission *admission, struct claim *claim, uint64_t now_ns)
{
    admission_advance(admission, now_ns);
    bool is_full = !has_free_slot(admission);
    controller_note_arrival(&admission->controller, claim->route, is_full);
    if (admission->controller.is_shadow)
        return enter_in_shadow(admission, claim);
    if ((claim->waited_ns && comes_too_late(admission, claim)) ||
        (claim->cannot_queue && admission->in_flight >= admission->controller.max))
        shed(admission, claim);
    else
        (is_full && !claim->cannot_queue ? enqueue : admit)(admission, claim);
    return true;
}

void admission_poll(struct admission *admission, struct claim *claim, uint64_t now_ns)
{
    admission_advance(admission, now_ns);
    if (admission->waiters[claim->waiter].state == CLAIM_QUEUED && now_ns < claim->deadline_ns)
        return;
    collect(admission, claim);
    if (claim->state == CLAIM_QUEUED)
        shed(admission, claim);
}

void admission_set_uploading(struct admission *admission, struct claim *claim, bool is_uploading,
                             uint64_t now_ns)
{
    if (claim->state != (is_uploading ? CLAIM_ADMITTED : CLAIM_UPLOADING))
        return;
    admission_advance(admission, now_ns);
    free_slot(admission, claim);
    now_ns = admission->controller.now_ns;
    if (!is_uploading) {
        uint64_t worked_ns = claim->upload_start_ns - claim->since_ns;
        claim->upload_ns += now_ns - claim->upload_start_ns;
        take_slot(admission, claim);
        claim->since_ns -= worked_ns;
        return;
    }
    bool is_slow = claim->upload_ns >= UPLOAD_GENERATION_NS;
    claim->state = CLAIM_UPLOADING;
    claim->upload_start_ns = now_ns;
    claim->generation = admission->uploading.generation - (is_slow ? 2 : 0);
    admission->uploading.counts[claim->generation % 2] += !is_slow;
    fill_free_slots(admission);
}

void admission_leave(struct admission *admission, struct claim *claim, enum ending_kind ending,
                     uint64_t now_ns)
{
    struct controller *controller = &admission->controller;
    admission_advance(admission, now_ns);
    if (claim->state == CLAIM_QUEUED) {
        collect(admission, claim);
        ending = ENDED_UNSENT;
    }
    free_slot(admission, claim);
    if (claim->state == CLAIM_ADMITTED) {
        struct sample sample = {sub_floored(controller->now_ns, claim->since_ns), claim->in_flight,
                                claim->route, claim->is_low_phase, ending};
        controller_note_ending(controller, &sample, total_of(&admission->recent));
        admission->shadow_slots = fmin(admission->shadow_slots + 1, controller->cap + 1);
    }
    claim->state = CLAIM_NONE;
    fill_free_slots(admission);
}

void admission_recount(struct admission *admission)
{
    admission->in_flight = admission->recent.counts[0] = admission->recent.counts[1] = 0;
    for (struct worker_slots *each = admission->workers;
         each < admission->workers + admission->worker_count; each++) {
        admission->in_flight += each->in_flight;
        admission->recent.counts[0] += each->recent[0];
        admission->recent.counts[1] += each->recent[1];
        each->decided = 0;
    }
    admission->waiting_count = admission->free_count = 0;
    for (uint16_t i = 0; i < admission->waiter_count; i++) {
        struct claim *waiter = &admission->waiters[i];
        if (waiter->state == CLAIM_NONE)
            admission->free[admission->free_count++] = i;
        else if (waiter->state == CLAIM_QUEUED)
            admission->waiting[admission->waiting_count++] = i;
        else
            admission->workers[waiter->worker % WORKERS_MAX].decided++;
    }
    admission->has_news = true;
}

void admission_drop_worker(struct admission *admission, uint16_t worker, uint64_t now_ns)
{
    admission->workers[worker] = (struct worker_slots){0};
    for (uint16_t i = 0; i < admission->waiter_count; i++)
        if (admission->waiters[i].worker == worker)
            admission->waiters[i].state = CLAIM_NONE;
    admission_recount(admission);
    admission_advance(admission, now_ns);
}
