#include "kernels/cast.h"

#include <stddef.h>

#include "kernels/narrow_float.h"

#ifdef __AVX2__
#include "kernels/simd/avx2_casts.h"
#endif

#define DEFINE_CAST(function, From, To, expression) \
  static void function(void *out, const void *in, const void *b, const void *c, const void *d, int64_t count) { \
    TN_SIMD \
    for (int64_t i = 0; i < count; i++) { \
      From x = ((const From *)in)[i]; \
      ((To *)out)[i] = (To)(expression); \
    } \
  }

/* X(dtype, C type, smallest, largest, ...) */
#define ON_INTEGER_TARGETS(X, ...) \
  X(TN_INT8, int8_t, INT8_MIN, INT8_MAX, __VA_ARGS__) \
  X(TN_INT16, int16_t, INT16_MIN, INT16_MAX, __VA_ARGS__) \
  X(TN_INT32, int32_t, INT32_MIN, INT32_MAX, __VA_ARGS__) \
  X(TN_INT64, int64_t, INT64_MIN, INT64_MAX, __VA_ARGS__) \
  X(TN_UINT8, uint8_t, 0, UINT8_MAX, __VA_ARGS__) \
  X(TN_UINT16, uint16_t, 0, UINT16_MAX, __VA_ARGS__) \
  X(TN_UINT32, uint32_t, 0, UINT32_MAX, __VA_ARGS__) \
  X(TN_UINT64, uint64_t, 0, UINT64_MAX, __VA_ARGS__)

/* Where `largest` rounds up on becoming a float, the first test is still true for just the values above it. */
#define SATURATED(x, To, smallest, largest) \
  ((x) >= (__typeof__(x))(largest)   ? (To)(largest) \
   : (x) > (__typeof__(x))(smallest) ? (To)(x) \
   : (x) == (x)                      ? (To)(smallest) \
                                     : (To)0)

#define TO_INTEGER(to, To, smallest, largest, from, From, value) DEFINE_CAST(from##_to_##to, From, To, value)
#define TO_SATURATED_INTEGER(to, To, smallest, largest, from, From, value) \
  DEFINE_CAST(from##_to_##to, From, To, SATURATED(__real__ value, To, smallest, largest))

#define DEFINE_CASTS_FROM(from, From, INTEGER_RULE, value) \
  ON_INTEGER_TARGETS(INTEGER_RULE, from, From, value) \
  DEFINE_CAST(from##_to_TN_BOOL, From, uint8_t, x != 0) \
  DEFINE_CAST(from##_to_TN_FLOAT32, From, float, value) \
  DEFINE_CAST(from##_to_TN_FLOAT64, From, double, value) \
  DEFINE_CAST(from##_to_TN_COMPLEX64, From, float _Complex, value) \
  DEFINE_CAST(from##_to_TN_COMPLEX128, From, double _Complex, value)

TN_ON_BOOL(DEFINE_CASTS_FROM, TO_INTEGER, x != 0)
TN_ON_INTEGERS(DEFINE_CASTS_FROM, TO_INTEGER, x)
TN_ON_INEXACT(DEFINE_CASTS_FROM, TO_SATURATED_INTEGER, x)

DEFINE_CAST(int32_to_odd, int32_t, float, tn_round_to_odd(x))
DEFINE_CAST(int64_to_odd, int64_t, float, tn_round_signed_to_odd(x))
DEFINE_CAST(uint64_to_odd, uint64_t, float, tn_round_unsigned_to_odd(x))
DEFINE_CAST(float64_to_odd, double, float, tn_round_to_odd(x))
DEFINE_CAST(complex128_to_odd, double _Complex, float, tn_round_to_odd(creal(x)))

DEFINE_CAST(widen_int8, int8_t, int32_t, x)
DEFINE_CAST(widen_int16, int16_t, int32_t, x)
DEFINE_CAST(widen_uint8, uint8_t, int32_t, x)
DEFINE_CAST(widen_uint16, uint16_t, int32_t, x)
DEFINE_CAST(widen_uint32, uint32_t, int64_t, x)

#ifdef TN_HAS_BATCHED_CASTS
/* `batch` converts TN_CAST_BATCH elements `from` one array `to` another, if it can. */
#define DEFINE_BATCHED_CAST(function, From, To, expression, batch) \
  __attribute__((noinline)) DEFINE_CAST(function##_plainly, From, To, expression) static void function( \
      void *out, const void *in, const void *b, const void *c, const void *d, int64_t count) { \
    const From *from = in; \
    To *to = out; \
    while (count > 0) { \
      for (; count >= TN_CAST_BATCH && (batch); count -= TN_CAST_BATCH) { \
        from += TN_CAST_BATCH; \
        to += TN_CAST_BATCH; \
      } \
      int64_t left = count < TN_CAST_BATCH ? count : TN_CAST_BATCH; \
      function##_plainly(to, from, NULL, NULL, NULL, left); \
      count -= left; \
      from += left; \
      to += left; \
    } \
  }
#else
#define DEFINE_BATCHED_CAST(function, From, To, expression, batch) DEFINE_CAST(function, From, To, expression)
#endif

#define DEFINE_FLOAT8(name, format) \
  DEFINE_BATCHED_CAST(widen_##name, uint8_t, float, tn_widen(x, format), tn_batch_from_float8(to, from, format)) \
  DEFINE_BATCHED_CAST(narrow_##name, float, uint8_t, tn_narrow(x, format), tn_batch_to_float8(to, from, format))

DEFINE_FLOAT8(e4m3fn, TN_FORMAT_E4M3FN)
DEFINE_FLOAT8(e5m2, TN_FORMAT_E5M2)
DEFINE_FLOAT8(e4m3fnuz, TN_FORMAT_E4M3FNUZ)
DEFINE_FLOAT8(e5m2fnuz, TN_FORMAT_E5M2FNUZ)
DEFINE_BATCHED_CAST(widen_bfloat16, uint16_t, float, tn_from_bfloat16(x), tn_batch_from_bfloat16(to, from))
DEFINE_BATCHED_CAST(narrow_bfloat16, float, uint16_t, tn_to_bfloat16(x), tn_batch_to_bfloat16(to, from))

#ifdef TN_HAS_BATCHED_CASTS
static void widen_float16(void *out, const void *in, const void *b, const void *c, const void *d, int64_t count) {
  tn_array_from_float16(out, in, count);
}

static void narrow_float16(void *out, const void *in, const void *b, const void *c, const void *d, int64_t count) {
  tn_array_to_float16(out, in, count);
}
#else
DEFINE_CAST(widen_float16, uint16_t, float, tn_widen(x, TN_FORMAT_FLOAT16))
DEFINE_CAST(narrow_float16, float, uint16_t, tn_narrow(x, TN_FORMAT_FLOAT16))
#endif

#define INTEGER_ENTRY(to, To, smallest, largest, from) [to] = from##_to_##to,
#define ENTRIES_FROM(from, From, ...) \
  [from] = {[TN_BOOL] = from##_to_TN_BOOL, \
            [TN_FLOAT32] = from##_to_TN_FLOAT32, \
            [TN_FLOAT64] = from##_to_TN_FLOAT64, \
            [TN_COMPLEX64] = from##_to_TN_COMPLEX64, \
            [TN_COMPLEX128] = from##_to_TN_COMPLEX128, \
            ON_INTEGER_TARGETS(INTEGER_ENTRY, from)},

const tn_cast_kernels TN_THIS_BUILD(tn_cast) = {
    .widen =
        {
            [TN_INT8] = widen_int8,
            [TN_INT16] = widen_int16,
            [TN_UINT8] = widen_uint8,
            [TN_UINT16] = widen_uint16,
            [TN_UINT32] = widen_uint32,
            [TN_FLOAT8_E4M3FN] = widen_e4m3fn,
            [TN_FLOAT8_E5M2] = widen_e5m2,
            [TN_FLOAT8_E4M3FNUZ] = widen_e4m3fnuz,
            [TN_FLOAT8_E5M2FNUZ] = widen_e5m2fnuz,
            [TN_FLOAT16] = widen_float16,
            [TN_BFLOAT16] = widen_bfloat16,
        },
    .convert = {TN_ON_BOOL(ENTRIES_FROM, ) TN_ON_NUMBERS(ENTRIES_FROM, )},
    .round_to_odd =
        {
            [TN_BOOL] = TN_BOOL_to_TN_FLOAT32,
            [TN_INT32] = int32_to_odd,
            [TN_INT64] = int64_to_odd,
            [TN_UINT64] = uint64_to_odd,
            [TN_FLOAT64] = float64_to_odd,
            [TN_COMPLEX64] = TN_COMPLEX64_to_TN_FLOAT32,
            [TN_COMPLEX128] = complex128_to_odd,
        },
    .narrow =
        {
            [TN_FLOAT8_E4M3FN] = narrow_e4m3fn,
            [TN_FLOAT8_E5M2] = narrow_e5m2,
            [TN_FLOAT8_E4M3FNUZ] = narrow_e4m3fnuz,
            [TN_FLOAT8_E5M2FNUZ] = narrow_e5m2fnuz,
            [TN_FLOAT16] = narrow_float16,
            [TN_BFLOAT16] = narrow_bfloat16,
        },
};
