/* It keeps each record in a file, and marks what it saves. With STYLE=hasty it leaves out the last sync. */
#include <fcntl.h>

#include "marks.h"

static void must(int has_worked) {
    if (!has_worked) {
        perror("store");
        exit(1);
    }
}

/* NULL deletes the record. */
static void save(const char *key, const char *value) {
    const char *style = getenv("STYLE");
    mark_begin(key, value);
    if (value) {
        int file = open("new", O_WRONLY | O_CREAT | O_TRUNC, 0644);
        must(write(file, value, strlen(value)) == (ssize_t)strlen(value));
        must(!fsync(file) && !close(file) && !rename("new", key));
    } else {
        must(!unlink(key));
    }
    if (!style || strcmp(style, "hasty")) {
        int folder = open(".", O_RDONLY);
        must(!fsync(folder) && !close(folder));
    }
    mark_ack(key, value);
}

int main(void) {
    save("colour", "dark red");
    save("size", "large");
    mark_point("both-saved");
    save("colour", NULL);
}
