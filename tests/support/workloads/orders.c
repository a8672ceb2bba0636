/* Ways to save that are wrong only if the kernel picks an awkward order. Each is right with $SAFE = yes.
 *
 * `run` saves in a second thread. $BYTES is the size of its long writes, and $NOISE the number of unrelated changes
 * that it makes first.
 */
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

static int safe, slots, synced;
static long bytes;
static char *buffer;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static int is(const char *way) {
    return !strcmp(getenv("WAY"), way);
}

static void mark(const char *verb, char key) {
    struct sockaddr_un address = {AF_UNIX};
    char reply[8];
    int host = socket(AF_UNIX, SOCK_STREAM, 0);
    strcpy(address.sun_path, getenv("TESTBED_MARKS"));
    if (connect(host, (struct sockaddr *)&address, sizeof address) || dprintf(host, "%s %c b\n", verb, key) < 0 ||
        read(host, reply, sizeof reply) <= 0)
        exit(1);
    close(host);
}

static int opened(const char *name) {
    return open(name, O_RDWR | O_CREAT, 0644);
}

static int filled(const char *name, char letter, long length) {
    int fd = opened(name);
    if (write(fd, memset(buffer, letter, length), length) != length)
        exit(1);
    return fd;
}

/* The file's one letter, if it has this length and nothing else; otherwise 0. */
static char whole(const char *name, long length) {
    long got = read(open(name, O_RDONLY), buffer, bytes + 1);
    return got == length && !memcmp(buffer, buffer + 1, length - 1) ? buffer[0] : 0;
}

static void sync_folder(void) {
    fsync(open(".", O_RDONLY));
}

static void *sync_log(void *unused) {
    fsync(opened("log"));
    return unused;
}

/* The leader counts a slot as synced once it is taken, though its owner may not have written it yet. */
static void *client(void *name) {
    int log = opened("log");
    mark("begin", *(char *)name);
    pthread_mutex_lock(&lock);
    int slot = slots++;
    if (!safe)
        pthread_mutex_unlock(&lock);
    pwrite(log, name, 1, slot);
    if (!safe)
        pthread_mutex_lock(&lock);
    if (synced <= slot) {
        synced = slots;
        fsync(log);
    }
    pthread_mutex_unlock(&lock);
    mark("ack", *(char *)name);
    return NULL;
}

static void group_commit(void) {
    pthread_t first, second;
    pthread_create(&first, NULL, client, "x");
    usleep(200000);
    pthread_create(&second, NULL, client, "y");
    pthread_join(first, NULL);
    pthread_join(second, NULL);
}

static void *save(void *unused) {
    if (is("index-first")) {
        int log = filled("log", 'b', bytes);
        if (safe)
            fsync(log);
        int index = filled("index", 'b', 1);
        fsync(log);
        fsync(index);
    } else if (is("backup")) {
        fsync(filled("next", 'b', bytes));
        unlink("second");
        rename("next", "second");
        if (safe)
            sync_folder();
        fsync(filled("first", 'b', bytes));
        sync_folder();
    } else if (is("long-write")) {
        fsync(filled("log", 'b', bytes));
    } else if (is("two-copies")) {
        int first = filled("first", 'b', bytes);
        if (safe)
            fsync(first);
        filled("second", 'b', bytes);
        sync();
    } else if (is("impatient")) {
        pthread_t syncing;
        struct timespec limit = {time(NULL) + 5};
        filled("log", 'b', 1);
        pthread_create(&syncing, NULL, sync_log, NULL);
        pthread_timedjoin_np(syncing, NULL, safe ? NULL : &limit);
    } else {
        volatile char *page = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, opened("first"), 0);
        page[safe ? 1 : 0] = 'b';
        page[safe ? 0 : 1] = 'b';
        msync((void *)page, bytes, MS_SYNC);
    }
    return unused;
}

static void make_noise(int changes) {
    char name[32];
    for (int n = 0; n < changes / 2; n++) {
        sprintf(name, "unrelated-%d", n);
        close(filled(name, 'u', 10));
    }
}

static void run(void) {
    pthread_t saver;
    make_noise(atoi(getenv("NOISE") ?: "0"));
    if (is("group-commit"))
        return group_commit();
    mark("begin", 'k');
    pthread_create(&saver, NULL, save, NULL);
    pthread_join(saver, NULL);
    mark("ack", 'k');
}

/* `?` is a value that was never written. */
static char recovered(void) {
    char two[2] = "";
    if (is("index-first"))
        return whole("index", 1) ? whole("log", bytes) ?: '?' : 'a';
    if (is("backup") || is("two-copies"))
        return whole("first", bytes) ?: whole("second", bytes) ?: '?';
    if (is("long-write"))
        return whole("log", bytes) ?: safe || !lseek(opened("log"), 0, SEEK_END) ? 'a' : '?';
    if (is("impatient"))
        return whole("log", 1) ?: 'a';
    read(opened("first"), two, 2);
    return two[0] == 'a' ? 'a' : two[1] == 'b' ? 'b' : '?';
}

int main(int count, char **words) {
    safe = !strcmp(getenv("SAFE"), "yes");
    buffer = malloc((bytes = atol(getenv("BYTES") ?: "8192")) + 1);
    if (!strcmp(words[1], "setup")) {
        filled("first", 'a', bytes);
        filled("second", 'a', bytes);
        opened("log");
        opened("index");
    } else if (!strcmp(words[1], "run")) {
        run();
    } else if (is("group-commit")) {
        for (long n = read(opened("log"), buffer, 2); n-- > 0;)
            if (buffer[n])
                printf("%c b\n", buffer[n]);
    } else {
        printf("k %c\n", recovered());
    }
    return 0;
}
