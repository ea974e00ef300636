/* A stable sort that can stop early, which makes it a selection too. */
#ifndef TN_PRIMS_INDEXING_RADIX_SORT_H
#define TN_PRIMS_INDEXING_RADIX_SORT_H

#include "core/stop.h"

typedef struct {
  uint64_t key;
  int64_t position;
} tn_sort_item;

/* Gives the places from `first` up to `end` the items that a stable sort by key would. The rest lie on their proper
   side of those, with equal keys still in order. `spare` has room for `count` items. Takes linear time.
   If it must stop, it leaves the items in any order. */
void tn_radix_sort(tn_sort_item *items, tn_sort_item *spare, int64_t count, int64_t first, int64_t end, int threads,
                   tn_stop *stop);

#endif
