// fdatasync does not cover a mode.
// cause: file-not-synced
// recover: if [ $(stat -c %a value) = 600 ]; then echo new; else echo old; fi
#include "common.h"

int main(void) {
    int fd = open("value", O_WRONLY);
    fchmod(fd, 0600); // the fault
    fdatasync(fd);
}
