/* A sweep tries a fault at each point of one run. There the process forks: the child meets the fault, and the parent
   goes on to the next point. */
#ifndef SPEC_HOST_SWEEP_H
#define SPEC_HOST_SWEEP_H

#include <stdbool.h>

typedef struct {
  long stride; /* one point in so many is tried */
  long seen, tried;
  bool is_child;
} sweep_state;

extern sweep_state sweep;

/* Gives true in the new child, and only that once. */
bool fork_at_point(void);

/* Ends a child. The parent fails unless all its children have come this far. */
void end_sweep(void);

#endif
