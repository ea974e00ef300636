#include "exec/value.h"

#include <string.h>

#include "kernels/cast.h"

typedef struct {
  _Alignas(TN_LARGEST_ELEMENT) char bytes[TN_LARGEST_ELEMENT];
} element_buffer;

static const tn_dtype widest[] = {TN_BOOL, TN_INT64, TN_FLOAT64, TN_COMPLEX128}; /* by kind */

tn_dtype tn_number_dtype(const tn_value *number) { return widest[number->kind - TN_VALUE_BOOL]; }

tn_dtype tn_default_dtype_for(const tn_context *context, tn_kind kind) {
  if (kind == TN_KIND_FLOAT) return context->default_dtype;
  return kind == TN_KIND_COMPLEX ? tn_complex_dtype(context->default_dtype) : widest[kind];
}

static void convert_element(void *out, tn_dtype to, const void *in, tn_dtype from) {
  element_buffer buffers[2];
  memcpy(&buffers[0], in, (size_t)tn_dtype_size(from));
  tn_cast_route route = tn_route_cast(from, to);
  for (int i = 0; i < route.count; i++)
    route.steps[i].loop(&buffers[(i + 1) % 2], &buffers[i % 2], NULL, NULL, NULL, 1);
  memcpy(out, &buffers[route.count % 2], (size_t)tn_dtype_size(to));
}

void tn_store_number(const tn_value *number, tn_dtype dtype, void *element) {
  if (dtype == TN_FLOAT32 && (number->kind == TN_VALUE_FLOAT || number->kind == TN_VALUE_INTEGER)) {
    float single = number->kind == TN_VALUE_FLOAT ? (float)number->real : (float)number->integer;
    memcpy(element, &single, sizeof single);
  } else if (number->kind == TN_VALUE_BOOL) {
    convert_element(element, dtype, &(uint8_t){number->integer != 0}, TN_BOOL);
  } else {
    convert_element(element, dtype, &number->integer, tn_number_dtype(number));
  }
}

tn_value tn_load_number(const void *element, tn_dtype dtype) {
  tn_kind kind = tn_dtype_kind(dtype);
  tn_value number = {.kind = TN_VALUE_BOOL + (int)kind};
  if (dtype == TN_FLOAT32) {
    float single;
    memcpy(&single, element, sizeof single);
    number.real = single;
  } else {
    convert_element(&number.integer, kind == TN_KIND_BOOL ? TN_INT64 : widest[kind], element, dtype);
  }
  return number;
}

tn_status tn_check_number_fits(const tn_value *number, tn_dtype dtype, tn_error *error) {
  tn_kind kind = tn_dtype_kind(dtype);
  if (number->kind == TN_VALUE_COMPLEX && number->imaginary != 0 && kind != TN_KIND_COMPLEX && kind != TN_KIND_BOOL) {
    return tn_fail(error, "a complex number does not fit %s", tn_dtype_name(dtype));
  }
  if (number->kind != TN_VALUE_INTEGER || kind != TN_KIND_INTEGER || dtype == TN_UINT64) return TN_OK;
  /* As in PyTorch, a small negative number stands for its bit pattern in an unsigned dtype. */
  bool is_pattern = !tn_dtypes[dtype].is_signed && tn_dtype_holds(dtype, -number->integer);
  if (tn_dtype_holds(dtype, number->integer) || is_pattern) return TN_OK;
  return tn_fail(error, "%ld does not fit %s", number->integer, tn_dtype_name(dtype));
}
