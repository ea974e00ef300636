/* The one shape that elementwise and conversion loops have. */
#ifndef TN_KERNELS_LOOP_H
#define TN_KERNELS_LOOP_H

#include <stdint.h>

#include "core/dtype.h"
#include "kernels/build.h"

enum { TN_MAX_LOOP_INPUTS = 4 };

/* Arrays are dense and aligned for their types. `out` may be an input of its own element size. Unused inputs are
   ignored. */
typedef void (*tn_loop)(void *out, const void *a, const void *b, const void *c, const void *d, int64_t count);

/* Each calls X(dtype, C type, ...) for some of the compute types. */
#define TN_ON_BOOL(X, ...) X(TN_BOOL, uint8_t, __VA_ARGS__)
#define TN_ON_SIGNED(X, ...) X(TN_INT32, int32_t, __VA_ARGS__) X(TN_INT64, int64_t, __VA_ARGS__)
#define TN_ON_UINT64(X, ...) X(TN_UINT64, uint64_t, __VA_ARGS__)
#define TN_ON_FLOAT32(X, ...) X(TN_FLOAT32, float, __VA_ARGS__)
#define TN_ON_FLOAT64(X, ...) X(TN_FLOAT64, double, __VA_ARGS__)
#define TN_ON_COMPLEX(X, ...) \
  X(TN_COMPLEX64, float _Complex, __VA_ARGS__) X(TN_COMPLEX128, double _Complex, __VA_ARGS__)
#define TN_ON_INTEGERS(...) TN_ON_SIGNED(__VA_ARGS__) TN_ON_UINT64(__VA_ARGS__)
#define TN_ON_FLOATS(...) TN_ON_FLOAT32(__VA_ARGS__) TN_ON_FLOAT64(__VA_ARGS__)
#define TN_ON_REALS(...) TN_ON_INTEGERS(__VA_ARGS__) TN_ON_FLOATS(__VA_ARGS__)
#define TN_ON_INEXACT(...) TN_ON_FLOATS(__VA_ARGS__) TN_ON_COMPLEX(__VA_ARGS__)
#define TN_ON_NUMBERS(...) TN_ON_REALS(__VA_ARGS__) TN_ON_COMPLEX(__VA_ARGS__)

#endif
