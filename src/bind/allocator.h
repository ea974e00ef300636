/* A Lua allocator that recycles small blocks by size. The collector frees tensors in batches that overflow malloc's own
   quick lists. */
#ifndef TN_BIND_ALLOCATOR_H
#define TN_BIND_ALLOCATOR_H

#include <lua.h>
#include <stdbool.h>
#include <stddef.h>

enum { TN_BLOCK_STEP = 16, TN_BLOCK_CLASSES = 32, TN_RESERVE_BYTES = 32 << 10 };

/* To call a finalizer, Lua may need a frame or more stack. If it gets none it skips the finalizer for good, and what
   that would have freed leaks. So an allocator does all that it can for a state of which this holds. Lua says
   so from 5.4.4 on, which api/module.c checks. */
static inline bool tn_is_finalizing(lua_State *L) { return lua_gc(L, LUA_GCISRUNNING) < 0; }

/* Starts zeroed. */
typedef struct {
  void *spare[TN_BLOCK_CLASSES];
  size_t spare_bytes;
  bool is_frugal;   /* it keeps no more spare blocks */
  bool has_refused; /* since its owner last cleared this */

  /* For finalizers, once the system has no more. */
  lua_State *L;
  size_t reserve_taken, reserve_in_use;
  _Alignas(TN_BLOCK_STEP) char reserve[TN_RESERVE_BYTES];
} tn_allocator;

/* A lua_Alloc, whose user data is a tn_allocator. */
void *tn_allocate_block(void *allocator, void *block, size_t old_size, size_t new_size);

/* Frees the spare blocks. */
void tn_allocator_close(tn_allocator *allocator);

#endif
