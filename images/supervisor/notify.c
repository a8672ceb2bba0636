/* The way to stop a workload that uses ptrace itself, since a thread can have only one tracer: seccomp's user
 * notification. It stops a call only before it runs. So results are not known, and the kernel acts on one call
 * when the next arrives.
 */
#include "supervisor.h"

#include <linux/audit.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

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

static void run_call(int listener, struct thread *thread) {
    if (!thread->call.id && !ending) { /* a look at all threads for each call would be slow, so others may always run */
        record_call(thread, thread->call.syncs || changes(&thread->call), options.acts);
        note_call(thread);
        if (thread->call.syncs && begin_hold(thread, BEFORE_SYNC))
            return;
    }
    let_run(listener, thread->hold.notification);
}

void on_notification(int listener) {
    struct seccomp_notif notice = {0};
    if (ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &notice))
        return; /* a signal has interrupted the call, or killed its thread */
    if (!options.holds && threads && threads->id != (pid_t)notice.pid)
        forget_thread(threads->id); /* no thread's end is heard of, so only the last one is remembered */
    struct thread *thread = thread_of(notice.pid);
    if (is_held(thread)) /* a signal has interrupted the call that was held */
        end_hold(thread, "exit");
    thread->hold.notification = notice.id;
    thread->hold.number = notice.data.nr;
    memcpy(thread->call.arguments, notice.data.args, sizeof notice.data.args);
    if (ending || read_call(thread, notice.data.arch, notice.data.nr) != RECORD)
        return let_run(listener, notice.id);
    read_registers(thread);
    if (is_to_be_killed(thread))
        kill(-1, SIGKILL);
    else if (!changes(&thread->call) || !begin_hold(thread, BEFORE_CHANGE))
        run_call(listener, thread);
}

/* Returns how many milliseconds may pass until it is called again, or -1 for any. */
int answer_held(int listener) {
    for (struct thread *thread; (thread = next_to_release());) {
        /* The files may have changed while a call waited to be recorded. */
        if (thread->call.id || read_call(thread, AUDIT_ARCH_X86_64, thread->hold.number) == RECORD)
            run_call(listener, thread);
        else
            let_run(listener, thread->hold.notification);
    }
    return ms_until_next_look();
}
