/* Prints the number of each signal that arrives, in brackets. SIGUSR2 ends it. */
#include <signal.h>
#include <stdio.h>

int main(void) {
    const int numbers[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
    sigset_t awaited;
    sigemptyset(&awaited);
    for (size_t i = 0; i < sizeof numbers / sizeof *numbers; i++) sigaddset(&awaited, numbers[i]);
    sigprocmask(SIG_BLOCK, &awaited, NULL);
    setvbuf(stdout, NULL, _IOLBF, 0);
    puts("ready");
    int number;
    while (sigwait(&awaited, &number) == 0 && number != SIGUSR2) printf("[%d]\n", number);
    return 0;
}
