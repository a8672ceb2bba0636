/* ext4, xfs and btrfs start write-back at the first close of a file after it was truncated. So that close is
 * recorded, as a call named "close".
 *
 * A file is also closed by dup2, by exec and by an exit, and only its last descriptor counts. inotify tells of just that.
 */
#include "supervisor.h"

#include <sys/inotify.h>

struct truncated_file {
    int watch;
    struct origin origin; /* of the truncation */
    struct file file;
    struct truncated_file *next;
};

static struct truncated_file *awaited;
static int notices = -1;
static uint32_t closings;

/* The close of a reader counts too. But older kernels report the supervisor's own O_PATH descriptors as readers. */
static void open_notices(void) {
    struct inotify_event notice;
    notices = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    int watch = inotify_add_watch(notices, "/dev/null", IN_CLOSE_NOWRITE | IN_ONESHOT);
    close(open("/dev/null", O_PATH));
    closings = watch < 0 || read(notices, &notice, sizeof notice) > 0 ? IN_CLOSE_WRITE : IN_CLOSE;
    inotify_rm_watch(notices, watch);
}

/* After a call that has truncated its file. `descriptor` is the thread's for that file, or -1. */
void await_close(const struct thread *thread, int descriptor) {
    const struct call *call = &thread->call;
    char link[64];
    if (!closings)
        open_notices();
    snprintf(link, sizeof link, "/proc/%d/fd/%d", thread->id, descriptor);
    int watch = inotify_add_watch(notices, descriptor < 0 ? call->file[0].path : link, closings | IN_ONESHOT);
    struct truncated_file *file = awaited;
    while (file && file->watch != watch)
        file = file->next;
    if (watch < 0 || file)
        return;
    if (!(file = malloc(sizeof *file)))
        lose_call("waiting for a file to be closed");
    *file = (struct truncated_file){watch, call->origin, call->file[0], awaited};
    awaited = file;
}

void record_closes(void) {
    struct inotify_event notice;
    while (awaited && read(notices, &notice, sizeof notice) > 0) {
        struct truncated_file **link = &awaited, *file;
        while ((file = *link) && file->watch != notice.wd)
            link = &file->next;
        if (!file)
            continue;
        if (notice.mask & IN_CLOSE)
            record_close(&file->origin, &file->file);
        *link = file->next;
        free(file);
    }
}
