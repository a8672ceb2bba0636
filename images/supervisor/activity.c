/* Whether any thread could get further while one is held. */
#include "supervisor.h"

#include <signal.h>

#define CAUGHT_SIGNALS 34 /* a field of /proc/PID/stat */

static pid_t last_seen_alone; /* it stays so until a thread starts, ends or gets a signal */

/* /proc does not show an alarm. Shells and Go catch nearly every signal, which says nothing. */
static bool may_await_alarm(const char *after_name) {
    for (int field = 2; after_name && field < CAUGHT_SIGNALS; field++)
        after_name = strchr(after_name + 1, ' ');
    uint64_t caught = after_name ? strtoull(after_name, NULL, 10) : 0;
    return caught >> (SIGALRM - 1) & 1 && !(caught >> (SIGVTALRM - 1) & 1);
}

static enum activity activity_of(struct thread *thread) {
    if (thread->hold.waiting)
        return is_held(thread) ? AWAITS_CHILD : BUSY;
    const char *after_name = strrchr(read_proc(thread->id, "stat"), ')');
    char state = after_name ? after_name[2] : 'X';
    if (state == 'Z' || state == 'X')
        return AWAITS_CHILD; /* like one that does, it has no say in what happens next */
    if (state == 'T' || (state == 't' && (options.notifies || thread->hold.is_stopped)))
        return BLOCKED;
    if (state == 'R' || state == 't')
        return spins(thread) ? SLEEPING : BUSY;
    bool has_alarm = may_await_alarm(after_name);
    char *text = read_proc(thread->id, "syscall"), *at;
    long number = strtol(text, &at, 10);
    if (at == text)
        return BUSY; /* it has just woken */
    if (state != 'S') /* the parent of `vfork` waits for its child in this state, as for a disk */
        return number == SYS_vfork || number == SYS_clone || number == SYS_clone3 ? AWAITS_CHILD : BUSY;
    if (thread->hold.interrupted)
        return BUSY;
    uint64_t arguments[6];
    for (int n = 0; n < 6; n++)
        arguments[n] = strtoull(at, &at, 16);
    thread->hold.repeats = 0;
    enum activity activity = waiting_in(thread, number, arguments);
    return activity < SLEEPING && has_alarm ? SLEEPING : activity;
}

/* The most active of all threads but this one, and those that are held. */
enum activity look_at_others(const struct thread *thread) {
    enum activity most = AWAITS_CHILD;
    if (options.notifies)
        list_threads();
    for (struct thread *other = threads; other; other = other->next) {
        other->hold.timeout_ms = -1;
        other->hold.activity = other == thread || most == BUSY ? AWAITS_CHILD : activity_of(other);
        most = other->hold.activity > most ? other->hold.activity : most;
    }
    return most;
}

/* Whether each other thread only waits for a child process to exit. */
bool is_alone(const struct thread *thread) {
    if (options.notifies || last_seen_alone != thread->id)
        last_seen_alone = look_at_others(thread) == AWAITS_CHILD ? thread->id : 0;
    return last_seen_alone;
}

/* A thread has stopped or ended. */
void note_news_of(pid_t id, bool is_a_call) {
    if (id != last_seen_alone || !is_a_call)
        last_seen_alone = 0;
}
