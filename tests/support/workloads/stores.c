/* Stores to the mapped file `b`: from threads, over the end of a page, by a repeated instruction, and from a child. */
#include <assert.h>
#include <fcntl.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdint.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

static volatile char *map;
static sigjmp_buf caught;

static void *count(void *place) {
    for (int n = 1; n <= 100; n++)
        map[(long)place] = n;
    return NULL;
}

static void on_signal(int signal) {
    siglongjmp(caught, signal);
}

static int signal_of_store(volatile char *address) {
    int signal = sigsetjmp(caught, 1);
    if (!signal)
        *address = 9;
    return signal;
}

int main(void) {
    int fd = open("b", O_RDWR);
    map = mmap(NULL, 5 * 4096, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    pthread_t threads[3];
    for (long n = 0; n < 3; n++)
        pthread_create(&threads[n], NULL, count, (void *)(100 + n));
    for (int n = 0; n < 3; n++)
        pthread_join(threads[n], NULL);
    *(volatile uint32_t *)(map + 4094) = 0x64636261;
    volatile char *at = map + 5000;
    long left = 9000;
    __asm__ volatile("rep stosb" : "+D"(at), "+c"(left) : "a"('r') : "memory");
    if (!fork()) {
        map[0] = 'c';
        _exit(0);
    }
    wait(NULL);

    signal(SIGSEGV, on_signal);
    signal(SIGBUS, on_signal);
    assert(signal_of_store(NULL) == SIGSEGV);
    assert(signal_of_store(mmap(NULL, 4096, PROT_READ, MAP_SHARED, fd, 0)) == SIGSEGV);
    assert(signal_of_store(map + 1) == 0);
    mprotect((void *)map, 4096, PROT_READ);
    assert(signal_of_store(map + 2) == SIGSEGV);
    assert(signal_of_store(map + 4 * 4096) == SIGBUS); /* it is past the end of the file */
    return 0;
}
