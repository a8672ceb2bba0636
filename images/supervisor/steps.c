/* Recording each store to a mapped file by itself, in its true order.
 *
 * The mapping is write-protected, so a store faults. Its pages are then opened for that one instruction.
 *
 * A protected mapping is made executable too. That tells it from one that the program has made read-only, and the
 * kernel keeps it through fork and mremap.
 */
#include "supervisor.h"

#include <sys/mman.h>
#include <sys/ptrace.h>

#define PAGE 4096
#define PROTECTED (PROT_READ | PROT_EXEC)
#define WRITABLE (PROT_READ | PROT_WRITE)
#define BACKWARDS 0x400 /* the flag for the direction of a repeated instruction */
#define MAX_STEPS_OF_A_FILE 10000
#define MAX_STEPS 30000
#define MAX_STEPPED_BYTES (32 << 20) /* that one instruction may reach in one mapping */
#define MAX_RECORDED_BYTES (64 << 20)
#define MAX_WINDOWS 16

/* Each mapping that was ever protected, in any process. */
static struct protection {
    uint64_t start, end;
    dev_t device;
    ino_t inode;
    struct protection *next;
} *protections;
static bool any_has_moved;
static uint64_t layout_version = 1;
static size_t steps, recorded_bytes;

/* Pages that are open for one instruction. */
struct window {
    struct mapped_file *file;
    uint64_t start, end, offset;
    char *before;
    long length; /* of `before`, which ends where the file does */
};

static bool was_protected(const struct stat *status) {
    const struct protection *one = protections;
    while (one && (one->inode != status->st_ino || one->device != status->st_dev))
        one = one->next;
    return one;
}

static bool may_be_protected(uint64_t start, uint64_t end) {
    const struct protection *one = protections;
    while (one && !any_has_moved && (one->end <= start || end <= one->start))
        one = one->next;
    return one;
}

static bool is_protected(const struct region *region) {
    return region->is_shared && region->protection == PROTECTED;
}

/* A step fails if its thread is killed. That is no reason to stop stepping in other processes. */
static bool has_died(const struct thread *thread) {
    struct user_regs_struct r;
    return ptrace(PTRACE_GETREGS, thread->id, 0, &r);
}

/* After an mmap for writing. Returns whether it is now protected. */
bool protect_mapping(struct thread *thread) {
    const struct call *call = &thread->call;
    struct user_regs_struct r;
    if (call->arguments[2] & PROT_EXEC || ptrace(PTRACE_GETREGS, thread->id, 0, &r))
        return false;
    const struct stat *status = &call->file[0].status;
    uint64_t start = r.rax, end = start + call->arguments[1];
    struct protection *one = malloc(sizeof *one);
    if (!one)
        return false;
    *one = (struct protection){start, end, status->st_dev, status->st_ino, protections};
    protections = one;
    borrow(thread);
    bool has_worked = inject_mprotect(thread, &r, start, end, PROTECTED);
    restore_registers(thread, r, false);
    give_back(thread);
    return has_worked || has_died(thread);
}

/* The shared mapping at this address, if its file was ever protected. Reading /proc/THREAD/maps takes longer than the
 * rest of a step, so the last answer is kept. */
static bool find_ours(struct thread *thread, uint64_t address, struct region *region, struct file *file) {
    struct stepping *last = &thread->stepping;
    *region = last->region;
    if (last->layout_version == layout_version && region->start <= address && address < region->end &&
        describe_region(thread->id, region, file) && was_protected(&file->status))
        return true;
    for (char *rest = read_proc(thread->id, "maps"); next_region(&rest, region) && region->start <= address;) {
        if (address < region->end && region->is_shared && describe_region(thread->id, region, file)) {
            if (is_protected(region))
                last->region = *region, last->layout_version = layout_version;
            return was_protected(&file->status);
        }
    }
    return false;
}

static bool leave_open(struct thread *thread, const struct user_regs_struct *r, const struct region *region,
                       const struct stat *status) {
    if (has_died(thread))
        return true;
    stop_stepping(mapped_file_of(status));
    layout_version++;
    return inject_mprotect(thread, r, region->start, region->end, WRITABLE);
}

static pid_t known_process(struct thread *thread) {
    if (!thread->stepping.process)
        thread->stepping.process = process_of(thread->id);
    return thread->stepping.process;
}

/* They could store to the open pages. Each stops before its next instruction, until the main loop resumes it. */
static void stop_other_threads(struct thread *thread) {
    for (struct thread *other = threads; other; other = other->next)
        if (other != thread && !other->hold.waiting && known_process(other) == known_process(thread))
            ptrace(PTRACE_INTERRUPT, other->id, 0, 0);
}

/* The page that has faulted. For a repeated instruction, all that it may go on to within the mapping. */
static bool open_window(struct thread *thread, const struct user_regs_struct *r, uint64_t address,
                        const struct region *region, struct window *window) {
    uint64_t start = address, end = address + 1, code = word_at(thread->id, r->rip);
    int length = repeated_store_bytes(thread, r);
    if (length) {
        uint64_t count = r->rcx < MAX_STEPPED_BYTES ? r->rcx : MAX_STEPPED_BYTES;
        uint64_t reach = code >> 8 * (length - 1) & 1 ? 8 * count : count; /* an odd code moves more than a byte */
        if (r->eflags & BACKWARDS)
            start = address - region->start > reach ? address - reach : region->start;
        else
            end = region->end - end > reach ? end + reach : region->end;
    }
    window->start = start / PAGE * PAGE, window->end = (end + PAGE - 1) / PAGE * PAGE;
    window->offset = region->offset + window->start - region->start;
    size_t size = window->end - window->start;
    if (size > MAX_STEPPED_BYTES || !(window->before = malloc(2 * size)))
        return false;
    window->length = pread(window->file->fd, window->before, size, window->offset);
    if (window->length >= 0 && inject_mprotect(thread, r, window->start, window->end, WRITABLE))
        return true;
    free(window->before);
    return false;
}

/* A store that spans two pages is one call, so a window takes in the next. */
static void join(struct window *first, struct window *second) {
    bool continues = first->file == second->file && first->offset + first->length == second->offset;
    char *both = continues && first->length + second->length <= MAX_STEPPED_BYTES
                     ? realloc(first->before, 2 * (first->length + second->length) + 1) : NULL;
    if (!both)
        return;
    memcpy((first->before = both) + first->length, second->before, second->length);
    first->length += second->length;
    second->length = 0;
}

static void record_window(struct thread *thread, const struct window *window) {
    const char *before = window->before;
    char *now = window->before + window->length;
    long first = 0, end = pread(window->file->fd, now, window->length, window->offset);
    while (first + 64 <= end && !memcmp(before + first, now + first, 64))
        first += 64;
    while (first < end && before[first] == now[first])
        first++;
    if (first >= end)
        return;
    while (end - 64 > first && !memcmp(before + end - 64, now + end - 64, 64))
        end -= 64;
    while (before[end - 1] == now[end - 1])
        end--;
    become_a_store(&thread->call);
    find_origin(thread);
    struct origin origin = thread->call.origin;
    origin.site = mixed(origin.site, thread->pc % PAGE); /* the rest of an address differs between executions */
    recorded_bytes += end - first;
    record_store(window->file, &origin, window->offset + first, now + first, end - first);
}

static int by_offset(const void *first, const void *second) {
    const struct window *a = first, *b = second;
    return (a->offset > b->offset) - (a->offset < b->offset);
}

/* Records what has changed in them, and protects them again. */
static void close_windows(struct thread *thread, const struct user_regs_struct *r, struct window *windows, int count) {
    thread->pc = r->rip, thread->sp = r->rsp, thread->bp = r->rbp, thread->self = r->fs_base;
    qsort(windows, count, sizeof *windows, by_offset);
    bool are_protected = true;
    for (int n = 0; n < count; n++)
        are_protected &= inject_mprotect(thread, r, windows[n].start, windows[n].end, PROTECTED);
    for (int n = count - 1; n > 0; n--)
        join(&windows[n - 1], &windows[n]);
    for (int n = 0; n < count; n++) {
        record_window(thread, &windows[n]);
        free(windows[n].before);
    }
    for (int n = 0; n < count && !are_protected && !has_died(thread); n++)
        stop_stepping(windows[n].file);
}

static bool may_step(const struct mapped_file *file) {
    return file && file->way == STEPPED && file->steps < MAX_STEPS_OF_A_FILE && steps < MAX_STEPS &&
           recorded_bytes < MAX_RECORDED_BYTES;
}

static bool is_refused_store(const siginfo_t *raised) {
    return raised->si_signo == SIGSEGV && raised->si_code == SEGV_ACCERR;
}

/* Runs the instruction, with a window for each page at which it faults. Returns false if it has not come to its end. */
static bool step(struct thread *thread, struct user_regs_struct *r, siginfo_t raised, struct region region,
                 struct file *file) {
    struct window windows[MAX_WINDOWS];
    int count = 0;
    stop_other_threads(thread);
    do {
        struct window *window = &windows[count];
        window->file = mapped_file_of(&file->status);
        if (!may_step(window->file) || !open_window(thread, r, (uint64_t)raised.si_addr, &region, window))
            break;
        count++;
    } while (run_instruction(thread, r, &raised) && is_refused_store(&raised) && count < MAX_WINDOWS &&
             find_ours(thread, (uint64_t)raised.si_addr, &region, file) && is_protected(&region));
    if (count)
        steps++, windows[0].file->steps++;
    close_windows(thread, r, windows, count);
    return raised.si_signo == SIGTRAP;
}

/* At a SIGSEGV. Returns false if it is the program's own, and must be delivered. */
bool steps_through_fault(struct thread *thread) {
    siginfo_t raised;
    struct user_regs_struct r;
    struct region region;
    struct file file;
    if (!protections || ptrace(PTRACE_GETSIGINFO, thread->id, 0, &raised) || !is_refused_store(&raised) ||
        ptrace(PTRACE_GETREGS, thread->id, 0, &r) || !find_ours(thread, (uint64_t)raised.si_addr, &region, &file))
        return false;
    if (!is_protected(&region)) /* it may have been left open since the fault */
        return region.protection & PROT_WRITE && (r.rip < region.start || r.rip >= region.end);
    if (ending && !options.records_the_end)
        stop_stepping(mapped_file_of(&file.status));
    else
        record_stores(0);
    struct stat status = file.status;
    borrow(thread);
    /* Once the mapping is open, the instruction runs again, and raises any signal of its own. */
    bool goes_on = step(thread, &r, raised, region, &file) || leave_open(thread, &r, &region, &status);
    restore_registers(thread, r, false);
    give_back(thread);
    return goes_on;
}

/* The first shared mapping of a file that was ever protected, from `*start` to `end`. It moves `*start` past that. */
static bool next_ours(pid_t thread, uint64_t *start, uint64_t end, struct region *region, struct file *file) {
    for (char *rest = read_proc(thread, "maps"); next_region(&rest, region) && region->start < end;) {
        if (*start < region->end && region->is_shared && describe_region(thread, region, file) &&
            was_protected(&file->status)) {
            *start = region->end;
            return true;
        }
    }
    return false;
}

/* Before a call in which the kernel stores to this memory. That raises no signal: the call would fail. */
void open_for_the_kernel(struct thread *thread, uint64_t start, uint64_t length) {
    struct region region;
    struct file file;
    struct user_regs_struct r;
    for (uint64_t end = start + length; may_be_protected(start, end) && next_ours(thread->id, &start, end, &region, &file);) {
        if (is_protected(&region) && !thread->stepping.restarts && !ptrace(PTRACE_GETREGS, thread->id, 0, &r)) {
            borrow(thread);
            if (!leave_open(thread, &r, &region, &file.status) && !has_died(thread))
                give_up("obstacle", "it cannot make a mapping writable again");
            restore_registers(thread, r, thread->stepping.restarts = true);
            give_back(thread);
        }
    }
}

/* Before a call that maps, moves or protects memory. Stores to what the program makes writable raise no signal. */
void note_new_layout(const struct thread *thread, int number) {
    const uint64_t *arguments = thread->call.arguments;
    uint64_t start = arguments[0], end = start + arguments[1];
    struct region region;
    struct file file;
    layout_version++;
    if (number == SYS_mremap)
        any_has_moved |= may_be_protected(start, end + 1);
    else if (number != SYS_mmap && protections && arguments[2] & PROT_WRITE)
        while (next_ours(thread->id, &start, end, &region, &file))
            stop_stepping(mapped_file_of(&file.status));
}
