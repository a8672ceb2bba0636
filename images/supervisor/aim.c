/* Striking the one call that the host aims at, and perhaps later ones. testbed/faults/aim.py has the host's side. */
#include "supervisor.h"

#include <linux/falloc.h>
#include <linux/magic.h>
#include <sys/ptrace.h>
#include <sys/resource.h>

#define BLOCK 4096
#define ZFS_SUPER_MAGIC 0x2fc12fc1
#define FREES_ROOM (FALLOC_FL_PUNCH_HOLE | FALLOC_FL_COLLAPSE_RANGE)

static long strikes;
static int64_t first_strike_ms;
static ino_t struck_inode;
static int struck_volume;
static struct rlimit own_size_limit;
static pid_t thread_being_cut;

static bool is_at_the_aim(struct thread *thread) {
    static long visits;
    find_origin(thread);
    return thread->call.origin.site == options.aim.site && ++visits >= options.aim.visit;
}

/* Whether the workload is to die before this call. Once it is, that stays so. */
bool is_to_be_killed(struct thread *thread) {
    return options.aim.action == KILL && thread->call.syncs && !changes(&thread->call) && is_at_the_aim(thread);
}

static bool copies_on_write(const struct file *file) {
    long type = type_of_volume(file->volume);
    return type == BTRFS_SUPER_MAGIC || type == NILFS_SUPER_MAGIC || type == ZFS_SUPER_MAGIC;
}

/* How many bytes a write asks to store. 0 for any other call. */
uint64_t asked_bytes(const struct thread *thread) {
    static struct iovec parts[IOV_MAX];
    const struct call *call = &thread->call;
    const uint64_t *buffer = argument(call, 'b'), *vector = argument(call, 'v');
    uint64_t asked = call->effect == CONTENTS && buffer ? buffer[1] : 0;
    for (int n = vector ? read_parts(thread->id, call, vector[0], vector[1], parts) : 0; n > 0; n--)
        asked += parts[n - 1].iov_len;
    return asked;
}

/* Of the first few. The record has no data for a write that fails, so this tells whether it is made again. */
uint64_t hash_of_asked_bytes(const struct thread *thread) {
    static struct iovec parts[IOV_MAX];
    const uint64_t *buffer = argument(&thread->call, 'b'), *vector = argument(&thread->call, 'v');
    uint64_t words[BLOCK / 8] = {0}, hash = 0;
    if (buffer)
        parts[0] = (struct iovec){(void *)buffer[0], buffer[1]};
    if (buffer || read_parts(thread->id, &thread->call, vector[0], vector[1], parts))
        read_memory(thread->id, (uint64_t)parts[0].iov_base, words, parts[0].iov_len < BLOCK ? parts[0].iov_len : BLOCK);
    for (size_t n = 0; n < COUNT(words); n++)
        hash = mixed(hash, words[n]);
    return hash;
}

/* How many bytes of a write go into blocks that the file has already. */
static uint64_t bytes_in_place(const struct call *call) {
    const struct stat *status = &call->file[call->target].status;
    bool may_have_holes = status->st_blocks * 512 < status->st_size;
    bool is_copied = copies_on_write(&call->file[call->target]);
    return is_copied || may_have_holes || call->offset > status->st_size ? 0 : status->st_size - call->offset;
}

bool needs_room(const struct thread *thread) {
    const struct call *call = &thread->call;
    const char *name = name_of(call);
    if (!changes(call) || !call->files)
        return false;
    if (!strcmp(name, "fallocate"))
        return !(call->arguments[1] & FREES_ROOM);
    if (call->offset >= 0)
        return copies(call) || asked_bytes(thread) > bytes_in_place(call);
    if (strstr(name, "setxattr"))
        return true;
    return makes_a_name(call) && !call->file[call->target].status.st_mode;
}

/* A rename mostly fits in the block that its directory has, and it is how a program puts the old file back. */
static bool is_struck_too(const struct thread *thread) {
    const struct call *call = &thread->call;
    if (strikes >= options.aim.most_calls || now_ms() - first_strike_ms > options.aim.most_ms || !needs_room(thread))
        return false;
    if (options.aim.is_of_one_file)
        return call->file[call->target].status.st_ino == struck_inode;
    return call->file[call->target].volume == struck_volume && strncmp(name_of(call), "rename", strlen("rename"));
}

/* A limit on the size of files has the kernel itself cut a write short, whatever call makes it. */
static bool cut_short(const struct thread *thread) {
    const struct call *call = &thread->call;
    uint64_t asked = asked_bytes(thread), kept = bytes_in_place(call);
    kept += asked > kept ? (asked - kept) / 2 : 0;
    kept -= call->flags & O_DIRECT ? kept % BLOCK : 0;
    if (!kept || kept >= asked || prlimit(thread->id, RLIMIT_FSIZE, NULL, &own_size_limit))
        return false;
    struct rlimit limit = {call->offset + kept, own_size_limit.rlim_max};
    return limit.rlim_cur < own_size_limit.rlim_cur && !prlimit(thread->id, RLIMIT_FSIZE, &limit, NULL);
}

static void refuse(const struct thread *thread, struct user_regs_struct registers) {
    registers.orig_rax = -1; /* the kernel then skips the call */
    registers.rax = -ENOSPC;
    ptrace(PTRACE_SETREGS, thread->id, 0, &registers);
}

/* For a call that is about to be recorded. Returns whether the host must hear of it before it runs. */
bool strike(struct thread *thread, const struct user_regs_struct *registers) {
    struct call *call = &thread->call;
    enum aim_action action = options.aim.action;
    if (action == NO_AIM || action == KILL)
        return false;
    if (strikes ? !is_struck_too(thread) : !is_at_the_aim(thread) || (action != TELL_HOST && !needs_room(thread)))
        return false;
    if (!strikes && action == CUT_SHORT && cut_short(thread))
        thread_being_cut = thread->id;
    else if (action != TELL_HOST)
        refuse(thread, *registers);
    call->is_struck = true;
    if (strikes++)
        return false;
    first_strike_ms = now_ms();
    struck_inode = call->file[call->target].status.st_ino;
    struck_volume = call->file[call->target].volume;
    return true;
}

/* The limit is the whole process's. So no other thread may write meanwhile, even to a file elsewhere. */
bool is_cutting_short(void) {
    return thread_being_cut;
}

void end_strike(pid_t thread) {
    if (thread == thread_being_cut) {
        prlimit(thread, RLIMIT_FSIZE, &own_size_limit, NULL);
        thread_being_cut = 0;
    }
}
