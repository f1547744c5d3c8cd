/* Uses room in /dev/shm as a script says. Instructions are parted by `;`, and count in pages.
 *
 *     open FILE, unlink FILE, close FILE      FILE is a digit
 *     size FILE PAGES                         ftruncate
 *     check-size FILE PAGES
 *     map HOW FILE PAGES                      shared, private, populate or none
 *     protect HOW FILE FIRST COUNT            none, read or write
 *     touch HOW FILE FIRST COUNT STRIDE       up, down or read
 *     hole HOW FILE FIRST COUNT               madvise or fallocate
 *     put HOW FILE FIRST COUNT                a way of writing to the file: see put_some
 *     lend HOW FILE FIRST COUNT               the mapping is a call's buffer: see lend_page
 *     block, unblock                          all signals
 *     catch                                   SIGBUS, and exit with CAUGHT
 *     many COUNT                              that many files of one page
 *
 * `thread` or `fork` before an instruction runs it there, and waits for it.
 */
#define _GNU_SOURCE
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

/* Exit statuses. A call that fails for want of room gives ENOSPC. */
enum { OTHER_ERROR = 1, BAD_SCRIPT = 2, CAUGHT = 77, CHILD_KILLED = 64 };

static const long PAGE = 4096;
static const long CHUNK = 65536;

static struct file {
    int fd;
    char *mapping;
    long mapped;
} files[10];

static bool is(const char *word, const char *other) { return strcmp(word, other) == 0; }

static void check(bool holds, const char *what) {
    if (!holds) err(errno == ENOSPC ? ENOSPC : OTHER_ERROR, "%s", what);
}

static const char *name_of(long number) {
    static char name[32];
    snprintf(name, sizeof name, "/room.%ld", number);
    return name;
}

static int create(long number) {
    int fd = shm_open(name_of(number), O_RDWR | O_CREAT | O_EXCL, 0600);
    check(fd >= 0, "shm_open");
    return fd;
}

static int protection(const char *how) {
    if (is(how, "none")) return PROT_NONE;
    return is(how, "read") ? PROT_READ : PROT_READ | PROT_WRITE;
}

static void unmap(struct file *file) {
    if (file->mapping) check(munmap(file->mapping, file->mapped) == 0, "munmap");
    file->mapping = NULL;
}

static void map(const char *how, struct file *file, long length) {
    int flags = is(how, "private") ? MAP_PRIVATE : MAP_SHARED;
    if (is(how, "populate")) flags |= MAP_POPULATE;
    unmap(file);
    file->mapping = mmap(NULL, length, protection(how), flags, file->fd, 0);
    file->mapped = length;
    check(file->mapping != MAP_FAILED, "mmap");
}

static void touch(const char *how, volatile char *start, long length, long stride) {
    for (long done = 0; done < length; done += stride) {
        if (is(how, "read")) (void)start[done];
        if (is(how, "up")) start[done] = 1;
        if (is(how, "down")) start[length - PAGE - done] = 1;
    }
}

/* Makes one call that writes at the descriptor's position, `at`. Returns how much it wrote. */
static long put_some(const char *how, int fd, long at, char *text, long length) {
    struct iovec halves[] = {{text, length / 2}, {text + length / 2, length - length / 2}};
    long chunk = length < CHUNK ? length : CHUNK;
    if (is(how, "write")) return write(fd, text, chunk);
    if (is(how, "pwrite")) return pwrite(fd, text, length, at);
    if (is(how, "writev")) return writev(fd, halves, 2);
    if (is(how, "pwritev")) return pwritev(fd, halves, 2, at);
    if (is(how, "dprintf")) return dprintf(fd, "%.*s", (int)chunk, text);
    if (is(how, "fallocate")) return fallocate(fd, 0, at, length) == 0 ? length : -1;
    if (is(how, "sendfile")) {
        FILE *source = tmpfile();
        check(source && ftruncate(fileno(source), length) == 0, "tmpfile");
        return sendfile(fd, fileno(source), NULL, length);
    }
    if (is(how, "splice")) {
        int ends[2];
        check(pipe2(ends, O_NONBLOCK) == 0 && write(ends[1], text, chunk) > 0, "pipe");
        long moved = splice(ends[0], NULL, fd, NULL, chunk, 0);
        check(moved > 0, how);
        close(ends[0]);
        close(ends[1]);
        return moved;
    }
    if (!is(how, "fwrite") && !is(how, "fprintf")) errx(BAD_SCRIPT, "cannot write by %s", how);
    FILE *stream = fdopen(dup(fd), "r+");
    check(stream, "fdopen");
    if (is(how, "fwrite")) {
        check(fwrite(text, length, 1, stream) == 1, how);
    } else {
        for (long line = 0; line < length / 64; line++) {
            check(fprintf(stream, "%063ld\n", line) == 64, how);
        }
    }
    return fclose(stream) == 0 ? length : -1;
}

static void put(const char *how, int fd, long at, long length) {
    char *text = calloc(length + 1, 1);
    memset(text, 'x', length);
    /* After a short write, the next one tells why. */
    while (length > 0) {
        check(lseek(fd, at, SEEK_SET) == at, "lseek");
        long written = put_some(how, fd, at, text, length);
        check(written > 0, how);
        at += written;
        length -= written;
    }
    free(text);
}

/* Has the kernel read or write a page that the program may never have touched. */
static void lend_page(const char *how, char *page) {
    struct iovec vector = {page, 8};
    int ends[2];
    check(pipe(ends) == 0 && write(ends[1], "12345678", 8) == 8, "pipe");
    int zero = open("/dev/zero", O_RDONLY);
    if (is(how, "read")) check(read(ends[0], page, 8) == 8, how);
    else if (is(how, "readv")) check(readv(ends[0], &vector, 1) == 8, how);
    else if (is(how, "pread")) check(pread(zero, page, 8, 0) == 8, how);
    else if (is(how, "write")) check(write(ends[1], page, 8) == 8, how);
    else if (is(how, "writev")) check(writev(ends[1], &vector, 1) == 8, how);
    else if (is(how, "getrandom")) check(getrandom(page, 8, 0) == 8, how);
    else if (is(how, "futex")) check(syscall(SYS_futex, page, FUTEX_WAKE, 1, 0, 0, 0) == 0, how);
    else if (is(how, "mlock")) check(mlock(page, PAGE) == 0 && munlock(page, PAGE) == 0, how);
    else errx(BAD_SCRIPT, "cannot lend to %s", how);
    close(zero);
    close(ends[0]);
    close(ends[1]);
}

static void lend(const char *how, char *start, long length) {
    if (is(how, "short-read")) {
        /* The whole range is offered, but only its first page is needed. */
        int ends[2];
        check(pipe(ends) == 0 && write(ends[1], "hi", 2) == 2, "pipe");
        check(read(ends[0], start, length) == 2, how);
        return;
    }
    for (long done = 0; done < length; done += PAGE) lend_page(how, start + done);
}

static void run_on_range(const char *instruction) {
    char verb[16], how[16];
    long number, first = 0, count = 0, stride = 1;
    sscanf(instruction, "%15s %15s %ld %ld %ld %ld", verb, how, &number, &first, &count, &stride);
    struct file *file = &files[number];
    long at = first * PAGE;
    long length = count * PAGE;
    char *start = file->mapping + at;
    int punch = FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE;
    if (is(verb, "map")) map(how, file, first * PAGE);
    else if (is(verb, "protect")) check(mprotect(start, length, protection(how)) == 0, verb);
    else if (is(verb, "touch")) touch(how, start, length, stride * PAGE);
    else if (is(verb, "put")) put(how, file->fd, at, length);
    else if (is(verb, "lend")) lend(how, start, length);
    else if (!is(verb, "hole")) errx(BAD_SCRIPT, "unknown instruction %s", instruction);
    else if (is(how, "madvise")) check(madvise(start, length, MADV_REMOVE) == 0, how);
    else check(fallocate(file->fd, punch, at, length) == 0, how);
}

static void check_size(int fd, long size) {
    struct stat status;
    check(fstat(fd, &status) == 0, "fstat");
    if (status.st_size != size || lseek(fd, 0, SEEK_END) != size) errx(OTHER_ERROR, "wrong size");
}

static void close_file(struct file *file) {
    unmap(file);
    close(file->fd);
}

static void make_many(long count) {
    for (long i = 0; i < count; i++) {
        struct file file = {.fd = create(100 + i)};
        check(ftruncate(file.fd, PAGE) == 0, "ftruncate");
        map("shared", &file, PAGE);
        file.mapping[0] = 1;
        close_file(&file);
    }
}

static void leave(int signal) { _exit(CAUGHT); }

static void *run(void *instruction);

static void run_in_thread(char *instruction) {
    pthread_t thread;
    check(pthread_create(&thread, NULL, run, instruction) == 0, "pthread_create");
    pthread_join(thread, NULL);
}

static void run_in_child(char *instruction) {
    if (fork() == 0) {
        run(instruction);
        _exit(0);
    }
    int status;
    check(wait(&status) > 0, "wait");
    if (WIFSIGNALED(status)) exit(CHILD_KILLED + WTERMSIG(status));
    if (WEXITSTATUS(status) != 0) exit(WEXITSTATUS(status));
}

static void *run(void *instruction) {
    char verb[16];
    int verb_length = 0;
    long number = 0, pages = 0;
    if (sscanf(instruction, "%15s%n %ld %ld", verb, &verb_length, &number, &pages) < 1) return NULL;
    char *rest = (char *)instruction + verb_length;
    sigset_t all;
    sigfillset(&all);
    if (is(verb, "thread")) run_in_thread(rest);
    else if (is(verb, "fork")) run_in_child(rest);
    else if (is(verb, "block")) pthread_sigmask(SIG_BLOCK, &all, NULL);
    else if (is(verb, "unblock")) pthread_sigmask(SIG_UNBLOCK, &all, NULL);
    else if (is(verb, "catch")) signal(SIGBUS, leave);
    else if (is(verb, "many")) make_many(number);
    else if (is(verb, "open")) files[number].fd = create(number);
    else if (is(verb, "close")) close_file(&files[number]);
    else if (is(verb, "unlink")) check(shm_unlink(name_of(number)) == 0, verb);
    else if (is(verb, "size")) check(ftruncate(files[number].fd, pages * PAGE) == 0, verb);
    else if (is(verb, "check-size")) check_size(files[number].fd, pages * PAGE);
    else run_on_range(instruction);
    return NULL;
}

int main(int argc, char **argv) {
    if (argc != 2) errx(BAD_SCRIPT, "usage: use_room SCRIPT");
    while (argv[1]) run(strsep(&argv[1], ";"));
    return 0;
}
