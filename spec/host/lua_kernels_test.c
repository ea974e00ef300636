#include <math.h>

#include "harness.h"

enum { BLOCK = 64 };

static const char *const smoothing = "local smooth = tn.kernel(function(x, level, y, rate)\n"
                                     "  local squares = tn.scratch('float64', #x)\n"
                                     "  for i in tn.parallel(#x) do squares:set(i, x:get(i) ^ 2) end\n"
                                     "  local now = level:get(0)\n"
                                     "  for i = 0, #x - 1 do\n"
                                     "    tn.check(x:get(i) >= 0, 'sample %d is negative', i)\n"
                                     "    now = now + rate * (squares:get(i) - now) * math.cos(now)\n"
                                     "    y:set(i, now)\n"
                                     "  end\n"
                                     "  level:set(0, now)\n"
                                     "end)\n"
                                     "function follow(x, level)\n"
                                     "  local y = x:empty_like()\n"
                                     "  smooth(x, level, y, 0.5)\n"
                                     "  return y\n"
                                     "end\n"
                                     "slope = tn.grad(function(x, level) return follow(x, level:clone())[-1] end)\n";

typedef struct {
  tenon_vm *vm;
  float in[BLOCK], level;
  tenon_prepared *call;
  const float *out;
} rig;

static void set_up(rig *r, const char *name) {
  *r = (rig){.vm = open_vm()};
  OK(tenon_run(r->vm, "smoothing", smoothing, NULL));
  tenon_tensor *in = wrap_floats(r->in, BLOCK, 0), *level = wrap_floats(&r->level, 1, 0);
  OK(tenon_prepare(r->vm, name, VALUES(tenon_tensor_value(in), tenon_tensor_value(level)), &r->call));
  r->out = tenon_tensor_data(tenon_prepared_result(r->call, 0));
  tenon_tensor_free(in);
  tenon_tensor_free(level);
  for (int i = 0; i < BLOCK; i++) r->in[i] = (float)(i % 5) / 4;
}

static void tear_down(rig *r) {
  tenon_prepared_free(r->call);
  tenon_close(r->vm);
}

static void run_in_real_time(const rig *r) {
  long allocations = allocator_calls, locks = lock_calls, threads = threads_started;
  OK(tenon_prepared_run(r->call));
  CHECK(allocator_calls == allocations && lock_calls == locks && threads_started == threads);
}

static double step(double now, double sample) { return now + 0.5 * (sample * sample - now) * cos(now); }

TEST(a_prepared_lua_kernel_neither_allocates_nor_locks) {
  rig r;
  set_up(&r, "follow");
  for (int block = 0; block < 100; block++) {
    double now = r.level;
    run_in_real_time(&r);
    for (int i = 0; i < BLOCK; i++) {
      now = step(now, r.in[i]);
      CHECK(fabs(r.out[i] - now) < 1e-6);
    }
    CHECK(r.level == r.out[BLOCK - 1]);
  }
  tear_down(&r);
}

TEST(nor_does_its_prepared_gradient) {
  rig r;
  set_up(&r, "slope");
  run_in_real_time(&r);
  double now = 0;
  for (int i = 0; i < BLOCK - 1; i++) now = step(now, r.in[i]);
  CHECK(fabs(r.out[BLOCK - 1] - r.in[BLOCK - 1] * cos(now)) < 1e-6 && r.out[BLOCK - 2] > 0);
  tear_down(&r);
}

TEST(a_prepared_lua_kernel_reports_its_error_and_runs_again) {
  rig r;
  set_up(&r, "follow");
  r.in[7] = -1;
  REFUSED(tenon_prepared_run(r.call), "smoothing:6: sample 7 is negative");
  r.in[7] = 0;
  run_in_real_time(&r);
  tear_down(&r);
}
