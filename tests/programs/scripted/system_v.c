/* Commands on segments and semaphore sets. Flags are letters: c creates, and x is exclusive. */
#include "scripted.h"
#include <signal.h>
#include <sys/sem.h>
#include <sys/shm.h>

#ifndef SHM_STAT_ANY
#define SHM_STAT_ANY 15
#endif

static __thread int segment = -1, set = -1;
static char *bases[16];
static int attach_count;

static int flags(const char *letters) {
    return 0600 | (strchr(letters, 'c') ? IPC_CREAT : 0) | (strchr(letters, 'x') ? IPC_EXCL : 0);
}

/* shmget KEY SIZE FLAGS */
static long get(char **words) {
    int id = shmget(amount(words[0]), amount(words[1]), flags(words[2]));
    return id < 0 ? id : (segment = id);
}

/* shmat [ro | at]: `at` asks for an address that is free. */
static long attach(char **words) {
    void *wanted = IS(words[0], "at") ? free_address(1 << 20) : NULL;
    void *address = shmat(segment, wanted, IS(words[0], "ro") ? SHM_RDONLY : 0);
    if (address == (void *)-1) return -1;
    base = bases[attach_count++ % 16] = address;
    return 0;
}

/* shmat-next OFFSET: attaches again, this far from the last attach. */
static long attach_next(char **words) { return shmat(segment, base + amount(words[0]), 0) == (void *)-1 ? -1 : 0; }

/* use N: the Nth attach, from 0. */
static long use(char **words) { return (base = bases[amount(words[0])]), 0; }
static long detach(char **words) { return shmdt(base); }
static long remove_segment(char **words) { return shmctl(segment, IPC_RMID, NULL); }

static long set_mode(char **words) {
    struct shmid_ds status;
    if (shmctl(segment, IPC_STAT, &status)) return -1;
    status.shm_perm.mode = amount(words[0]);
    return shmctl(segment, IPC_SET, &status);
}

static const char *who(pid_t pid) {
    return !pid ? "nobody" : pid == getpid() ? "me" : !kill(pid, 0) || errno == EPERM ? "live" : "dead";
}

static long show_permissions(char **words, const struct ipc_perm *p) {
    FIELD("key", "%#x", *(const int *)p);
    FIELD("mode", "%o", p->mode);
    FIELD("owner", "%s", p->uid == geteuid() ? "mine" : "other");
    NUMBER("uid", p->uid);
    NUMBER("gid", p->gid);
    NUMBER("cuid", p->cuid);
    NUMBER("cgid", p->cgid);
    return 0;
}

static long show(char **words, const struct shmid_ds *s) {
    FIELD("creator", "%s", who(s->shm_cpid));
    FIELD("last", "%s", who(s->shm_lpid));
    FIELD("pages", "%zu", s->shm_segsz / getpagesize());
    NUMBER("nattch", s->shm_nattch);
    NUMBER("size", s->shm_segsz);
    NUMBER("cpid", s->shm_cpid);
    NUMBER("lpid", s->shm_lpid);
    NUMBER("atime", s->shm_atime);
    NUMBER("dtime", s->shm_dtime);
    NUMBER("ctime", s->shm_ctime);
    return show_permissions(words, &s->shm_perm);
}

/* stat [FIELD] */
static long status(char **words) {
    struct shmid_ds s;
    return shmctl(segment, IPC_STAT, &s) ? -1 : show(words, &s);
}

static int agrees_by_index(int command, const struct shmid_ds *wanted) {
    struct shm_info info;
    struct shmid_ds s;
    for (int index = shmctl(0, SHM_INFO, (void *)&info); index >= 0; index--)
        if (shmctl(index, command, &s) == segment) return !memcmp(&s, wanted, sizeof s);
    return 0;
}

/* Whether /proc/sysvipc/shm has the row, byte for byte. Without a fault this checks the format
 * against the kernel's own. */
static int agrees_in_proc(const struct shmid_ds *s) {
    const struct ipc_perm *p = &s->shm_perm;
    char row[512], *table = contents("/proc/sysvipc/shm");
    int size = sprintf(row, "\n%10d %10d  %4o %21zu %5u %5u  %5lu %5u %5u %5u %5u %10ld %10ld %10ld ",
                       *(const int *)p, segment, p->mode, s->shm_segsz, s->shm_cpid, s->shm_lpid,
                       (unsigned long)s->shm_nattch, p->uid, p->gid, p->cuid, p->cgid,
                       (long)s->shm_atime, (long)s->shm_dtime, (long)s->shm_ctime);
    char *found = table ? strstr(table, row) : NULL;
    unsigned long resident, swapped;
    if (!found || sscanf(found + size, "%lu %lu", &resident, &swapped) != 2) return 0;
    sprintf(row + size, "%21lu %21lu\n", resident, swapped);
    return strstr(table, row) && strstr(table, "       key      shmid perms ") == table;
}

/* views FIELD: as `stat`, if every way to ask gives the same whole status. */
static long views(char **words) {
    struct shmid_ds s;
    if (shmctl(segment, IPC_STAT, &s)) return -1;
    if (!agrees_by_index(SHM_STAT, &s)) return say("SHM_STAT-differs");
    if (!agrees_by_index(SHM_STAT_ANY, &s)) return say("SHM_STAT_ANY-differs");
    return agrees_in_proc(&s) ? show(words, &s) : say("proc-differs");
}

static long limit(char **words) {
    struct shminfo segments;
    struct seminfo sets;
    if (shmctl(0, IPC_INFO, (void *)&segments) < 0 || semctl(0, 0, IPC_INFO, &sets) < 0) return -1;
    NUMBER("shmmax", segments.shmmax);
    NUMBER("shmall", segments.shmall);
    NUMBER("shmmni", segments.shmmni);
    return say("%d", sets.semmni);
}

/* semget KEY COUNT FLAGS */
static long get_set(char **words) {
    int id = semget(amount(words[0]), amount(words[1]), flags(words[2]));
    return id < 0 ? id : (set = id);
}

static long post(char **words) { return semop(set, &(struct sembuf){0, 1, 0}, 1); }
static long remove_set(char **words) { return semctl(set, 0, IPC_RMID); }

static long value(char **words) {
    int count = semctl(set, 0, GETVAL);
    return count < 0 ? -1 : say("%d", count);
}

static long set_status(char **words) {
    struct semid_ds s;
    if (semctl(set, 0, IPC_STAT, &s)) return -1;
    NUMBER("count", s.sem_nsems);
    NUMBER("ctime", s.sem_ctime);
    return show_permissions(words, &s.sem_perm);
}

const struct command system_v_commands[] = {
    {"shmget", get}, {"shmat", attach}, {"shmat-next", attach_next}, {"use", use}, {"shmdt", detach},
    {"rmid", remove_segment}, {"setmode", set_mode}, {"stat", status}, {"views", views},
    {"limit", limit}, {"semget", get_set}, {"semop", post}, {"semval", value},
    {"semrm", remove_set}, {"semstat", set_status}, {0},
};
