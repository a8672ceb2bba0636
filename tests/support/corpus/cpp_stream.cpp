// It takes a flush for a sync.
// cause: file-not-synced
// flags: -O2
#include <filesystem>
#include <fstream>

#include "common.h"

int main() {
    std::fstream file("value");
    file << "new" << std::endl; // the fault
    log_and_rotate();
}
