/* Starting the workload, and the duties of a sandbox's first process: as images/agent/sandbox.py has them.
 *
 * As process 1 it cannot be killed by the workload, and if it dies all the same, the workload dies with it.
 */
#include "supervisor.h"

#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#define GRACE_MS 5000

enum { METHOD = 1, ACTS, RECORDS_THE_END, STEPS_STORES, WATCHED_INODE, ACTION, SITE, VISIT, MOST_STRUCK, MOST_MS,
       OF_ONE_FILE, HOLDS, MOST_CALLS, SITES, STATUS_FD, RECORDS_FD, DOORBELL_FD, DISKS, PLACES, COMMAND, ARGUMENTS };

static pid_t shell;
static int status_fd;

static void reaped(pid_t id, int status) {
    if (id == shell) {
        shell = 0;
        dprintf(status_fd, "%d\n", WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status));
    }
}

static int private_descriptor(const char *number) {
    fcntl(atoi(number), F_SETFD, FD_CLOEXEC);
    return atoi(number);
}

static int watch_signals(void) {
    sigset_t watched;
    sigemptyset(&watched);
    sigaddset(&watched, SIGCHLD);
    sigaddset(&watched, SIGUSR1);
    sigprocmask(SIG_BLOCK, &watched, NULL);
    return signalfd(-1, &watched, SFD_CLOEXEC);
}

/* Whether the agent, which is outside this namespace, has asked for the end. */
static bool told_to_end(int signals) {
    struct signalfd_siginfo news;
    return read(signals, &news, sizeof news) == sizeof news && news.ssi_signo == SIGUSR1 && !news.ssi_pid;
}

/* Returns whether any child is left. */
static bool attend_to_children(void) {
    int status;
    pid_t id;
    while ((id = waitpid(-1, &status, WNOHANG | __WALL)) > 0) {
        on_stop(id, status);
        if (!WIFSTOPPED(status))
            reaped(id, status);
    }
    return id == 0;
}

int main(int count, char **words) {
    if (count != ARGUMENTS)
        return 2;
    struct aim aim = {atoi(words[ACTION]),      strtoull(words[SITE], NULL, 10), atol(words[VISIT]),
                      atol(words[MOST_STRUCK]), atol(words[MOST_MS]),            atoi(words[OF_ONE_FILE])};
    options = (struct options){atoi(words[ACTS]), atoi(words[RECORDS_THE_END]), atoi(words[STEPS_STORES]),
                               !strcmp(words[METHOD], "notify"), atoi(words[HOLDS]), atoi(words[MOST_CALLS]),
                               words[SITES], words[COMMAND], aim, strtoull(words[WATCHED_INODE], NULL, 10)};
    status_fd = private_descriptor(words[STATUS_FD]);
    open_record(private_descriptor(words[RECORDS_FD]), private_descriptor(words[DOORBELL_FD]), words[DISKS]);
    open_proc();
    find_volumes(words[PLACES]);
    note_the_start();
    /* So that a thread which it resumes waits until it is done. That halves the switches, which emulate slowly. */
    syscall(SYS_sched_setscheduler, 0, SCHED_FIFO | SCHED_RESET_ON_FORK, &(struct sched_param){.sched_priority = 1});

    struct pollfd watched[] = {{watch_signals(), POLLIN, 0}, {-1, POLLIN, 0}};
    struct pollfd *signals = &watched[0], *listener = &watched[1];
    if (signals->fd < 0)
        give_up("obstacle", "the kernel has no signalfd");
    shell = options.notifies ? start_notifying(&listener->fd) : start_traced();

    int64_t deadline = INT64_MAX;
    for (bool any_left = true; !ending || (any_left && now_ms() < deadline);) {
        int wait_ms = options.notifies ? answer_held(listener->fd) : resume_waiting();
        poll(watched, COUNT(watched), ending ? 20 : wait_ms);
        if (listener->revents & POLLIN)
            on_notification(listener->fd);
        else if (listener->revents)
            listener->fd = -1; /* no process has the filter any more */
        if (signals->revents && told_to_end(signals->fd)) {
            ending = true;
            stamp_next_event();
            deadline = now_ms() + GRACE_MS;
            kill(-1, SIGTERM);
        }
        any_left = attend_to_children();
    }
    return 0; /* the kernel sends SIGKILL to whatever outlives this process */
}
