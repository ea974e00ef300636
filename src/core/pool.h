/* The process's one thread pool. */
#ifndef TN_CORE_POOL_H
#define TN_CORE_POOL_H

#include "core/context.h"
#include "core/meter.h"

enum { TN_MAX_THREADS = 256 };

/* `worker` is below the thread count, and no two tasks run with the same one at once: use it to pick scratch memory. */
typedef void (*tn_task)(void *job, int64_t task, int worker);

/* Runs tasks 0 to count - 1 on up to `threads` threads, the caller among them, and returns when all are done.
   While the pool is busy with another job, the caller runs them all, so a task may call this too.

   Once the host wants the work stopped, no more tasks start, and this fails as tn_poll does. A task that could take
   more than some milliseconds must also ask for itself, and just return: see core/meter.h. */
__attribute__((warn_unused_result)) tn_status tn_parallel(tn_context *context, int threads, int64_t count, tn_task task,
                                                          void *job);

/* The same for use inside a task, which has no context and so cannot report an error. */
void tn_run_tasks(tn_stop *stop, int threads, int64_t count, tn_task task, void *job);

/* TENON_NUM_THREADS, or else the processors that this process may use. */
tn_status tn_default_threads(int *threads, tn_error *error);

#endif
