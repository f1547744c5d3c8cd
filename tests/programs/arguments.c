/* arguments PART PARTS: calls its share of the hooked symbols with each argument bad in turn, each time
 * in a new process, and prints "SYMBOL ARGUMENT VALUE: " and then "ok", "errno N", "exec" or "crash". */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sem.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

/* How the symbols fail (i: int -1, l: long -1, z: zero, c: a code), and their arguments: see good(). */
static const struct { const char *symbols, *shape; } rows[] = {
    {"shmget", "i:0#k"}, {"shmat", "l:g_0"}, {"shmdt", "i:M"}, {"shmctl", "i:g2b"},
    {"semget", "i:01k"}, {"semop", "i:so1"}, {"semtimedop", "i:so1b"}, {"semctl", "i:s02b"},
    {"open open64 __open __open64 __open_2 __open64_2", "i:p2"},
    {"openat openat64 __openat_2 __openat64_2", "i:dp2"},
    {"creat creat64 mkdir mkfifo", "i:qk"}, {"mkdirat mkfifoat", "i:dqk"},
    {"fopen fopen64", "z:pr"}, {"freopen freopen64", "z:prF"}, {"opendir mkdtemp", "z:t"},
    {"mkstemp mkstemp64 mkostemp mkostemp64 mkstemps mkstemps64 mkostemps mkostemps64", "i:t00"},
    {"shm_open", "i:n2k"}, {"sem_open", "z:n0"}, {"shm_unlink sem_unlink", "i:n"},
    {"unlink remove rmdir chdir", "i:p"}, {"unlinkat", "i:dp0"}, {"fchdir", "i:d"},
    {"rename link symlink", "i:pq"}, {"renameat renameat2 linkat", "i:dpdq0"}, {"symlinkat", "i:pdq"},
    {"ftruncate ftruncate64", "i:f#"}, {"truncate truncate64", "i:p#"},
    {"fallocate fallocate64", "i:f00#"}, {"posix_fallocate posix_fallocate64", "c:f0#"},
    {"fsetxattr", "i:frb10"}, {"setxattr", "i:prb10"},
    {"fstat fstat64 fstatfs fstatfs64 fstatvfs fstatvfs64", "i:fb"},
    {"stat stat64 lstat lstat64 statfs statfs64 statvfs statvfs64", "i:pb"},
    {"fstatat fstatat64", "i:dpb0"}, {"statx", "i:dp0kb"},
    {"__fxstat __fxstat64", "i:vfb"}, {"__xstat __xstat64 __lxstat __lxstat64", "i:vpb"},
    {"__fxstatat __fxstatat64", "i:vdpb0"},
    {"access eaccess euidaccess", "i:p0"}, {"faccessat", "i:dp00"},
    {"mmap mmap64", "l:_#11f0"}, {"mprotect", "i:m#1"}, {"mremap", "l:m##1"},
    {"munmap munlock mlock mlock2 madvise", "i:m#0"},
    {"lseek lseek64", "l:f00"}, {"fseek fseeko fseeko64", "i:F00"}, {"rewind", "v:F"},
    {"write pread pread64 pwrite pwrite64", "l:fb10"},
    {"writev", "l:fb1"}, {"fwrite fwrite_unlocked", "z:b11F"},
    {"fork clock", "l:"}, {"execv execvp", "i:xa"}, {"execve execvpe", "i:xaa"},
    {"execl execlp", "i:xr_"}, {"execle", "i:xr_a"}, {"fexecve", "i:Xaa"}, {"execveat", "i:dxaa0"},
    {"posix_spawn posix_spawnp", "c:bx__aa"}, {"system", "i:x"}, {"popen", "z:xr"},
    {"sigaction", "i:Sbb"}, {"signal", "l:S_"}, {"sysinfo", "i:b"}, {"times", "l:b"},
    {"getloadavg", "i:b1"}, {"getrusage", "i:0b"}, {"clock_gettime", "i:2b"},
    {"mknod", "i:qk0"}, {"mknodat", "i:dqk0"}, {"bind", "i:fb8"},
    {"sendfile sendfile64", "l:ff_1"}, {"copy_file_range", "l:f_f_10"},
    {"splice", "l:f_f_10"}, {"pwritev pwritev64 pwritev2 pwritev64v2 preadv preadv64 preadv2 preadv64v2", "l:fb100"},
    {"__write __pwrite64 __pread64", "l:fb10"}, {"__pread_chk __pread64_chk", "l:fb10#"}, {"__lseek", "l:f00"},
    {"fsetpos fsetpos64 _IO_fsetpos _IO_fsetpos64", "i:Fb"}, {"fflush", "i:F"}, {"_IO_fwrite", "z:b11F"},
    {"fdopen _IO_fdopen", "z:fr"}, {"_IO_fopen", "z:pr"}, {"_IO_popen", "z:xr"}, {"__fork", "l:"},
    {"dprintf vdprintf", "i:frb"}, {"__dprintf_chk __vdprintf_chk", "i:fvrb"}, {"dup2 __dup2 dup3", "i:f20"},
    {"aio_write aio_write64", "i:b"}, {"lsetxattr", "i:prb10"}, {"__statfs", "i:pb"},
    {"__xmknod", "i:vqkb"}, {"__xmknodat", "i:vdqkb"}, {"msgget", "i:"}, {"mq_open __mq_open_2", "i:n"},
    {"__sigaction", "i:Bbb"}, {"bsd_signal ssignal sysv_signal __sysv_signal sigset", "l:B_"},
    {"dlopen", "z:p1"}, {"dlmopen", "z:vp1"}, {"dlvsym", "z:vrr"}, {"_exit _Exit quick_exit", "v:0"},
    /* There is no child to wait for. */
    {"wait __wait wait3", "i:b0b"}, {"waitpid __waitpid wait4", "i:Nb0b"}, {"waitid", "i:00b4"}, {"pclose", "i:"},
    {"syscall", "l:Odpb8"}, {"syscall", "l:Exaa"},
};

static char *pages, *arguments[] = {"true", 0};
static long page, segment, set;
static int file;

static long good(char kind) {
    static char buffer[8192], template[] = "/dev/shm/madeXXXXXX";
    static struct sembuf operation = {.sem_op = 1, .sem_flg = IPC_NOWAIT};
    switch (kind) {
    case '#': return page;
    case 'k': return 0600;
    case 'g': return segment;
    case 's': return set;
    case 'f': return file;
    case 'd': return open("/dev/shm", O_RDONLY);
    case 'X': return open("/bin/true", O_RDONLY);
    case 'S': return SIGSEGV;
    case 'B': return SIGBUS;
    case 'O': return SYS_openat2;
    case 'E': return SYS_execve;
    case 'N': return -1;
    case '8': return 24;
    case '_': case 'v': return 0;
    case 'a': return (long)arguments;
    case 'b': return (long)buffer;
    case 'o': return (long)&operation;
    case 'F': return (long)fdopen(file, "r+");
    case 'm': return (long)mmap(0, page, PROT_READ, MAP_SHARED, file, 0);
    case 'M': return (long)shmat(segment, 0, 0);
    case 'n': return (long)"/file";
    case 'p': return (long)"/dev/shm/file";
    case 'q': return (long)"/dev/shm/made";
    case 'r': return (long)"r";
    case 't': return (long)template;
    case 'x': return (long)"/bin/true";
    default: return kind - '0';
    }
}

enum { BAD_VALUES = 7 };

/* `pages` are two that can be used, one that cannot, and one that can only be read. */
static long bad(char kind, int which) {
    static const long numbers[BAD_VALUES] = {0, -1, -4096, ~0ul >> 1, 1ul << 63, 1l << 62, 1l << 62 | ~0u >> 1};
    char *end = pages + 2 * page;
    if (!strchr("_aboFmMnpqrtx", kind)) return numbers[which];
    switch (which) {
    case 0: return 0;
    case 1: return -1;
    case 2: return (long)end;
    case 3: return (long)(end + page);
    case 4: return (long)memcpy(end - 11, "/dev/shm/no", 11);
    case 5: return (long)strcpy(end - 14, "/dev/shm/file");
    default: return (long)memcpy(memset(pages, 'n', 2 * page - 1), "/dev/shm/", 9);
    }
}

static void call(void *symbol, const char *shape, int position, int which, char *outcome) {
    long words[6] = {0};
    pid_t own = getpid();
    dup2(open("/dev/null", O_RDWR), 0), dup2(0, 1), dup2(0, 2);
    for (int i = 0; shape[2 + i]; i++) words[i] = good(shape[2 + i]);
    if (shape[2]) words[position] = bad(shape[2 + position], which);
    errno = 0;
    long result = ((long (*)(long, long, long, long, long, long))symbol)(
        words[0], words[1], words[2], words[3], words[4], words[5]);
    int failed = shape[0] == 'i' ? (int)result == -1 : shape[0] == 'l' ? result == -1
               : shape[0] == 'z' ? result == 0 : shape[0] == 'c' && (errno = result);
    if (getpid() == own) sprintf(outcome, failed ? "errno %d" : "ok", errno);
    while (wait(0) > 0) {}
    _exit(0);
}

static void try(const char *name, const char *shape, int position, int which, char *outcome) {
    void *symbol = dlsym(RTLD_DEFAULT, name);
    file = open("/dev/shm/file", O_RDWR | O_CREAT | O_TRUNC, 0600);
    if (ftruncate(file, page)) exit(2);
    strcpy(outcome, symbol ? "exec" : "crash");
    pid_t child = symbol ? fork() : -1;
    if (!child) call(symbol, shape, position, which, outcome);
    int status = 0;
    waitpid(child, &status, 0);
    printf("%s %d %d: %s\n", name, position, which, WIFSIGNALED(status) ? "crash" : outcome);
    close(file), remove("/dev/shm/file"), remove("/dev/shm/made");
}

int main(int argc, char **argv) {
    if (argc != 3) return 2;
    page = sysconf(_SC_PAGESIZE);
    pages = mmap(0, 4 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    mprotect(pages + 2 * page, page, PROT_NONE), mprotect(pages + 3 * page, page, PROT_READ);
    char *outcome = mmap(0, page, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    for (size_t row = atoi(argv[1]); row < sizeof rows / sizeof *rows; row += atoi(argv[2])) {
        const char *shape = rows[row].shape;
        /* Id 0 is one of the bad values, and has to mean the same in every run. */
        do segment = shmget(IPC_PRIVATE, page, 0600); while (!segment && !shmctl(0, IPC_RMID, 0));
        do set = semget(IPC_PRIVATE, 1, 0600); while (!set && !semctl(0, 0, IPC_RMID));
        for (char *name = strtok(strdup(rows[row].symbols), " "); name; name = strtok(0, " "))
            /* A version, or the number of a system call, is not the caller's data and stays good. */
            for (size_t position = strspn(shape + 2, "vOEN"); !position || 2 + position < strlen(shape); position++)
                for (int which = 0; which < BAD_VALUES; which++) try(name, shape, position, which, outcome);
        shmctl(segment, IPC_RMID, 0), semctl(set, 0, IPC_RMID);
    }
}
