/* Which of the filesystems under test a file is on. */
#include "supervisor.h"

#include <sys/statfs.h>
#include <sys/sysmacros.h>

#define VOLUME_SHIFT 56 /* as in testbed/syscalls/record.py */
#define MAX_PLACES 256

/* A path at which the workload finds a volume. */
static struct place {
    int volume;
    const char *path;
    dev_t device;
    long type;
} places[MAX_PLACES];
static int count;

/* Each line has a volume's number, and a path. */
void find_volumes(char *lines) {
    for (char *line; (line = strsep(&lines, "\n")) && count < MAX_PLACES;) {
        struct stat status;
        struct statfs filesystem;
        const char *path = strchr(line, ' ') + 1;
        if (stat(path, &status) || statfs(path, &filesystem))
            give_up("obstacle", "it cannot see the test disk");
        places[count++] = (struct place){atoi(line), path, status.st_dev, filesystem.f_type};
    }
}

long type_of_volume(int volume) {
    for (int n = 0; n < count; n++)
        if (places[n].volume == volume)
            return places[n].type;
    return 0;
}

/* A filesystem that makes up its device number may make up several, as one for each subvolume. */
static bool may_be_a_part(const struct place *place, const struct stat *status) {
    return major(place->device) == 0 && major(status->st_dev) == 0;
}

bool may_be_on_a_volume(const struct stat *status) {
    for (int n = 0; n < count; n++)
        if (places[n].device == status->st_dev || may_be_a_part(&places[n], status))
            return true;
    return false;
}

static const struct place *place_of(int folder, const char *link, const struct file *file) {
    const struct place *nearest = NULL;
    for (const struct place *place = places; place < places + count; place++) {
        size_t length = strlen(place->path);
        if (place->device == file->status.st_dev)
            return place;
        bool holds_it = !strncmp(file->path, place->path, length) && file->path[length] == '/';
        if (holds_it && (!nearest || length > strlen(nearest->path)))
            nearest = place;
    }
    if (!nearest || !may_be_a_part(nearest, &file->status))
        return NULL;
    struct statfs filesystem;
    int fd = openat(folder, link, O_PATH);
    bool is_a_part = !fstatfs(fd, &filesystem) && filesystem.f_type == nearest->type;
    close(fd);
    return is_a_part ? nearest : NULL;
}

/* The file's status and its path are known. The link in /proc leads to it. */
void find_its_volume(int folder, const char *link, struct file *file) {
    const struct place *place = place_of(folder, link, file);
    file->on_disk = place;
    if (place) {
        file->volume = place->volume;
        file->status.st_ino = file->status.st_ino % (1UL << VOLUME_SHIFT) | (ino_t)place->volume << VOLUME_SHIFT;
    }
}
