/* The workload's threads, and whether any of them could get further while one waits for a sync. */
#include "supervisor.h"

struct thread *threads;

struct thread *thread_of(pid_t id) {
    struct thread *thread = threads;
    while (thread && thread->id != id)
        thread = thread->next;
    if (!thread) {
        if (!(thread = calloc(1, sizeof *thread)))
            lose_call("following a new thread");
        thread->id = id;
        thread->next = threads;
        threads = thread;
    }
    return thread;
}

void forget_thread(pid_t id) {
    for (struct thread **link = &threads, *thread; (thread = *link); link = &thread->next) {
        if (thread->id == id) {
            *link = thread->next;
            free(thread->code);
            free(thread);
            return;
        }
    }
}

/* What a thread that sleeps in this system call is waiting for. */
static enum activity waiting_in(long number, const uint64_t arguments[6]) {
    switch (number) {
    case SYS_wait4:
    case SYS_waitid:
        return AWAITS_CHILD;
    case SYS_nanosleep:
    case SYS_clock_nanosleep:
    case SYS_restart_syscall:
        return SLEEPING;
    case SYS_poll:
        return (int)arguments[2] < 0 ? BLOCKED : SLEEPING;
    case SYS_epoll_wait:
    case SYS_epoll_pwait:
        return (int)arguments[3] < 0 ? BLOCKED : SLEEPING;
    case SYS_ppoll:
    case SYS_rt_sigtimedwait:
        return arguments[2] ? SLEEPING : BLOCKED;
    case SYS_futex:
    case SYS_semtimedop:
        return arguments[3] ? SLEEPING : BLOCKED;
    case SYS_select:
    case SYS_pselect6:
        return arguments[4] ? SLEEPING : BLOCKED;
    case SYS_read:
    case SYS_recvfrom:
    case SYS_recvmsg:
    case SYS_accept:
    case SYS_accept4:
    case SYS_flock:
    case SYS_fcntl:
        return BLOCKED;
    default: /* such as `pause`, which a timer's signal may end */
        return SLEEPING;
    }
}

static enum activity activity_of(const struct thread *thread) {
    if (thread->hold.waiting)
        return thread->hold.waiting == FOR_ITS_TURN ? BUSY : BLOCKED;
    const char *after_name = strrchr(read_proc(thread->id, "stat"), ')');
    char state = after_name ? after_name[2] : 'X';
    if (state == 'Z' || state == 'X')
        return AWAITS_CHILD; /* like one that does, it has no say in what happens next */
    if (state != 'S')
        return BUSY;
    char *text = read_proc(thread->id, "syscall"), *at;
    long number = strtol(text, &at, 10);
    if (at == text)
        return BUSY; /* it has just woken */
    uint64_t arguments[6];
    for (int n = 0; n < 6; n++)
        arguments[n] = strtoull(at, &at, 16);
    return waiting_in(number, arguments);
}

/* The most active of all other threads. */
enum activity others_activity(const struct thread *thread) {
    enum activity most = AWAITS_CHILD;
    for (const struct thread *other = threads; other && most != BUSY; other = other->next) {
        enum activity own = other == thread ? AWAITS_CHILD : activity_of(other);
        most = own > most ? own : most;
    }
    return most;
}
