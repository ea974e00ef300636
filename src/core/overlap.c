#include "core/overlap.h"

#include <stdlib.h>

enum { LARGEST_EXACT_SPAN = 1 << 24 };

bool tn_may_overlap(const tn_tensor *a, const tn_tensor *b) {
  if (!a->data || !b->data) return false;
  tn_span first = tn_span_of(a), second = tn_span_of(b);
  if (first.high == 0 || second.high == 0) return false;
  int64_t distance = (int64_t)((uintptr_t)b->data - (uintptr_t)a->data);
  return first.low < distance + second.high && distance + second.low < first.high;
}

bool tn_same_elements(const tn_tensor *a, const tn_tensor *b) {
  return a->data == b->data && tn_dtype_size(a->dtype) == tn_dtype_size(b->dtype) && tn_same_shape(a, b) &&
         tn_same_strides(a, b);
}

/* Decides it by marking every element. */
static bool visits_twice(const int64_t *sizes, const int64_t *strides, int count, int64_t span) {
  uint8_t *seen = span <= LARGEST_EXACT_SPAN ? calloc((size_t)span / 8 + 1, 1) : NULL;
  if (!seen) return true;
  int64_t index[TN_MAX_DIMS] = {0}, at = 0;
  bool twice = false;
  for (int d = 0; d < count && !twice;) {
    twice = seen[at / 8] >> (at % 8) & 1;
    seen[at / 8] |= (uint8_t)(1 << (at % 8));
    for (d = 0; d < count && ++index[d] == sizes[d]; d++) {
      at -= (sizes[d] - 1) * strides[d];
      index[d] = 0;
    }
    if (d < count) at += strides[d];
  }
  free(seen);
  return twice;
}

bool tn_overlaps_itself(const tn_tensor *tensor) {
  if (tn_is_contiguous(tensor)) return false;
  int64_t sizes[TN_MAX_DIMS], strides[TN_MAX_DIMS];
  int count = 0;
  for (int d = 0; d < tensor->ndim; d++) {
    if (tensor->shape[d] == 1) continue;
    int64_t stride = tn_abs(tensor->strides[d]);
    if (stride == 0) return true;
    int place = count++;
    for (; place > 0 && strides[place - 1] > stride; place--) {
      sizes[place] = sizes[place - 1];
      strides[place] = strides[place - 1];
    }
    sizes[place] = tensor->shape[d];
    strides[place] = stride;
  }
  int64_t span = 1;
  bool nested = true;
  for (int d = 0; d < count; d++) {
    nested &= strides[d] >= span;
    span += (sizes[d] - 1) * strides[d];
  }
  return !nested && visits_twice(sizes, strides, count, span);
}
