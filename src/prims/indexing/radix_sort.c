/* Items are dealt into buckets by the top bits of the range that their keys really span, and then each bucket that
   holds a wanted place is sorted in the same way. A level uses up at least MIN_BITS of the key, which bounds the depth.
 */
#include "prims/indexing/radix_sort.h"

#include <stdbool.h>
#include <string.h>

#include "core/arithmetic.h"
#include "core/pool.h"

enum { FEW_ITEMS = 24, MIN_BITS = 5, MAX_BITS = 11, SHARED_ITEMS = 32 << 10, POLLED_ITEMS = 256 };

typedef struct {
  tn_sort_item *items, *spare;
  int64_t first, end;
  const int64_t *bucket_ends;
  tn_stop *stop;
} level;

static int bit_length(uint64_t value) { return 64 - __builtin_clzll(value); }

/* `to` may be `from`. */
static void insertion_sort(tn_sort_item *to, const tn_sort_item *from, int64_t count) {
  for (int64_t i = 0; i < count; i++) {
    tn_sort_item item = from[i];
    int64_t place = i;
    for (; place > 0 && to[place - 1].key > item.key; place--) to[place] = to[place - 1];
    to[place] = item;
  }
}

static void sort_bucket(void *job, int64_t bucket, int worker) {
  const level *parent = job;
  int64_t start = bucket > 0 ? parent->bucket_ends[bucket - 1] : 0, end = parent->bucket_ends[bucket];
  if (end - start < 2 || end <= parent->first || start >= parent->end) return;
  tn_radix_sort(parent->items + start, parent->spare + start, end - start, parent->first - start, parent->end - start,
                1, parent->stop);
}

void tn_radix_sort(tn_sort_item *items, tn_sort_item *spare, int64_t count, int64_t first, int64_t end, int threads,
                   tn_stop *stop) {
  if (count <= FEW_ITEMS) {
    insertion_sort(items, items, count);
    return;
  }
  if (count >= POLLED_ITEMS && tn_must_stop(stop)) return;
  uint64_t low = items[0].key, high = low;
  bool is_sorted = true;
  TN_FOR_UNTIL_STOPPED(i, 1, count, stop) {
    uint64_t key = items[i].key;
    is_sorted &= key >= high;
    low = key < low ? key : low;
    high = key > high ? key : high;
  }
  if (is_sorted || tn_has_stopped(stop)) return;

  int shift = (int)tn_max(bit_length(high - low) - tn_clamp(bit_length((uint64_t)count), MIN_BITS, MAX_BITS), 0);
  int64_t buckets = (int64_t)((high - low) >> shift) + 1, places[buckets], fullest = 0;
  memset(places, 0, sizeof places);
  TN_FOR_UNTIL_STOPPED(i, 0, count, stop) places[(items[i].key - low) >> shift]++;
  if (tn_has_stopped(stop)) return;
  for (int64_t bucket = 0, start = 0; bucket < buckets; bucket++) {
    int64_t size = places[bucket];
    fullest = tn_max(fullest, size);
    places[bucket] = start;
    start += size;
  }
  TN_FOR_UNTIL_STOPPED(i, 0, count, stop) spare[places[(items[i].key - low) >> shift]++] = items[i];
  if (tn_has_stopped(stop)) return;

  if (fullest <= FEW_ITEMS) {
    insertion_sort(items, spare, count);
    return;
  }
  TN_FOR_UNTIL_STOPPED(i, 0, count, stop) items[i] = spare[i];
  if (shift == 0 || tn_has_stopped(stop)) return;
  level job = {items, spare, first, end, places, stop};
  if (threads > 1 && count >= SHARED_ITEMS) tn_run_tasks(stop, threads, buckets, sort_bucket, &job);
  else
    for (int64_t bucket = 0; bucket < buckets; bucket++) sort_bucket(&job, bucket, 0);
}
