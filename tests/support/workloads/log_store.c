/* A small log-structured store: `put KEY VALUE`, `delete KEY`, `compact` and `dump`.
 *
 * Records are appended to numbered segments. A checkpoint holds all keys, and stands for the segments before its own.
 * Compile it with -DBUG=NAME to plant one of the bugs below. Each shows only after a particular sequence.
 */
#define _GNU_SOURCE
#include <dirent.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum bug {
    none,
    tombstone_dropped_early, /* compaction removes the newest segment first */
    rotation,                /* the first record of a new segment is not synced */
    checkpoint,              /* it is not synced before the segments go */
    wide_merge,              /* a compaction of three or more segments is not synced */
    last_key,                /* the delete that empties the store is not synced */
    rewrite_in_place,        /* a put writes over the last record, if that has its key and is no shorter */
    torn_tail,               /* after a crash, the next record goes behind a torn one */
    stale_checkpoint,        /* compaction removes the checkpoint last */
};
#ifndef BUG
#define BUG none
#endif

enum { SEGMENT_BYTES = 16384, WRITES_FOR_A_CHECKPOINT = 40, MOST_KEYS = 64, MOST_SEGMENTS = 4096, DELETED = -1 };

struct header {
    uint32_t sum;
    int32_t length; /* of the value */
    char key[16];
};

static struct entry {
    char key[16];
    char *value;
    int length;
} entries[MOST_KEYS];
static int segments[MOST_SEGMENTS], segment_count, first_needed, writes;
static bool has_checkpoint;
static off_t end, last_start; /* of the whole records in the newest segment, and of the last of them */
static struct header last;

static void must(bool has_worked, const char *what) {
    if (!has_worked) {
        perror(what);
        exit(2);
    }
}

static uint32_t sum_of(const struct header *header, const char *value) {
    uint32_t sum = 2166136261u;
    for (size_t n = sizeof header->sum; n < sizeof *header; n++)
        sum = (sum ^ ((const unsigned char *)header)[n]) * 16777619;
    for (int n = 0; n < header->length; n++)
        sum = (sum ^ (unsigned char)value[n]) * 16777619;
    return sum;
}

static const char *name_of(int segment) {
    static char name[32];
    sprintf(name, "%06d.log", segment);
    return name;
}

static struct entry *entry_of(const char *key) {
    struct entry *entry = entries;
    while (*entry->key && strcmp(entry->key, key))
        entry++;
    strncpy(entry->key, key, sizeof entry->key - 1);
    return entry;
}

static void apply(const char *key, char *value, int length) {
    struct entry *entry = entry_of(key);
    entry->value = length == DELETED ? NULL : value;
    entry->length = length;
}

static int live_keys(void) {
    int count = 0;
    for (struct entry *entry = entries; *entry->key; entry++)
        count += entry->value != NULL;
    return count;
}

/* It stops at the first record that is not whole. */
static void replay(const char *name) {
    struct stat status;
    int file = open(name, O_RDONLY);
    must(file >= 0 && !fstat(file, &status), name);
    char *data = malloc(status.st_size + 1);
    must(read(file, data, status.st_size) == status.st_size, name);
    close(file);
    memset(&last, 0, sizeof last);
    for (end = 0; end + (off_t)sizeof last <= status.st_size; writes++) {
        struct header header;
        memcpy(&header, data + end, sizeof header);
        char *value = data + end + sizeof header;
        off_t next = end + sizeof header + (header.length > 0 ? header.length : 0);
        if (next > status.st_size || header.sum != sum_of(&header, value))
            break;
        if (!strcmp(header.key, "(first needed)"))
            memcpy(&first_needed, value, sizeof first_needed);
        else
            apply(header.key, value, header.length);
        last = header, last_start = end, end = next;
    }
}

static int by_number(const void *a, const void *b) {
    return *(const int *)a - *(const int *)b;
}

static void load(void) {
    DIR *folder = opendir(".");
    for (struct dirent *found; (found = readdir(folder));)
        if (strstr(found->d_name, ".log"))
            segments[segment_count++] = atoi(found->d_name);
    qsort(segments, segment_count, sizeof *segments, by_number);
    if ((has_checkpoint = !access("checkpoint", F_OK)))
        replay("checkpoint");
    writes = end = 0;
    memset(&last, 0, sizeof last);
    for (int n = 0; n < segment_count; n++)
        if (segments[n] >= first_needed)
            replay(name_of(segments[n]));
}

static void sync_folder(void) {
    int folder = open(".", O_RDONLY);
    must(!fsync(folder), "fsync");
    close(folder);
}

static void write_record(int file, const char *key, const char *value, int length) {
    size_t size = sizeof(struct header) + (length > 0 ? length : 0);
    struct header *record = calloc(1, size);
    strncpy(record->key, key, sizeof record->key - 1);
    record->length = length;
    memcpy(record + 1, value, size - sizeof *record);
    record->sum = sum_of(record, value);
    must(write(file, record, size) == (ssize_t)size, "write");
}

static void remove_durably(const char *name) {
    must(!unlink(name), name);
    sync_folder();
}

/* Oldest first, so that no value outlives its tombstone. */
static void remove_segments(bool newest_first) {
    for (int n = 0; n < segment_count; n++)
        remove_durably(name_of(segments[newest_first ? segment_count - 1 - n : n]));
}

static int next_segment(void) {
    int next = segment_count ? segments[segment_count - 1] + 1 : 1;
    return next > first_needed ? next : first_needed;
}

static void write_all_keys(const char *name, bool is_a_checkpoint, bool syncs) {
    int file = open("new.tmp", O_WRONLY | O_CREAT | O_TRUNC, 0644), next = next_segment();
    must(file >= 0, "new.tmp");
    if (is_a_checkpoint)
        write_record(file, "(first needed)", (char *)&next, sizeof next);
    for (struct entry *entry = entries; *entry->key; entry++)
        if (entry->value)
            write_record(file, entry->key, entry->value, entry->length);
    must(!syncs || !fsync(file), "fsync");
    must(!close(file) && !rename("new.tmp", name), name);
    sync_folder();
}

static void compact(void) {
    write_all_keys(name_of(next_segment()), false, BUG != wide_merge || segment_count < 3);
    if (has_checkpoint && BUG != stale_checkpoint) {
        /* The segments that it stands for go first: without it, they would count again. */
        while (segment_count && segments[0] < first_needed) {
            remove_durably(name_of(segments[0]));
            memmove(segments, segments + 1, --segment_count * sizeof *segments);
        }
        remove_durably("checkpoint");
    }
    remove_segments(BUG == tombstone_dropped_early);
    if (has_checkpoint && BUG == stale_checkpoint)
        remove_durably("checkpoint");
}

static void append_to_a_new_segment(const char *key, char *value, int length) {
    bool is_a_rotation = end > 0;
    int number = next_segment(), file = open(name_of(number), O_WRONLY | O_CREAT | O_TRUNC, 0644);
    must(file >= 0, "open");
    segments[segment_count++] = number;
    sync_folder();
    write_record(file, key, value, length);
    must((BUG == rotation && is_a_rotation) || !fdatasync(file), "fdatasync");
}

static void append(const char *key, char *value, int length) {
    int file = open(name_of(segments[segment_count - 1]), O_WRONLY);
    must(file >= 0, "open");
    off_t size = lseek(file, 0, SEEK_END);
    if (BUG == rewrite_in_place && length != DELETED && !strcmp(last.key, key) && length <= last.length) {
        lseek(file, last_start, SEEK_SET);
    } else if (size > end && BUG != torn_tail) {
        must(!ftruncate(file, end) && !fsync(file), "ftruncate");
        lseek(file, end, SEEK_SET);
    }
    write_record(file, key, value, length);
    must(!fdatasync(file), "fdatasync");
}

static void store(const char *key, char *value, int length) {
    apply(key, value, length);
    if (BUG == last_key && !live_keys() && !has_checkpoint) {
        for (int n = 0; n < segment_count; n++)
            must(!unlink(name_of(segments[n])), "unlink");
        return;
    }
    if (!segment_count || segments[segment_count - 1] < first_needed || end >= SEGMENT_BYTES)
        append_to_a_new_segment(key, value, length);
    else
        append(key, value, length);
    if (writes + 1 >= WRITES_FOR_A_CHECKPOINT) {
        write_all_keys("checkpoint", true, BUG != checkpoint);
        remove_segments(false);
    }
}

/* A process that was killed may have left work unsynced, and this one is about to build on it. */
static void sync_what_was_read(void) {
    if (segment_count) {
        int file = open(name_of(segments[segment_count - 1]), O_RDONLY);
        must(file >= 0 && !fdatasync(file), "fdatasync");
    }
    sync_folder();
}

static int by_key(const void *a, const void *b) {
    return strcmp(a, b);
}

static void dump(void) {
    qsort(entries, MOST_KEYS, sizeof *entries, by_key);
    for (struct entry *entry = entries; entry < entries + MOST_KEYS; entry++) {
        struct header header = {.length = entry->length};
        if (entry->value)
            printf("%s: %d bytes, sum %08x\n", entry->key, entry->length, sum_of(&header, entry->value));
    }
}

int main(int count, char **words) {
    const char *verb = count > 1 ? words[1] : "";
    load();
    if (!strcmp(verb, "dump")) {
        dump();
        return 0;
    }
    sync_what_was_read();
    if (!strcmp(verb, "compact")) {
        compact();
    } else if (!strcmp(verb, "put") && count == 4) {
        store(words[2], words[3], strlen(words[3]));
    } else if (!strcmp(verb, "delete") && count == 3 && entry_of(words[2])->value) {
        store(words[2], "", DELETED);
    } else {
        fputs("no such command, or no such key\n", stderr);
        return 1;
    }
    return 0;
}
