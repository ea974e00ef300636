/* Op descriptors: what the registry, in Lua, tells the binding so that a call needs no Lua code. */
#ifndef TN_BIND_DISPATCH_OP_H
#define TN_BIND_DISPATCH_OP_H

#include "bind/vm.h"
#include "exec/primitive.h"

#define TN_OP_MAGIC TN_MAGIC(4)

enum { TN_MAX_OVERLOADS = 32, TN_MAX_SCHEMA_RESULTS = 16, TN_MAX_LIST_SIZE = UINT8_MAX, TN_NAME_BYTES = 128 };

/* An op's user values. */
enum { TN_OP_RECORD = 1, TN_OP_BODY, TN_OP_SCHEMA, TN_OP_USER_VALUES = TN_OP_SCHEMA };

typedef enum {
  TN_TYPE_TENSOR,
  TN_TYPE_SCALAR,
  TN_TYPE_INT,
  TN_TYPE_FLOAT,
  TN_TYPE_BOOL,
  TN_TYPE_STRING,
  TN_TYPE_DTYPE,
  TN_TYPE_GENERATOR,
  TN_TYPE_ANY,
} tn_type;

/* An argument or a result. Its strings are anchored by the op's schema. */
typedef struct {
  tn_value fallback; /* the default, if it is a number or None */
  const char *name, *alias, *text;
  uint8_t type;
  uint8_t repeat; /* N in int[N] */
  char letter;    /* in the primitive's signature */
  bool optional, is_list, has_optional_items, is_aliased;
  bool has_default; /* any other default is in the schema */
  bool has_simple_default;
} tn_parameter;

typedef enum {
  TN_FUNCTIONAL,
  TN_IN_PLACE,  /* derived: writes the result of `base` to an argument */
  TN_REPLACING, /* derived: rebinds an argument to the result of `base` */
  TN_OUT,       /* derived: writes the results of `base` to its last arguments */
} tn_variant;

/* A packet is a name, and picks among overloads. Both are this type. */
typedef struct tn_op {
  tn_magic magic;
  int reference; /* in the registry, where all ops but shadowed impls stay for good, so pointers to them stay valid */
  bool is_defined, is_packet;
  unsigned version; /* changes when the op gets another schema, which a body or a finalizer can bring about in a call */

  int count; /* of overloads, or of parameters */
  int positional_count;
  int result_count;
  int target_count; /* the last parameters, which an out overload writes */
  int tensor_count; /* if it may be called with just so many tensors, and numbers or None for the rest; or else 0 */
  int spread;       /* the int list that may be spread, or -1 */
  int written;      /* the parameter that an in-place variant writes */
  tn_variant variant;
  struct tn_op *base, *out;

  const tn_primitive *primitive; /* or else the body, if it has one */
  bool reads_elements;           /* the body cannot run on meta tensors */

  union {
    struct tn_op *overloads[TN_MAX_OVERLOADS];
    tn_parameter parameters[TN_MAX_ARGUMENTS];
  };
  tn_parameter results[TN_MAX_SCHEMA_RESULTS];
  char name[TN_NAME_BYTES];
} tn_op;

static inline tn_op *tn_test_op(lua_State *L, int index) {
  return tn_test_userdata(L, index, TN_OP_MAGIC, sizeof(tn_op));
}

static inline tn_op *tn_check_op(lua_State *L, int index) {
  tn_op *op = tn_test_op(L, index);
  luaL_argexpected(L, op, index, "op");
  return op;
}

/* Pushes a user value of an op, inside a call whose first stack slot holds the op that was called. */
static inline int tn_push_op_value(lua_State *L, const tn_op *op, int which) {
  if (op->reference == LUA_NOREF) return lua_getiuservalue(L, 1, which);
  tn_push_reference(L, op->reference);
  int type = lua_getiuservalue(L, -1, which);
  lua_replace(L, -2);
  return type;
}

/* Lets ops name a primitive that is not built in. It must last as long as the state. */
void tn_register_primitive(lua_State *L, const char *name, const tn_primitive *primitive);

/* Finds a built-in or registered primitive, or gives NULL. */
const tn_primitive *tn_primitive_named(lua_State *L, const char *name);

/* The __call of ops. */
int tn_call_op(lua_State *L);

#endif
