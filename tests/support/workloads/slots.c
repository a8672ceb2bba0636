/* Two threads fill numbered slots: one through a shared mapping, the other through io_uring.
 * $OMIT names the sync that is left out: "msync", "fsync" or "nothing". */
#define _GNU_SOURCE
#include <err.h>
#include <fcntl.h>
#include <linux/io_uring.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

enum { SLOTS = 2, SLOT = 4096 };
static const char *const FILES[] = {"mapped", "ring"};

static long must(long result, const char *what) {
    if (result < 0) err(1, "%s", what);
    return result;
}

static int omits(const char *sync) { return !strcmp(getenv("OMIT"), sync); }

static void mark(const char *verb, const char *file, int slot) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    char reply[3];
    strcpy(address.sun_path, getenv("TESTBED_MARKS"));
    int host = must(socket(AF_UNIX, SOCK_STREAM, 0), "socket");
    must(connect(host, (struct sockaddr *)&address, sizeof address), "connect");
    dprintf(host, "%s %s%d value%d\n", verb, file, slot, slot);
    if (recv(host, reply, 3, MSG_WAITALL) != 3 || memcmp(reply, "ok\n", 3)) errx(1, "mark refused");
    close(host);
}

static char *map(int fd, size_t size, off_t offset) {
    return (char *)must((long)mmap(0, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, offset), "mmap");
}

static void *through_mapping(void *file) {
    char *slots = map(must(open(file, O_RDWR), file), SLOTS * SLOT, 0);
    for (int slot = 0; slot < SLOTS; slot++) {
        mark("begin", file, slot);
        sprintf(slots + slot * SLOT, "value%d", slot);
        if (!omits("msync")) must(msync(slots + slot * SLOT, SLOT, MS_SYNC), "msync");
        mark("ack", file, slot);
    }
    return 0;
}

/* A ring of one entry, so each request is submitted and awaited alone. */
struct ring {
    int fd;
    struct io_uring_params layout;
    char *submissions, *completions;
    struct io_uring_sqe *entry;
};

static int perform(struct ring *ring, struct io_uring_sqe request) {
    struct io_cqring_offsets *at = &ring->layout.cq_off;
    *ring->entry = request;
    __atomic_fetch_add((unsigned *)(ring->submissions + ring->layout.sq_off.tail), 1, __ATOMIC_RELEASE);
    must(syscall(SYS_io_uring_enter, ring->fd, 1, 1, IORING_ENTER_GETEVENTS, 0, 0), "io_uring_enter");
    unsigned *head = (unsigned *)(ring->completions + at->head);
    int result = ((struct io_uring_cqe *)(ring->completions + at->cqes))[*head % ring->layout.cq_entries].res;
    __atomic_fetch_add(head, 1, __ATOMIC_RELEASE);
    return result;
}

static void *through_ring(void *file) {
    int fd = must(open(file, O_RDWR), file);
    struct ring ring = {0};
    ring.fd = must(syscall(SYS_io_uring_setup, 1, &ring.layout), "io_uring_setup");
    ring.submissions = map(ring.fd, ring.layout.sq_off.array + sizeof(unsigned), IORING_OFF_SQ_RING);
    size_t size = ring.layout.cq_off.cqes + ring.layout.cq_entries * sizeof(struct io_uring_cqe);
    ring.completions = map(ring.fd, size, IORING_OFF_CQ_RING);
    ring.entry = (struct io_uring_sqe *)map(ring.fd, sizeof *ring.entry, IORING_OFF_SQES);
    for (int slot = 0; slot < SLOTS; slot++) {
        char data[SLOT] = {0};
        sprintf(data, "value%d", slot);
        struct io_uring_sqe store = {
            .opcode = IORING_OP_WRITE, .fd = fd, .addr = (size_t)data, .len = SLOT, .off = slot * SLOT};
        struct io_uring_sqe sync = {.opcode = IORING_OP_FSYNC, .fd = fd, .fsync_flags = IORING_FSYNC_DATASYNC};
        mark("begin", file, slot);
        if (perform(&ring, store) != SLOT) errx(1, "the write failed");
        if (!omits("fsync") && perform(&ring, sync)) errx(1, "the sync failed");
        mark("ack", file, slot);
    }
    return 0;
}

int main(int count, char **words) {
    if (count != 2) errx(2, "usage: slots setup|run|recover");
    if (!strcmp(words[1], "run")) {
        pthread_t other;
        if (pthread_create(&other, 0, through_mapping, (void *)FILES[0])) errx(1, "no thread");
        through_ring((void *)FILES[1]);
        return pthread_join(other, 0);
    }
    for (int file = 0; file < 2; file++) {
        int fd = must(open(FILES[file], O_RDWR | O_CREAT, 0644), FILES[file]);
        for (int slot = 0; slot < SLOTS; slot++) {
            char data[SLOT] = {0};
            must(strcmp(words[1], "setup") ? read(fd, data, SLOT) : write(fd, data, SLOT), FILES[file]);
            if (data[0]) printf("%s%d %.20s\n", FILES[file], slot, data);
        }
    }
    return 0;
}
