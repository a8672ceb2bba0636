// It syncs while the data is still in the buffer of stdio.
// cause: file-not-synced
// flags: -static
#include "common.h"

int main(void) {
    FILE *file = fopen("value", "r+");
    fprintf(file, "%s\n", "new");
    fsync(fileno(file));
    fclose(file); // the fault
}
