// It syncs each write, but one record takes two.
// cause: overwrite-in-place
#include "common.h"

int main(void) {
    int fd = open("value", O_WRONLY | O_DSYNC);
    write(fd, "n", 1); // the fault
    log_and_rotate();
    write(fd, "ew", 2);
}
