/* Finding out which file a stopped thread means.
 *
 * A file is not opened for that, except with O_PATH: closing one makes ext4 and xfs write its data early.
 */
#include "supervisor.h"

#include <sys/mman.h>

#define PAGE 4096
/* Older C libraries lack these. */
#define NUMBER_pidfd_open 434
#define NUMBER_pidfd_getfd 438

static int proc, own_root;

void open_proc(void) {
    proc = open("/proc", O_PATH | O_CLOEXEC);
    own_root = open("/", O_PATH | O_CLOEXEC);
    if (proc < 0 || own_root < 0)
        give_up("obstacle", "it cannot see /proc");
    if (process_vm_readv(getpid(), NULL, 0, NULL, 0, 0) < 0)
        give_up("obstacle", "the kernel has no process_vm_readv (CONFIG_CROSS_MEMORY_ATTACH)");
}

/* A look may fail because the thread has died, or because its call is about to fail in the same way. */
static void check_failure(const char *doing) {
    if (errno == EMFILE || errno == ENFILE || errno == ENOMEM || errno == EPERM)
        lose_call(doing);
}

long read_memory(pid_t thread, uint64_t address, void *buffer, size_t length) {
    struct iovec ours = {buffer, length}, theirs = {(void *)address, length};
    long got = process_vm_readv(thread, &ours, 1, &theirs, 1, 0);
    if (got < 0 && errno != EFAULT && errno != ESRCH)
        lose_call("reading a thread's memory");
    return got;
}

uint64_t word_at(pid_t thread, uint64_t address) {
    uint64_t word = 0;
    read_memory(thread, address, &word, sizeof word);
    return word;
}

bool read_string(pid_t thread, uint64_t address, char buffer[PATH_MAX]) {
    for (size_t done = 0; done < PATH_MAX;) {
        size_t part = PAGE - (address + done) % PAGE, most = done ? PATH_MAX - done : 256;
        long got = read_memory(thread, address + done, buffer + done, part < most ? part : most);
        if (got <= 0)
            break;
        if (memchr(buffer + done, 0, got))
            return true;
        done += got;
    }
    buffer[0] = 0;
    return false;
}

static int open_in_proc(pid_t thread, const char *name, int flags) {
    char path[128];
    snprintf(path, sizeof path, "%d/%s", thread, name);
    int fd = openat(proc, path, flags | O_CLOEXEC);
    if (fd < 0)
        check_failure("opening a file in /proc");
    return fd;
}

/* The whole of /proc/THREAD/NAME, until the next call, with two zeroes after it. It is empty if the thread is gone. */
char *read_proc(pid_t thread, const char *name) {
    static char *text;
    static size_t room;
    size_t length = 0;
    int fd = open_in_proc(thread, name, O_RDONLY);
    for (long got = 1; got > 0; length += got > 0 ? got : 0) {
        if (room - length < 2 * PAGE && !(text = realloc(text, room = 2 * room + 4 * PAGE)))
            lose_call("reading a file in /proc");
        got = read(fd, text + length, room - length - 2);
    }
    text[length] = text[length + 1] = 0;
    close(fd);
    return text;
}

static int open_descriptor(pid_t thread, int descriptor, int flags) {
    char name[32] = "cwd";
    if (descriptor != AT_FDCWD)
        snprintf(name, sizeof name, "fd/%d", descriptor);
    return open_in_proc(thread, name, flags);
}

int reopen(pid_t thread, int descriptor) {
    return open_descriptor(thread, descriptor, O_RDONLY | O_NOATIME);
}

/* It is left as it is if it names no file from where the thread is now. */
void make_absolute(pid_t thread, char path[PATH_MAX]) {
    char link[32], whole[2 * PATH_MAX];
    snprintf(link, sizeof link, "%d/cwd", thread);
    long length = readlinkat(proc, link, whole, PATH_MAX - 1);
    if (length > 0 && length + sprintf(whole + length, "/%s", path) < PATH_MAX && !access(whole, F_OK))
        strcpy(path, whole);
}

int open_program(pid_t thread) {
    return open_in_proc(thread, "exe", O_PATH);
}

int open_mapped(pid_t thread, const struct mapping *mapping) {
    char name[64];
    snprintf(name, sizeof name, "map_files/%lx-%lx", mapping->start, mapping->end);
    return open_in_proc(thread, name, O_RDONLY | O_NOATIME);
}

/* Describe the file that a link in /proc leads to. Returns false if there is no such link. */
static bool describe_link(int folder, const char *link, struct file *file) {
    file->on_disk = false;
    file->status = (struct stat){0};
    if (fstatat(folder, link, &file->status, 0)) {
        check_failure("looking at a file");
        return false;
    }
    if (!S_ISREG(file->status.st_mode) && !may_be_on_a_volume(&file->status))
        return true;
    long length = readlinkat(folder, link, file->path, PATH_MAX - 1);
    file->path[length < 0 ? 0 : length] = 0;
    find_its_volume(folder, link, file);
    return true;
}

/* A lookup in /proc is slow, so the last thread's folder stays open. Its id may have passed to a new thread since. */
void describe_descriptor(pid_t thread, int descriptor, struct file *file) {
    static pid_t last_thread;
    static int folder = -1;
    char link[32];
    if (descriptor == AT_FDCWD) {
        snprintf(link, sizeof link, "%d/cwd", thread);
        describe_link(proc, link, file);
        return;
    }
    snprintf(link, sizeof link, "%d", descriptor);
    if (thread == last_thread && describe_link(folder, link, file))
        return;
    close(folder);
    folder = open_in_proc(last_thread = thread, "fd", O_PATH);
    describe_link(folder, link, file);
}

/* Have a path that means "this process" name the thread's process, and not the supervisor. */
static void replace_self(pid_t thread, const char *path, char result[PATH_MAX + 64]) {
    static const char *const own[][2] = {
        {"/proc/self/", ""}, {"/proc/thread-self/", ""}, {"/dev/fd/", "fd/"},
        {"/dev/stdin", "fd/0"}, {"/dev/stdout", "fd/1"}, {"/dev/stderr", "fd/2"},
    };
    strcpy(result, path);
    for (size_t n = 0; n < COUNT(own); n++)
        if (!strncmp(path, own[n][0], strlen(own[n][0])))
            sprintf(result, "/proc/%d/%s%s", thread, own[n][1], path + strlen(own[n][0]));
}

static void change_root(int root) {
    if (fchdir(root) || chroot("."))
        lose_call("changing the root");
}

/* Open a path with O_PATH. If only its last part is missing, open its directory, and point `missing` at that part. */
static int open_or_parent(int folder, char *path, bool follow, const char **missing) {
    int fd = openat(folder, path, O_PATH | (follow ? 0 : O_NOFOLLOW));
    if (fd >= 0 || errno != ENOENT)
        return fd;
    for (size_t end = strlen(path); end > 1 && path[end - 1] == '/';)
        path[--end] = 0;
    char *slash = strrchr(path, '/');
    *missing = slash ? slash + 1 : path;
    if (slash)
        *slash = 0;
    return openat(folder, !slash ? "." : slash == path ? "/" : path, O_PATH | O_DIRECTORY);
}

void describe_path(pid_t thread, int folder, const char *path, int how, struct file *file) {
    char own_path[PATH_MAX + 64];
    const char *missing = NULL;
    file->on_disk = false;
    file->status = (struct stat){0};
    if (how & IN_FOLDER_AS_ROOT)
        strcpy(own_path, path);
    else
        replace_self(thread, path, own_path);
    int start = open_descriptor(thread, folder, O_PATH), fd = -1;
    int root = how & IN_FOLDER_AS_ROOT ? openat(start, ".", O_PATH | O_DIRECTORY) : open_in_proc(thread, "root", O_PATH);
    if (root >= 0) {
        change_root(root); /* so that absolute paths and links lead where they do for the thread */
        if ((fd = open_or_parent(start, own_path, how & FOLLOWS_LINK, &missing)) < 0)
            check_failure("looking up a path");
        change_root(own_root);
    }
    if (fd >= 0)
        describe_descriptor(getpid(), fd, file);
    if (missing)
        file->status = (struct stat){0};
    if (missing && file->on_disk) {
        size_t length = strlen(file->path);
        snprintf(file->path + length, PATH_MAX - length, "/%s", missing);
    }
    close(fd);
    close(start);
    close(root);
}

/* Reads the next line of a thread's `maps`. Returns false at their end. */
bool next_region(char **maps, struct region *region) {
    char *at = strsep(maps, "\n");
    if (!at || !*at)
        return false;
    region->start = strtoull(at, &at, 16);
    region->end = strtoull(at + 1, &at, 16);
    region->protection = (at[1] == 'r' ? PROT_READ : 0) | (at[2] == 'w' ? PROT_WRITE : 0) | (at[3] == 'x' ? PROT_EXEC : 0);
    region->is_shared = at[4] == 's';
    region->offset = strtoull(at + strlen(" rw-s"), NULL, 16);
    return true;
}

/* Returns false if no file is mapped at just those addresses. */
bool describe_region(pid_t thread, const struct region *region, struct file *file) {
    char link[96];
    snprintf(link, sizeof link, "%d/map_files/%lx-%lx", thread, region->start, region->end);
    return describe_link(proc, link, file);
}

/* An array of iovec, in the form that the call has. Returns how many it has read: all, or none. */
int read_parts(pid_t thread, const struct call *call, uint64_t address, uint64_t count, struct iovec parts[IOV_MAX]) {
    static uint32_t narrow[IOV_MAX][2];
    long length = count * (call->is_32_bit ? sizeof *narrow : sizeof *parts);
    if (count > IOV_MAX || read_memory(thread, address, call->is_32_bit ? (void *)narrow : parts, length) != length)
        return 0;
    for (uint64_t n = 0; n < count && call->is_32_bit; n++)
        parts[n] = (struct iovec){(void *)(uint64_t)narrow[n][0], narrow[n][1]};
    return count;
}

/* Whether the descriptor from which the region was mapped could write. */
bool is_open_for_writing(pid_t thread, const struct region *region) {
    char link[96];
    struct stat status;
    snprintf(link, sizeof link, "%d/map_files/%lx-%lx", thread, region->start, region->end);
    return !fstatat(proc, link, &status, AT_SYMLINK_NOFOLLOW) && status.st_mode & S_IWUSR;
}

pid_t process_of(pid_t thread) {
    const char *line = strstr(read_proc(thread, "status"), "\nTgid:");
    return line ? atoi(line + strlen("\nTgid:")) : 0;
}

/* A descriptor for the same open file as the thread's, or -1. It needs Linux 5.6. */
int duplicate(pid_t thread, int descriptor) {
    int process = syscall(NUMBER_pidfd_open, thread, 0);
    if (process < 0)
        process = syscall(NUMBER_pidfd_open, process_of(thread), 0);
    int fd = syscall(NUMBER_pidfd_getfd, process, descriptor, 0);
    close(process);
    return fd;
}

/* The last file stays open here too. Each read of it tells of the descriptor as it is now. */
void read_position(pid_t thread, int descriptor, long *flags, long *offset) {
    static pid_t last_thread;
    static int last_descriptor, info = -1;
    char text[96] = "";
    if (thread != last_thread || descriptor != last_descriptor || pread(info, text, sizeof text - 1, 0) <= 0) {
        char name[32];
        snprintf(name, sizeof name, "fdinfo/%d", last_descriptor = descriptor);
        close(info);
        info = open_in_proc(last_thread = thread, name, O_RDONLY);
        if (read(info, text, sizeof text - 1) < 0)
            check_failure("reading a file in /proc");
    }
    const char *line = strstr(text, "flags:");
    *offset = line ? strtol(text + strlen("pos:"), NULL, 10) : 0;
    *flags = line ? strtol(line + strlen("flags:"), NULL, 8) : 0;
}
