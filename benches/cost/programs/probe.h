/* What the benchmark's faults select and inject. Nothing real fails in this way. */
#include <errno.h>
#include <fcntl.h>

#define PROBE "/dev/shm/shmfault-bench"
enum { PROBE_KEY = 0x62656e63, PROBE_SIZE = 1 << 20, INJECTED = ENFILE };
