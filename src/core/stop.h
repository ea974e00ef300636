/* How a host's time limit or cancellation reaches the work in progress, which asks now and then whether to go on. */
#ifndef TN_CORE_STOP_H
#define TN_CORE_STOP_H

#include <stdatomic.h>
#include <stdbool.h>

#include "core/clock.h"
#include "core/error.h"

/* Starts zeroed. */
typedef struct {
  _Atomic(tn_status) reason;  /* TN_CANCELLED or TN_TIMED_OUT from then until the host's call is over */
  double deadline;            /* by tn_seconds, or 0 */
  int shields;                /* while there are any, the engine is doing something that must not be left half done */
  bool shields_expire;        /* what the engine works on under them may be made to keep it there */
  _Atomic double shields_end; /* by tn_seconds, or 0 until they have held off a stop */
} tn_stop;

enum { TN_SHIELD_SECONDS = 1 };

static inline bool tn_is_shielded(tn_stop *stop) {
  if (stop->shields == 0 || !stop->shields_expire) return stop->shields != 0;
  if (stop->shields_end == 0) stop->shields_end = tn_seconds() + TN_SHIELD_SECONDS;
  return tn_seconds() < stop->shields_end;
}

/* Any thread may ask. With a deadline it reads the clock, so ask once in some tens of microseconds of work. */
static inline bool tn_must_stop(tn_stop *stop) {
  if (atomic_load_explicit(&stop->reason, memory_order_relaxed) == TN_OK) {
    if (stop->deadline == 0 || tn_seconds() < stop->deadline) return false;
    atomic_store_explicit(&stop->reason, TN_TIMED_OUT, memory_order_relaxed);
  }
  return !tn_is_shielded(stop);
}

static inline const char *tn_stop_text(tn_status reason) {
  return reason == TN_TIMED_OUT ? "the time limit was reached" : "interrupted";
}

#endif
