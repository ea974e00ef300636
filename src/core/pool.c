/* Tasks are claimed from counters and the caller works too, so a job never waits for a worker that has not woken yet.
   Each thread starts on its own share of the tasks and then helps with the others': from one op to the next, the same
   part of a tensor then stays in the same core's cache. */
#include "core/pool.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>

#include "core/arithmetic.h"
#include "core/clock.h"
#include "core/system.h"

enum { SPIN_MICROSECONDS = 50, PAUSES_PER_LOOK = 16 };

/* Products pack their operands on the stack, and some C libraries give a thread only 128 KB of it. */
enum { STACK_BYTES = 8 << 20 };

typedef struct {
  _Alignas(TN_CACHE_LINE) atomic_llong next;
  int64_t end;
} share;

/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): it keeps what threads poll on lines of its own */
static struct {
  atomic_bool busy; /* a caller owns the pool */
  int started;      /* workers, which are numbered from 1 */
  pthread_t workers[TN_MAX_THREADS];
  tn_task task; /* NULL tells the workers to end */
  void *job;
  tn_stop *stop;
  int threads;
  pthread_mutex_t lock;
  pthread_cond_t wake;
  _Alignas(TN_CACHE_LINE) atomic_uint phase; /* odd while a job is open */
  atomic_int sleepers;
  _Alignas(TN_CACHE_LINE) atomic_int helping; /* workers that may be reading the job */
  share shares[TN_MAX_THREADS];
} pool;

static void relax(void) {
#ifdef __x86_64__
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  __asm__ volatile("yield");
#endif
}

static void run_tasks(int worker) {
  for (int turn = 0; turn < pool.threads; turn++) {
    share *from = &pool.shares[(worker + turn) % pool.threads];
    while (atomic_load_explicit(&from->next, memory_order_relaxed) < from->end) {
      if (tn_must_stop(pool.stop)) return;
      int64_t task = atomic_fetch_add_explicit(&from->next, 1, memory_order_relaxed);
      if (task < from->end) pool.task(pool.job, task, worker);
    }
  }
}

static unsigned await_new_phase(unsigned seen) {
  for (double deadline = tn_seconds() + SPIN_MICROSECONDS * 1e-6; tn_seconds() < deadline;) {
    for (int i = 0; i < PAUSES_PER_LOOK; i++) {
      unsigned phase = pool.phase;
      if (phase != seen) return phase;
      relax();
    }
    sched_yield(); /* the caller may be waiting for this very core */
  }
  pthread_mutex_lock(&pool.lock);
  pool.sleepers++;
  while (pool.phase == seen) pthread_cond_wait(&pool.wake, &pool.lock);
  pool.sleepers--;
  pthread_mutex_unlock(&pool.lock);
  return pool.phase;
}

static void *work(void *own_share) {
  int worker = (int)((share *)own_share - pool.shares);
  for (unsigned seen = 0;;) {
    seen = await_new_phase(seen);
    if (seen % 2 == 0) continue;
    pool.helping++;
    bool is_open = pool.phase == seen, must_end = is_open && !pool.task;
    if (is_open && !must_end && worker < pool.threads) run_tasks(worker);
    pool.helping--;
    if (must_end) return NULL;
  }
}

/* Also runs in the child of a fork, which has none of the workers. */
static void reset(void) {
  pthread_mutex_init(&pool.lock, NULL);
  pthread_cond_init(&pool.wake, NULL);
  pool.busy = false;
  pool.started = 0;
  pool.phase = 0;
  pool.sleepers = 0;
  pool.helping = 0;
}

static void set_up(void) {
  reset();
  pthread_atfork(NULL, NULL, reset);
}

/* Workers block all signals, which are the host's business. If one cannot be started, the others take its share. */
static void start_workers(int count) {
  sigset_t all, previous;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &previous);
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, STACK_BYTES);
  for (; pool.started < count; pool.started++) {
    if (pthread_create(&pool.workers[pool.started], &attributes, work, &pool.shares[pool.started + 1]) != 0) break;
  }
  pthread_attr_destroy(&attributes);
  pthread_sigmask(SIG_SETMASK, &previous, NULL);
}

static bool claim_pool(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, set_up);
  return !atomic_exchange(&pool.busy, true);
}

static void open_job(void) {
  pool.phase++;
  if (pool.sleepers == 0) return;
  pthread_mutex_lock(&pool.lock);
  pthread_cond_broadcast(&pool.wake);
  pthread_mutex_unlock(&pool.lock);
}

/* The workers must not outlive their code, as they would when a plug-in that holds Tenon is unloaded. The pool stays
   claimed, so any later job runs on its caller. If it is busy, another thread is at work while the process exits. */
__attribute__((destructor)) static void end_workers(void) {
  if (atomic_exchange(&pool.busy, true) || pool.started == 0) return;
  pool.task = NULL;
  open_job();
  for (int i = 0; i < pool.started; i++) pthread_join(pool.workers[i], NULL);
}

static int64_t share_start(int64_t count, int threads, int i) {
  return count / threads * i + count % threads * i / threads;
}

void tn_run_tasks(tn_stop *stop, int threads, int64_t count, tn_task task, void *job) {
  threads = (int)tn_min(threads, count);
  if (threads <= 1 || !claim_pool()) {
    for (int64_t i = 0; i < count && !tn_must_stop(stop); i++) task(job, i, 0);
    return;
  }
  if (pool.started < threads - 1) start_workers(threads - 1);
  pool.task = task;
  pool.job = job;
  pool.stop = stop;
  pool.threads = threads;
  for (int i = 0; i < threads; i++) {
    atomic_store_explicit(&pool.shares[i].next, share_start(count, threads, i), memory_order_relaxed);
    pool.shares[i].end = share_start(count, threads, i + 1);
  }
  open_job();
  run_tasks(0);
  pool.phase++;
  for (int64_t spins = 0; pool.helping > 0; spins++) {
    /* A worker that has lost its core needs ours to finish. */
    if (spins < 1000) relax();
    else sched_yield();
  }
  atomic_store_explicit(&pool.busy, false, memory_order_release);
}

tn_status tn_parallel(tn_context *context, int threads, int64_t count, tn_task task, void *job) {
  tn_run_tasks(&context->stop, threads, count, task, job);
  return tn_has_stopped(&context->stop) ? tn_poll(context) : TN_OK;
}

tn_status tn_default_threads(int *threads, tn_error *error) {
  const char *setting = getenv("TENON_NUM_THREADS");
  if (setting && *setting) {
    char *end;
    long count = strtol(setting, &end, 10);
    if (*end || count < 1 || count > TN_MAX_THREADS) {
      return tn_fail(error, "TENON_NUM_THREADS is '%s'; it must be a number from 1 to %d", setting, TN_MAX_THREADS);
    }
    *threads = (int)count;
    return TN_OK;
  }
  *threads = (int)tn_min(tn_usable_processors(), TN_MAX_THREADS);
  return TN_OK;
}
