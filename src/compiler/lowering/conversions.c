/* Conversions between scalar types and elements. The rare ones go through the loops that casts use. */
#include <string.h>

#include "compiler/lowering/lowering.h"
#include "kernels/cast.h"

tn_node *tn_call_on_integers(tn_builder *b, int64_t (*function)(int64_t, int64_t), tn_node *x, tn_node *y) {
  if (tn_is_constant(x) && tn_is_constant(y)) {
    return tn_integer_constant(b, function(x->constant.integer, y->constant.integer));
  }
  return tn_reuse_or_append(b, &(tn_node){.op = TN_NODE_CALL,
                                          .value_class = TN_INTEGER_VALUE,
                                          .function = (void (*)(void))function,
                                          TN_OPERANDS(x, y)});
}

/* The elements are in the low bytes of the integers. */
static int64_t cast_bits(int64_t bits, int64_t dtypes) {
  tn_cast_route route = tn_route_cast((tn_dtype)(dtypes / TN_DTYPE_COUNT), (tn_dtype)(dtypes % TN_DTYPE_COUNT));
  for (int i = 0; i < route.count; i++) {
    int64_t result = 0;
    route.steps[i].loop(&result, &bits, NULL, NULL, NULL, 1);
    bits = result;
  }
  return bits;
}

static tn_node *cast(tn_builder *b, tn_node *bits, tn_dtype from, tn_dtype to) {
  return tn_call_on_integers(b, cast_bits, bits, tn_integer_constant(b, from * TN_DTYPE_COUNT + to));
}

/* A cast to a dtype whose values have no nodes of their own. */
static tn_node *cast_value(tn_builder *b, tn_node *value, tn_dtype from, tn_dtype to) {
  if (tn_is_float_node(value)) return cast(b, tn_apply(b, TN_NODE_BITS_OF, value, NULL), TN_FLOAT64, to);
  return cast(b, value, from == TN_UINT64 ? from : TN_INT64, to);
}

static int64_t unsigned_to_float(int64_t value, int64_t is_single) {
  return (tn_word){.real = is_single ? (float)(uint64_t)value : (double)(uint64_t)value}.integer;
}

static tn_node *to_float(tn_builder *b, tn_node *value, tn_dtype from, bool is_single) {
  if (tn_is_float_node(value)) return is_single ? tn_apply(b, TN_NODE_ROUND_TO_SINGLE, value, NULL) : value;
  if (from != TN_UINT64) return tn_apply(b, is_single ? TN_NODE_TO_SINGLE : TN_NODE_TO_FLOAT, value, NULL);
  tn_node *bits = tn_call_on_integers(b, unsigned_to_float, value, tn_integer_constant(b, is_single));
  return tn_apply(b, TN_NODE_FROM_BITS, bits, NULL);
}

static tn_node *saturated(tn_builder *b, tn_node *value, tn_dtype to) {
  if (to == TN_UINT64) return cast_value(b, value, TN_FLOAT64, to);
  tn_node *whole = tn_apply(b, TN_NODE_TRUNCATE, value, NULL);
  if (to == TN_INT64) return whole;
  int64_t limit = (int64_t)1 << (8 * tn_dtype_size(to) - tn_dtypes[to].is_signed);
  whole = tn_apply_to_constant(b, TN_NODE_MAX, whole, tn_dtypes[to].is_signed ? -limit : 0);
  return tn_apply_to_constant(b, TN_NODE_MIN, whole, limit - 1);
}

static tn_node *is_nonzero(tn_builder *b, tn_node *value) {
  return tn_compare(b, TN_NOT_EQUAL, value, tn_constant(b, value->value_class, (tn_word){0}));
}

tn_node *tn_convert(tn_builder *b, tn_node *value, tn_dtype from, tn_dtype to) {
  if (from == to) return value;
  if (to == TN_BOOL) return is_nonzero(b, value);
  if (tn_ir_is_float(to)) return to_float(b, value, from, to == TN_FLOAT32);
  if (tn_is_float_node(value)) return saturated(b, value, to);
  if (to != TN_INT32 || tn_dtype_size(from) < tn_dtype_size(to)) return value;
  return tn_apply_to_constant(b, TN_NODE_SHIFT_SIGNED, tn_apply_to_constant(b, TN_NODE_SHIFT_LEFT, value, 32), 32);
}

/* A store itself drops an integer's high bits, and rounds a float. */
tn_node *tn_to_element(tn_builder *b, tn_node *value, tn_dtype from, tn_dtype dtype) {
  if (tn_is_narrow_float(dtype)) return cast_value(b, value, from, dtype);
  bool is_same_kind = tn_dtype_kind(dtype) == tn_dtype_kind(from);
  return is_same_kind ? value : tn_convert(b, value, from, dtype);
}

tn_node *tn_from_element(tn_builder *b, tn_node *element, tn_dtype dtype, tn_dtype to) {
  if (dtype == TN_BOOL) element = is_nonzero(b, element);
  if (!tn_is_narrow_float(dtype)) return tn_convert(b, element, dtype, to);
  return tn_convert(b, tn_apply(b, TN_NODE_FROM_BITS, cast(b, element, dtype, TN_FLOAT64), NULL), TN_FLOAT32, to);
}
