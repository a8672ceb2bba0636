/* Holding one thread while the others run ahead. supervisor.h includes this. */

enum waiting { RUNS, FOR_ITS_TURN, BEFORE_SYNC, AFTER_SYNC, BEFORE_ADDED_SYNC };

/* Each thread has one. */
struct hold {
    enum waiting waiting; /* why the supervisor keeps it stopped */
    int64_t waiting_since; /* in milliseconds */
    int idle_looks; /* how often in a row nothing else was seen to run */
    ino_t synced_inode;
    bool was_held; /* in this call */
};

struct thread;

/* workload.c */
struct options {
    bool acts; /* the host acts between calls, so it hears of each at once */
    bool records_the_end; /* also what the workload does once it is told to end */
    bool steps_stores; /* each store to a mapped file is recorded by itself */
    int busy_ms, sleeping_ms; /* how long a sync is held while another thread works, or sleeps; 0 is never */
    const char *command;
};
extern struct options options;

/* threads.c */
enum activity { AWAITS_CHILD, BLOCKED, SLEEPING, BUSY };
enum activity others_activity(const struct thread *thread);

/* stack.c: after `record_stack` and `record_script`. It is the same for one place in each execution. */
uint64_t site_of(const struct thread *thread);

/* script.c: the same for the event with this id, or 0 for none. */
uint64_t site_of_script(uint64_t id);

/* unwind.c: a frame ends `size` bytes above its base, just after its return address. */
struct frame_rule {
    enum { NO_RULE, OUTERMOST, FROM_SP, FROM_BP } base;
    int64_t size;
    int64_t saved_bp; /* where the caller's is, from the frame's end; 0 if the register still has it */
};
struct code_range;
struct frame_rule frame_rule_at(pid_t thread, const struct code_range *range, uint64_t address);
