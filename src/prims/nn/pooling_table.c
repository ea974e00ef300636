#include "prims/nn/pooling_table.h"

#include <math.h>
#include <stddef.h>

#include "core/arithmetic.h"

static void tabulate_sliding(const tn_window_rule *rule, tn_window *windows, tn_pooling_axis *axis, tn_stop *stop) {
  int64_t size = rule->source_size, dilation = rule->dilation, span = (rule->kernel - 1) * dilation + 1;
  axis->dilation = dilation;
  axis->stride = rule->stride;
  TN_FOR_UNTIL_STOPPED(i, 0, rule->result_size, stop) {
    int64_t start = i * rule->stride - rule->padding, first = start + tn_round_up(tn_max(-start, 0), dilation);
    int64_t count = tn_divide_up(tn_max(tn_min(start + span, size) - first, 0), dilation);
    int64_t counted = rule->counts_padding ? tn_min(rule->kernel, size + rule->padding - start) : count;
    windows[i] = (tn_window){count > 0 ? first : 0, count, rule->divisor ? rule->divisor : counted, NULL};
    if (count == rule->kernel) {
      axis->regular_first = i;
      i += (size - span - start) / rule->stride;
      axis->regular_stop = i + 1;
    }
  }
}

/* Window i runs from floor(i * source / result) to ceil((i + 1) * source / result), found without those products. */
static void tabulate_adaptive(const tn_window_rule *rule, tn_window *windows, tn_stop *stop) {
  int64_t boundary = 0, remainder = 0;
  TN_FOR_UNTIL_STOPPED(i, 0, rule->result_size, stop) {
    int64_t first = boundary;
    remainder += rule->source_size;
    boundary += remainder / rule->result_size;
    remainder %= rule->result_size;
    int64_t count = boundary + (remainder > 0) - first;
    windows[i] = (tn_window){first, count, count, NULL};
  }
}

/* PyTorch finds the index in float32, and which neighbour is picked depends on that rounding. Beyond float32's whole
   numbers it would skip elements. */
static void tabulate_nearest(const tn_window_rule *rule, tn_window *windows, tn_stop *stop) {
  int64_t source = rule->source_size, result = rule->result_size;
  bool ignores_scale = rule->scale == 0 || result == source || result == 2 * source;
  double step = ignores_scale ? (double)source / (double)result : 1 / rule->scale;
  bool fits_float = tn_max(source, result) <= 1 << 24;
  TN_FOR_UNTIL_STOPPED(i, 0, result, stop) {
    double position = fits_float ? (float)i * (float)step : (double)i * step;
    windows[i] = (tn_window){(int64_t)fmin(position, (double)(source - 1)), 1, 1, NULL};
  }
}

static void tabulate_linear(const tn_window_rule *rule, tn_window *windows, double *weights, tn_pooling_axis *axis,
                            tn_stop *stop) {
  double source = (double)rule->source_size, result = (double)rule->result_size;
  double step = rule->scale == 0 || source == result ? source / result : 1 / rule->scale;
  if (rule->aligns_corners) step = result > 1 ? (source - 1) / (result - 1) : 0;
  TN_FOR_UNTIL_STOPPED(i, 0, rule->result_size, stop) {
    double position = rule->aligns_corners ? step * (double)i : step * ((double)i + 0.5) - 0.5;
    position = position < 0 ? 0 : position > source - 1 ? source - 1 : position;
    int64_t first = (int64_t)position;
    double share = position - (double)first;
    weights[2 * i] = 1 - share;
    weights[2 * i + 1] = share;
    windows[i] = (tn_window){first, share > 0 ? 2 : 1, 1, &weights[2 * i]};
  }
  if (source == result) axis->regular_stop = rule->result_size, axis->stride = 1;
}

/* Windows never move backwards, so those that hold one source index are neighbours. */
static tn_pooling_axis adjoint_of(const tn_pooling_axis *axis, tn_window *adjoints, double *weights, tn_stop *stop) {
  int64_t count = axis->result_size, first = 0, end = 0;
  tn_meter meter = {stop, 0};
  bool is_weighted = count > 0 && tn_window_at(axis, 0).weights;
  TN_FOR_UNTIL_STOPPED(i, 0, is_weighted ? 0 : count, stop) weights[i] = 1 / (double)tn_window_at(axis, i).divisor;
  TN_FOR_UNTIL_STOPPED(index, 0, axis->source_size, stop) {
    while (end < count && tn_window_at(axis, end).first <= index && !tn_stops_after(&meter, 1)) end++;
    if (tn_has_stopped(stop)) return *axis;
    while (first < end && tn_window_at(axis, first).first + tn_window_at(axis, first).count <= index) first++;
    adjoints[index] = (tn_window){first < end ? first : 0, end - first, 1, is_weighted ? weights : weights + first};
    TN_FOR_UNTIL_STOPPED(i, first, is_weighted ? end : first, stop) {
      tn_window window = tn_window_at(axis, i);
      *weights++ = window.weights[index - window.first];
    }
  }
  return (tn_pooling_axis){adjoints, axis->result_size, axis->source_size, .dilation = 1};
}

int64_t tn_window_table_bytes(const tn_window_rule *rule, bool adjoint) {
  int64_t windows = rule->result_size + (adjoint ? rule->source_size : 0);
  int64_t weights = 2 * rule->result_size * ((rule->kind == TN_LINEAR) + adjoint);
  return tn_round_up(windows * (int64_t)sizeof(tn_window) + weights * (int64_t)sizeof(double), 64);
}

tn_pooling_axis tn_tabulate_windows(const tn_window_rule *rule, bool adjoint, char *memory, tn_stop *stop) {
  tn_window *windows = (tn_window *)memory, *adjoints = windows + rule->result_size;
  double *weights = (double *)(adjoints + (adjoint ? rule->source_size : 0));
  tn_pooling_axis axis = {windows, rule->source_size, rule->result_size, .dilation = 1};
  switch (rule->kind) {
  case TN_SLIDING: tabulate_sliding(rule, windows, &axis, stop); break;
  case TN_ADAPTIVE: tabulate_adaptive(rule, windows, stop); break;
  case TN_NEAREST: tabulate_nearest(rule, windows, stop); break;
  case TN_LINEAR:
    tabulate_linear(rule, windows, weights, &axis, stop);
    weights += 2 * rule->result_size;
    break;
  }
  return adjoint && !tn_has_stopped(stop) ? adjoint_of(&axis, adjoints, weights, stop) : axis;
}
