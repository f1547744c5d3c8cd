/* Does what its arguments say. Commands are parted by `;`:
 *
 *     scripted 'shmget 0xe2e1 1p cx; shmat; stat nattch; 2* ?shmdt'        1 ok EINVAL
 *
 * A command prints its errno if it fails, and else only the value that it is asked for. With `?` it
 * prints `ok` too, and `N*` repeats it. Commands act on the last object that was opened or mapped.
 */
#include "scripted.h"
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>

char *base;
size_t length;
static char *script;
static long stopwatch;
static pid_t last_child;
static pthread_t threads[16];
static int thread_count;

static void run_script(char **rest);

long say(const char *format, ...) {
    char text[4096];
    va_list values;
    va_start(values, format);
    int size = vsnprintf(text, sizeof text - 1, format, values);
    va_end(values);
    text[size++] = '\n';
    return write(1, text, size);
}

size_t amount(const char *word) {
    char *unit;
    size_t number = strtoull(word, &unit, 0);
    return number * (*unit == 'p' ? getpagesize() : *unit == 'M' ? 1 << 20 : 1);
}

char *contents(const char *path) {
    static char text[4 << 20];
    FILE *file = fopen(path, "r");
    if (!file) return NULL;
    text[fread(text, 1, sizeof text - 1, file)] = 0;
    fclose(file);
    return text;
}

void *free_address(size_t size) {
    /* The middle of a gap, since other mappings are placed at its ends. */
    size_t gap = 64 << 20;
    char *start = mmap(NULL, size + 2 * gap, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    munmap(start, size + 2 * gap);
    return start + gap;
}

long milliseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static long echo(char **words) { return say("%s", words[0]); }
static long complain(char **words) { return fprintf(stderr, "%s\n", words[0]); }
static long leave(char **words) { _exit(amount(words[0])); }
static long die(char **words) { return raise(SIGKILL); }
static long hang(char **words) { while (pause()) {} return 0; }
static long nap(char **words) { return usleep(amount(words[0]) * 1000); }
static long start_watch(char **words) { return stopwatch = milliseconds(); }
static long took(char **words) { return say(milliseconds() - stopwatch >= (long)amount(words[0]) ? "slow" : "fast"); }
static long become(char **words) { return setgid(amount(words[0])) || setuid(amount(words[0])) ? -1 : 0; }
static long hide(char **words) { return prctl(PR_SET_DUMPABLE, 0); }
static long show_pid(char **words) { return say("%d", getpid()); }

static long cat(char **words) {
    char *text = contents(words[0]);
    return text ? say("%.4000s", text) : -1;
}

static long peek(char **words) { return say("%02x", (unsigned char)base[amount(words[0])]); }
static long poke(char **words) { return (base[amount(words[0])] = amount(words[1])), 0; }

/* dump: the first eight bytes. */
static long dump(char **words) { return say("%016llx", *(unsigned long long *)base); }

/* touch SIZE [STRIDE]: writes to each page, or at each stride. */
static long touch(char **words) {
    size_t stride = amount(*words[1] ? words[1] : "1p");
    for (size_t at = 0; at < amount(words[0]); at += stride) ((volatile char *)base)[at] = 1;
    return 0;
}

static int protection(const char *letters) {
    return (strchr(letters, 'r') ? PROT_READ : 0) | (strchr(letters, 'w') ? PROT_WRITE : 0) |
           (strchr(letters, 'x') ? PROT_EXEC : 0);
}

/* protect OFFSET SIZE rwx */
static long protect(char **words) { return mprotect(base + amount(words[0]), amount(words[1]), protection(words[2])); }
static long unmap(char **words) { return *words[0] ? munmap(base + amount(words[0]), amount(words[1])) : munmap(base, length); }
static long lock(char **words) { return mlock(base + amount(words[0]), getpagesize()); }
static long unlock(char **words) { return munlock(base + amount(words[0]), getpagesize()); }
static long advise(char **words) { return madvise(base + amount(words[0]), getpagesize(), amount(words[1])); }

/* Makes the second page read-only and writable again, which is the smallest leak. */
static long toggle(char **words) {
    size_t page = getpagesize();
    return mprotect(base + page, page, PROT_READ) || mprotect(base + page, page, PROT_READ | PROT_WRITE) ? -1 : 0;
}

static void on_signal(int number, siginfo_t *info, void *context) {
    int is_fault = (number == SIGSEGV || number == SIGBUS) && info->si_code > 0;
    char *address = info->si_addr;
    if (!is_fault) say("caught-%d", number);
    else if (address < base || address >= base + length) say("%s-outside", number == SIGBUS ? "bus" : "segv");
    else say("%s-in-page-%ld", number == SIGBUS ? "bus" : "segv", (long)(address - base) / getpagesize());
    if (is_fault) _exit(0);
}

/* catch [NUMBER]: by default SIGSEGV and SIGBUS, after which it says where the fault was and exits. */
static long catch(char **words) {
    struct sigaction action = {.sa_sigaction = on_signal, .sa_flags = SA_SIGINFO | SA_RESTART};
    if (*words[0]) return sigaction(amount(words[0]), &action, NULL);
    return sigaction(SIGSEGV, &action, NULL) | sigaction(SIGBUS, &action, NULL);
}

static long crash(char **words) { return *(volatile char *)free_address(4096); }

/* Cuts the commands up to `end` out of the script. */
static char *block(void) {
    char *start = script, *end = strstr(script, "; end");
    *end = 0;
    script = end + strlen("; end");
    return start;
}

/* fork; ...; end: a child runs the block. The parent goes on when the child has ended or stopped. */
static long child(char **words) {
    char *commands = block();
    if ((last_child = fork()) == 0) {
        script = commands;
        run_script(&script);
        _exit(0);
    }
    return waitpid(last_child, NULL, WUNTRACED);
}

static long stop(char **words) { return raise(SIGSTOP); }
static long resume(char **words) { return kill(last_child, SIGCONT) ? -1 : waitpid(last_child, NULL, WUNTRACED); }
static long kill_child(char **words) { return kill(last_child, SIGKILL) ? -1 : waitpid(last_child, NULL, 0); }

/* exec; ...: a new image of this program runs the rest. */
static long replace(char **words) { return execl("/proc/self/exe", "scripted", script, NULL); }

/* Leaves its parent, its session and its streams, and runs the rest. */
static long daemonise(char **words) {
    if (fork()) _exit(0);
    setsid();
    if (fork()) _exit(0);
    return 0;
}

static void *run_thread(void *commands) {
    run_script((char **)&commands);
    return NULL;
}

/* threads COUNT; ...; end: each runs the block, until `join`. */
static long start_threads(char **words) {
    char *commands = block();
    for (size_t i = 0; i < amount(words[0]); i++)
        pthread_create(&threads[thread_count++], NULL, run_thread, strdup(commands));
    return 0;
}

static long join(char **words) {
    while (thread_count) pthread_join(threads[--thread_count], NULL);
    return 0;
}

static const struct command own_commands[] = {
    {"say", echo}, {"complain", complain}, {"exit", leave}, {"die", die}, {"hang", hang},
    {"sleep", nap}, {"watch", start_watch}, {"took", took}, {"become", become}, {"hide", hide},
    {"pid", show_pid}, {"cat", cat}, {"peek", peek}, {"poke", poke}, {"dump", dump},
    {"touch", touch}, {"protect", protect}, {"munmap", unmap}, {"mlock", lock},
    {"munlock", unlock}, {"madvise", advise}, {"toggle", toggle}, {"catch", catch},
    {"crash", crash}, {"fork", child}, {"stop", stop}, {"resume", resume}, {"kill", kill_child},
    {"exec", replace}, {"daemon", daemonise}, {"threads", start_threads}, {"join", join}, {0},
};

static const struct command *find(const char *name) {
    const struct command *tables[] = {own_commands, system_v_commands, file_commands, cpu_commands};
    for (size_t i = 0; i < sizeof tables / sizeof *tables; i++)
        for (const struct command *command = tables[i]; command->name; command++)
            if (IS(name, command->name)) return command;
    fprintf(stderr, "no command %s\n", name);
    _exit(99);
}

static void say_errno(int error) {
#define NAME(name) if (error == name) { say(#name); return; }
    NAME(EACCES) NAME(EAGAIN) NAME(EBADF) NAME(EEXIST) NAME(EFAULT) NAME(EIDRM) NAME(EINTR)
    NAME(EINVAL) NAME(EIO) NAME(ENOENT) NAME(ENOMEM) NAME(ENOSPC) NAME(ENOSYS) NAME(EPERM) NAME(EROFS)
    say("errno-%d", error);
}

static void run_script(char **rest) {
    for (char *line; (line = strsep(rest, ";"));) {
        char *all[8], **words = all, *place = NULL;
        for (int i = 0; i < 8; i++) all[i] = strtok_r(i ? NULL : line, " \n", &place) ?: "";
        if (!**words) continue;
        size_t times = strchr(*words, '*') ? amount(*words++) : 1;
        int is_asked = **words == '?';
        const struct command *command = find(*words + is_asked);
        while (times--) {
            if (command->run(words + 1) < 0) say_errno(errno);
            else if (is_asked) say("ok");
        }
    }
}

int main(int count, char **arguments) {
    for (int i = 1; i < count; i++) {
        script = strdup(arguments[i]);
        char *whole = script;
        run_script(&script);
        free(whole);
    }
    return 0;
}
