/* A log of `KEY VALUE;` records, one to a line, that survives one power cut. $FLAW says what goes wrong afterwards.
 * `put KEY` saves one record, and `dump` prints them all. A comment marks the line that is at fault for each flaw. */
#include <err.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static char data[4096];

static int has(const char *flaw) { return !strcmp(getenv("FLAW"), flaw); }

static int start(int is_dump) {
    int log = open("log", O_RDWR | O_APPEND);
    long size = read(log, data, sizeof data - 1), whole = size;
    while (whole && data[whole - 1] != '\n')
        whole--;
    if (whole != size && has("unsafe-startup") && is_dump) {
        ftruncate(log, 0); /* unsafe-startup */
        write(log, data, whole);
    } else if (whole != size && !has("glued-tail")) {
        ftruncate(log, whole);
    }
    if (!has("trusts-cache"))
        fsync(log);
    for (long at = 0; at < size; at++)
        data[at] = at >= whole ? 0 : data[at] ? data[at] : '?';
    return log;
}

static int is_record(const char *line) { return strlen(line) == 4 && line[1] == ' ' && line[3] == ';'; }

static void put(char key) {
    if (has("stale-lock") && open("lock", O_CREAT | O_EXCL, 0600) < 0) /* stale-lock */
        err(1, "lock");
    char record[] = {key, ' ', '1', ';', '\n'};
    int log = start(0), is_there = 0;
    for (char *line = strtok(data, "\n"); line; line = strtok(NULL, "\n"))
        is_there |= is_record(line) && line[0] == key;
    if (!is_there) {
        write(log, record, sizeof record); /* glued-tail, trusts-cache */
        fsync(log);
    }
    if (has("stale-lock"))
        unlink("lock");
}

int main(int count, char **words) {
    if (count == 3) {
        put(words[2][0]);
        return 0;
    }
    start(1);
    for (char *line = strtok(data, "\n"); line; line = strtok(NULL, "\n"))
        if (is_record(line))
            puts(line);
    return 0;
}
