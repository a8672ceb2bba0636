/* Where a Python program or a shell is in its script. A native stack would show only the interpreter. */
#include "supervisor.h"

static void begin(uint64_t id, const struct thread *thread, const char *language) {
    put("{\"event\":\"script\",\"id\":%lu,\"started_at\":%lu,\"language\":\"%s\",\"lines\":[", id, thread->started_at,
        language);
}

static void put_line(int place, const char *file, int line) {
    put(place ? ",[" : "[");
    put_string(file);
    put(",%d]", line);
}

static uint64_t record_python(const struct thread *thread) {
    struct python_frame frames[MAX_FRAMES];
    int count = python_frames(thread, frames);
    uint64_t hash = mixed(thread->code_id, thread->started_at);
    for (const struct python_frame *frame = frames; frame < frames + count; frame++)
        hash = mixed(mixed(mixed(mixed(hash, frame->file), frame->table), frame->first_line), frame->instruction);
    bool is_new;
    uint64_t id = id_of(mixed(hash, thread->id), &is_new);
    if (is_new) {
        begin(id, thread, "python");
        for (int n = 0; n < count; n++) {
            char file[PATH_MAX];
            python_file(thread, &frames[n], file);
            put_line(n, file, python_line(thread, &frames[n]));
        }
        put("]}\n");
    }
    return id;
}

static uint64_t record_shell(const struct thread *thread) {
    char script[PATH_MAX];
    bool is_text, is_new;
    if (!shell_script(thread, script, &is_text))
        return 0;
    int line = is_text && !strchr(script, '\n') ? 1 : shell_line(thread, is_text);
    uint64_t hash = mixed(thread->started_at, line);
    for (const char *at = script; *at; at++)
        hash = mixed(hash, *at);
    uint64_t id = id_of(hash, &is_new);
    if (is_new) {
        begin(id, thread, is_text ? "sh -c" : "sh");
        put_line(0, script, line);
        put("]}\n");
    }
    return id;
}

/* Returns the id of the event; 0 if the thread runs no script. */
uint64_t record_script(struct thread *thread) {
    refresh_code(thread);
    return thread->python_runtime && thread->self ? record_python(thread) : thread->shell ? record_shell(thread) : 0;
}
