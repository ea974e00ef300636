#include "sweep.h"

#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "harness.h"

/* Forking is slow under AddressSanitizer, so there only some points are tried. */
#ifdef __SANITIZE_ADDRESS__
enum { THINNING = 7 };
#else
enum { THINNING = 1 };
#endif

enum { MOST_CHILDREN = 2 };

sweep_state sweep = {.stride = 1};
static int children;

static void await_child(void) {
  int status;
  CHECK(wait(&status) > 0 && status == 0);
  children--;
}

bool fork_at_point(void) {
  if (sweep.is_child || sweep.seen++ % (sweep.stride * THINNING) != 0) return false;
  if (children == MOST_CHILDREN) await_child();
  sweep.tried++;
  children++;
  pid_t child = fork();
  CHECK(child >= 0);
  sweep.is_child = child == 0;
  return sweep.is_child;
}

void end_sweep(void) {
  if (sweep.is_child) _exit(EXIT_SUCCESS);
  while (children > 0) await_child();
}
