#ifndef TN_CORE_PROCESSORS_H
#define TN_CORE_PROCESSORS_H

#include <stdint.h>

/* How many processors the process can keep busy: those that it may run on, within the CPU quota of its container or
   service. It is at least 1. */
int64_t tn_usable_processors(void);

#endif
