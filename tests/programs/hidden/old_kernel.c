/* Runs a command as if the kernel knew neither SHM_STAT_ANY nor SEM_STAT_ANY. */
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define REFUSE(call, argument, command)                                                        \
    LOAD(nr), BPF_JUMP(BPF_JMP | BPF_JEQ, call, 0, 3), LOAD(args[argument]),                   \
        BPF_JUMP(BPF_JMP | BPF_JEQ, command, 0, 1), BPF_STMT(BPF_RET, SECCOMP_RET_ERRNO | EINVAL)

int main(int count, char **arguments) {
    struct sock_filter filter[] = {
        REFUSE(SYS_shmctl, 1, 15),
        REFUSE(SYS_semctl, 2, 20),
        BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = {sizeof filter / sizeof *filter, filter};
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program)) return 125;
    execvp(arguments[1], arguments + 1);
    return 127;
}
