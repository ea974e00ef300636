#include "core/dtype.h"

const tn_dtype_traits tn_dtypes[TN_DTYPE_COUNT] = {
    [TN_BOOL] = {"bool", 1, TN_KIND_BOOL, false, TN_BOOL, TN_BOOL},
    [TN_INT8] = {"int8", 1, TN_KIND_INTEGER, true, TN_INT32, TN_INT8},
    [TN_INT16] = {"int16", 2, TN_KIND_INTEGER, true, TN_INT32, TN_INT16},
    [TN_INT32] = {"int32", 4, TN_KIND_INTEGER, true, TN_INT32, TN_INT32},
    [TN_INT64] = {"int64", 8, TN_KIND_INTEGER, true, TN_INT64, TN_INT64},
    [TN_UINT8] = {"uint8", 1, TN_KIND_INTEGER, false, TN_INT32, TN_UINT8},
    [TN_UINT16] = {"uint16", 2, TN_KIND_INTEGER, false, TN_INT32, TN_UINT16},
    [TN_UINT32] = {"uint32", 4, TN_KIND_INTEGER, false, TN_INT64, TN_UINT32},
    [TN_UINT64] = {"uint64", 8, TN_KIND_INTEGER, false, TN_UINT64, TN_UINT64},
    [TN_FLOAT8_E4M3FN] = {"float8_e4m3fn", 1, TN_KIND_FLOAT, true, TN_FLOAT32, TN_FLOAT8_E4M3FN},
    [TN_FLOAT8_E5M2] = {"float8_e5m2", 1, TN_KIND_FLOAT, true, TN_FLOAT32, TN_FLOAT8_E5M2},
    [TN_FLOAT8_E4M3FNUZ] = {"float8_e4m3fnuz", 1, TN_KIND_FLOAT, true, TN_FLOAT32, TN_FLOAT8_E4M3FNUZ},
    [TN_FLOAT8_E5M2FNUZ] = {"float8_e5m2fnuz", 1, TN_KIND_FLOAT, true, TN_FLOAT32, TN_FLOAT8_E5M2FNUZ},
    [TN_FLOAT16] = {"float16", 2, TN_KIND_FLOAT, true, TN_FLOAT32, TN_FLOAT16},
    [TN_BFLOAT16] = {"bfloat16", 2, TN_KIND_FLOAT, true, TN_FLOAT32, TN_BFLOAT16},
    [TN_FLOAT32] = {"float32", 4, TN_KIND_FLOAT, true, TN_FLOAT32, TN_FLOAT32},
    [TN_FLOAT64] = {"float64", 8, TN_KIND_FLOAT, true, TN_FLOAT64, TN_FLOAT64},
    [TN_COMPLEX64] = {"complex64", 8, TN_KIND_COMPLEX, true, TN_COMPLEX64, TN_FLOAT32},
    [TN_COMPLEX128] = {"complex128", 16, TN_KIND_COMPLEX, true, TN_COMPLEX128, TN_FLOAT64},
};

bool tn_dtype_holds(tn_dtype dtype, int64_t value) {
  const tn_dtype_traits *traits = &tn_dtypes[dtype];
  if (value < 0 && !traits->is_signed) return false;
  if (traits->size == 8) return true;
  int value_bits = dtype == TN_BOOL ? 1 : 8 * traits->size - traits->is_signed;
  int64_t limit = (int64_t)1 << value_bits;
  return value >= -limit && value < limit;
}

static tn_dtype promote_mixed_signs(tn_dtype with_sign, tn_dtype without_sign) {
  if (tn_dtype_size(with_sign) > tn_dtype_size(without_sign)) return with_sign;
  switch (without_sign) {
  case TN_UINT8: return TN_INT16;
  case TN_UINT16: return TN_INT32;
  case TN_UINT32: return TN_INT64;
  default: return TN_NO_DTYPE;
  }
}

tn_dtype tn_promote(tn_dtype a, tn_dtype b) {
  if (a == b) return a;
  tn_dtype low = a < b ? a : b;
  tn_dtype high = a < b ? b : a;
  if (high == TN_COMPLEX64 && low == TN_FLOAT64) return TN_COMPLEX128;
  if (tn_dtype_kind(low) != tn_dtype_kind(high)) return high;
  if (tn_dtypes[low].is_signed != tn_dtypes[high].is_signed) return promote_mixed_signs(low, high);
  /* Of two float formats of one size, neither holds the other. */
  return tn_dtype_size(low) == tn_dtype_size(high) ? TN_FLOAT32 : high;
}
