/* Commands on CPU accounting. */
#include "scripted.h"
#include <sys/resource.h>
#include <sys/sysinfo.h>
#include <sys/times.h>
#include <time.h>

enum { COLUMNS = 8, IDLE = 3, ALL = -1 };
struct row { long long ticks[COLUMNS], sum; };

static int column(const char *name) {
    const char *names[COLUMNS] = {"user", "nice", "system", "idle", "iowait", "irq", "softirq", "steal"};
    for (int i = 0; i < COLUMNS; i++)
        if (IS(name, names[i])) return i;
    return ALL;
}

/* Reads a line of /proc/stat from one stream, which it rewinds as `top` does. */
static int sample(const char *label, struct row *row) {
    static FILE *stream;
    char line[256], start[16];
    if (!stream && !(stream = fopen("/proc/stat", "r"))) return -1;
    fflush(stream);
    rewind(stream);
    int size = sprintf(start, "%s ", *label ? label : "cpu");
    while (fgets(line, sizeof line, stream)) {
        if (strncmp(line, start, size)) continue;
        char *at = line + size;
        row->sum = 0;
        for (int i = 0; i < COLUMNS; i++) row->sum += row->ticks[i] = strtoll(at, &at, 10);
        return 0;
    }
    return (errno = ENOENT), -1;
}

static long long pick(const struct row *row, const char *name) {
    return column(name) == ALL ? row->sum : row->ticks[column(name)];
}

/* ticks COLUMN [LINE] */
static long ticks(char **words) {
    struct row row;
    return sample(words[1], &row) ? -1 : say("%lld", pick(&row, words[0]));
}

static long say_trend(long long change) { return say(change > 0 ? "up" : change < 0 ? "down" : "still"); }

/* trend COLUMN [LINE]: watches for a change for a while. */
static long trend(char **words) {
    struct row before, after;
    if (sample(words[1], &before)) return -1;
    for (int tries = 0; tries < 8; tries++) {
        usleep(10000);
        if (sample(words[1], &after)) return -1;
        if (pick(&after, words[0]) != pick(&before, words[0])) break;
    }
    return say_trend(pick(&after, words[0]) - pick(&before, words[0]));
}

/* share COLUMN: its percentage of all time since boot, to one decimal. */
static long share(char **words) {
    struct row row;
    return sample("", &row) ? -1 : say("%.1f", 100.0 * pick(&row, words[0]) / row.sum);
}

static int count_lines(const char *path, const char *start) {
    int count = 0;
    for (char *at = contents(path); at && (at = strstr(at, start)); at++) count++;
    return count;
}

/* How many of the $E2E_CPUS real CPUs are missing, in /proc/stat and in /proc/cpuinfo. */
static long missing(char **words) {
    int real = amount(getenv("E2E_CPUS") ?: "0");
    say("%d", real - count_lines("/proc/stat", "\ncpu"));
    return say("%d", real - count_lines("/proc/cpuinfo", "processor\t"));
}

/* The number of counters after the total. */
static long interrupts(char **words) {
    int spaces = 0;
    char *text = contents("/proc/stat");
    if (!text) return -1;
    for (char *at = strstr(text, "\nintr ") + 1; *at != '\n'; at++) spaces += *at == ' ';
    return say("%d", spaces - 1);
}

/* loadavg [each]: by /proc/loadavg, getloadavg and sysinfo. With `each`, for one CPU. */
static long load(char **words) {
    double cpus = *words[0] ? amount(getenv("E2E_CPUS")) : 1, average;
    struct sysinfo info;
    char *text = contents("/proc/loadavg");
    if (text) say("%.2f", atof(text) / cpus); else say("none");
    if (getloadavg(&average, 1) == 1) say("%.2f", average / cpus); else say("none");
    return sysinfo(&info) ? -1 : say("%.2f", info.loads[0] / 65536.0 / cpus);
}

static long long from_file(const char *path) {
    long long user, system;
    char *text = contents(path);
    if (!text) return -1;
    sscanf(strrchr(text, ')') + 2, "%*c %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %lld %lld", &user, &system);
    return user + system;
}

static long long from_usage(int who) {
    struct rusage u;
    if (getrusage(who, &u)) return -1;
    return ((u.ru_utime.tv_sec + u.ru_stime.tv_sec) * 1000000LL + u.ru_utime.tv_usec + u.ru_stime.tv_usec) / 10000;
}

static long long from_clock(clockid_t clock) {
    struct timespec time;
    return clock_gettime(clock, &time) ? -1 : time.tv_sec * 100 + time.tv_nsec / 10000000;
}

/* The CPU time of the process or the thread in ticks, by every view of it. Returns their number. */
static int views(const char *scope, long long *view) {
    struct tms t;
    if (IS(scope, "thread")) {
        view[0] = from_clock(CLOCK_THREAD_CPUTIME_ID);
        view[1] = from_usage(RUSAGE_THREAD);
        view[2] = from_file("/proc/thread-self/stat");
        return 3;
    }
    view[0] = from_clock(CLOCK_PROCESS_CPUTIME_ID);
    view[1] = from_usage(RUSAGE_SELF);
    view[2] = from_file("/proc/self/stat");
    view[3] = times(&t) == -1 ? -1 : t.tms_utime + t.tms_stime;
    clock_t used = clock();
    view[4] = used == -1 ? -1 : used / (CLOCKS_PER_SEC / 100);
    return 5;
}

/* spent process | thread: each view. */
static long spent(char **words) {
    long long view[5];
    for (int i = 0, count = views(words[0], view); i < count; i++) say("%lld", view[i]);
    return 0;
}

/* Uses 40 ms of CPU, by the scheduler's own count, which no fault changes. */
static long burn(char **words) {
    long long start = atoll(contents("/proc/thread-self/schedstat") ?: "0");
    for (long end = milliseconds() + 2000; milliseconds() < end;)
        if (atoll(contents("/proc/thread-self/schedstat") ?: "0") - start > 40000000) break;
    return 0;
}

/* spending process | thread [idle]: how each view moves while it works, or sleeps. */
static long spending(char **words) {
    long long before[5], after[5];
    int count = views(words[0], before), is_idle = *words[1];
    if (is_idle) usleep(100000); else burn(words);
    views(words[0], after);
    /* Looking takes a little time too. */
    for (int i = 0; i < count; i++) say_trend((after[i] - before[i]) / (is_idle ? 4 : 1));
    return 0;
}

const struct command cpu_commands[] = {
    {"ticks", ticks}, {"trend", trend}, {"share", share}, {"missing", missing},
    {"interrupts", interrupts}, {"loadavg", load}, {"spent", spent}, {"burn", burn},
    {"spending", spending}, {0},
};
