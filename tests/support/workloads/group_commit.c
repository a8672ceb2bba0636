/* Three threads append to a log, and a fourth syncs for them all. With $WAY = late-count it notes how far the log
 * is synced only after the sync, and so counts what was appended meanwhile. With $SYNC = syncfs it syncs that way. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#define WRITERS 3

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static int log_fd, written, synced;

static void mark(const char *verb, long writer) {
    struct sockaddr_un address = {AF_UNIX};
    char reply[8];
    int host = socket(AF_UNIX, SOCK_STREAM, 0);
    strcpy(address.sun_path, getenv("TESTBED_MARKS"));
    if (connect(host, (struct sockaddr *)&address, sizeof address) || dprintf(host, "%s w%ld v\n", verb, writer) < 0 ||
        read(host, reply, sizeof reply) <= 0)
        exit(1);
    close(host);
}

static void *append(void *writer) {
    usleep((long)writer * 150000);
    mark("begin", (long)writer);
    pthread_mutex_lock(&lock);
    dprintf(log_fd, "w%ld v\n", (long)writer);
    int mine = ++written;
    pthread_cond_broadcast(&changed);
    while (synced < mine)
        pthread_cond_wait(&changed, &lock);
    pthread_mutex_unlock(&lock);
    mark("ack", (long)writer);
    return NULL;
}

int main(void) {
    pthread_t writers[WRITERS];
    log_fd = open("log", O_WRONLY | O_APPEND);
    for (long n = 0; n < WRITERS; n++)
        pthread_create(&writers[n], NULL, append, (void *)n);
    pthread_mutex_lock(&lock);
    while (synced < WRITERS) {
        while (written == synced)
            pthread_cond_wait(&changed, &lock);
        int before = written;
        pthread_mutex_unlock(&lock);
        if (getenv("SYNC") && !strcmp(getenv("SYNC"), "syncfs") ? syncfs(open(".", O_RDONLY)) : fdatasync(log_fd))
            return 1;
        pthread_mutex_lock(&lock);
        synced = strcmp(getenv("WAY"), "late-count") ? before : written;
        pthread_cond_broadcast(&changed);
    }
    pthread_mutex_unlock(&lock);
    for (int n = 0; n < WRITERS; n++)
        pthread_join(writers[n], NULL);
}
