/* An msync names a range of memory. That may take in several mappings, of several files. */
#include "supervisor.h"

#include <sys/mman.h>

#define PAGE 4096

/* The part of one mapping that is in the range. */
struct mapped_part {
    struct file file;
    uint64_t offset, length;
    bool can_sync;
};

/* Private mappings are left out, since their stores never reach the file. */
static bool next_part(pid_t thread, const struct call *call, char **maps, struct mapped_part *part) {
    uint64_t start = call->arguments[0], end = start + (call->arguments[1] + PAGE - 1) / PAGE * PAGE;
    for (struct region region; next_region(maps, &region) && region.start < end;) {
        if (region.end <= start || !region.is_shared || !describe_region(thread, &region, &part->file))
            continue;
        uint64_t first = region.start > start ? region.start : start;
        part->offset = region.offset + first - region.start;
        part->length = (region.end < end ? region.end : end) - first;
        part->can_sync = is_open_for_writing(thread, &region); /* Linux passes over any other */
        return true;
    }
    return false;
}

/* The call's file is the first on the test disk that it can sync; or else any that it names. */
void read_msync(pid_t thread, struct call *call) {
    struct mapped_part part;
    int best = -1;
    for (char *maps = read_proc(thread, "maps"); next_part(thread, call, &maps, &part);) {
        int rank = 2 * part.file.on_disk + part.can_sync;
        if (rank <= best)
            continue;
        best = rank;
        call->files = 1, call->file[0] = part.file, call->offset = part.offset;
        call->syncs = part.can_sync && call->arguments[2] & MS_SYNC;
    }
}

/* A field of the call's event. */
void put_mapped_parts(pid_t thread, const struct call *call) {
    struct mapped_part part;
    int count = 0;
    put(",\"mapped_parts\":[");
    for (char *maps = read_proc(thread, "maps"); next_part(thread, call, &maps, &part);) {
        if (!part.file.on_disk || !part.can_sync)
            continue;
        put("%s{\"offset\":%lu,\"length\":%lu,\"file\":", count++ ? "," : "", part.offset, part.length);
        put_file(&part.file, false);
        put("}");
    }
    put("]");
}
