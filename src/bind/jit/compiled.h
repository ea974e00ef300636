/* A compiled function finds the entry for a call's cache key and runs it. Making entries is for its `miss` hook. */
#ifndef TN_BIND_JIT_COMPILED_H
#define TN_BIND_JIT_COMPILED_H

#include "bind/vm.h"

#define TN_COMPILED_MAGIC TN_MAGIC(6)

enum { TN_MAX_ENTRIES = 64 };

/* Its user values. The guards are the functions and tensors that its traces have depended on. The entries are a list
   with, for each, the key's bytes, what to call with its tensors, and what must stay alive. */
enum { TN_COMPILED_STATE = 1, TN_COMPILED_GUARDS, TN_COMPILED_ENTRIES };

typedef struct {
  tn_magic magic;
  bool with_overlaps, with_offsets;
  int count, next_to_replace;
  uint64_t hashes[TN_MAX_ENTRIES];
} tn_compiled;

static inline bool tn_is_compiled(lua_State *L, int index) {
  return tn_test_userdata(L, index, TN_COMPILED_MAGIC, sizeof(tn_compiled)) != NULL;
}

#endif
