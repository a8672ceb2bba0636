/* `chattr +S` has each write to a file synced, and `chattr +D` each change to a folder's names.
 *
 * The filesystem is asked, since `setup` may have set the flag, and a new file may inherit it.
 */
#include "supervisor.h"

#include <sys/ioctl.h>

/* As in linux/fs.h, which does not mix with every C library's headers. */
#define GET_FLAGS 0x80086601
#define SYNCS_WRITES 0x8
#define SYNCS_NAMES 0x10000

static struct known_file {
    dev_t device;
    ino_t inode;
    bool syncs;
} known[64];

/* After a call that may have set flags, or given an inode's number to a new file. */
void forget_sync_flags(void) {
    memset(known, 0, sizeof known);
}

static bool has_flag(int fd, long flag) {
    long flags = 0;
    bool has = !ioctl(fd, GET_FLAGS, &flags) && flags & flag;
    close(fd);
    return has;
}

/* It asks through the thread's own descriptor. To open and close the file could start its write-back. */
bool syncs_each_write(pid_t thread, int descriptor, const struct stat *status) {
    struct known_file *file = &known[status->st_ino % COUNT(known)];
    if (file->inode != status->st_ino || file->device != status->st_dev)
        *file = (struct known_file){status->st_dev, status->st_ino, has_flag(duplicate(thread, descriptor), SYNCS_WRITES)};
    return file->syncs;
}

bool is_in_synced_folder(const struct file *file) {
    char folder[PATH_MAX];
    const char *slash = file->on_disk ? strrchr(file->path, '/') : NULL;
    if (!slash)
        return false;
    *(char *)mempcpy(folder, file->path, slash - file->path) = 0;
    return has_flag(open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC), SYNCS_NAMES);
}
