/* A primitive is a native implementation that an op declared in Lua can name in place of a body. */
#ifndef TN_EXEC_PRIMITIVE_H
#define TN_EXEC_PRIMITIVE_H

#include "exec/value.h"

enum { TN_MAX_ARGUMENTS = 32, TN_MAX_RESULTS = 4 };

enum {
  TN_VIEW = 1 << 0,            /* `infer` makes the result from the first argument's storage, and there is no `run` */
  TN_ANY_TARGET = 1 << 1,      /* `run` can fill results of any strides and alignment, not only those `infer` chose */
  TN_ELEMENTWISE = 1 << 2,     /* the result may be the very elements of any argument */
  TN_UPDATES_FIRST = 1 << 3,   /* the result may be the very elements of the first argument, which `run` copies to it */
  TN_VALUE_DEPENDENT = 1 << 4, /* `infer` reads elements. `run` must stay in bounds even if they have changed. */
  TN_USES_GENERATOR = 1 << 5,  /* `run` advances a generator, so every call counts */
  TN_ANY_DEVICE = 1 << 6,      /* `run` only copies and runs tile programs, so it needs no other form for devices */
  TN_PLACES_RESULT = 1 << 7,   /* `infer` chooses the result's device, whatever the arguments' are */
};

typedef struct tn_primitive tn_primitive;

typedef struct {
  tn_context *context;
  const tn_primitive *primitive;
  const tn_value *args;
  bool *is_simple; /* may be NULL; lets `infer` tell the `run` that follows it to take a short cut */
} tn_call;

struct tn_primitive {
  const char *name;

  /* A letter for each argument, then '>' and a T for each result. An op's schema is checked against it.
       T tensor   W tensor, which may be weak   N weak or other tensor, or a number
       s Scalar   i int   f float   b bool   w str or Device
       d ScalarType   g Generator   I int or bool list   F float list   L tensor list   M list of tensors and Nones
     A '?' after a letter admits None. */
  const char *signature;

  /* Checks the arguments, which may hold any values of their types, and shapes the results with tn_shape. */
  tn_status (*infer)(const tn_call *call, tn_tensor *results);

  /* Fills results that overlap no argument, but as `traits` allow. Whatever can fail comes before the first write,
     but for being stopped by the host, which any long work must allow: see tn_parallel. Arguments may be empty,
     unaligned, and have any strides. */
  tn_status (*run)(const tn_call *call, const tn_tensor *results);

  unsigned traits;
  int variant; /* for primitives that share their functions */
};

/* tn_fail, inside `infer` or `run`. */
#define tn_refuse(call, ...) tn_fail(&(call)->context->error, __VA_ARGS__)

/* Turns a list of dims into a bit mask. Refuses one that is out of range or repeated. */
tn_status tn_dim_mask(const tn_value *dims, int ndim, unsigned *mask, tn_error *error);

#endif
