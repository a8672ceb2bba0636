// It writes, and never syncs.
// cause: file-not-synced
#include "common.h"

int main(void) {
    log_and_rotate();
    write(open("value", O_WRONLY), "new\n", 4); // the fault
    log_and_rotate();
}
