/* The calls of 32-bit programs. Each is translated into the 64-bit call that does the same, and recorded as that. */
#include "supervisor.h"

#define PAGE 4096
#define SOCKETCALL 102
#define SET_FLAGS_32 0x40046602
#define SET_FLAGS 0x40086602

/* The arguments have a letter for each of the 64-bit call's; past the last, they are as they are:
 *   -  as it is                     s  signed                        q  two words, of which the low one is first
 *   h  a 16-bit user or group       P  a number of pages             0  zero, which takes no word
 * With a * in front, the words are in memory, and the first argument points to them.
 */
#define SAME(number, name) {number, SYS_##name, ""}
#define AS(number, name, arguments) {number, SYS_##name, arguments}
#define EVERYWHERE(number) {number, number, ""} /* newer calls have one number on all architectures */

const struct translation TRANSLATIONS[] = {
    SAME(4, write), AS(181, pwrite64, "---q"), SAME(146, writev), AS(334, pwritev, "---q"),
    AS(379, pwritev2, "---q0"), SAME(187, sendfile), SAME(239, sendfile), SAME(377, copy_file_range),
    SAME(313, splice), AS(92, truncate, "-s"), AS(193, truncate, "-q"), AS(93, ftruncate, "-s"),
    AS(194, ftruncate, "-q"), AS(324, fallocate, "--qq"),

    SAME(5, open), SAME(295, openat), SAME(437, openat2), SAME(8, creat), SAME(39, mkdir), SAME(296, mkdirat),
    SAME(14, mknod), SAME(297, mknodat), SAME(83, symlink), SAME(304, symlinkat), SAME(361, bind), SAME(9, link),
    SAME(303, linkat), SAME(38, rename), SAME(302, renameat), SAME(353, renameat2), SAME(10, unlink),
    SAME(301, unlinkat), SAME(40, rmdir),

    SAME(15, chmod), SAME(94, fchmod), SAME(306, fchmodat), AS(182, chown, "-hh"), SAME(212, chown),
    AS(16, lchown, "-hh"), SAME(198, lchown), AS(95, fchown, "-hh"), SAME(207, fchown), SAME(298, fchownat),
    SAME(226, setxattr), SAME(227, lsetxattr), SAME(228, fsetxattr), SAME(235, removexattr), SAME(236, lremovexattr),
    SAME(237, fremovexattr), SAME(30, utime), SAME(271, utimes), SAME(299, futimesat), SAME(320, utimensat),
    SAME(412, utimensat), EVERYWHERE(452), EVERYWHERE(463), EVERYWHERE(466), EVERYWHERE(469), SAME(54, ioctl),

    SAME(118, fsync), SAME(148, fdatasync), SAME(344, syncfs), SAME(36, sync), SAME(144, msync),
    AS(314, sync_file_range, "-qq"), AS(90, mmap, "*"), AS(192, mmap, "-----P"),

    SAME(11, execve), SAME(358, execveat), SAME(369, sendto), SAME(370, sendmsg), SAME(245, io_setup),
    SAME(425, io_uring_setup), SAME(426, io_uring_enter), SAME(21, mount), SAME(342, open_by_handle_at),
    SAME(432, fsmount), SAME(26, ptrace), SAME(120, clone), SAME(435, clone3), SAME(354, seccomp),

    SAME(3, read), AS(180, pread64, "---q"), SAME(145, readv), AS(333, preadv, "---q"), AS(378, preadv2, "---q0"),
    SAME(371, recvfrom), SAME(372, recvmsg), SAME(355, getrandom), SAME(240, futex), SAME(422, futex),
    SAME(125, mprotect), SAME(380, pkey_mprotect), SAME(163, mremap),

    AS(SOCKETCALL, bind, "*"), /* for the filter; its first argument says which call it is */
    {0},
};

/* By that first argument. */
static const struct translation SOCKET_CALLS[] = {
    SAME(2, bind), SAME(9, sendto), SAME(10, recvfrom), SAME(11, sendto), SAME(12, recvfrom), SAME(16, sendmsg),
    SAME(17, recvmsg), {0},
};

static const struct translation *find(const struct translation *table, int number) {
    while (table->arguments && table->number != number)
        table++;
    return table->arguments ? table : NULL;
}

static void widen(const char *letters, const uint32_t *word, uint64_t arguments[6]) {
    for (int n = 0; n < 6; n++) {
        char letter = *letters ? *letters++ : '-';
        arguments[n] = letter == '0' ? 0 : *word++;
        if (letter == 'q')
            arguments[n] |= (uint64_t)*word++ << 32;
        else if (letter == 's')
            arguments[n] = (int32_t)arguments[n];
        else if (letter == 'h')
            arguments[n] = (uint16_t)arguments[n] == UINT16_MAX ? UINT32_MAX : (uint16_t)arguments[n];
        else if (letter == 'P')
            arguments[n] *= PAGE;
    }
}

/* Changes the arguments in place. Returns the 64-bit number, or -1 for a call that does not matter. */
int translate_32_bit_call(pid_t thread, int number, uint64_t arguments[6]) {
    uint32_t words[8] = {0};
    for (int n = 0; n < 6; n++)
        words[n] = arguments[n];
    const struct translation *found = number == SOCKETCALL ? find(SOCKET_CALLS, words[0]) : find(TRANSLATIONS, number);
    if (!found)
        return -1;
    bool is_in_memory = found->arguments[0] == '*';
    if (number == SOCKETCALL || is_in_memory)
        read_memory(thread, words[number == SOCKETCALL], words, 6 * sizeof *words);
    widen(found->arguments + is_in_memory, words, arguments);
    if (found->as == SYS_ioctl && arguments[1] == SET_FLAGS_32)
        arguments[1] = SET_FLAGS;
    return found->as;
}
