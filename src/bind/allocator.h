/* A Lua allocator that recycles small blocks by size. The collector frees tensors in batches that overflow malloc's own
   quick lists. */
#ifndef TN_BIND_ALLOCATOR_H
#define TN_BIND_ALLOCATOR_H

#include <stdbool.h>
#include <stddef.h>

enum { TN_BLOCK_STEP = 16, TN_BLOCK_CLASSES = 32 };

/* Starts zeroed. */
typedef struct {
  void *spare[TN_BLOCK_CLASSES];
  size_t spare_bytes;
  bool is_frugal; /* it keeps no more spare blocks */
} tn_allocator;

/* A lua_Alloc, whose user data is a tn_allocator. */
void *tn_allocate_block(void *allocator, void *block, size_t old_size, size_t new_size);

/* Frees the spare blocks. */
void tn_allocator_close(tn_allocator *allocator);

#endif
