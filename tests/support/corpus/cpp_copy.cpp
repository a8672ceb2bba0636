// It syncs the directory of a copy, and not the copy.
// cause: file-not-synced
// setup: echo new > source
// recover: if [ -s saved ]; then cat saved; else echo old; fi
#include <filesystem>
#include <fstream>

#include "common.h"

int main() {
    std::filesystem::copy_file("source", "saved"); // the fault
    fsync(open(".", O_RDONLY));
}
