/* The element types, their traits, and promotion between them. */
#ifndef TN_CORE_DTYPE_H
#define TN_CORE_DTYPE_H

#include <stdbool.h>
#include <stdint.h>

typedef enum {
  TN_BOOL,
  TN_INT8,
  TN_INT16,
  TN_INT32,
  TN_INT64,
  TN_UINT8,
  TN_UINT16,
  TN_UINT32,
  TN_UINT64,
  TN_FLOAT8_E4M3FN,
  TN_FLOAT8_E5M2,
  TN_FLOAT8_E4M3FNUZ,
  TN_FLOAT8_E5M2FNUZ,
  TN_FLOAT16,
  TN_BFLOAT16,
  TN_FLOAT32,
  TN_FLOAT64,
  TN_COMPLEX64,
  TN_COMPLEX128,
  TN_DTYPE_COUNT,
  TN_NO_DTYPE = TN_DTYPE_COUNT,
} tn_dtype;

/* In the order of promotion: a value may be written to a kind as high as its own, or higher. */
typedef enum { TN_KIND_BOOL, TN_KIND_INTEGER, TN_KIND_FLOAT, TN_KIND_COMPLEX } tn_kind;

enum { TN_LARGEST_ELEMENT = 16 };

typedef struct {
  const char *name;
  int size;
  tn_kind kind;
  bool is_signed;
  tn_dtype compute; /* the type that the loops work in, which holds every value of this one */
  tn_dtype real;    /* the type of a complex value's parts; otherwise this type */
} tn_dtype_traits;

extern const tn_dtype_traits tn_dtypes[TN_DTYPE_COUNT];

static inline int64_t tn_dtype_size(tn_dtype dtype) { return tn_dtypes[dtype].size; }
static inline tn_kind tn_dtype_kind(tn_dtype dtype) { return tn_dtypes[dtype].kind; }
static inline const char *tn_dtype_name(tn_dtype dtype) { return tn_dtypes[dtype].name; }
static inline tn_dtype tn_compute_dtype(tn_dtype dtype) { return tn_dtypes[dtype].compute; }

/* Whether the dtype is a float of 16 bits or fewer. */
static inline bool tn_is_narrow_float(tn_dtype dtype) { return dtype >= TN_FLOAT8_E4M3FN && dtype <= TN_BFLOAT16; }

/* The complex dtype whose parts hold a float dtype. */
static inline tn_dtype tn_complex_dtype(tn_dtype real) { return real == TN_FLOAT64 ? TN_COMPLEX128 : TN_COMPLEX64; }

/* Whether an integer or bool dtype holds `value` exactly. */
bool tn_dtype_holds(tn_dtype dtype, int64_t value);

/* The dtype of a result computed from both, or TN_NO_DTYPE for uint64 with a signed integer. */
tn_dtype tn_promote(tn_dtype a, tn_dtype b);

#endif
