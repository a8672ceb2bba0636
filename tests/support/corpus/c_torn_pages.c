// It overwrites three pages with one call.
// cause: overwrite-in-place
// setup: yes old | head -n 3072 > value
// recover: uniq value
// checks: 20
#include "common.h"

int main(void) {
    static char lines[3 * 4096];
    int fd = open("value", O_WRONLY);
    for (size_t at = 0; at < sizeof lines; at += 4)
        memcpy(lines + at, "new\n", 4);
    pwrite(fd, lines, sizeof lines, 0); // the fault
    fdatasync(fd);
}
