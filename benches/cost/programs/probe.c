/* Makes one call, and succeeds only if the call was made to fail. */
#include "probe.h"

int main(void) { return !(open(PROBE, O_RDONLY) < 0 && errno == INJECTED); }
