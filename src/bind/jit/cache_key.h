/* The cache key of a call to a compiled function: everything that its trace may have assumed, as bytes. */
#ifndef TN_BIND_JIT_CACHE_KEY_H
#define TN_BIND_JIT_CACHE_KEY_H

#include "bind/vm.h"

typedef struct {
  /* Given. */
  int first_argument, argument_count; /* stack slots */
  int guards;                         /* a stack slot with a list of functions and tensors */
  int anchors;                        /* a stack slot with a list to keep what is known by address in, or 0 */
  int captured;                       /* a stack slot with a list to note whether each tensor is captured, or 0 */
  bool with_overlaps, with_offsets;

  /* Found. The bytes are at vm->key_bytes, until the next walk. */
  size_t length;
  uint64_t hash;
  int tensors;
  unsigned tensor_flags;
  int64_t largest; /* the most elements that a tensor has */
} tn_cache_key;

/* Pushes the tensors that it meets: those in the arguments, in the order of `next`, and the captured ones once each. */
void tn_build_cache_key(lua_State *L, tn_vm *vm, tn_cache_key *key);

#endif
