// It truncates, and writes anew.
// cause: overwrite-in-place
// schedule: commit
// flags: -static -O2
#include <filesystem>
#include <fstream>

#include "common.h"

int main() {
    std::ofstream file("value"); // the fault
    file << "new" << std::endl;
    fsync(open("value", O_RDONLY));
}
