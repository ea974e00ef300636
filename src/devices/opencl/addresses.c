#include "devices/opencl/addresses.h"

#include <pthread.h>
#include <stdlib.h>

/* A range is twice the largest buffer, so that the address just past a buffer still names it. */
enum { RANGE_BITS = 39, MAX_RANGES = 1 << 22, NO_RANGE = -1 };
#define FIRST_ADDRESS ((uintptr_t)1 << 62)

typedef struct {
  void *buffer;
  int users, next_free;
} range;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static range *ranges;
static int count, capacity, first_free = NO_RANGE;

static int find(const void *buffer) {
  for (int i = 0; i < count; i++) {
    if (ranges[i].users > 0 && ranges[i].buffer == buffer) return i;
  }
  return NO_RANGE;
}

static int take_free(void *buffer) {
  if (first_free == NO_RANGE && count == capacity) {
    int larger = capacity > 0 ? 2 * capacity : 64;
    range *moved = larger <= MAX_RANGES ? realloc(ranges, (size_t)larger * sizeof *ranges) : NULL;
    if (!moved) return NO_RANGE;
    ranges = moved;
    capacity = larger;
  }
  int index = first_free == NO_RANGE ? count++ : first_free;
  if (index == first_free) first_free = ranges[index].next_free;
  ranges[index] = (range){buffer, 0, NO_RANGE};
  return index;
}

char *tn_assign_address(void *buffer, bool may_be_known) {
  pthread_mutex_lock(&lock);
  int index = may_be_known ? find(buffer) : NO_RANGE;
  if (index == NO_RANGE) index = take_free(buffer);
  if (index != NO_RANGE) ranges[index].users++;
  pthread_mutex_unlock(&lock);
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return index == NO_RANGE ? NULL : (char *)(FIRST_ADDRESS + ((uintptr_t)index << RANGE_BITS));
}

static int range_of(const char *address) { return (int)(((uintptr_t)address - FIRST_ADDRESS) >> RANGE_BITS); }

void tn_drop_address(const char *address) {
  int index = range_of(address);
  pthread_mutex_lock(&lock);
  if (--ranges[index].users == 0) {
    ranges[index].next_free = first_free;
    first_free = index;
  }
  pthread_mutex_unlock(&lock);
}

tn_location tn_location_of(const char *address) {
  pthread_mutex_lock(&lock);
  void *buffer = ranges[range_of(address)].buffer;
  pthread_mutex_unlock(&lock);
  return (tn_location){buffer, (int64_t)((uintptr_t)address & (((uintptr_t)1 << RANGE_BITS) - 1))};
}
