/* A sync of a file outside the test disk shows that the workload keeps data where no crash reaches it. */
#include "supervisor.h"

#define MAX_FILES 200

static bool are_one_file(const struct stat *first, const struct stat *second) {
    return first->st_dev == second->st_dev && first->st_ino == second->st_ino;
}

/* `file` is a regular one. Each is recorded once. */
void record_outside_sync(pid_t thread, const char *call, const struct file *file) {
    static struct stat known[MAX_FILES];
    static int count;
    bool is_the_kernels = !strncmp(file->path, "/proc/", strlen("/proc/")) || !strncmp(file->path, "/sys/", strlen("/sys/"));
    if (count == MAX_FILES || !file->status.st_nlink || is_the_kernels)
        return;
    for (int n = 0; n < count; n++)
        if (are_one_file(&known[n], &file->status))
            return;
    struct file errors; /* many loggers sync it, wherever it leads */
    describe_descriptor(thread, STDERR_FILENO, &errors);
    if (are_one_file(&errors.status, &file->status))
        return;
    known[count++] = file->status;
    put("{\"event\":\"outside\",\"name\":\"%s\",\"path\":", call);
    put_string(file->path);
    put("}\n");
    send_record(false);
}
