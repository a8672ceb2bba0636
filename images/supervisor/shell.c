/* The line at which a shell is. Every shell keeps that in a variable, for its error messages, but few have symbols.
 *
 * So the variable is found by trial: the same program runs a script that stops at two known lines.
 */
#include "supervisor.h"

#include <signal.h>
#include <sys/wait.h>

#define PAGE 4096
#define MAX_DATA_PAGES 256
#define MAX_CANDIDATES 16
#define START_OF_DATA 45 /* a field of /proc/PID/stat */

enum { FUNCTION_LINE = 100, FIRST_STOP = 1237, SECOND_STOP = 1789, CALL_LINE = 1900 };

static bool is_a_shell(const char *name) {
    static const char *const names[] = {"sh", "dash", "bash", "ash"};
    for (size_t n = 0; n < COUNT(names); n++)
        if (!strcmp(name, names[n]))
            return true;
    return false;
}

void notice_shell(struct thread *thread, const struct mapping *program) {
    thread->shell = is_a_shell(program->name) || !strcmp(program->name, "busybox") ? program->identity : 0;
}

static uint64_t start_of_data(pid_t process) {
    const char *at = strrchr(read_proc(process, "stat"), ')');
    for (int field = 2; at && field < START_OF_DATA; field++)
        at = strchr(at + 1, ' ');
    return at ? strtoull(at, NULL, 10) : 0;
}

/* The stops are in a function, so that neither the parser's line nor the line within the function will match. */
static void run_trial_script(int program) {
    static char script[CALL_LINE + 64];
    char *at = script;
    for (int line = 1; line <= CALL_LINE; line++) {
        const char *text = line == FUNCTION_LINE ? "f() {" : line == SECOND_STOP + 1 ? "}" : line == CALL_LINE ? "f" : "";
        at += sprintf(at, "%s\n", line == FIRST_STOP || line == SECOND_STOP ? "kill -STOP $$" : text);
    }
    close(STDERR_FILENO);
    fexecve(program, (char *[]){"sh", "-c", script, NULL}, (char *[]){NULL});
    _exit(1);
}

static bool has_stopped(pid_t trial) {
    int status;
    return waitpid(trial, &status, WUNTRACED) == trial && WIFSTOPPED(status);
}

/* From the start of the shell's data; or -1. With -c, the variable is `lag` behind: busybox then counts from 0. */
static long find_variable(pid_t thread, int lag) {
    long candidates[MAX_CANDIDATES], found = -1;
    int count = 0, program = open_program(thread);
    pid_t trial = program < 0 ? -1 : fork();
    if (trial == 0)
        run_trial_script(program);
    close(program);
    if (trial < 0 || !has_stopped(trial))
        return -1;
    uint64_t start = start_of_data(trial), first_page = start - start % PAGE;
    int32_t page[PAGE / 4];
    for (int n = 0; n < MAX_DATA_PAGES && read_memory(trial, first_page + n * PAGE, page, PAGE) == PAGE; n++)
        for (size_t word = 0; word < COUNT(page) && count < MAX_CANDIDATES; word++)
            if (page[word] == FIRST_STOP - lag)
                candidates[count++] = first_page + n * PAGE + 4 * word - start;
    kill(trial, SIGCONT);
    if (!has_stopped(trial))
        return -1;
    for (int n = 0; n < count && found < 0; n++)
        if ((int32_t)word_at(trial, start + candidates[n]) == SECOND_STOP - lag)
            found = candidates[n];
    kill(trial, SIGKILL);
    waitpid(trial, NULL, 0);
    return found;
}

/* 0 if it is not known. */
int shell_line(const struct thread *thread, bool is_text) {
    static struct {
        uint64_t shell;
        long offset;
        int lag;
    } known[8];
    size_t n = 0;
    while (n < COUNT(known) && known[n].shell && known[n].shell != thread->shell)
        n++;
    if (n < COUNT(known) && !known[n].shell) {
        known[n].shell = thread->shell;
        if ((known[n].offset = find_variable(thread->id, 0)) < 0)
            known[n].offset = find_variable(thread->id, known[n].lag = 1);
    }
    if (n == COUNT(known) || known[n].offset < 0)
        return 0;
    return word_at(thread->id, start_of_data(thread->id) + known[n].offset) + (is_text ? known[n].lag : 0);
}

/* The script's path, or with -c its text. Returns false if the shell reads its standard input. */
bool shell_script(const struct thread *thread, char script[PATH_MAX], bool *is_text) {
    const char *word = read_proc(thread->id, "cmdline"), *slash = strrchr(word, '/');
    if (!is_a_shell(slash ? slash + 1 : word))
        return false; /* busybox, as some other program */
    *is_text = false;
    for (bool is_value = false; *(word += strlen(word) + 1);) {
        bool is_option = *word == '-' || *word == '+', has_letters = is_option && word[1] != '-';
        if (!is_option && !is_value) {
            snprintf(script, PATH_MAX, "%s", word);
            if (!*is_text && *word != '/')
                make_absolute(thread->id, script);
            return true;
        }
        if (has_letters && strchr(word, 's'))
            return false;
        *is_text |= has_letters && strchr(word, 'c');
        is_value = has_letters && strpbrk(word, "oO");
    }
    return false;
}
