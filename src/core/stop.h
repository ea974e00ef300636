/* How a host's time limit or cancellation reaches the work in progress, which asks now and then whether to go on. */
#ifndef TN_CORE_STOP_H
#define TN_CORE_STOP_H

#include <stdatomic.h>
#include <stdbool.h>

#include "core/clock.h"
#include "core/error.h"

/* Starts zeroed. */
typedef struct {
  _Atomic(tn_status) reason;   /* stays TN_CANCELLED or TN_TIMED_OUT until the host's call is over */
  double deadline;             /* by tn_seconds, or 0 */
  int uninterruptible;         /* the depth of nested sections that must not be left half done */
  bool deferral_expires;       /* set for untrusted scripts, whose input could make such a section endless */
  _Atomic double deferral_end; /* by tn_seconds, or 0 until a section has deferred a stop */
} tn_stop;

enum { TN_DEFERRAL_SECONDS = 1 };

static inline bool tn_is_uninterruptible(tn_stop *stop) {
  if (stop->uninterruptible == 0 || !stop->deferral_expires) return stop->uninterruptible != 0;
  if (stop->deferral_end == 0) stop->deferral_end = tn_seconds() + TN_DEFERRAL_SECONDS;
  return tn_seconds() < stop->deferral_end;
}

/* Any thread may ask. With a deadline it reads the clock, so ask once in some tens of microseconds of work. */
static inline bool tn_must_stop(tn_stop *stop) {
  if (atomic_load_explicit(&stop->reason, memory_order_relaxed) == TN_OK) {
    if (stop->deadline == 0 || tn_seconds() < stop->deadline) return false;
    atomic_store_explicit(&stop->reason, TN_TIMED_OUT, memory_order_relaxed);
  }
  return !tn_is_uninterruptible(stop);
}

static inline const char *tn_stop_text(tn_status reason) {
  return reason == TN_TIMED_OUT ? "the time limit was reached" : "interrupted";
}

#endif
