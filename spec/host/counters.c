/* What the linker's --wrap puts in place of the allocator, the lock, thread creation and the clock. */
#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>

#include "harness.h"

atomic_long allocator_calls, threads_started, live_blocks;
_Thread_local atomic_long lock_calls;
bool (*allocation_fails)(void), (*hour_passes)(void);

/* NOLINTBEGIN(bugprone-reserved-identifier) */
__typeof__(malloc) __real_malloc;
__typeof__(calloc) __real_calloc;
__typeof__(realloc) __real_realloc;
__typeof__(aligned_alloc) __real_aligned_alloc;
__typeof__(free) __real_free;
__typeof__(mmap) __real_mmap;
__typeof__(pthread_mutex_lock) __real_pthread_mutex_lock;
__typeof__(pthread_create) __real_pthread_create;
__typeof__(clock_gettime) __real_clock_gettime;

/* Relaxed, so that the counters order nothing and hide no race. */
static void count(atomic_long *counter, long change) {
  atomic_fetch_add_explicit(counter, change, memory_order_relaxed);
}

static bool refuses(void) {
  count(&allocator_calls, 1);
  if (!allocation_fails || !allocation_fails()) return false;
  errno = ENOMEM;
  return true;
}

static void *counted(void *block) {
  count(&live_blocks, block != NULL);
  return block;
}

void *__wrap_malloc(size_t size) { return refuses() ? NULL : counted(__real_malloc(size)); }
void *__wrap_calloc(size_t items, size_t size) { return refuses() ? NULL : counted(__real_calloc(items, size)); }

void *__wrap_aligned_alloc(size_t alignment, size_t size) {
  return refuses() ? NULL : counted(__real_aligned_alloc(alignment, size));
}

void *__wrap_realloc(void *block, size_t size) {
  if (!block) return __wrap_malloc(size);
  return refuses() ? NULL : __real_realloc(block, size);
}

void __wrap_free(void *block) {
  count(&allocator_calls, 1);
  count(&live_blocks, -(block != NULL));
  __real_free(block);
}

void *__wrap_mmap(void *address, size_t length, int protection, int flags, int file, off_t offset) {
  return refuses() ? MAP_FAILED : __real_mmap(address, length, protection, flags, file, offset);
}

int __wrap_pthread_mutex_lock(pthread_mutex_t *lock) {
  count(&lock_calls, 1);
  return __real_pthread_mutex_lock(lock);
}

int __wrap_pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*start)(void *), void *data) {
  count(&threads_started, 1);
  return __real_pthread_create(thread, attributes, start, data);
}

int __wrap_clock_gettime(clockid_t clock, struct timespec *now) {
  static time_t skipped;
  if (hour_passes && hour_passes()) skipped += 3600;
  int status = __real_clock_gettime(clock, now);
  now->tv_sec += skipped;
  return status;
}
/* NOLINTEND(bugprone-reserved-identifier) */
