#include "bind/allocator.h"

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#ifdef __SANITIZE_ADDRESS__
enum { SPARE_LIMIT = 0 }; /* recycling would hide uses after free */
#else
enum { SPARE_LIMIT = 16 << 20 };
#endif

static size_t class_of(size_t size) { return (size - 1) / TN_BLOCK_STEP; }
static size_t capacity_of(size_t size_class) { return (size_class + 1) * TN_BLOCK_STEP; }

static bool is_reserved(const tn_allocator *allocator, const void *block) {
  return (uintptr_t)block - (uintptr_t)allocator->reserve < TN_RESERVE_BYTES;
}

static void *take_fresh(tn_allocator *allocator, size_t size) {
  void *block = malloc(size);
  allocator->has_refused |= !block;
  if (block || !allocator->L || !tn_is_finalizing(allocator->L)) return block;
  if (size > TN_RESERVE_BYTES - allocator->reserve_taken) return NULL;
  block = allocator->reserve + allocator->reserve_taken;
  allocator->reserve_taken += capacity_of(class_of(size));
  allocator->reserve_in_use++;
  return block;
}

static void *take(tn_allocator *allocator, size_t size) {
  size_t size_class = class_of(size);
  if (size_class >= TN_BLOCK_CLASSES) return take_fresh(allocator, size);
  void **block = allocator->spare[size_class];
  if (!block) return take_fresh(allocator, capacity_of(size_class));
  allocator->spare[size_class] = *block;
  allocator->spare_bytes -= capacity_of(size_class);
  return block;
}

static void give_back(tn_allocator *allocator, void **block, size_t size) {
  if (is_reserved(allocator, block)) {
    if (--allocator->reserve_in_use == 0) allocator->reserve_taken = 0;
    return;
  }
  size_t size_class = class_of(size);
  if (size_class >= TN_BLOCK_CLASSES || allocator->is_frugal ||
      allocator->spare_bytes + capacity_of(size_class) > SPARE_LIMIT) {
    free(block);
    return;
  }
  *block = allocator->spare[size_class];
  allocator->spare[size_class] = block;
  allocator->spare_bytes += capacity_of(size_class);
}

void *tn_allocate_block(void *allocator, void *block, size_t old_size, size_t new_size) {
  if (!block) return new_size == 0 ? NULL : take(allocator, new_size);
  void *moved = NULL;
  if (new_size > 0) {
    bool are_large = class_of(old_size) >= TN_BLOCK_CLASSES && class_of(new_size) >= TN_BLOCK_CLASSES;
    moved = are_large && !is_reserved(allocator, block) ? realloc(block, new_size) : NULL;
    if (moved) return moved;
    moved = take(allocator, new_size);
    if (!moved) return NULL;
    memcpy(moved, block, old_size < new_size ? old_size : new_size);
  }
  give_back(allocator, block, old_size);
  return moved;
}

void tn_allocator_close(tn_allocator *allocator) {
  for (size_t size_class = 0; size_class < TN_BLOCK_CLASSES; size_class++) {
    while (allocator->spare[size_class]) free(take(allocator, capacity_of(size_class)));
  }
}
