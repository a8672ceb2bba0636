/* Stores to a shared mapping make no call. So whenever a thread stops, each file that has been mapped for writing is
 * compared with a copy, and each page that has changed is recorded as a call named "store".
 *
 * A page that a write has changed is recorded too. The host drops what it knows already.
 *
 * While steps.c sees each store to a file, that file needs no copy.
 */
#include "supervisor.h"

#define PAGE 4096
#define MAX_OPEN_FILES 200
#define MAX_COPIED_BYTES (16 << 20) /* of all files at one time */
#define MAX_COMPARED_BYTES (512 << 20) /* in one execution */
#define SPARING_FROM_BYTES (128 << 20) /* from then on, only at the calls whose order with a store matters most */
#define MAX_STORES 10000 /* likewise; well below the host's limits for calls */

static struct mapped_file *files;
static size_t copied_bytes, compared_bytes, stores, open_files;
static bool has_put_off; /* the comparison at this stop */

static bool is_over_budget(void) {
    return compared_bytes > MAX_COMPARED_BYTES || stores > MAX_STORES;
}

/* The descriptor stays open: to close it could make ext4 and xfs write the file's data early. */
static void release(struct mapped_file *file) {
    struct mapped_file **link = &files;
    while (*link != file)
        link = &(*link)->next;
    *link = file->next;
    copied_bytes -= file->size;
    free(file->copy);
    free(file);
}

/* What the file has grown by starts as zeroes. */
static bool resize_copy(struct mapped_file *file, size_t size) {
    if (size > file->size) {
        char *copy = size - file->size > MAX_COPIED_BYTES - copied_bytes ? NULL : realloc(file->copy, size);
        if (!copy)
            return false;
        memset((file->copy = copy) + file->size, 0, size - file->size);
    }
    copied_bytes += size - file->size;
    file->size = size;
    return true;
}

static bool take_copy(struct mapped_file *file) {
    struct stat status;
    return !fstat(file->fd, &status) && resize_copy(file, status.st_size) &&
           pread(file->fd, file->copy, file->size, 0) == (long)file->size;
}

struct mapped_file *mapped_file_of(const struct stat *status) {
    struct mapped_file *file = files;
    while (file && (file->inode != status->st_ino || file->device != status->st_dev))
        file = file->next;
    return file;
}

/* From now on the file is compared. It may be NULL. */
void stop_stepping(struct mapped_file *file) {
    if (file && file->way == STEPPED)
        file->way = take_copy(file) ? COMPARED : LOST;
}

/* After an mmap for writing. Returns whether the stores to its file will be recorded. */
bool follow_stores(struct thread *thread) {
    const struct call *call = &thread->call;
    const struct stat *status = &call->file[0].status;
    struct mapped_file *file = mapped_file_of(status);
    if (!file) {
        bool can_last = S_ISREG(status->st_mode) && (status->st_nlink || (call->flags & O_TMPFILE) == O_TMPFILE);
        bool can_copy = (size_t)status->st_size <= MAX_COPIED_BYTES - copied_bytes && !is_over_budget();
        if (!can_last || open_files == MAX_OPEN_FILES || !(can_copy || options.steps_stores) ||
            !(file = calloc(1, sizeof *file)))
            return false;
        open_files++;
        *file = (struct mapped_file){.inode = status->st_ino, .device = status->st_dev, .next = files};
        files = file;
        file->way = options.steps_stores ? STEPPED : COMPARED;
        file->fd = reopen(thread->id, call->descriptor);
        if (file->fd < 0 || (file->way == COMPARED && !take_copy(file))) {
            release(file);
            return false;
        }
    }
    if (file->way == STEPPED && !protect_mapping(thread))
        stop_stepping(file);
    file->had_a_name |= status->st_nlink;
    file->origin = call->origin;
    return true;
}

static void compare_page(struct mapped_file *file, size_t offset, const char *now, size_t length) {
    char *before = file->copy + offset;
    if (!memcmp(before, now, length))
        return;
    size_t first = 0;
    while (before[first] == now[first])
        first++;
    while (before[length - 1] == now[length - 1])
        length--;
    memcpy(before + first, now + first, length - first);
    stores++;
    record_store(file, NULL, offset + first, now + first, length - first);
}

static bool compare(struct mapped_file *file, size_t size) {
    static char now[16 * PAGE];
    compared_bytes += size;
    if (is_over_budget() || !resize_copy(file, size))
        return false;
    for (size_t offset = 0; offset < size; offset += sizeof now) {
        long got = pread(file->fd, now, size - offset < sizeof now ? size - offset : sizeof now, offset);
        if (got < 0)
            return false;
        for (long at = 0; at < got; at += PAGE)
            compare_page(file, offset + at, now + at, got - at < PAGE ? got - at : PAGE);
    }
    return true;
}

/* Of one file; or with 0, of all. */
static void compare_files(ino_t only) {
    for (struct mapped_file *file = files, *next; file; file = next) {
        struct stat status;
        next = file->next;
        if (only && only != file->inode)
            continue;
        if (file->way == LOST || fstat(file->fd, &status) || (file->way == COMPARED && !compare(file, status.st_size))) {
            record_store(file, NULL, 0, NULL, 0);
            release(file);
        } else if (file->had_a_name && !status.st_nlink) {
            close(file->fd); /* or the filesystem could never free it */
            open_files--;
            release(file);
        } else {
            file->had_a_name |= status.st_nlink;
        }
    }
}

/* Of one file after a change to it; or with 0, of all at any stop. */
void record_stores(ino_t only) {
    if (!only)
        record_closes();
    has_put_off = !only && compared_bytes > SPARING_FROM_BYTES;
    if (!has_put_off)
        compare_files(only);
}

/* After `record_stores`, which may have put the comparison off. Of one file; or with 0, of all. */
void catch_up_with_stores(ino_t only) {
    if (has_put_off)
        compare_files(only);
}
