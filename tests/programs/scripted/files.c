/* Commands on files. A name is under /dev/shm, unless the command takes a path. Flags are letters:
 * c creates, x is exclusive, and r only reads. */
#include "scripted.h"
#include <dirent.h>
#include <semaphore.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <sys/xattr.h>

static int file = -1, folder = AT_FDCWD;
static sem_t *semaphore;

static int flags(const char *letters) {
    return (strchr(letters, 'r') ? O_RDONLY : O_RDWR) | (strchr(letters, 'c') ? O_CREAT : 0) |
           (strchr(letters, 'x') ? O_EXCL : 0);
}

static char *path_of(const char *name) {
    static __thread char paths[2][512];
    static __thread int turn;
    snprintf(paths[turn ^= 1], sizeof *paths, "/dev/shm/%s", name);
    return paths[turn];
}

static long keep(int opened) { return opened < 0 ? opened : (file = opened); }
static long open_name(char **words) { return keep(shm_open(words[0], flags(words[1]), 0600)); }
static long open_path(char **words) { return keep(openat(folder, words[0], flags(words[1]), 0600)); }
static long open_raw(char **words) { return keep(syscall(SYS_openat, folder, words[0], flags(words[1]), 0600)); }
static long open_temporary(char **words) { return keep(mkstemp(path_of("e2e.XXXXXX"))); }
static long open_folder(char **words) { return folder = open(words[0], O_PATH); }
static long change_folder(char **words) { return chdir(words[0]); }
static long close_file(char **words) { return close(file); }
static long unlink_name(char **words) { return shm_unlink(words[0]); }
static long rename_name(char **words) { return rename(path_of(words[0]), path_of(words[1])); }
static long make_folder(char **words) { return mkdir(path_of(words[0]), 0700); }
static long look(char **words) { return access(path_of(words[0]), *words[1] ? W_OK : F_OK); }
static long resize(char **words) { return ftruncate(file, amount(words[0])); }
static long reserve(char **words) { return (errno = posix_fallocate(file, 0, amount(words[0]))) ? -1 : 0; }
/* Whether tmpfs takes attributes depends on the kernel, so only EIO counts as failing. */
static long label(char **words) { return fsetxattr(file, "security.e2e", "", 0, XATTR_REPLACE) && errno == EIO ? -1 : 0; }
static long lock_file(char **words) { return flock(file, LOCK_EX | LOCK_NB); }

/* write SIZE: a page at a time. If that fails, it says how many pages it wrote. */
static long fill(char **words) {
    static char ones[1 << 16] = {1};
    for (size_t page = 0; page * getpagesize() < amount(words[0]); page++)
        if (write(file, ones, getpagesize()) < 0) {
            int error = errno;
            say("%zu", page);
            return (errno = error), -1;
        }
    return 0;
}

/* Has the kernel write into the mapping. */
static long read_into(char **words) { return read(open("/dev/zero", O_RDONLY), base, amount(words[0])); }

/* mmap SIZE [x | at | anon]: `at` asks for an address that is free, and says if it got another. */
static long map(char **words) {
    size_t size = amount(words[0]);
    int is_anonymous = IS(words[1], "anon");
    char *wanted = IS(words[1], "at") ? free_address(size) : NULL;
    char *address = mmap(wanted, size, PROT_READ | (IS(words[1], "x") ? PROT_EXEC : PROT_WRITE),
                         MAP_SHARED | (is_anonymous ? MAP_ANONYMOUS : 0), is_anonymous ? -1 : file, 0);
    if (address == MAP_FAILED) return -1;
    base = address, length = size;
    return wanted && address != wanted ? say("moved") : 0;
}

static long remap(char **words) {
    char *address = mremap(base, length, amount(words[0]), MREMAP_MAYMOVE);
    if (address == MAP_FAILED) return -1;
    base = address, length = amount(words[0]);
    return 0;
}

/* neighbour OFFSET: maps other memory there if there is room, which would absorb an overrun. */
static long neighbour(char **words) {
    void *wanted = base + amount(words[0]);
    mmap(wanted, getpagesize(), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);
    return 0;
}

static long status(char **words) {
    struct stat s;
    if (*words[1] ? stat(path_of(words[1]), &s) : fstat(file, &s)) return -1;
    FIELD("mode", "%o", s.st_mode);
    FIELD("owner", "%s", s.st_uid == geteuid() ? "mine" : "other");
    NUMBER("pages", s.st_size / getpagesize());
    NUMBER("size", s.st_size);
    NUMBER("uid", s.st_uid);
    NUMBER("gid", s.st_gid);
    NUMBER("nlink", s.st_nlink);
    NUMBER("atime", s.st_atime);
    NUMBER("mtime", s.st_mtime);
    NUMBER("ctime", s.st_ctime);
    return 0;
}

/* Waits for the file to lose its name, if the variable E2E_FAULTED says that it may. */
static long vanishing(char **words) {
    struct stat s;
    while (getenv("E2E_FAULTED") && !fstat(file, &s) && s.st_nlink) usleep(1000);
    return 0;
}

/* statfs FIELD [PATH]: sizes are in pages. */
static long space(char **words) {
    struct statvfs s;
    if (statvfs(*words[1] ? words[1] : "/dev/shm", &s)) return -1;
    NUMBER("size", s.f_blocks * s.f_frsize / getpagesize());
    NUMBER("free", s.f_bavail * s.f_frsize / getpagesize());
    FIELD("ro", "%s", s.f_flag & ST_RDONLY ? "ro" : "rw");
    FIELD("noexec", "%s", s.f_flag & ST_NOEXEC ? "noexec" : "exec");
    return 0;
}

/* The names that begin with `e2e`. */
static long list(char **words) {
    struct dirent **entries;
    DIR *listing = opendir("/dev/shm");
    if (!listing) return -1;
    closedir(listing);
    for (int i = 0, count = scandir("/dev/shm", &entries, NULL, alphasort); i < count; i++)
        if (strstr(entries[i]->d_name, "e2e")) say("%s", entries[i]->d_name);
    return 0;
}

static long open_semaphore(char **words) {
    return (semaphore = sem_open(words[0], flags(words[1]) & ~O_RDWR, 0600, 0)) == SEM_FAILED ? -1 : 0;
}
static long post_semaphore(char **words) { return sem_post(semaphore); }
static long try_semaphore(char **words) { return sem_trywait(semaphore); }
static long unlink_semaphore(char **words) { return sem_unlink(words[0]); }

const struct command file_commands[] = {
    {"open", open_name}, {"openat", open_path}, {"open-raw", open_raw}, {"mkstemp", open_temporary},
    {"folder", open_folder}, {"cd", change_folder}, {"close", close_file}, {"unlink", unlink_name},
    {"rename", rename_name}, {"mkdir", make_folder}, {"access", look}, {"ftruncate", resize},
    {"fallocate", reserve}, {"setxattr", label}, {"flock", lock_file}, {"write", fill},
    {"read-into", read_into}, {"mmap", map}, {"neighbour", neighbour}, {"fstat", status},
    {"statfs", space}, {"list", list}, {"sem-open", open_semaphore}, {"sem-post", post_semaphore},
    {"sem-try", try_semaphore}, {"sem-unlink", unlink_semaphore}, {"vanishing", vanishing},
    {"mremap", remap}, {0},
};
