/* An argument of an op, after it has been checked against the schema. */
#ifndef TN_EXEC_VALUE_H
#define TN_EXEC_VALUE_H

#include "core/tensor.h"

typedef enum {
  TN_VALUE_NONE, /* pointers then read as NULL, and lists as empty */
  TN_VALUE_BOOL,
  TN_VALUE_INTEGER,
  TN_VALUE_FLOAT,
  TN_VALUE_COMPLEX,
  TN_VALUE_TENSOR,
  TN_VALUE_STRING,
  TN_VALUE_DTYPE,
  TN_VALUE_GENERATOR,
  TN_VALUE_INTEGERS, /* also a list of bools */
  TN_VALUE_FLOATS,
  TN_VALUE_TENSORS, /* an item is NULL for None */
} tn_value_kind;

typedef struct {
  tn_value_kind kind;
  int count; /* of a list's items */
  union {
    int64_t integer; /* also a bool */
    struct {
      double real, imaginary;
    };
    const tn_tensor *tensor;
    const char *string;
    tn_dtype dtype;
    tn_generator *generator;
    const int64_t *integers;
    const double *floats;
    const tn_tensor *const *tensors;
  };
} tn_value;

static inline bool tn_is_none(const tn_value *value) { return value->kind == TN_VALUE_NONE; }
static inline bool tn_is_number(const tn_value *value) {
  return value->kind >= TN_VALUE_BOOL && value->kind <= TN_VALUE_COMPLEX;
}
static inline tn_value tn_integer(int64_t integer) { return (tn_value){.kind = TN_VALUE_INTEGER, .integer = integer}; }
static inline tn_value tn_float(double real) { return (tn_value){.kind = TN_VALUE_FLOAT, .real = real}; }

/* The dtype that holds a number's full value. */
tn_dtype tn_number_dtype(const tn_value *number);

/* The dtype that a number of this kind gives to a tensor made from it. */
tn_dtype tn_default_dtype_for(const tn_context *context, tn_kind kind);

/* Convert one element, which may be unaligned, as a cast does. */
void tn_store_number(const tn_value *number, tn_dtype dtype, void *element);
tn_value tn_load_number(const void *element, tn_dtype dtype);

/* Refuses a number that a user gives as an element, if the dtype would silently make another number of it. */
tn_status tn_check_number_fits(const tn_value *number, tn_dtype dtype, tn_error *error);

#endif
