#include <pthread.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "harness.h"

enum { VMS = 4, CHANNELS = 16 };

/* Large enough for the thread pool, and with a kernel that packs the frozen weights. */
static const char *const NETWORK =
    "local net = tn.jit(function(x, w) return tn.conv2d(x, w, nil, 1, 0):relu():mean() end)\n"
    "function infer(w, level)\n"
    "  local x, m = tn.full({ 1, 16, 66, 66 }, level * 1.0), tn.ones(300, 300)\n"
    "  local slope = tn.grad(function(y) return y:matmul(m):sum() end)(m):mean():item()\n"
    "  return math.floor(net(x, w):item() + slope + 0.5), x\n"
    "end";

typedef struct {
  pthread_t thread;
  const tenon_tensor *weights;
  int level;
  tenon_value result;
} worker;

static void infer(tenon_vm *vm, const tenon_tensor *weights, int level, tenon_value *result) {
  tenon_value_free(result);
  OK(tenon_call(vm, "infer", VALUES(tenon_tensor_value(weights), tenon_integer(level)), result));
  CHECK(result->as.items[0].as.integer == CHANNELS * 9 * level + 300);
}

static tenon_vm *open_network(void) {
  tenon_vm *vm;
  OK(tenon_open(&(tenon_options){sizeof(tenon_options), .threads = 2}, &vm));
  OK(tenon_load(vm, "network", NETWORK, NULL));
  return vm;
}

static tenon_tensor *frozen_ones(void) {
  static float ones[CHANNELS * CHANNELS * 9];
  for (int i = 0; i < CHANNELS * CHANNELS * 9; i++) ones[i] = 1;
  tenon_tensor *weights;
  const int64_t shape[] = {CHANNELS, CHANNELS, 3, 3};
  OK(tenon_wrap(&(tenon_buffer){sizeof(tenon_buffer), ones, TENON_FLOAT32, 4, shape, .flags = TENON_FROZEN}, &weights));
  return weights;
}

static void *work(void *data) {
  worker *w = data;
  tenon_vm *vm = open_network();
  for (int round = 0; round < 5; round++) infer(vm, w->weights, w->level, &w->result);
  tenon_close(vm);
  return NULL;
}

TEST(four_vms_on_four_threads_share_frozen_weights) {
  tenon_tensor *weights = frozen_ones();
  worker workers[VMS];
  for (int i = 0; i < VMS; i++) {
    workers[i] = (worker){.weights = weights, .level = i + 1};
    CHECK(pthread_create(&workers[i].thread, NULL, work, &workers[i]) == 0);
  }
  for (int i = 0; i < VMS; i++) {
    pthread_join(workers[i].thread, NULL);
    tenon_value_free(&workers[i].result);
  }
  tenon_tensor_free(weights);
}

static void *free_results(void *data) {
  tenon_value *results = data;
  for (int i = 0; i < 200; i++) tenon_value_free(&results[i]);
  return NULL;
}

TEST(results_are_freed_on_one_thread_while_the_vm_runs_on_another) {
  tenon_vm *vm = open_vm();
  tenon_value results[200];
  for (int i = 0; i < 200; i++) OK(tenon_run(vm, NULL, "return tn.ones(100), function() end", &results[i]));
  OK(tenon_collect(vm));
  pthread_t thread;
  CHECK(pthread_create(&thread, NULL, free_results, results) == 0);
  for (int i = 0; i < 200; i++) CHECK(evaluate(vm, "return tn.ones(100):sum():item()") == 100);
  pthread_join(thread, NULL);
  tenon_close(vm);
}

/* ThreadSanitizer cannot start threads in the child of a threaded process. */
#ifndef __SANITIZE_THREAD__
TEST(work_goes_on_in_both_processes_after_a_fork) {
  tenon_tensor *weights = frozen_ones();
  tenon_vm *vm = open_network();
  tenon_value result = tenon_nil();
  infer(vm, weights, 1, &result);
  long threads = threads_started;
  CHECK(threads > 0);
  pid_t child = fork();
  for (int level = 2; level < 6; level++) infer(vm, weights, level, &result);
  CHECK(threads_started == threads + (child == 0));
  tenon_value_free(&result);
  tenon_tensor_free(weights);
  tenon_close(vm);
  if (child == 0) _exit(EXIT_SUCCESS);
  int status;
  CHECK(waitpid(child, &status, 0) == child && status == 0);
}
#endif
