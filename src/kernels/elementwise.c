/* Expands elementwise.def into loops. */
#include "kernels/elementwise.h"

#include <string.h>

#include "kernels/simd/vector_library.h"

/* After the library's declarations, whose names this turns into macros. */
#include "kernels/scalar.h"

#define OP(name, inputs, promotion) enum { INPUTS_##name = (inputs), PROMOTION_##name = TN_PROMOTE_##promotion };
#define LOOP(...)
#define LIBRARY(...)
#define SCALAR(...)
#include "kernels/elementwise.def"
#undef OP
#undef LOOP
#undef LIBRARY
#undef SCALAR

#define TYPE_IF(name, promotion, Special, Usual) \
  __typeof__(__builtin_choose_expr((int)PROMOTION_##name == (int)TN_PROMOTE_##promotion, (Special)0, (Usual)0))
#define REAL_OF(T) __typeof__(__real__(T) 0)
#define COMPLEX_OF(T) __typeof__(_Generic((T)0, float : (float _Complex)0, default : (double _Complex)0))
#define FIRST_TYPE(name, T) TYPE_IF(name, SELECT, uint8_t, T)
#define RESULT_TYPE(name, T) \
  TYPE_IF(name, COMPARE, uint8_t, TYPE_IF(name, MAGNITUDE, REAL_OF(T), TYPE_IF(name, PAIR, COMPLEX_OF(T), T)))

#define DEFINE_NAMED_LOOP(function, Type, name, expression) \
  __attribute__((noinline)) static void function(void *out, const void *first, const void *second, const void *third, \
                                                 const void *fourth, int64_t count) { \
    typedef Type T; \
    TN_SIMD \
    for (int64_t i = 0; i < count; i++) { \
      FIRST_TYPE(name, T) a = ((const FIRST_TYPE(name, T) *)first)[i]; \
      __attribute__((unused)) T b = INPUTS_##name > 1 ? ((const T *)second)[i] : 0; \
      __attribute__((unused)) T c = INPUTS_##name > 2 ? ((const T *)third)[i] : 0; \
      __attribute__((unused)) T d = INPUTS_##name > 3 ? ((const T *)fourth)[i] : 0; \
      ((RESULT_TYPE(name, T) *)out)[i] = (RESULT_TYPE(name, T))(expression); \
    } \
  }

#define DEFINE_LOOP(dtype, Type, name, expression) DEFINE_NAMED_LOOP(name##_##dtype, Type, name, expression)

/* No compiler vectorises a loop with an asm statement in it. */
#define UNVECTORISED(expression) \
  __extension__({ \
    __asm__ volatile(""); \
    expression; \
  })

enum { WHOLE_VECTORS = 16 };

/* Pads the last elements to whole vectors. The library's scalar functions round differently from its vector ones, and
   a result must not depend on where in a tensor it stands. */
static void run_in_whole_vectors(tn_loop loop, int64_t size, char *out, const char *a, const char *b, int64_t count) {
  int64_t whole = count - count % WHOLE_VECTORS;
  loop(out, a, b, NULL, NULL, whole);
  if (whole == count) return;
  size_t rest = (size_t)((count - whole) * size);
  double padded[3][WHOLE_VECTORS] = {0};
  memcpy(padded[1], a + whole * size, rest);
  if (b) memcpy(padded[2], b + whole * size, rest);
  loop(padded[0], padded[1], padded[2], NULL, NULL, WHOLE_VECTORS);
  memcpy(out + whole * size, padded[0], rest);
}

#define DEFINE_LIBRARY_LOOP(dtype, Type, name, expression) \
  DEFINE_NAMED_LOOP(name##_##dtype##_vectors, Type, name, expression) \
  static void name##_##dtype(void *out, const void *a, const void *b, const void *c, const void *d, int64_t count) { \
    run_in_whole_vectors(name##_##dtype##_vectors, sizeof(Type), out, a, INPUTS_##name > 1 ? b : NULL, count); \
  }

#define OP(...)
#define LOOP(name, TYPES, expression) TN_ON_##TYPES(DEFINE_LOOP, name, expression)
#define LIBRARY(name, TYPES, expression) TN_ON_##TYPES(DEFINE_LIBRARY_LOOP, name, expression)
#define SCALAR(name, TYPES, expression) TN_ON_##TYPES(DEFINE_LOOP, name, UNVECTORISED(expression))
#include "kernels/elementwise.def"
#undef LOOP
#undef LIBRARY
#undef SCALAR

#define ENTRY(dtype, Type, name) [TN_ELEMENTWISE_##name][dtype] = name##_##dtype,
#define LOOP(name, TYPES, expression) TN_ON_##TYPES(ENTRY, name)
#define LIBRARY LOOP
#define SCALAR LOOP
const tn_elementwise_kernels TN_THIS_BUILD(tn_elementwise) = {{
#include "kernels/elementwise.def"
}};
