/* A dynamic loader that ignores LD_PRELOAD, and its program too. */
#include <unistd.h>

void _start(void) { _exit(0); }
