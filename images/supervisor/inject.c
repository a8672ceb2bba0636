/* Having a stopped thread change the protection of its memory, or run one instruction, while the supervisor waits. */
#include "supervisor.h"

#include <stddef.h>
#include <sys/ptrace.h>
#include <sys/wait.h>

#define MPROTECT_32 125
#define CALL_BYTES 2 /* of both `syscall` and `int $0x80` */
#define LOOK_NS 20000000
#define SIGNAL_BIT(signal) (1ul << ((signal) - 1))
/* If one of these were blocked when an instruction raises it, the kernel would remove the program's handler. */
#define RAISED (SIGNAL_BIT(SIGTRAP) | SIGNAL_BIT(SIGSEGV) | SIGNAL_BIT(SIGBUS) | SIGNAL_BIT(SIGILL) | \
                SIGNAL_BIT(SIGFPE) | SIGNAL_BIT(SIGSYS))
#define DEBUG_REGISTER(n) (offsetof(struct user, u_debugreg) + 8 * (n))

/* Of the one thread that is borrowed. */
static uint64_t own_mask, postponed_signals;
static bool has_missed_a_stop;

/* Until it is given back, the thread runs none of its signal handlers. */
void borrow(const struct thread *thread) {
    uint64_t mask = ~RAISED;
    postponed_signals = has_missed_a_stop = 0;
    ptrace(PTRACE_GETSIGMASK, thread->id, sizeof own_mask, &own_mask);
    ptrace(PTRACE_SETSIGMASK, thread->id, sizeof mask, &mask);
}

void give_back(const struct thread *thread) {
    ptrace(PTRACE_SETSIGMASK, thread->id, sizeof own_mask, &own_mask);
    for (int signal = 1; signal < 32; signal++)
        if (postponed_signals & SIGNAL_BIT(signal))
            syscall(SYS_tkill, thread->id, signal);
    if (has_missed_a_stop)
        ptrace(PTRACE_INTERRUPT, thread->id, 0, 0); /* it then reports the stop again */
}

/* Returns the stop's code, or 0 if the thread has died. Its death is left for the main loop to see. */
static int await_stop(pid_t id) {
    sigset_t child;
    sigemptyset(&child);
    sigaddset(&child, SIGCHLD);
    for (;;) {
        /* `waitid` alone could wait for ever: a dead first thread is not reported until the others are reaped. */
        bool is_quiet = sigtimedwait(&child, NULL, &(struct timespec){0, LOOK_NS}) < 0;
        siginfo_t stop = {0};
        if (waitid(P_PID, id, &stop, WSTOPPED | WNOHANG | __WALL))
            return 0;
        if (stop.si_pid)
            return stop.si_status;
        const char *after_name = is_quiet ? strrchr(read_proc(id, "stat"), ')') : ") R";
        if (!after_name || after_name[2] == 'Z' || after_name[2] == 'X')
            return 0;
    }
}

/* Until an instruction raises a signal. Returns false if the thread has died. */
static bool run(pid_t id, int request, siginfo_t *raised) {
    for (int code; !ptrace(request, id, 0, 0) && (code = await_stop(id));) {
        if (code >> 8)
            has_missed_a_stop |= code >> 8 == PTRACE_EVENT_STOP && (code & 0xff) != SIGTRAP;
        else if (ptrace(PTRACE_GETSIGINFO, id, 0, raised))
            return false;
        else if (raised->si_code > 0 && RAISED & SIGNAL_BIT(code))
            return true;
        else
            postponed_signals |= SIGNAL_BIT(code); /* a process has sent it */
    }
    return false;
}

/* The address of an instruction that makes a system call, or 0. Each process has one in its vdso. */
static uint64_t find_call_instruction(pid_t id, bool is_32_bit) {
    static char code[16 << 10];
    const char *maps = read_proc(id, "maps"), *line = strstr(maps, " [vdso]\n");
    while (line && line > maps && line[-1] != '\n')
        line--;
    uint64_t start = line ? strtoull(line, NULL, 16) : 0;
    long length = read_memory(id, start, code, sizeof code);
    const char *found = length > 0 ? memmem(code, length, is_32_bit ? "\xcd\x80" : "\x0f\x05", CALL_BYTES) : NULL;
    return found ? start + (found - code) : 0;
}

/* It changes the thread's registers. `own` has those that the caller will put back. Returns whether it worked. */
bool inject_mprotect(struct thread *thread, const struct user_regs_struct *own, uint64_t start, uint64_t end, int to) {
    struct user_regs_struct r = *own;
    bool is_32_bit = r.cs != CODE_SEGMENT_64;
    if (!thread->stepping.call_instruction)
        thread->stepping.call_instruction = find_call_instruction(thread->id, is_32_bit);
    if (!(r.rip = thread->stepping.call_instruction))
        return false;
    r.orig_rax = -1; /* so that a call at which it has stopped is neither made nor restarted */
    r.rdx = to;
    if (is_32_bit)
        r.rax = MPROTECT_32, r.rbx = start, r.rcx = end - start, r.rbp = INJECTED;
    else
        r.rax = SYS_mprotect, r.rdi = start, r.rsi = end - start, r.r9 = INJECTED;
    ptrace(PTRACE_SETREGS, thread->id, 0, &r);
    siginfo_t raised;
    while (r.rip == thread->stepping.call_instruction) /* to leave a call counts as a step too */
        if (!run(thread->id, PTRACE_SINGLESTEP, &raised) || raised.si_signo != SIGTRAP ||
            ptrace(PTRACE_GETREGS, thread->id, 0, &r))
            return false;
    return r.rax == 0;
}

/* The length of the instruction if it is a `rep movs` or a `rep stos`, or else 0. */
int repeated_store_bytes(const struct thread *thread, const struct user_regs_struct *r) {
    uint8_t code[8] = {0};
    bool repeats = false;
    read_memory(thread->id, r->rip, code, sizeof code);
    for (size_t n = 0; n < sizeof code; n++) {
        bool is_rex = r->cs == CODE_SEGMENT_64 && code[n] >> 4 == 4;
        if (memchr("\xa4\xa5\xaa\xab", code[n], 4))
            return repeats ? n + 1 : 0;
        if (!is_rex && !memchr("\xf2\xf3\x66\x67\x26\x2e\x36\x3e\x64\x65", code[n], 10))
            break;
        repeats |= code[n] == 0xf2 || code[n] == 0xf3;
    }
    return 0;
}

/* Runs one instruction, from the registers `r`, and updates them. A single step would end after each byte of a
 * repeated one, so that runs up to a breakpoint. Returns false if the thread has died. */
bool run_instruction(const struct thread *thread, struct user_regs_struct *r, siginfo_t *raised) {
    pid_t id = thread->id;
    int length = repeated_store_bytes(thread, r);
    bool breaks = length && !ptrace(PTRACE_POKEUSER, id, DEBUG_REGISTER(0), r->rip + length) &&
                  !ptrace(PTRACE_POKEUSER, id, DEBUG_REGISTER(7), 1);
    bool lives = !ptrace(PTRACE_SETREGS, id, 0, r) && run(id, breaks ? PTRACE_CONT : PTRACE_SINGLESTEP, raised);
    if (breaks)
        ptrace(PTRACE_POKEUSER, id, DEBUG_REGISTER(7), 0);
    return lives && !ptrace(PTRACE_GETREGS, id, 0, r);
}

/* Puts back the registers. With `restarts`, they are from a stop before a call, which the thread then makes again. */
void restore_registers(const struct thread *thread, struct user_regs_struct r, bool restarts) {
    if (restarts)
        r.rip -= CALL_BYTES, r.rax = r.orig_rax, r.orig_rax = -1;
    ptrace(PTRACE_SETREGS, thread->id, 0, &r);
}
