/* The cache key of a call to a compiled function: everything that a recording may have assumed, as bytes.

   The key has the arguments, and then the value that each of a list of guards reads. A guard repeats one read of the
   recording, such as a field of a table that an earlier guard has read. Tables and tensors count by what was read of
   them and by which of them are the same object, so a like one may take another's place.

   The arguments and then the guards' values are the call's slots, which count from 1. */
#ifndef TN_BIND_JIT_CACHE_KEY_H
#define TN_BIND_JIT_CACHE_KEY_H

#include "bind/vm.h"

typedef struct {
  /* Given. */
  int first_argument, argument_count; /* on the stack */
  bool gives_identities;              /* to the objects that have none. Without one, an object matches no entry. */

  /* Found. The bytes are at vm->key_words, until the next key is begun. */
  size_t length;
  uint64_t hash;
  unsigned tensor_flags; /* of the arguments */
  int64_t largest;       /* the most elements that an argument has */

  /* The rest belongs to cache_key.c. */
  int identities, first_read; /* on the stack */
  int table_count;
} tn_cache_key;

/* Begins a key with the arguments. It pushes one value, which must stay there while the key is in use. */
void tn_key_arguments(lua_State *L, tn_vm *vm, tn_cache_key *key);

/* Completes the key by the guards on top of the stack, and pushes their values. Gives false if they cannot read the
   present state, as when a table is no longer one. */
bool tn_key_guards(lua_State *L, tn_vm *vm, tn_cache_key *key);

static inline int tn_index_of_slot(const tn_cache_key *key, int slot) {
  return slot <= key->argument_count ? key->first_argument + slot - 1
                                     : key->first_read + slot - key->argument_count - 1;
}

#endif
