/* The 32-bit calls whose arguments differ from the 64-bit ones. It needs no C library, which the host may lack. */
long call(long number, long a, long b, long c, long d, long e, long f);
__asm__("call: push %ebp; push %edi; push %esi; push %ebx\n"
        "mov 20(%esp), %eax; mov 24(%esp), %ebx; mov 28(%esp), %ecx; mov 32(%esp), %edx\n"
        "mov 36(%esp), %esi; mov 40(%esp), %edi; mov 44(%esp), %ebp; int $0x80\n"
        "pop %ebx; pop %esi; pop %edi; pop %ebp; ret");

#define FIRST_SEVEN(number, a, b, c, d, e, f, ...) call(number, (long)a, (long)b, (long)c, (long)d, (long)e, (long)f)
#define CALL(...) FIRST_SEVEN(__VA_ARGS__, 0, 0, 0, 0, 0, 0)

enum { exit = 1, open = 5, ioctl = 54, old_mmap = 90, ftruncate = 93, fchown16 = 95, socketcall = 102, msync = 144 };
enum { writev = 146, pwrite64 = 181, mmap2 = 192, ftruncate64 = 194, fallocate = 324, pwritev2 = 379 };

void _start(void) {
    static const long parts[] = {(long)"ab", 2, (long)"c", 1};
    static const char address[] = "\1\0socket";
    long fd = CALL(open, "a", 0100002), flags;
    CALL(writev, fd, parts, 2);
    CALL(pwrite64, fd, "far", 3, 5, 1);
    CALL(ftruncate64, fd, 7, 1);
    CALL(ftruncate, fd, 16384);
    CALL(fallocate, fd, 1, 4096, 1, 512, 0);
    CALL(pwritev2, fd, parts, 2, 9, 0, 2);
    CALL(fchown16, fd, 7, 0xffff);
    CALL(ioctl, fd, 0x80046601, &flags);
    CALL(ioctl, fd, 0x40046602, &flags);
    volatile char *third_page = (char *)CALL(mmap2, 0, 4096, 3, 1, fd, 2);
    third_page[1] = 'x';
    third_page[0] = 'y';
    CALL(msync, third_page, 4096, 4);
    long mapping[] = {0, 4096, 3, 1, fd, 4096};
    *(volatile char *)CALL(old_mmap, mapping) = 'z';
    long kind[] = {1, 1, 0}, binding[] = {CALL(socketcall, 1, kind), (long)address, sizeof address};
    CALL(socketcall, 2, binding);
    CALL(exit, 0);
}
