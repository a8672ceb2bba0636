/* The record goes to the agent through a pipe, as lines of JSON.
 *
 * The host hears of an event late, but must know its exact place in the trace. So while the thread is still stopped,
 * the supervisor sends the disk a *stamp*: a read that no filesystem makes, whose place the host notes. An event
 * needs none if the disk has been idle since the last one.
 */
#include "supervisor.h"

#include <stdarg.h>

#define MAX_UNREAD_BYTES (256 << 10) /* well below what the pipe holds */

/* As in testbed/disk/recorder.py. */
#define STAMP_BYTES 1536
#define STAMP_FROM_THE_END 3584

#define MAX_STAMP_TRIES 20

/* Fields of /sys/block/NAME/stat, from 0. */
enum { WRITES = 4, IN_FLIGHT = 8, DISCARDS = 11, FLUSHES = 15, FIELDS };

static int records, doorbell, statistics[MAX_DISKS], disks, disk;
static off_t stamp_offset;
static char buffer[64 << 10];
static size_t buffered, unread;
static uint64_t requests_at_last_stamp = UINT64_MAX, stamps;

/* Stamps go to the first of the disks. */
void open_record(int records_fd, int doorbell_fd, char *disk_names) {
    char path[128];
    records = records_fd;
    doorbell = doorbell_fd;
    for (char *rest = disk_names, *name; (name = strsep(&rest, " ")) && disks < MAX_DISKS;) {
        snprintf(path, sizeof path, "/sys/block/%s/stat", name);
        statistics[disks++] = open(path, O_RDONLY | O_CLOEXEC);
    }
    snprintf(path, sizeof path, "/dev/%s", disk_names);
    if ((disk = open(path, O_RDONLY | O_DIRECT | O_CLOEXEC)) < 0)
        give_up("obstacle", "it cannot open the test disk");
    stamp_offset = lseek(disk, 0, SEEK_END) - STAMP_FROM_THE_END;
}

/* Returns whether the host adds a sync after the call that has just returned, as `testbed fix` does. */
bool pause_for_host(void) {
    char ring = 0;
    if (write(doorbell, &ring, 1) != 1 || read(doorbell, &ring, 1) != 1)
        _exit(1);
    unread = 0;
    return ring == '+';
}

static void flush(void) {
    if (write(records, buffer, buffered) != (long)buffered)
        _exit(1);
    unread += buffered;
    buffered = 0;
    if (unread > MAX_UNREAD_BYTES)
        pause_for_host();
}

void put_bytes(const void *data, size_t length) {
    while (length) {
        size_t part = sizeof buffer - buffered < length ? sizeof buffer - buffered : length;
        memcpy(buffer + buffered, data, part);
        buffered += part;
        data = (const char *)data + part;
        length -= part;
        if (buffered == sizeof buffer)
            flush();
    }
}

/* For numbers and fixed text. Any other string goes through `put_string`. */
void put(const char *format, ...) {
    char text[512];
    va_list values;
    va_start(values, format);
    put_bytes(text, vsnprintf(text, sizeof text, format, values));
    va_end(values);
}

/* A name may hold any bytes, so each byte becomes the character with its number. */
void put_string(const char *text) {
    put_bytes("\"", 1);
    for (const unsigned char *byte = (const unsigned char *)text; *byte; byte++) {
        if (*byte < ' ' || *byte > '~' || *byte == '"' || *byte == '\\')
            put("\\u%04x", *byte);
        else
            put_bytes(byte, 1);
    }
    put_bytes("\"", 1);
}

/* The number of requests that have changed or flushed a disk; UINT64_MAX if that is not known, or not settled. */
static uint64_t requests_to(int its_statistics) {
    char text[512] = "", *at = text;
    uint64_t field[FIELDS];
    if (pread(its_statistics, text, sizeof text - 1, 0) <= 0)
        return UINT64_MAX;
    for (int n = 0; n < FIELDS; n++) { /* `strtoull` would take longer than the read */
        while (*at == ' ')
            at++;
        for (field[n] = 0; *at >= '0'; at++)
            field[n] = 10 * field[n] + *at - '0';
    }
    bool counts = field[0] || field[WRITES]; /* with `iostats` off, all stay 0 */
    return field[IN_FLIGHT] || !counts ? UINT64_MAX : field[WRITES] + field[DISCARDS] + field[FLUSHES];
}

static uint64_t disk_requests(void) {
    uint64_t sum = 0;
    for (int n = 0; n < disks; n++) {
        uint64_t requests = requests_to(statistics[n]);
        if (requests == UINT64_MAX)
            return UINT64_MAX;
        sum += requests;
    }
    return sum;
}

void stamp_next_event(void) {
    requests_at_last_stamp = UINT64_MAX;
}

/* Ends an event's line. */
void put_place(void) {
    static char ignored[STAMP_BYTES] __attribute__((aligned(4096)));
    uint64_t requests = disk_requests();
    if (requests != UINT64_MAX && requests == requests_at_last_stamp)
        return put_bytes("}\n", 2);
    requests_at_last_stamp = requests;
    /* After a failed write of the filesystem's, Linux gives that error to the next direct read, and sends no request. */
    for (int tries = 1; pread(disk, ignored, STAMP_BYTES, stamp_offset) != STAMP_BYTES; tries++)
        if (errno != EIO || tries == MAX_STAMP_TRIES)
            lose_call("reading the test disk");
    put(",\"stamp\":%lu}\n", ++stamps);
}

/* With `pause`, this returns only when the host has read the record, and the kernel has done as the host says. */
bool send_record(bool pause) {
    flush();
    return pause && pause_for_host();
}

/* The event is "obstacle" if this workload cannot be supervised this way, and "lost" if the record has a gap. */
void give_up(const char *event, const char *why) {
    buffered = 0;
    put("{\"event\":\"%s\",\"why\":", event);
    put_string(why);
    put("}\n");
    send_record(true);
    _exit(1);
}

void lose_call(const char *doing) {
    char why[256];
    snprintf(why, sizeof why, "%s: %s", doing, strerror(errno));
    give_up("lost", why);
}
