/* Whether an io_uring may touch files. Node.js and others set one up only to wait for their sockets. */
#include "supervisor.h"

#include <sys/mman.h>

/* Older C libraries and headers lack these. */
#define SETUP_FLAGS_OFFSET 8
#define ENTRIES_OFFSET 0x10000000
#define ENTRY_BYTES 64
#define REGISTERED_RING 0x10
/* SQPOLL, SQE128, NO_MMAP and REGISTERED_FD_ONLY: requests need no call, or lie elsewhere. Newer flags may do so too. */
#define HIDING_FLAGS (1 << 1 | 1 << 10 | 1 << 14 | 1 << 15 | ~0u << 17)
/* NOP, POLL_ADD, POLL_REMOVE, TIMEOUT, TIMEOUT_REMOVE and EPOLL_CTL. An entry that was never used is a NOP. */
#define HARMLESS (1 << 0 | 1 << 6 | 1 << 7 | 1 << 11 | 1 << 12 | 1 << 29)
#define MAX_REPORTS 16 /* one would do, if its call could not fail */

static long number_after(const char *text, const char *label) {
    const char *found = strstr(text, label);
    return found ? strtol(found + strlen(label), NULL, 0) : -1;
}

/* It looks at every entry, and not only at those that wait. It is false if it cannot look. */
static bool has_only_harmless_requests(pid_t thread, int descriptor) {
    char name[32];
    snprintf(name, sizeof name, "fdinfo/%d", descriptor);
    size_t bytes = (number_after(read_proc(thread, name), "SqMask:") + 1) * ENTRY_BYTES;
    int ring = duplicate(thread, descriptor);
    const uint8_t *entries = mmap(NULL, bytes, PROT_READ, MAP_SHARED, ring, ENTRIES_OFFSET);
    close(ring);
    if (entries == MAP_FAILED)
        return false;
    size_t at = 0;
    while (at < bytes && entries[at] < 32 && HARMLESS >> entries[at] & 1)
        at += ENTRY_BYTES;
    munmap((void *)entries, bytes);
    return at == bytes;
}

/* For io_uring_setup and io_uring_enter: whether the host must be told that files may now change with no call. */
bool ring_hides_changes(pid_t thread, int number, const uint64_t arguments[6]) {
    static int reports;
    if (number == SYS_io_uring_setup)
        return (uint32_t)word_at(thread, arguments[1] + SETUP_FLAGS_OFFSET) & HIDING_FLAGS;
    if (reports == MAX_REPORTS || !(uint32_t)arguments[1])
        return false;
    bool hides = arguments[3] & REGISTERED_RING || !has_only_harmless_requests(thread, arguments[0]);
    reports += hides && !options.acts; /* a schedule may act before each */
    return hides;
}
