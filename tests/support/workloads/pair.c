/* Ways to change a pair of one-page files, `a` and `b`, together; $WAY chooses one. The record is the letter that
 * fills each, unless `log` is not the old one, which then overrides both. A second thread does the work. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/xattr.h>
#include <unistd.h>

#define PAGE 4096
#define WAY(name) (!strcmp(getenv("WAY"), name))

static long must(long result) {
    if (result < 0) {
        perror("pair");
        exit(1);
    }
    return result;
}

static void mark(const char *line) {
    struct sockaddr_un address = {AF_UNIX};
    char reply[8];
    int host = must(socket(AF_UNIX, SOCK_STREAM, 0));
    strcpy(address.sun_path, getenv("TESTBED_MARKS"));
    must(connect(host, (struct sockaddr *)&address, sizeof address));
    dprintf(host, "%s\n", line);
    must(read(host, reply, sizeof reply));
    close(host);
}

static int fill(int fd, char letter) {
    char page[PAGE];
    memset(page, letter, PAGE);
    must(write(fd, page, PAGE));
    return fd;
}

static int save(const char *name, int flags) {
    return fill(must(open(name, O_WRONLY | O_CREAT | flags, 0644)), 'n');
}

static void sync_file(int fd) {
    must(fsync(fd));
}

static void sync_directory(void) {
    sync_file(open(".", O_RDONLY));
}

static void *sync_in_thread(void *fd) {
    sync_file((long)fd);
    return NULL;
}

static void replace_log(void) {
    must(rename("new", "log"));
    sync_directory();
}

static char *mapped(const char *name) {
    return mmap(NULL, PAGE, PROT_WRITE, MAP_SHARED, must(open(name, O_RDWR)), 0);
}

static void unsafe_ways(void) {
    if (WAY("truncate-rewrite")) {
        sync_file(save("log", O_TRUNC));
    } else if (WAY("unlink-create")) {
        must(unlink("log"));
        sync_file(save("log", 0));
        sync_directory();
    } else if (WAY("two-renames")) {
        sync_file(save("a.new", 0));
        sync_file(save("b.new", 0));
        must(rename("a.new", "a"));
        must(rename("b.new", "b"));
        sync_directory();
    } else if (WAY("data-before-log")) {
        int log = save("log", 0), a = save("a", 0), b = save("b", 0);
        sync_file(log), sync_file(a), sync_file(b);
    } else if (WAY("mapped-data-before-log")) {
        char *pages[] = {mapped("log"), mapped("a"), mapped("b")};
        for (int n = 0; n < 3; n++)
            memset(pages[n], 'n', PAGE);
        for (int n = 0; n < 3; n++)
            must(msync(pages[n], PAGE, MS_SYNC));
    } else if (WAY("ack-races-sync")) {
        pthread_t syncer;
        pthread_create(&syncer, NULL, sync_in_thread, (void *)(long)save("log", 0));
        usleep(300000); /* time enough for any sync that is not held back */
    } else {
        exit(2);
    }
}

static void *work(void *unused) {
    char self[32];
    int fd;
    mark("begin pair nn");
    if (WAY("log-first")) {
        sync_file(save("log", 0)), sync_file(save("a", 0)), sync_file(save("b", 0));
    } else if (WAY("replace")) {
        sync_file(save("new", 0));
        replace_log();
    } else if (WAY("hard-link")) {
        fd = save("first", 0);
        must(link("first", "new"));
        must(unlink("first"));
        sync_file(fd);
        replace_log();
    } else if (WAY("tmpfile")) {
        sync_file(fd = fill(must(open(".", O_TMPFILE | O_WRONLY, 0644)), 'n'));
        sprintf(self, "/proc/self/fd/%d", fd);
        must(linkat(AT_FDCWD, self, AT_FDCWD, "new", AT_SYMLINK_FOLLOW));
        sync_file(fd);
        replace_log();
    } else if (WAY("fallocate")) {
        must(fallocate(fd = must(open("new", O_WRONLY | O_CREAT, 0644)), 0, 0, PAGE));
        must(fdatasync(fill(fd, 'n')));
        replace_log();
    } else if (WAY("syncfs")) {
        must(syncfs(fd = save("new", 0)));
        must(rename("new", "log"));
        must(syncfs(fd));
    } else if (WAY("xattr")) {
        must(fsetxattr(fd = must(open("log", O_RDONLY)), "user.letter", "n", 1, 0));
        sync_file(fd);
    } else if (WAY("exchange")) {
        sync_file(save("new", 0));
        sync_directory();
        must(renameat2(AT_FDCWD, "new", AT_FDCWD, "log", RENAME_EXCHANGE));
        sync_directory();
    } else {
        unsafe_ways();
    }
    mark("ack pair nn");
    return unused;
}

static char letter(const char *name) {
    char page[PAGE + 1];
    if (getxattr(name, "user.letter", page, 1) == 1)
        return page[0];
    int whole = read(open(name, O_RDONLY), page, sizeof page) == PAGE && !memcmp(page, page + 1, PAGE - 1);
    return whole && page[0] ? page[0] : '?';
}

int main(int count, char **words) {
    pthread_t worker;
    if (!strcmp(words[1], "setup")) {
        for (const char **name = (const char *[]){"a", "b", "log", NULL}; *name; name++)
            fill(must(creat(*name, 0644)), 'o');
    } else if (!strcmp(words[1], "run")) {
        pthread_create(&worker, NULL, work, NULL);
        pthread_join(worker, NULL);
    } else {
        char log = letter("log");
        printf("pair %c%c\n", log == 'o' ? letter("a") : log, log == 'o' ? letter("b") : log);
    }
}
