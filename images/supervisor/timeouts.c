/* The timeout with which a thread sleeps: how long it is, and how to make it run out at once. */
#include "supervisor.h"

#include <sys/ptrace.h>
#include <sys/uio.h>
#include <time.h>

#define NUMBER_epoll_pwait2 441
#define NO_TIMEOUT (-1)
#define UNKNOWN (-2)
#define SEARCHED_DESCRIPTORS 32

enum { FUTEX_WAITS = 0, FUTEX_WAITS_UNTIL = 9, FUTEX_OPERATION = 127, FUTEX_USES_REAL_TIME = 256 };
enum { FIRST_RESTART_ERROR = 512, RESTARTS_WITH_ITS_OWN_CALL = 516 }; /* only a tracer sees these */

static int64_t length_ms(pid_t thread, uint64_t address, long parts_in_a_ms) {
    uint64_t time[2] = {0};
    if (!address)
        return NO_TIMEOUT;
    read_memory(thread, address, time, sizeof time);
    return (time[0] >> 40 ? 1ul << 40 : time[0]) * 1000 + time[1] / parts_in_a_ms;
}

static int64_t ms_until(pid_t thread, uint64_t address, clockid_t clock) {
    struct timespec now = {0};
    clock_gettime(clock, &now);
    int64_t left_ms = length_ms(thread, address, 1000000) - now.tv_sec * 1000 - now.tv_nsec / 1000000;
    return !address ? NO_TIMEOUT : left_ms > 0 ? left_ms : 0;
}

static int64_t timeout_ms(pid_t thread, long number, const uint64_t a[6]) {
    switch (number) {
    case SYS_nanosleep:
        return length_ms(thread, a[0], 1000000);
    case SYS_clock_nanosleep:
        return a[1] & TIMER_ABSTIME ? ms_until(thread, a[2], a[0]) : length_ms(thread, a[2], 1000000);
    case SYS_poll:
        return (int)a[2] < 0 ? NO_TIMEOUT : (int)a[2];
    case SYS_epoll_wait:
    case SYS_epoll_pwait:
        return (int)a[3] < 0 ? NO_TIMEOUT : (int)a[3];
    case SYS_ppoll:
    case SYS_rt_sigtimedwait:
        return length_ms(thread, a[2], 1000000);
    case SYS_futex:
        if ((a[1] & FUTEX_OPERATION) == FUTEX_WAITS_UNTIL)
            return ms_until(thread, a[3], a[1] & FUTEX_USES_REAL_TIME ? CLOCK_REALTIME : CLOCK_MONOTONIC);
        return (a[1] & FUTEX_OPERATION) == FUTEX_WAITS || !a[3] ? length_ms(thread, a[3], 1000000) : UNKNOWN;
    case NUMBER_epoll_pwait2:
    case SYS_semtimedop:
        return length_ms(thread, a[3], 1000000);
    case SYS_select:
    case SYS_pselect6:
        return length_ms(thread, a[4], number == SYS_select ? 1000 : 1000000);
    case SYS_read:
    case SYS_readv:
    case SYS_recvfrom:
    case SYS_recvmsg:
    case SYS_accept:
    case SYS_accept4:
    case SYS_flock:
    case SYS_fcntl:
        return NO_TIMEOUT;
    default: /* such as `pause`, which a timer's signal may end */
        return UNKNOWN;
    }
}

static bool is_a_timer(pid_t thread, int descriptor) {
    char link[64], target[32] = "";
    snprintf(link, sizeof link, "/proc/%d/fd/%d", thread, descriptor);
    return readlink(link, target, sizeof target - 1) > 0 && !strcmp(target, "anon_inode:[timerfd]");
}

/* A wait with no timeout may still be for a timer's descriptor. */
static bool may_await_timer(struct thread *thread, long number, int descriptor) {
    if (number == SYS_read)
        return is_a_timer(thread->id, descriptor);
    bool polls = number == SYS_poll || number == SYS_ppoll || number == SYS_select || number == SYS_pselect6 ||
                 number == SYS_epoll_wait || number == SYS_epoll_pwait || number == NUMBER_epoll_pwait2;
    /* To try them all at each look would be slow. */
    for (int n = 0; polls && n < SEARCHED_DESCRIPTORS / 2 && !thread->hold.has_timer; n++)
        thread->hold.has_timer = is_a_timer(thread->id, thread->hold.next_descriptor++ % SEARCHED_DESCRIPTORS);
    return polls && thread->hold.has_timer;
}

static long original_call(const struct thread *thread, long number) {
    return number == SYS_restart_syscall && thread->hold.restarted_call ? thread->hold.restarted_call : number;
}

/* What a thread that sleeps in this system call is waiting for. */
enum activity waiting_in(struct thread *thread, long number, const uint64_t arguments[6]) {
    if (number == SYS_wait4 || number == SYS_waitid)
        return AWAITS_CHILD;
    number = original_call(thread, number);
    int64_t ms = thread->hold.timeout_ms = timeout_ms(thread->id, number, arguments);
    if (ms == NO_TIMEOUT)
        return options.holds && may_await_timer(thread, number, arguments[0]) ? SLEEPING : BLOCKED;
    return ms > PATIENT_MS ? DORMANT : SLEEPING;
}

/* A signal has stopped the thread. If it slept, it goes on in `restart_syscall`, which does not say in what. */
void note_interrupted_call(struct thread *thread) {
    struct user_regs_struct r;
    if (!ptrace(PTRACE_GETREGS, thread->id, 0, &r) && (long)r.rax == -RESTARTS_WITH_ITS_OWN_CALL)
        thread->hold.restarted_call = original_call(thread, r.orig_rax);
}

/* Of the thread that would wake first, if each had slept through what was skipped. Returns false if there is none. */
bool expire_next_timeout(enum activity among) {
    struct thread *first = NULL;
    for (struct thread *thread = threads; thread; thread = thread->next) {
        const struct hold *own = &thread->hold;
        if (own->activity == among && own->timeout_ms >= 0 &&
            (!first || own->skipped_ms + own->timeout_ms < first->hold.skipped_ms + first->hold.timeout_ms))
            first = thread;
    }
    if (!first || ptrace(PTRACE_INTERRUPT, first->id, 0, 0))
        return false;
    first->hold.skipped_ms += first->hold.timeout_ms + 1;
    first->hold.interrupted = TO_EXPIRE;
    return true;
}

/* After a timeout, `select` leaves no descriptor in its sets, and no time. */
static void clear_select(pid_t thread, const uint64_t a[6]) {
    static char zeroes[1 << 17];
    size_t set_bytes = ((uint32_t)a[0] + 63ul) / 64 * 8;
    for (int n = 1; n <= 4; n++) {
        size_t bytes = n == 4 ? sizeof(struct timespec) : set_bytes < sizeof zeroes ? set_bytes : sizeof zeroes;
        if (a[n])
            process_vm_writev(thread, &(struct iovec){zeroes, bytes}, 1, &(struct iovec){(void *)a[n], bytes}, 1, 0);
    }
}

/* The thread has stopped. It may have woken by itself meanwhile, and is then left as it is. */
void finish_expiring(struct thread *thread) {
    struct user_regs_struct r;
    if (ptrace(PTRACE_GETREGS, thread->id, 0, &r) || r.cs != CODE_SEGMENT_64) /* 32-bit calls have other numbers */
        return;
    uint64_t arguments[] = {r.rdi, r.rsi, r.rdx, r.r10, r.r8, r.r9};
    long number = original_call(thread, r.orig_rax), error = -r.rax;
    bool was_interrupted = error == EINTR || (error >= FIRST_RESTART_ERROR && error <= RESTARTS_WITH_ITS_OWN_CALL);
    if (!was_interrupted || timeout_ms(thread->id, number, arguments) < 0)
        return;
    if (number == SYS_select || number == SYS_pselect6)
        clear_select(thread->id, arguments);
    r.rax = number == SYS_futex ? -ETIMEDOUT : number == SYS_rt_sigtimedwait || number == SYS_semtimedop ? -EAGAIN : 0;
    r.orig_rax = -1; /* or the kernel would start the call again */
    ptrace(PTRACE_SETREGS, thread->id, 0, &r);
}
