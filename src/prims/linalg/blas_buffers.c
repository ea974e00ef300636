/* Lends OpenBLAS its working memory, of which each call takes one buffer. Its own allocator has no lock in a
   single-threaded build, and tries for ever when the system refuses memory. So that allocator is asked by one thread at
   a time, and only for what the system has just granted. A caller that can get no new buffer waits for another's. */
#include <pthread.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <time.h>

#include "core/arithmetic.h"
#include "prims/linalg/blas_library.h"

enum {
  BUFFER_BYTES = 128 << 20, /* on x86-64, and no more on other processors */
  SPARE_BYTES = 16 << 20,   /* for what other threads map meanwhile */
  MAX_BUFFERS = 50,         /* the fewest that any build has room for */
};

/* NOLINTBEGIN(bugprone-reserved-identifier) */
void *__real_blas_memory_alloc(int position);
void *__wrap_blas_memory_alloc(int position);
void __wrap_blas_memory_free(void *memory);
/* NOLINTEND(bugprone-reserved-identifier) */

static struct { _Alignas(TN_CACHE_LINE) atomic_bool is_lent; } loans[MAX_BUFFERS];

static void *buffers[MAX_BUFFERS];
static atomic_int buffer_count;
static pthread_mutex_t growing = PTHREAD_MUTEX_INITIALIZER;

static void before_fork(void) { pthread_mutex_lock(&growing); }
static void after_fork(void) { pthread_mutex_unlock(&growing); }

/* The child has none of the threads that held buffers. */
static void after_fork_in_child(void) {
  for (int i = 0; i < buffer_count; i++) loans[i].is_lent = false;
  after_fork();
}

static void watch_forks(void) { pthread_atfork(before_fork, after_fork, after_fork_in_child); }

static bool system_has_room(void) {
  void *trial = mmap(NULL, BUFFER_BYTES + SPARE_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return trial != MAP_FAILED && munmap(trial, BUFFER_BYTES + SPARE_BYTES) == 0;
}

/* Gives whether there are now more than `count` buffers. */
static bool grow_past(int count) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, watch_forks);
  pthread_mutex_lock(&growing);
  if (buffer_count == count && count < MAX_BUFFERS && system_has_room()) {
    buffers[count] = __real_blas_memory_alloc(0);
    if (buffers[count]) buffer_count++;
  }
  pthread_mutex_unlock(&growing);
  return buffer_count > count;
}

bool tn_blas_reserve(void) { return buffer_count > 0 || grow_past(0); }

tn_status tn_require_lapack(tn_error *error) {
  if (tn_blas_reserve()) return TN_OK;
  tn_describe(error, "out of memory: OpenBLAS needs 128 MB of address space to work in");
  return TN_NO_MEMORY;
}

void *__wrap_blas_memory_alloc(int position) { // NOLINT(bugprone-reserved-identifier)
  for (;;) {
    int count = buffer_count;
    for (int i = 0; i < count; i++) {
      if (!loans[i].is_lent && !atomic_exchange(&loans[i].is_lent, true)) return buffers[i];
    }
    if (!grow_past(count)) nanosleep(&(struct timespec){.tv_nsec = 100000}, NULL);
  }
}

void __wrap_blas_memory_free(void *memory) { // NOLINT(bugprone-reserved-identifier)
  int i = 0;
  while (buffers[i] != memory) i++;
  atomic_store_explicit(&loans[i].is_lent, false, memory_order_release);
}
