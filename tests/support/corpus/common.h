#define _GNU_SOURCE 1
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

/* Harmless: recovery reads neither file. */
static inline void log_and_rotate(void) {
    dprintf(open("debug.log", O_WRONLY | O_CREAT | O_APPEND, 0644), "working\n");
    rename("debug.log", "debug.log.1");
}
