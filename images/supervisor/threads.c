/* The workload's threads. */
#include "supervisor.h"

#include <dirent.h>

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

static void add_threads_of(const char *process) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "/proc/%s/task", process);
    DIR *folder = opendir(path);
    for (const struct dirent *entry; folder && (entry = readdir(folder));)
        if (atoi(entry->d_name))
            thread_of(atoi(entry->d_name))->hold.is_listed = true;
    if (folder)
        closedir(folder);
}

/* Without ptrace, no thread's start or end is heard of. One that is held is kept until its hold has ended. */
void list_threads(void) {
    for (struct thread *thread = threads; thread; thread = thread->next)
        thread->hold.is_listed = is_held(thread);
    DIR *folder = opendir("/proc");
    if (!folder)
        lose_call("listing the threads");
    for (const struct dirent *entry; (entry = readdir(folder));)
        if (atoi(entry->d_name) && atoi(entry->d_name) != getpid())
            add_threads_of(entry->d_name);
    closedir(folder);
    for (struct thread *thread = threads, *next; thread; thread = next) {
        next = thread->next;
        if (!thread->hold.is_listed)
            forget_thread(thread->id);
    }
}
