/* The way to stop a workload that uses ptrace itself, since a thread can have only one tracer: seccomp's user
 * notification. It stops a call only before it runs. So results are not known, and the kernel acts on one call
 * when the next arrives.
 */
#include "supervisor.h"

#include <linux/seccomp.h>
#include <sched.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#define MAX_HELD 256

static struct {
    uint64_t id;
    int64_t until_ms;
} held[MAX_HELD];
static int held_count;

pid_t start_notifying(int *listener) {
    volatile int *made = mmap(NULL, sizeof *made, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    /* The two share their descriptors until the child runs the shell, which is how the listener gets here. */
    pid_t shell = made == MAP_FAILED ? -1 : syscall(SYS_clone, CLONE_FILES | SIGCHLD, 0, 0, 0, 0);
    if (shell == 0) {
        if ((*made = install_filter(true)) > 0)
            start_shell();
        _exit(1);
    }
    while (shell > 0 && !*made)
        usleep(1000);
    if (shell < 0 || (*listener = *made) < 0)
        give_up("obstacle", "the kernel has no seccomp filters with notification (CONFIG_SECCOMP_FILTER, Linux 5.5)");
    return shell;
}

static void let_run(int listener, uint64_t id) {
    struct seccomp_notif_resp answer = {.id = id, .flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE};
    if (ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &answer) && errno == EINVAL)
        give_up("obstacle", "the kernel cannot resume a call after a seccomp notification (Linux 5.5 can)");
}

/* /proc/THREAD/syscall ends with the stack pointer and the program counter. */
static void read_registers(struct thread *thread) {
    char *at = read_proc(thread->id, "syscall");
    for (int field = 0; field < 9; field++) {
        thread->sp = thread->pc;
        thread->pc = strtoull(at, &at, 0);
    }
}

void on_notification(int listener) {
    static struct thread thread; /* no thread's end is heard of, so only the last one is remembered */
    struct seccomp_notif notice = {0};
    if (ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &notice))
        return; /* a signal has interrupted the call, or killed its thread */
    if (thread.id != (pid_t)notice.pid)
        thread.code_version = 0;
    thread.id = notice.pid;
    memcpy(thread.call.arguments, notice.data.args, sizeof notice.data.args);
    if (!ending && read_call(&thread, notice.data.arch, notice.data.nr) == RECORD) {
        read_registers(&thread);
        record_call(&thread, thread.call.syncs, options.acts);
        if (thread.call.syncs && options.busy_ms && held_count < MAX_HELD) {
            held[held_count].id = notice.id;
            held[held_count++].until_ms = now_ms() + options.sleeping_ms;
            return;
        }
    }
    let_run(listener, notice.id);
}

/* Returns how many milliseconds may pass until it is called again, or -1 for any. */
int answer_held(int listener) {
    while (held_count && (ending || held[0].until_ms <= now_ms())) {
        let_run(listener, held[0].id);
        memmove(held, held + 1, --held_count * sizeof *held);
    }
    int64_t left_ms = held[0].until_ms - now_ms();
    return !held_count ? -1 : left_ms > 0 ? left_ms : 0;
}
