/* Telling a thread that waits in a loop from one that works: its registers and its stack keep repeating. */
#include "supervisor.h"

#include <sys/ptrace.h>

#define STACK_WORDS 64
#define RED_ZONE_BYTES 128 /* a function may keep its variables this far below the stack pointer */
#define SEEN_SLOTS 4096
#define SPINNING_SCORE 16
#define COST_OF_NEWS 4

bool spins(const struct thread *thread) {
    return thread->hold.repeats >= SPINNING_SCORE;
}

/* Without `all`, only those that have spun before. `take_sample` follows when each has stopped. */
void sample_busy_threads(bool all) {
    for (struct thread *thread = threads; thread; thread = thread->next) {
        struct hold *own = &thread->hold;
        bool is_suspect = spins(thread) || (own->activity == BUSY && (all || own->has_spun));
        if (!is_suspect || own->waiting || own->interrupted)
            continue;
        const char *after_name = strrchr(read_proc(thread->id, "stat"), ')');
        if (after_name && after_name[2] == 'R' && !ptrace(PTRACE_INTERRUPT, thread->id, 0, 0))
            own->interrupted = TO_SAMPLE;
    }
}

void take_sample(struct thread *thread) {
    static uint64_t seen[SEEN_SLOTS];
    struct {
        struct user_regs_struct registers;
        struct user_fpregs_struct floats;
        uint64_t stack[STACK_WORDS];
    } state = {0};
    if (ptrace(PTRACE_GETREGS, thread->id, 0, &state.registers))
        return;
    ptrace(PTRACE_GETFPREGS, thread->id, 0, &state.floats);
    read_memory(thread->id, state.registers.rsp - RED_ZONE_BYTES, state.stack, sizeof state.stack);
    uint64_t hash = thread->id, words[sizeof state / 8];
    memcpy(words, &state, sizeof words);
    for (size_t n = 0; n < COUNT(words); n++)
        hash = mixed(hash, words[n]);
    /* Any other call may do work that does not show here, as a series of reads does. */
    long call = state.registers.orig_rax;
    bool repeats = seen[hash % SEEN_SLOTS] == hash && (call < 0 || call == SYS_sched_yield);
    seen[hash % SEEN_SLOTS] = hash;
    int score = thread->hold.repeats + (repeats ? 1 : -COST_OF_NEWS);
    thread->hold.repeats = score < 0 ? 0 : score > 2 * SPINNING_SCORE ? 2 * SPINNING_SCORE : score;
    thread->hold.has_spun |= spins(thread);
}
