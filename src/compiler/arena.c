#include "compiler/arena.h"

#include <stdlib.h>

#include "core/arithmetic.h"

enum { SMALLEST_BLOCK = 2 << 10, LARGEST_USUAL_BLOCK = 256 << 10 };

struct tn_arena_block {
  struct tn_arena_block *next;
  char memory[];
};

static size_t aligned(size_t bytes) { return (size_t)tn_round_up((int64_t)bytes + 1, sizeof(void *)); }

size_t tn_arena_growth(const tn_arena_list *arena, size_t bytes) {
  if (aligned(bytes) <= arena->room) return 0;
  return (size_t)tn_max((int64_t)aligned(bytes), tn_clamp(arena->bytes, SMALLEST_BLOCK, LARGEST_USUAL_BLOCK));
}

void *tn_arena_take(tn_arena_list *arena, size_t bytes) {
  size_t growth = tn_arena_growth(arena, bytes);
  if (growth > 0) {
    struct tn_arena_block *block = calloc(1, sizeof *block + growth);
    if (!block) return NULL;
    block->next = arena->blocks;
    *arena = (tn_arena_list){block, block->memory, growth, arena->bytes + (int64_t)growth};
  }
  void *piece = arena->next;
  arena->next += aligned(bytes);
  arena->room -= aligned(bytes);
  return piece;
}

void tn_arena_free(tn_arena_list *arena) {
  for (struct tn_arena_block *block = arena->blocks, *next; block; block = next) {
    next = block->next;
    free(block);
  }
  *arena = (tn_arena_list){0};
}
