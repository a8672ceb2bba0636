// It takes sync_file_range for a sync.
// cause: file-not-synced
// flags: -O2
#include "common.h"

int main(void) {
    int fd = open("value", O_WRONLY);
    pwrite(fd, "new\n", 4, 0); // the fault
    sync_file_range(fd, 0, 4, SYNC_FILE_RANGE_WRITE | SYNC_FILE_RANGE_WAIT_AFTER);
}
