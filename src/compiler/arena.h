/* Memory that is given out piece by piece, and freed all at once. */
#ifndef TN_COMPILER_ARENA_H
#define TN_COMPILER_ARENA_H

#include <stddef.h>
#include <stdint.h>

/* Starts zeroed. */
typedef struct {
  struct tn_arena_block *blocks;
  char *next;
  size_t room;
  int64_t bytes; /* of all its blocks */
} tn_arena_list;

/* The size of the block that tn_arena_take would add to give `bytes`, or 0 if it needs none. */
size_t tn_arena_growth(const tn_arena_list *arena, size_t bytes);

/* Gives zeroed memory that is aligned for a pointer, or NULL. */
void *tn_arena_take(tn_arena_list *arena, size_t bytes);

void tn_arena_free(tn_arena_list *arena);

#endif
