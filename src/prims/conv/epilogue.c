#include "prims/conv/epilogue.h"

#include <math.h>
#include <string.h>

enum { PER_CHANNEL_PARTS = 3 };

static float bound_or(const tn_value *bound, float otherwise) {
  if (bound) tn_store_number(bound, TN_FLOAT32, &otherwise);
  return otherwise;
}

bool tn_can_finish(const tn_conv3d *problem) {
  return !isnan(bound_or(problem->low, 0)) && !isnan(bound_or(problem->high, 0));
}

static int64_t channel_count(const tn_conv3d *problem) {
  return problem->output.shape[TN_GROUP] * problem->output.shape[TN_CHANNEL];
}

/* The last panel of the last group may start at any channel. */
static int64_t part_bytes(const tn_conv3d *problem) {
  return (tn_round_up(channel_count(problem), TN_PANEL) + TN_PANEL) * (int64_t)sizeof(float);
}

int64_t tn_finishing_bytes(const tn_conv3d *problem) { return PER_CHANNEL_PARTS * part_bytes(problem); }

static const float *copy_part(const tn_conv3d *problem, tn_matrix column, char *memory) {
  if (!column.data) return NULL;
  int64_t count = channel_count(problem), bytes = count * (int64_t)sizeof(float);
  tn_copy_matrix(tn_dense_matrix(memory, TN_FLOAT32, count), tn_matrix_transposed(column), 1, count);
  memset(memory + bytes, 0, (size_t)(part_bytes(problem) - bytes));
  return (const float *)memory;
}

tn_finishing tn_finishing_of(const tn_conv3d *problem, char *memory) {
  return (tn_finishing){
      .bias = copy_part(problem, problem->bias, memory),
      .scale = copy_part(problem, problem->scale, memory + part_bytes(problem)),
      .shift = copy_part(problem, problem->shift, memory + 2 * part_bytes(problem)),
      .gate = problem->gate,
      .low = bound_or(problem->low, -INFINITY),
      .high = bound_or(problem->high, INFINITY),
      .clamps = problem->low || problem->high,
      .has_hardswish = problem->has_hardswish,
  };
}
