/* Helpers that let a long loop check for a stop, rarely enough that the checks cost nothing. A loop that stops leaves
   its output unfinished, so its caller must call tn_poll before it uses the output. tn_parallel does so for its tasks.
 */
#ifndef TN_CORE_METER_H
#define TN_CORE_METER_H

#include "core/arithmetic.h"
#include "core/stop.h"

enum { TN_STEPS_BETWEEN_POLLS = 1 << 15 }; /* a step is the work on one element */

/* Out of line, so that hot loops keep their registers. */
__attribute__((cold, noinline, unused)) static bool tn_seldom_must_stop(tn_stop *stop) { return tn_must_stop(stop); }

/* Whether a loop may have stopped early. It reads no clock unless one is due. */
static inline bool tn_has_stopped(tn_stop *stop) {
  return atomic_load_explicit(&stop->reason, memory_order_relaxed) != TN_OK && !tn_is_uninterruptible(stop);
}

/* Counts `i` from `first` up to `end`, for rounds of one step. The body must not `break`. */
#define TN_FOR_UNTIL_STOPPED(i, first, end, stop) \
  for (int64_t i = (first), i##_end = (end); i < i##_end && (i == (first) || !tn_seldom_must_stop(stop));) \
    for (int64_t i##_pause = tn_min(i + TN_STEPS_BETWEEN_POLLS, i##_end); i < i##_pause; (i)++)

/* For rounds of any size, and for loops within loops. It belongs to one thread. */
typedef struct {
  tn_stop *stop;
  int64_t steps; /* since it last asked */
} tn_meter;

/* Counts work, and tells whether to stop. Once it has given true, it always does. */
static inline bool tn_stops_after(tn_meter *meter, int64_t steps) {
  meter->steps += steps;
  if (meter->steps < TN_STEPS_BETWEEN_POLLS) return false;
  bool stops = tn_seldom_must_stop(meter->stop);
  meter->steps = stops ? TN_STEPS_BETWEEN_POLLS : 0;
  return stops;
}

#endif
