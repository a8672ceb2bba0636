/* Marks for the power-loss testbed, from C or C++. Any thread may call these.
 *
 * Each returns once the host has placed the mark. Outside the testbed they do nothing. A refused mark ends the program.
 */
#ifndef TESTBED_MARKS_H
#define TESTBED_MARKS_H

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

static inline void mark_fail(const char *why) {
    fprintf(stderr, "mark: %s\n", why);
    abort();
}

static inline void mark_write(int host, const char *text) {
    while (*text) {
        ssize_t sent = send(host, text, strlen(text), MSG_NOSIGNAL);
        if (sent < 0 && errno != EINTR)
            mark_fail(strerror(errno));
        text += sent > 0 ? sent : 0;
    }
}

static inline void mark_send(const char *verb, const char *key, const char *value) {
    struct sockaddr_un address = {AF_UNIX, "/run/testbed/marks"};
    int callers_error = errno;
    if (!*key || strpbrk(key, " \t\r\n\f\v") || strchr(value, '\n'))
        mark_fail("a key is one word, and a value is one line");
    if (!access(address.sun_path, F_OK)) {
        int host = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
        while (connect(host, (struct sockaddr *)&address, sizeof address))
            if (errno != EINTR)
                mark_fail(strerror(errno));
        const char *parts[] = {verb, " ", key, *value ? " " : "", value, "\n"};
        for (size_t n = 0; n < sizeof parts / sizeof *parts; n++)
            mark_write(host, parts[n]);
        char answer[512] = "";
        while (read(host, answer, sizeof answer - 1) < 0 && errno == EINTR)
            continue;
        close(host);
        if (strcmp(answer, "ok\n"))
            mark_fail(*answer ? answer : "the host did not answer");
    }
    errno = callers_error;
}

/* This value is about to be stored. NULL stands for a deletion. */
static inline void mark_begin(const char *key, const char *value) {
    mark_send("begin", key, value ? value : "--deleted");
}

/* It is saved: from now on it must survive a crash. */
static inline void mark_ack(const char *key, const char *value) {
    mark_send("ack", key, value ? value : "--deleted");
}

/* A named place, at which a plan can ask for a crash. */
static inline void mark_point(const char *name) {
    mark_send("point", name, "");
}

#endif
