/* Runs a parallel loop: on the thread pool if that is safe and worth it, and otherwise on the calling worker. */
#include <pthread.h>

#include "compiler/runtime.h"
#include "core/overlap.h"
#include "core/pool.h"

enum { LEAST_SHARED_COST = 1 << 17, TASKS_PER_THREAD = 8 };

typedef struct tn_parallel_run {
  tn_worker *caller;
  const tn_parallel_loop *loop;
  const tn_word *arguments;
  int64_t count, tasks;
  atomic_llong spent;
  atomic_llong first_failure; /* a task, or `tasks` while none has failed */
  pthread_mutex_t lock;
} tn_parallel_run;

void tn_lock_run(tn_parallel_run *run) { pthread_mutex_lock(&run->lock); }
void tn_unlock_run(tn_parallel_run *run) { pthread_mutex_unlock(&run->lock); }

bool tn_is_overtaken(const tn_worker *worker) { return worker->run && worker->run->first_failure < worker->task; }

static int64_t fuel_spent(const tn_worker *worker) { return worker->spent + TN_FULL_FUEL - worker->fuel; }

static void describe_tensor(const tn_ir *ir, const tn_shared_tensor *shared, const tn_word *words, tn_tensor *tensor) {
  const tn_ir_variable *variable = &ir->variables[shared->variable];
  words += shared->first_word;
  tensor->data = words[0].pointer;
  tensor->dtype = variable->dtype;
  tensor->ndim = variable->ndim;
  for (int d = 0; d < variable->ndim; d++) {
    tensor->shape[d] = words[1 + d].integer;
    tensor->strides[d] = words[1 + variable->ndim + d].integer / tn_dtype_size(variable->dtype);
  }
}

/* Whether a tensor that the loop may write shares memory with another of its tensors. */
static bool has_overlap(const tn_ir *ir, const tn_parallel_loop *loop, const tn_word *arguments) {
  for (int i = 0; i < loop->tensor_count; i++) {
    if (!ir->is_written[loop->tensors[i].variable]) continue;
    tn_tensor written, other;
    describe_tensor(ir, &loop->tensors[i], arguments, &written);
    for (int j = 0; j < loop->tensor_count; j++) {
      describe_tensor(ir, &loop->tensors[j], arguments, &other);
      if (i != j && tn_may_overlap(&written, &other)) return true;
    }
  }
  return false;
}

static int64_t task_start(const tn_parallel_run *run, int64_t task) {
  return run->count / run->tasks * task + tn_min(task, run->count % run->tasks);
}

static void run_task(void *job, int64_t task, int thread) {
  tn_parallel_run *run = job;
  tn_worker *caller = run->caller;
  tn_worker worker = {
      .fuel = TN_FULL_FUEL,
      .first = task_start(run, task),
      .end = task_start(run, task + 1),
      .arguments = run->arguments,
      .buffers = tn_buffers_of(caller->context, caller->kernel, thread),
      .context = caller->context,
      .kernel = caller->kernel,
      .run = run,
      .task = task,
  };
  if (tn_is_overtaken(&worker)) return;
  run->loop->function->run(&worker, run->loop->function);
  run->spent += fuel_spent(&worker);
  if (worker.status == TN_OK) return;
  tn_lock_run(run);
  if (task < run->first_failure) {
    run->first_failure = task;
    caller->status = worker.status;
    caller->error = worker.error;
  }
  tn_unlock_run(run);
}

static void run_on_threads(tn_worker *worker, const tn_parallel_loop *loop, int64_t count, const tn_word *arguments) {
  tn_context *context = worker->context;
  int64_t tasks = tn_min(count, (int64_t)context->threads * TASKS_PER_THREAD);
  tn_parallel_run run = {worker, loop, arguments, count, tasks, 0, tasks, PTHREAD_MUTEX_INITIALIZER};
  tn_status status = tn_parallel(context, context->threads, tasks, run_task, &run);
  pthread_mutex_destroy(&run.lock);
  worker->spent += run.spent;
  if (status == TN_OK) return;
  worker->status = status;
  worker->error = context->error;
}

static bool should_share(const tn_worker *worker, const tn_parallel_loop *loop, int64_t count) {
  const tn_context *context = worker->context;
  if (count < 2 || context->threads < 2 || context->is_real_time || worker->run) return false;
  return atomic_load_explicit(&loop->cost, memory_order_relaxed) >= LEAST_SHARED_COST / count;
}

tn_word tn_serve_parallel(tn_worker *worker, const tn_site *site, const tn_word *operands) {
  tn_parallel_loop *loop = site->loop;
  int64_t count = operands[0].integer, spent_before = fuel_spent(worker);
  const tn_word *arguments = operands + 1;
  if (count <= 0) return (tn_word){0};
  if (should_share(worker, loop, count) && !has_overlap(&worker->kernel->ir, loop, arguments)) {
    run_on_threads(worker, loop, count, arguments);
  } else {
    worker->first = 0;
    worker->end = count;
    worker->arguments = arguments;
    loop->function->run(worker, loop->function);
  }
  if (!worker->run)
    atomic_store_explicit(&loop->cost, (fuel_spent(worker) - spent_before) / count, memory_order_relaxed);
  return (tn_word){0};
}
