/* Which calls are held, and when a hold ends.
 *
 * Only what the other threads do can end one. Time counts only while all of them are idle, so a slow host does not
 * shorten a hold.
 */
#include "supervisor.h"

#define LOOK_MS 2
#define LATER_LOOK_MS 5 /* a look takes time from the threads that it waits for */
#define QUICK_LOOKS 10
#define MAX_MS_FOR_A_LOOK 25 /* in a longer gap, the others may have worked unseen */
#define IDLE_LOOKS 3
#define BUSY_LOOKS 4000
#define BUSY_LOOKS_AFTER_GIVING_UP 10
#define BUSY_LOOKS_BEFORE_SAMPLING 20
#define CALLS_IN_A_REPEAT 32
#define FIRST_TIMES 4
#define MAX_EXPIRIES 500 /* in one hold, of short timeouts; and as many of long ones */
#define SITE_SLOTS 16384
#define FILE_SLOTS 65521

/* The idle time of a hold is `generous_ms` until the holds of its kind have used `shared_ms` together. */
struct allowance {
    int generous_ms, shared_ms, later_ms;
};
static struct allowance first_holds = {1000, 5000, 300}, repeats = {250, 3000, 250};
#define LEAST_IDLE_MS 4

struct site {
    uint64_t key;
    unsigned times; /* that it was reached while another thread could run, since it last counted as new */
    int most_threads, times_new;
};

static uint64_t last_call;
static int64_t last_look_ms;
static int looks, expiries[BUSY]; /* since the last hold began */
static bool has_given_up;

bool changes(const struct call *call) {
    return call->effect == METADATA || call->effect == CONTENTS;
}

bool is_held(const struct thread *thread) {
    return thread->hold.waiting > FOR_ITS_TURN;
}

uint64_t next_place(void) {
    static uint64_t last;
    return ++last;
}

static struct thread *any_held(void) {
    struct thread *thread = threads;
    while (thread && !is_held(thread))
        thread = thread->next;
    return thread;
}

/* The thread's call has been recorded. */
void note_call(struct thread *thread) {
    last_call = thread->call.id;
    for (struct thread *other = options.holds ? threads : NULL; other; other = other->next) {
        other->hold.calls++;
        other->hold.busy_looks = other->hold.idle_looks = 0;
    }
}

static struct site *site_at(uint64_t key) {
    static struct site sites[SITE_SLOTS];
    struct site *site = &sites[key % SITE_SLOTS];
    if (site->key != key)
        *site = (struct site){.key = key};
    return site;
}

/* How often the site was reached before. With more threads than ever it counts as new, since new races may be there. */
static unsigned count_visit(struct site *site) {
    int alive = 0;
    for (const struct thread *thread = threads; thread; thread = thread->next)
        alive++;
    if (alive > site->most_threads && site->times_new < FIRST_TIMES) {
        site->most_threads = alive;
        site->times_new++;
        site->times = 0;
    }
    return site->times++;
}

static bool is_listed(uint64_t site) {
    char text[32];
    snprintf(text, sizeof text, ",%lu,", site);
    return strstr(options.sites, text);
}

static int idle_ms_for(unsigned earlier_visits) {
    const struct allowance *allowance = earlier_visits ? &repeats : &first_holds;
    if (allowance->shared_ms > 0)
        return allowance->generous_ms;
    return earlier_visits < 3 ? allowance->later_ms >> 2 * earlier_visits : LEAST_IDLE_MS;
}

static void put_hold(const struct thread *thread, enum waiting where) {
    put("{\"event\":\"hold\",\"thread\":%d,\"site\":%lu,\"name\":\"%s\",\"before\":\"%s\",\"last_call\":%lu",
        thread->id, thread->call.origin.site, name_of(&thread->call),
        where == BEFORE_CHANGE ? "change" : where == AFTER_SYNC ? "return" : "sync", last_call);
    if (options.holds == HOLDS_PATIENTLY)
        put(",\"is_patient\":true");
}

static bool is_of_the_kind_to_hold(enum waiting where) {
    if (options.holds == HOLDS_SYNCS)
        return where != BEFORE_CHANGE;
    if (options.holds == HOLDS_PATIENTLY)
        return (where == BEFORE_SYNC || where == BEFORE_ADDED_SYNC) && !any_held();
    return options.holds == HOLDS_CHANGES && where == BEFORE_CHANGE && !any_held();
}

/* It notes the call, so ask for each sync. */
static bool is_its_files_first_sync(const struct call *call) {
    static struct first_sync { ino_t inode; uint64_t call; } firsts[FILE_SLOTS];
    ino_t inode = call->file[0].status.st_ino;
    struct first_sync *first = &firsts[inode % FILE_SLOTS];
    if (!first->inode)
        *first = (struct first_sync){inode, call->id};
    return first->call == call->id; /* so a file whose slot is taken is held */
}

/* As when a server starts, and syncs each of its files once. A thread that keeps syncing a log can race its first write. */
static bool first_syncs_an_unchanged_file(const struct call *call) {
    bool names_a_file = call->files == 1 && call->file[0].on_disk && !syncs_all(call) && !changes(call);
    return call->syncs && names_a_file && is_from_before_the_start(call->file[0].status.st_ctim) &&
           is_its_files_first_sync(call);
}

/* testbed/capture/run_line.py fills this file for the steps that are not crashed. */
static bool are_holds_off(void) {
    struct stat status;
    return !stat("/run/no-holds.lock", &status) && status.st_size;
}

/* Returns whether the thread is to stay stopped, until `next_to_release` names it. */
bool begin_hold(struct thread *thread, enum waiting where) {
    struct hold *hold = &thread->hold;
    bool is_patient = options.holds == HOLDS_PATIENTLY;
    if (ending || !is_of_the_kind_to_hold(where) || are_holds_off())
        return false;
    if (!thread->call.id) /* it is recorded when it runs */
        find_origin(thread);
    uint64_t own_site = thread->call.origin.site;
    struct site *site = site_at(mixed(own_site, where));
    if (is_patient ? site->times || !is_listed(own_site) : is_listed(own_site))
        return false;
    if (first_syncs_an_unchanged_file(&thread->call) && site->times >= FIRST_TIMES)
        return false;
    if (!any_held() && is_alone(thread))
        return false;
    unsigned visits = is_patient ? 0 : count_visit(site);
    if (where == BEFORE_CHANGE && visits >= FIRST_TIMES && visits & (visits - 1))
        return false;
    hold->waiting = where;
    hold->place = next_place();
    hold->allowance = is_patient ? NULL : visits ? &repeats : &first_holds;
    hold->idle_ms_left = is_patient ? PATIENT_MS : idle_ms_for(visits) / (where == AFTER_SYNC ? 4 : 1);
    hold->most_calls = visits ? CALLS_IN_A_REPEAT : options.most_calls;
    hold->calls = hold->busy_looks = hold->idle_looks = hold->saw_sleepers = 0;
    looks = expiries[SLEEPING] = expiries[DORMANT] = 0;
    last_look_ms = now_ms();
    for (struct thread *other = threads; other; other = other->next)
        other->hold.skipped_ms = other->hold.repeats = other->hold.idle_looks = 0;
    put_hold(thread, where);
    put("}\n");
    send_record(false);
    return true;
}

/* The caller then lets the thread go on. */
void end_hold(struct thread *thread, const char *why) {
    struct hold *hold = &thread->hold;
    if (options.holds == HOLDS_PATIENTLY && hold->saw_sleepers)
        site_at(mixed(thread->call.origin.site, hold->waiting))->times++;
    hold->was_held = true;
    for (struct thread *other = threads; other; other = other->next)
        other->hold.idle_looks = other->hold.busy_looks = 0;
    put_hold(thread, hold->waiting);
    put(",\"ended\":\"%s\",\"saw_sleepers\":%s}\n", why, hold->saw_sleepers ? "true" : "false");
    hold->last_held = hold->waiting;
    hold->waiting = RUNS;
    send_record(false);
}

static bool expire_one(enum activity among) {
    return !options.notifies && expiries[among] < MAX_EXPIRIES && expire_next_timeout(among) && ++expiries[among];
}

/* A long timeout comes last. It is often a watchdog's, which would end the program before a short one had its effect. */
static bool waits_for_sleepers(struct hold *hold, enum activity others, int idle_ms) {
    bool is_patient = options.holds == HOLDS_PATIENTLY;
    if (others != SLEEPING || hold->idle_ms_left <= 0)
        return is_patient && expire_one(DORMANT);
    hold->idle_ms_left -= idle_ms;
    if (is_patient)
        expire_one(SLEEPING);
    else
        hold->allowance->shared_ms -= idle_ms;
    return true;
}

/* After one more look. NULL if the hold goes on. */
static const char *why_it_ends(struct hold *hold, enum activity others, int idle_ms) {
    if (others == BUSY) {
        hold->idle_looks = 0;
        if (++hold->busy_looks < (has_given_up ? BUSY_LOOKS_AFTER_GIVING_UP : BUSY_LOOKS))
            return hold->calls >= hold->most_calls ? "calls" : NULL;
        has_given_up = true;
        return "gave-up";
    }
    hold->calls = hold->busy_looks = 0;
    hold->saw_sleepers |= others >= DORMANT;
    if (waits_for_sleepers(hold, others, idle_ms)) {
        hold->idle_looks = 0;
        return NULL;
    }
    if (others == AWAITS_CHILD)
        return "blocked";
    return ++hold->idle_looks < IDLE_LOOKS ? NULL : others == SLEEPING ? "idle" : "blocked";
}

/* Looks at the threads if that is due. Returns one whose hold has ended, or NULL. */
struct thread *next_to_release(void) {
    static bool was_idle;
    struct thread *first = any_held();
    const char *first_why = ending ? "exit" : NULL;
    if (first && !ending && !ms_until_next_look()) {
        enum activity others = look_at_others(NULL);
        int64_t gap_ms = now_ms() - last_look_ms;
        int idle_ms = !was_idle || !looks ? 0 : gap_ms < MAX_MS_FOR_A_LOOK ? gap_ms : MAX_MS_FOR_A_LOOK;
        bool is_about_to_end = false, has_long_been_busy = false;
        looks++;
        was_idle = others != BUSY;
        for (struct thread *thread = threads; thread; thread = thread->next) {
            if (!is_held(thread))
                continue;
            const char *why = why_it_ends(&thread->hold, others, idle_ms);
            if (why && (!first_why || thread->hold.place < first->hold.place))
                first = thread, first_why = why;
            is_about_to_end |= thread->hold.idle_looks > 0;
            has_long_been_busy |= thread->hold.busy_looks >= BUSY_LOOKS_BEFORE_SAMPLING;
        }
        if (is_about_to_end && !first_why)
            pause_for_host(); /* a thread may be blocked only until the host answers its mark */
        if (!options.notifies)
            sample_busy_threads(has_long_been_busy);
        last_look_ms = now_ms();
    }
    if (!first || !first_why)
        return NULL;
    end_hold(first, first_why);
    return first;
}

/* -1 if no thread is held. */
int ms_until_next_look(void) {
    int64_t left_ms = last_look_ms + (looks < QUICK_LOOKS ? LOOK_MS : LATER_LOOK_MS) - now_ms();
    return !any_held() ? -1 : left_ms > 0 ? left_ms : 0;
}
