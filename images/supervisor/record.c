/* The record goes to the agent through a pipe, as lines of JSON.
 *
 * The host gives an event its place in the trace when it hears of it. That is exact only if the workload waits
 * meanwhile, and such a pause is slow. So an event pauses only if the disk has been busy since the last pause;
 * otherwise it has the same place as the one before it.
 */
#include "supervisor.h"

#include <stdarg.h>

#define MAX_UNREAD_BYTES (256 << 10) /* well below what the pipe holds */

/* Fields of /sys/block/NAME/stat, from 0. */
enum { WRITES = 4, IN_FLIGHT = 8, DISCARDS = 11, FLUSHES = 15, FIELDS };

static int records, doorbell, statistics;
static char buffer[64 << 10];
static size_t buffered, unread;
static uint64_t requests_at_last_pause = UINT64_MAX;

void open_record(int records_fd, int doorbell_fd, const char *disk_statistics) {
    records = records_fd;
    doorbell = doorbell_fd;
    statistics = open(disk_statistics, O_RDONLY | O_CLOEXEC);
}

void pause_for_host(void) {
    char ring = 0;
    if (write(doorbell, &ring, 1) != 1 || read(doorbell, &ring, 1) != 1)
        _exit(1);
    unread = 0;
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

/* The number of requests that have changed or flushed the disk; UINT64_MAX if that is not known, or not settled. */
static uint64_t disk_requests(void) {
    char text[512] = "", *at = text;
    uint64_t field[FIELDS];
    if (pread(statistics, text, sizeof text - 1, 0) <= 0)
        return UINT64_MAX;
    for (int n = 0; n < FIELDS; n++)
        field[n] = strtoull(at, &at, 10);
    bool counts = field[0] || field[WRITES]; /* with `iostats` off, all stay 0 */
    return field[IN_FLIGHT] || !counts ? UINT64_MAX : field[WRITES] + field[DISCARDS] + field[FLUSHES];
}

/* Ends an event's line. Returns whether the event must pause, which it does anyway with `pause`. */
bool put_place(bool pause) {
    uint64_t requests = disk_requests();
    pause |= requests == UINT64_MAX || requests != requests_at_last_pause;
    requests_at_last_pause = requests;
    put(pause ? ",\"paused\":true}\n" : "}\n");
    return pause;
}

void send_record(bool pause) {
    flush();
    if (pause)
        pause_for_host();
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
