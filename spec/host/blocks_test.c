#include <stdlib.h>

#include "harness.h"

enum { LONGEST = 70, STATE = 3 };

static const int dims[] = {0, TENON_FIXED};

typedef struct {
  tenon_vm *vm;
  float block[LONGEST], state[STATE];
  tenon_prepared *call;
} rig;

static tenon_status prepare(rig *r, const char *body) {
  char source[512];
  snprintf(source, sizeof source, "function f(x, state) local n = #x %s end", body);
  OK(tenon_load(r->vm, "f", source, NULL));
  tenon_tensor *block = wrap_floats(r->block, LONGEST, 0), *state = wrap_floats(r->state, STATE, 0);
  tenon_status status =
      tenon_prepare_blocks(r->vm, "f", VALUES(tenon_tensor_value(block), tenon_tensor_value(state)), dims, &r->call);
  tenon_tensor_free(block);
  tenon_tensor_free(state);
  return status;
}

static void tear_down(rig *r) {
  tenon_prepared_free(r->call);
  tenon_close(r->vm);
}

/* Runs a block in buffers of just its size, and compares the result and the state with those of an ordinary call. */
static void check_block(rig *r, int64_t length, bool is_in_place) {
  size_t bytes = (size_t)length * sizeof(float);
  float *in = malloc(bytes), *out = is_in_place ? in : malloc(bytes), state[STATE];
  for (int64_t i = 0; i < length; i++) in[i] = (float)((i * 7 + length) % 11) / 4 - 1;
  memcpy(state, r->state, sizeof state);
  tenon_tensor *x = wrap_floats(in, length, 0), *copy = wrap_floats(state, STATE, 0);
  tenon_value expected;
  OK(tenon_call(r->vm, "f", VALUES(tenon_tensor_value(x), tenon_tensor_value(copy)), &expected));

  long allocations = allocator_calls, locks = lock_calls;
  OK(tenon_prepared_run_on(r->call, (void *[]){in, NULL, out}, 3, length));
  CHECK(allocator_calls == allocations && lock_calls == locks);
  CHECK(memcmp(out, floats_of(&expected), bytes) == 0 && memcmp((char *)state, (char *)r->state, sizeof state) == 0);
  tenon_value_free(&expected);
  tenon_tensor_free(x);
  tenon_tensor_free(copy);
  if (!is_in_place) free(out);
  free(in);
}

TEST(blocks_of_every_length_give_what_a_call_does_and_allocate_nothing) {
  static const char *const bodies[] = {
      "local line = tn.cat({ state, x }) state:copy_(line:narrow(0, n, 3)) return line:narrow(0, 0, n) + x:flip(0)",
      "return n == 13 and x:neg() or (x * (1 / n) + tn.arange(n)):sort() - x:amax()",
      "local last, y = tn.scan(function(c, v) return c * 0.5 + v, c end, state[0], x) state[0] = last return y",
      "local y = x:empty_like() shift(x, y, n) return y",
  };
  for (size_t i = 0; i < sizeof bodies / sizeof *bodies; i++) {
    rig r = {.vm = open_vm()};
    OK(tenon_run(r.vm, NULL,
                 "shift = tn.kernel(function(x, y, n) for i = 0, n - 1 do y:set(i, x:get(i - 1) + n) end end)", NULL));
    OK(prepare(&r, bodies[i]));
    for (int64_t round = 0; round < LONGEST; round++) check_block(&r, round * 29 % LONGEST + 1, round % 2);
    tear_down(&r);
  }
}

TEST(blocks_follow_a_reload_and_may_use_the_prepared_tensors) {
  rig r = {.vm = open_vm(), .block = {1, 2, 3}};
  OK(prepare(&r, "return x * n"));
  const float *result = tenon_tensor_data(tenon_prepared_result(r.call, 0));
  OK(tenon_prepared_run_on(r.call, NULL, 0, 2));
  CHECK(result[0] == 2 && result[1] == 4 && result[2] == 0);
  OK(tenon_prepared_run(r.call));
  CHECK(result[2] == 3 * LONGEST);
  OK(tenon_load(r.vm, "f", "function f(x) return x:cumsum(0) end", NULL));
  check_block(&r, 5, true);
  REFUSED(tenon_load(r.vm, "f", "function f(x) return x + x[3] end", NULL), "at the length 3");
  check_block(&r, 2, false);
  tear_down(&r);
}

TEST(blocks_that_do_not_fit_are_refused_before_anything_is_written) {
  rig r = {.vm = open_vm()};
  OK(prepare(&r, "state:add_(1) return x + state[0]"));
  float samples[4] = {0};
  REFUSED(tenon_prepared_run_on(r.call, NULL, 0, LONGEST + 1), "lengths up to 70");
  REFUSED(tenon_prepared_run_on(r.call, NULL, 0, -1), "lengths up to 70");
  REFUSED(tenon_prepared_run_on(r.call, (void *[]){NULL, NULL, NULL, NULL}, 4, 1), "4 buffers");
  REFUSED(tenon_prepared_run_on(r.call, (void *[]){(char *)samples + 1}, 1, 1), "aligned");
  REFUSED(tenon_prepared_run_on(r.call, (void *[]){samples, samples}, 2, 1), "overlaps");
  REFUSED(tenon_prepared_run_on(r.call, (void *[]){NULL, NULL, r.state}, 3, 1), "overlaps");
  OK(tenon_prepared_run_on(r.call, (void *[]){samples}, 1, 0));
  CHECK(r.state[0] == 0 && samples[0] == 0);
  tenon_prepared *other;
  tenon_value number = tenon_number(1);
  REFUSED(tenon_prepare_blocks(r.vm, "aten::neg", &number, 1, dims, &other), "no dim 0");
  REFUSED(tenon_prepare_blocks(r.vm, "aten::neg", &number, 1, dims + 1, &other), "a dim that varies");
  static float long_block[8193];
  tenon_tensor *too_long = wrap_floats(long_block, 8193, 0);
  REFUSED(tenon_prepare_blocks(r.vm, "aten::neg", VALUES(tenon_tensor_value(too_long)), dims, &other), "at most 8192");
  tenon_tensor_free(too_long);
  tear_down(&r);
}

TEST(a_call_of_one_length_takes_other_buffers_too) {
  rig r = {.vm = open_vm()};
  tenon_tensor *state = wrap_floats(r.state, STATE, 0);
  OK(tenon_prepare(r.vm, "aten::mul", VALUES(tenon_tensor_value(state), tenon_number(2)), &r.call));
  float in[STATE] = {1, 2, 3}, out[STATE];
  OK(tenon_prepared_run_on(r.call, (void *[]){in, NULL, out}, 3, STATE));
  CHECK(out[2] == 6);
  REFUSED(tenon_prepared_run_on(r.call, (void *[]){in, in}, 2, STATE), "no tensor");
  tenon_tensor_free(state);
  tear_down(&r);
}
