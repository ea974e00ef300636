/* A list of guards: the reads of Lua state that one recording made, in a form that cache_key.c repeats. */
#ifndef TN_BIND_JIT_GUARDS_H
#define TN_BIND_JIT_GUARDS_H

#include "bind/vm.h"

#define TN_GUARDS_METATABLE "tenon.Guards"

/* Each guard takes a slot of Lua's stack, which has a million. */
enum { TN_MAX_GUARDS = 1 << 18 };

/* The first four need a table as their holder. */
typedef enum {
  TN_GUARD_FIELD,
  TN_GUARD_METATABLE,
  TN_GUARD_LENGTH,
  TN_GUARD_CONTENTS,
  TN_GUARD_UPVALUE,
  TN_GUARD_CONSTANT, /* an object that the recording reached by no guarded read, such as an op's body */
  TN_GUARD_IDENTITY, /* the holder must be the very same table */
} tn_guard_kind;

typedef struct {
  tn_guard_kind kind;
  int holder; /* an earlier slot */
  int key;    /* the number of a constant or of an upvalue, or else minus an earlier slot */
} tn_guard;

/* The user value is the list of constants. It is weak, and a guard whose constant has died reads nil. */
enum { TN_GUARDS_CONSTANTS = 1 };

typedef struct {
  int64_t identity;
  int argument_count, count;
  bool with_overlaps, with_layouts, with_threads; /* what else the recording depends on */
  tn_guard list[];
} tn_guards;

/* Gives the object's identity, which it makes if there is none yet. */
int64_t tn_identity_of(lua_State *L, tn_vm *vm, int index);

#endif
