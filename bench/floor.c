/* The machine's limits, as loops that do nothing else. It is built for this very processor.
   usage: floor THREADS bandwidth BYTES_READ BYTES_WRITTEN
          floor THREADS FLOPs OPERATIONS */
#include <pthread.h>
#include <sys/mman.h>

#include "commands.h"

#ifdef __AVX512F__
enum { VECTOR_BYTES = 64 };
#else
enum { VECTOR_BYTES = 32 };
#endif

enum { MAX_THREADS = 256, CHAINS = 12, STREAMS = 4, STEP = 512 / VECTOR_BYTES, HUGE_PAGE = 2 << 20 };

typedef float vector __attribute__((vector_size(VECTOR_BYTES)));

typedef struct {
  pthread_t thread;
  vector *source, *target;
  volatile vector zero, kept; /* which the compiler cannot see through */
} worker;

static worker workers[MAX_THREADS];
static long threads, reads, writes, rounds; /* each thread's share, in vectors */
static long call_count;

/* Several streams at once keep more of memory busy than one does. */
static void move(worker *w) {
  vector sums[STREAMS] = {0};
  long steps = reads / ((long)STREAMS * STEP), written = 0;
  for (long step = 0; step < steps; step++) {
    for (int i = 0; i < STEP; i++) {
      for (int stream = 0; stream < STREAMS; stream++) sums[stream] += w->source[(stream * steps + step) * STEP + i];
    }
    for (long end = writes * (step + 1) / steps; written < end; written++) w->target[written] = sums[0];
  }
  for (int stream = 0; stream < STREAMS; stream++) w->kept = sums[stream];
}

static void multiply_add(worker *w) {
  vector chains[CHAINS], factor = w->zero;
  for (int i = 0; i < CHAINS; i++) chains[i] = factor + (float)i;
  for (long round = 0; round < rounds; round++) {
    for (int i = 0; i < CHAINS; i++) chains[i] += chains[i] * factor;
  }
  for (int i = 0; i < CHAINS; i++) w->kept = chains[i];
}

static void *work(void *w) {
  for (long call = 0; call < call_count; call++) (rounds > 0 ? multiply_add : move)(w);
  return NULL;
}

static void repeat(long calls) {
  call_count = calls;
  for (int i = 1; i < threads; i++) pthread_create(&workers[i].thread, NULL, work, &workers[i]);
  work(&workers[0]);
  for (int i = 1; i < threads; i++) pthread_join(workers[i].thread, NULL);
}

static vector *allocate(long count) {
  size_t bytes = ((size_t)count * VECTOR_BYTES / HUGE_PAGE + 1) * HUGE_PAGE;
  vector *memory = aligned_alloc(HUGE_PAGE, bytes);
  if (!memory) exit(EXIT_FAILURE);
  madvise(memory, bytes, MADV_HUGEPAGE);
  for (long i = 0; i < count; i++) memory[i] = (vector){(float)(i % 3)};
  return memory;
}

int main(int count, char **words) {
  threads = count >= 4 ? strtol(words[1], NULL, 10) : 0;
  if (threads < 1 || threads > MAX_THREADS) return EXIT_FAILURE;
  long amount = strtol(words[3], NULL, 10) / threads;
  if (count == 4) {
    rounds = amount / (2L * CHAINS * VECTOR_BYTES / (long)sizeof(float));
  } else {
    reads = amount / VECTOR_BYTES;
    writes = strtol(words[4], NULL, 10) / threads / VECTOR_BYTES;
  }
  for (int i = 0; i < threads; i++) workers[i] = (worker){.source = allocate(reads), .target = allocate(writes)};
  return serve(repeat, NULL);
}
