#include "core/dlpack_abi.h"
#include "harness.h"
#include "sweep.h"

static const char *const LIBRARY =
    "tn.Library('mine'):op('scale(Tensor x) -> Tensor', function(x) return x * 2 end, { fuse = true })\n"
    "function describe(x) return { name = 'x', big = tn.ones(40000), parts = { x[0], print } } end";

static tenon_status negate(const tenon_kernel_call *call) {
  const float *in = tenon_tensor_data(call->args[0].as.tensor);
  float *out = tenon_tensor_data(call->results[0]);
  for (int64_t i = 0; i < tenon_tensor_numel(call->results[0]); i++) out[i] = -in[i];
  return TENON_OK;
}

typedef struct {
  tenon_vm *vm;
  tenon_tensor *x, *imported;
  tenon_value result;
  tenon_prepared *call;
  DLManagedTensorVersioned *managed;
} session;

#define STEP(call) \
  do { \
    tenon_status status = (call); \
    if (status != TENON_OK) return status; \
  } while (0)

/* Every part of the API once. */
static tenon_status use_everything(session *s) {
  static float x[32] = {3};
  STEP(tenon_load(s->vm, "mine", LIBRARY, NULL));
  STEP(tenon_register_kernel(s->vm,
                             &(tenon_kernel){sizeof(tenon_kernel), "c::negate(Tensor x) -> Tensor", .run = negate}));
  STEP(tenon_wrap(&(tenon_buffer){sizeof(tenon_buffer), x, TENON_FLOAT32, 1, .shape = (int64_t[]){32}}, &s->x));
  STEP(tenon_call(s->vm, "describe", VALUES(tenon_tensor_value(s->x)), &s->result));
  tenon_value_free(&s->result);
  STEP(tenon_call(s->vm, "c::negate", VALUES(tenon_tensor_value(s->x)), &s->result));
  STEP(tenon_to_dlpack(s->result.as.tensor, &s->managed));
  STEP(tenon_from_dlpack(s->managed, &s->imported));
  s->managed = NULL;
  STEP(tenon_prepare(s->vm, "mine::scale", VALUES(tenon_tensor_value(s->imported)), &s->call));
  STEP(tenon_load(s->vm, "mine", LIBRARY, NULL));
  STEP(tenon_prepared_run(s->call));
  CHECK(*(float *)tenon_tensor_data(tenon_prepared_result(s->call, 0)) == -6);
  return TENON_OK;
}

static void let_go(session *s) {
  if (s->managed) s->managed->deleter(s->managed);
  tenon_prepared_free(s->call);
  tenon_value_free(&s->result);
  tenon_tensor_free(s->x);
  tenon_tensor_free(s->imported);
  *s = (session){.vm = s->vm};
}

/* Lua tries a failed allocation once more, so two fail in a row, and in every other child all that follow. */
static bool fork_and_fail(void) {
  static long failures_left;
  if (fork_at_point()) failures_left = sweep.tried % 2 == 1 ? 2 : INT64_MAX;
  return sweep.is_child && failures_left-- > 0;
}

TEST(failing_the_nth_allocation_gives_an_error_and_no_leak) {
  long blocks = live_blocks;
  session s = {0};
  allocation_fails = fork_and_fail;
  /* With a limit, the VM keeps no spare blocks, so each of Lua's allocations is one of the system's. */
  tenon_status status =
      tenon_open(&(tenon_options){sizeof(tenon_options), .threads = 1, .memory_limit = 1 << 30}, &s.vm);
  if (status == TENON_OK) status = use_everything(&s);
  let_go(&s);
  if (sweep.is_child && s.vm && sweep.tried % 2 == 1) { /* memory is back, and so must the VM be */
    allocation_fails = NULL;
    OK(tenon_load(s.vm, "mine", LIBRARY, NULL));
    OK(tenon_load(s.vm, "mine", LIBRARY, NULL));
    if (sweep.tried % 16 == 1) OK(use_everything(&s)); /* too slow to do each time */
    let_go(&s);
  }
  tenon_close(s.vm);
  allocation_fails = NULL;
  CHECK(live_blocks == blocks);
  CHECK(status == TENON_OK || status == TENON_NO_MEMORY);
  end_sweep();
  OK(status);
  printf("failed %ld of %ld allocations in turn\n", sweep.tried, sweep.seen);
}

TEST(labels_and_profiles_end_when_memory_runs_out_inside_them) {
  const char *work = "tn.profile(tn.with_metadata({ stage = 1 }, compiled), tn.ones(3))";
  tenon_vm *vm;
  OK(tenon_open(&(tenon_options){sizeof(tenon_options), .threads = 1, .memory_limit = 1 << 30}, &vm));
  OK(tenon_run(vm, NULL, "compiled = tn.jit(function(x) return tn.cond(x:sum():gt(0), tn.neg, tn.exp, x) end)", NULL));
  OK(tenon_run(vm, NULL, work, NULL));
  allocation_fails = fork_and_fail;
  tenon_status status = tenon_run(vm, NULL, work, NULL);
  allocation_fails = NULL;
  OK(tenon_run(vm, NULL, "compiled(tn.ones(3)) assert(not next(tn.profile(tn.neg, 1).labels))", NULL));
  end_sweep();
  OK(status);
  tenon_close(vm);
}

static const char *const MIXED_WORK =
    "round = (round or 0) + 1 math.randomseed(round % 100)\n"
    "local x = tn.rand(math.random(300), math.random(300))\n"
    "local slope = tn.grad(function(y) return tn.ops.mine.scale(y):matmul(y.T):tanh():sum() end)\n"
    "tn.jit(slope)(x):sort(-1)\n"
    "tn.from_dlpack(tn.to_dlpack(tn.vmap(tn.ops.c.negate)(x[':2'])))\n"
    "x:matmul(tn.ones(301))";

TEST(a_long_mixed_workload_holds_steady_memory) {
  enum { ROUNDS = 1000, WARM = 200 };
  session s = {.vm = open_vm()};
  size_t warm_bytes = 0, bytes;
  long warm_blocks = 0;
  OK(tenon_set_memory_limit(s.vm, 64 << 20));
  for (int round = 1; round <= ROUNDS; round++) {
    OK(use_everything(&s));
    REFUSED(tenon_run(s.vm, NULL, MIXED_WORK, NULL), "cannot multiply");
    let_go(&s);
    if (round != WARM) continue;
    OK(tenon_collect(s.vm));
    OK(tenon_memory_used(s.vm, &warm_bytes));
    warm_blocks = live_blocks;
  }
  OK(tenon_collect(s.vm));
  OK(tenon_memory_used(s.vm, &bytes));
  printf("memory after %d and %d rounds: %zu and %zu KB\n", WARM, ROUNDS, warm_bytes >> 10, bytes >> 10);
  CHECK(bytes < warm_bytes + warm_bytes / 50 && live_blocks < warm_blocks + warm_blocks / 50);
  tenon_close(s.vm);
}
