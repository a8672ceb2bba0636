/* Writes to the file "a" from one place, and to "b" from another, both through one function. */
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

static __attribute__((noinline)) void save(int file) {
    volatile char unused[2048]; /* it keeps the return addresses that earlier calls have left */
    unused[0] = 'x';
    if (write(file, (char *)unused, 1) != 1)
        _exit(1);
}

int main(int count, char **words) {
    int a = open("a", O_WRONLY | O_APPEND), b = open("b", O_WRONLY | O_APPEND);
    for (volatile int n = 0; n < 3; n++) {
        if (n == 1)
            printf("%f %s\n", 1.0 * count, words[0]);
        save(a);
    }
    save(b);
    return 0;
}
