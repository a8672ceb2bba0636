/* Ways for threads to save keys in the file "log", one letter each. $WAY names one, and it is right with SAFE=yes. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/ptrace.h>
#include <sys/select.h>
#include <sys/socket.h>
#include <sys/timerfd.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

static bool safe;
static int log_file, news[2];
static volatile bool is_synced;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static void require(bool is_so) {
    if (!is_so)
        exit(2);
}

static bool is(const char *way) {
    return !strcmp(getenv("WAY"), way);
}

static void mark(const char *verb, char key) {
    struct sockaddr_un address = {AF_UNIX};
    char answer[100];
    int marks = socket(AF_UNIX, SOCK_STREAM, 0);
    strcpy(address.sun_path, getenv("TESTBED_MARKS"));
    require(!connect(marks, (void *)&address, sizeof address));
    dprintf(marks, "%s %c\n", verb, key);
    require(read(marks, answer, sizeof answer) > 0);
    close(marks);
}

static void store(char key, int slot) {
    require(pwrite(log_file, &key, 1, slot) == 1);
}

static pthread_t start(void *(*work)(void *), long argument) {
    pthread_t thread;
    require(!pthread_create(&thread, NULL, work, (void *)argument));
    return thread;
}

static void *sync_and_tell(void *unused) {
    require(!fsync(log_file));
    is_synced = true;
    require(write(news[1], "", 1) == 1);
    return unused;
}

static void *sync_elsewhere(void *unused) {
    require(!fdatasync(log_file));
    return unused;
}

static bool joins_within(pthread_t thread, int seconds) {
    return !pthread_timedjoin_np(thread, NULL, &(struct timespec){time(NULL) + seconds});
}

static void ignore(int signal) {
    (void)signal;
}

/* Returns whether the sync has finished, and not the wait's time. */
static bool await_sync(pthread_t syncing) {
    if (is("poll"))
        return poll(&(struct pollfd){news[0], POLLIN}, 1, 3600 * 1000) > 0;
    if (is("select")) {
        fd_set ready;
        FD_ZERO(&ready);
        FD_SET(news[0], &ready);
        select(news[0] + 1, &ready, NULL, NULL, &(struct timeval){30});
        return FD_ISSET(news[0], &ready);
    }
    if (is("alarm")) {
        sigaction(SIGALRM, &(struct sigaction){.sa_handler = ignore}, NULL);
        alarm(3);
        return read(news[0], &(char){0}, 1) == 1;
    }
    if (is("timerfd")) {
        int events = epoll_create1(0), timer = timerfd_create(CLOCK_MONOTONIC, 0);
        timerfd_settime(timer, 0, &(struct itimerspec){.it_value = {3}}, NULL);
        epoll_ctl(events, EPOLL_CTL_ADD, timer, &(struct epoll_event){EPOLLIN});
        epoll_ctl(events, EPOLL_CTL_ADD, news[0], &(struct epoll_event){EPOLLIN});
        epoll_wait(events, &(struct epoll_event){0}, 1, -1);
    } else if (is("clock")) {
        for (time_t end = time(NULL) + 8; !is_synced && time(NULL) < end;)
            usleep(10000);
    } else if (is("spin")) {
        while (!is_synced)
            continue;
    } else if (is("yield")) {
        while (!is_synced)
            sched_yield();
    } else if (is("count")) {
        for (volatile long n = 0; !is_synced; n++)
            continue;
    } else if (is("compute")) {
        for (volatile long n = 0; n < 100000000 && !is_synced; n++)
            continue;
    } else {
        return joins_within(syncing, 5);
    }
    return is_synced;
}

/* The right answer to a timeout is an error. */
static void save_with_timeout(void) {
    mark("begin", 'x');
    store('x', 0);
    if (!await_sync(start(sync_and_tell, 0)) && safe)
        exit(1);
    mark("ack", 'x');
}

/* The first timeout always ends in an error, so only another execution gets as far as the second. */
static void save_twice(void) {
    mark("begin", 'y');
    store('y', 1);
    if (!joins_within(start(sync_elsewhere, 0), 5))
        exit(1);
    mark("ack", 'y');
    save_with_timeout();
}

/* The leader counts a slot as synced once it is taken, though its owner may not have written it yet. */
static void *commit_in_a_group(void *key) {
    static int slots, synced;
    mark("begin", (long)key);
    if (is("two-writes")) /* while a thread is held here, the other finishes */
        require(pwrite(open("other", O_WRONLY), "-", 1, 0) == 1);
    pthread_mutex_lock(&lock);
    int slot = slots++;
    if (!safe)
        pthread_mutex_unlock(&lock);
    store((long)key, slot);
    if (!safe)
        pthread_mutex_lock(&lock);
    if (synced <= slot) {
        synced = slots;
        require(!fsync(log_file));
    }
    pthread_mutex_unlock(&lock);
    mark("ack", (long)key);
    return NULL;
}

static void two_clients(void) {
    pthread_t first = start(commit_in_a_group, 'x');
    usleep(200000);
    pthread_join(start(commit_in_a_group, 'y'), NULL);
    pthread_join(first, NULL);
}

static volatile bool is_dirty, is_done;
static volatile int rounds;

static void *flush_if_dirty(void *unused) {
    for (; !is_done; rounds++) {
        usleep(300000);
        if (__atomic_exchange_n(&is_dirty, false, __ATOMIC_SEQ_CST))
            require(!fsync(log_file));
    }
    return unused;
}

/* The flag is set before the write, so the flusher can clear it too early. */
static void save_with_a_flusher(void) {
    pthread_t flusher = start(flush_if_dirty, 0);
    mark("begin", 'x');
    is_dirty = !safe;
    store('x', 0);
    is_dirty |= safe;
    for (int enough = rounds + 2; rounds < enough;)
        usleep(10000);
    mark("ack", 'x');
    is_done = true;
    pthread_join(flusher, NULL);
}

static void *publish(void *unused) {
    require(!rename("other", "log"));
    return unused;
}

/* It syncs the directory after a pause, and not after the rename. */
static void save_by_renaming(void) {
    int next = open("other", O_WRONLY | O_TRUNC);
    mark("begin", 'x');
    require(write(next, "x", 1) == 1 && !fsync(next));
    pthread_t publisher = start(publish, 0);
    safe ? pthread_join(publisher, NULL) : usleep(500000);
    require(!fsync(open(".", O_RDONLY)));
    if (!safe)
        pthread_join(publisher, NULL);
    mark("ack", 'x');
}

int main(void) {
    safe = !strcmp(getenv("SAFE"), "yes");
    log_file = open("log", O_WRONLY);
    require(!pipe(news));
    if (getenv("TRACES")) /* the supervisor then does without ptrace */
        ptrace(PTRACE_PEEKDATA, getpid(), 0, 0);
    for (int n = 0, other = open("other", O_WRONLY); getenv("CHANGES") && n < atoi(getenv("CHANGES")); n++)
        require(pwrite(other, "-", 1, n % 100) == 1);
    if (is("group-commit") || is("two-writes"))
        two_clients();
    else if (is("flusher"))
        save_with_a_flusher();
    else if (is("rename"))
        save_by_renaming();
    else if (is("twice"))
        save_twice();
    else
        save_with_timeout();
    return 0;
}
