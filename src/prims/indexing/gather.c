/* Reading by index, and making and checking indices. */
#include <string.h>

#include "core/meter.h"
#include "exec/copy.h"
#include "prims/indexing/selection.h"

/* gather(self, indices, places, size) */
static tn_status run_gather(const tn_call *call, const tn_tensor *result) {
  TN_TRY(tn_check_indices(call));
  tn_selection selection;
  tn_select(call, call->args[0].tensor, &selection);
  tn_gather_scatter_loop read = TN_ACTIVE_BUILD(tn_gather_scatter)->read[tn_dtype_size(result->dtype)];
  return tn_read_selection(call->context, &selection, result, read);
}

/* within(self, low, high, name): `self` as int64, if all of it is from `low` to `high`. `name` is for the message. */
static tn_status infer_within(const tn_call *call, tn_tensor *result) {
  const tn_tensor *self = call->args[0].tensor;
  if (tn_dtype_kind(self->dtype) != TN_KIND_INTEGER) {
    return tn_refuse(call, "%s must be an integer, not %s", call->args[3].string, tn_dtype_name(self->dtype));
  }
  return tn_shape(result, TN_INT64, self->shape, self->ndim, &call->context->error);
}

static tn_status refuse_outside(const tn_call *call, int64_t value) {
  int64_t low = call->args[1].integer, high = call->args[2].integer;
  const char *bound = low == high ? "" : value < low ? "at least " : "at most ";
  return tn_refuse(call, "%s must be %s%ld, not %ld", call->args[3].string, bound, value < low ? low : high, value);
}

static tn_status run_within(const tn_call *call, const tn_tensor *result) {
  tn_tensor values;
  TN_TRY(tn_contiguous(call->context, call->args[0].tensor, TN_INT64, &values));
  tn_value outside;
  tn_status status = tn_find_outside(call->context, &values, call->args[1].integer, call->args[2].integer, &outside);
  if (status == TN_OK && !tn_is_none(&outside)) status = refuse_outside(call, outside.integer);
  if (status == TN_OK) status = tn_copy(call->context, result, &values);
  tn_release(&values);
  return status;
}

/* repeat_positions(repeats, total): each position i of an int64 vector, repeats[i] times. */
static tn_status infer_repeat_positions(const tn_call *call, tn_tensor *result) {
  const tn_tensor *repeats = call->args[0].tensor;
  if (repeats->dtype != TN_INT64 || repeats->ndim != 1) return tn_refuse(call, "the repeats must be an int64 vector");
  return tn_shape(result, TN_INT64, &call->args[1].integer, 1, &call->context->error);
}

static tn_status check_repeats(const tn_call *call, const int64_t *repeats, int64_t count, int64_t total) {
  int64_t left = total;
  TN_FOR_UNTIL_STOPPED(i, 0, count, &call->context->stop) {
    if (repeats[i] < 0) return tn_refuse(call, "a number of repeats must be at least 0, not %ld", repeats[i]);
    left -= left >= 0 ? repeats[i] : 0;
  }
  TN_TRY(tn_poll(call->context));
  return left == 0 ? TN_OK : tn_refuse(call, "the repeats do not add up to the output size %ld", total);
}

static tn_status write_runs(tn_context *context, int64_t *out, const int64_t *end, const int64_t *repeats,
                            int64_t count) {
  /* Writing whole steps, which later runs overwrite, saves a branch on each short run's length. */
  enum { STEP = 4, SHORT_RUN = 64 };
  tn_meter meter = {&context->stop, 0};
  TN_FOR_UNTIL_STOPPED(i, 0, count, meter.stop) {
    int64_t length = repeats[i], done = 0;
    if (length <= SHORT_RUN && end - out >= length + STEP) {
      do {
        for (int k = 0; k < STEP; k++) out[done + k] = i;
        done += STEP;
      } while (done < length);
    } else {
      TN_FOR_UNTIL_STOPPED(k, 0, length, meter.stop) out[k] = i;
      if (tn_stops_after(&meter, length)) return tn_poll(context);
    }
    out += length;
  }
  return tn_poll(context);
}

static tn_status run_repeat_positions(const tn_call *call, const tn_tensor *result) {
  tn_tensor dense;
  TN_TRY(tn_contiguous(call->context, call->args[0].tensor, TN_INT64, &dense));
  int64_t *out = (int64_t *)result->data, total = result->shape[0];
  tn_status status = check_repeats(call, (const int64_t *)dense.data, dense.shape[0], total);
  if (status == TN_OK)
    status = write_runs(call->context, out, out + total, (const int64_t *)dense.data, dense.shape[0]);
  tn_release(&dense);
  return status;
}

/* nonzero(mask, count?): a row of coordinates for each true element. Only the CPU can count those here, and a mask that
   is not dense is then copied twice. first_nonzero(mask, count) cuts the rows, or pads them with zeros. */
static tn_status infer_nonzero(const tn_call *call, tn_tensor *result) {
  enum { COUNTED_AT_ONCE = 1 << 20 };
  const tn_tensor *given = call->args[0].tensor;
  if (!tn_is_none(&call->args[1])) {
    return tn_shape(result, TN_INT64, (int64_t[]){call->args[1].integer, given->ndim}, 2, &call->context->error);
  }
  if (given->flags & TN_ON_DEVICE) return tn_refuse(call, "a mask on a device needs its count");
  tn_tensor mask;
  TN_TRY(tn_contiguous(call->context, call->args[0].tensor, TN_BOOL, &mask));
  int64_t count = 0, size = tn_numel(&mask);
  for (int64_t start = 0; start < size && !tn_must_stop(&call->context->stop); start += COUNTED_AT_ONCE) {
    const uint8_t *part = (const uint8_t *)mask.data + start;
    count += TN_ACTIVE_BUILD(tn_gather_scatter)->count_true(part, tn_min(COUNTED_AT_ONCE, size - start));
  }
  tn_release(&mask);
  TN_TRY(tn_poll(call->context));
  return tn_shape(result, TN_INT64, (int64_t[]){count, mask.ndim}, 2, &call->context->error);
}

/* Moves the coordinates of an element on by `distance` elements, and writes them to `row`. It divides only where a row
   ends. */
static void advance(int64_t *coordinates, const tn_tensor *mask, int64_t distance, int64_t *row) {
  for (int d = mask->ndim - 1; d >= 0; d--) {
    int64_t moved = coordinates[d] + distance;
    distance = moved < mask->shape[d] ? 0 : moved / mask->shape[d];
    row[d] = coordinates[d] = moved - distance * mask->shape[d];
  }
}

static tn_status list_coordinates(tn_context *context, const tn_tensor *mask, const tn_tensor *result) {
  enum { CHUNK = 1024 };
  int ndim = mask->ndim;
  int64_t *row = (int64_t *)result->data, rows_left = result->shape[0];
  int64_t positions[CHUNK], coordinates[TN_MAX_DIMS] = {0}, previous = 0;
  tn_meter meter = {&context->stop, 0};
  for (int64_t start = 0, size = tn_numel(mask); start < size; start += CHUNK) {
    if (tn_stops_after(&meter, CHUNK)) return tn_poll(context);
    int64_t end = tn_min(start + CHUNK, size);
    int64_t found = TN_ACTIVE_BUILD(tn_gather_scatter)->list_true(positions, (const uint8_t *)mask->data, start, end);
    found = tn_min(found, rows_left);
    rows_left -= found;
    if (ndim == 1) {
      memcpy(row, positions, (size_t)found * sizeof *row);
      row += found;
      continue;
    }
    for (int64_t i = 0; i < found; previous = positions[i++], row += ndim) {
      advance(coordinates, mask, positions[i] - previous, row);
    }
  }
  memset(row, 0, (size_t)(rows_left * ndim) * sizeof *row);
  return TN_OK;
}

static tn_status run_nonzero(const tn_call *call, const tn_tensor *result) {
  if (tn_numel(result) == 0) return TN_OK;
  tn_tensor mask;
  TN_TRY(tn_contiguous(call->context, call->args[0].tensor, TN_BOOL, &mask));
  tn_status status = list_coordinates(call->context, &mask, result);
  tn_release(&mask);
  return status;
}

const tn_primitive tn_gather_primitives[] = {
    {"gather", "TLII>T", tn_infer_selection, run_gather, TN_ANY_TARGET, 0},
    {"within", "Tiiw>T", infer_within, run_within, TN_ANY_TARGET, 0},
    {"repeat_positions", "Ti>T", infer_repeat_positions, run_repeat_positions, 0, 0},
    {"nonzero", "Ti?>T", infer_nonzero, run_nonzero, TN_VALUE_DEPENDENT, 0},
    {"first_nonzero", "Ti>T", infer_nonzero, run_nonzero, 0, 0},
    {0},
};
