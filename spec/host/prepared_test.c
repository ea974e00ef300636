#include <math.h>
#include <pthread.h>

#include "harness.h"

#define SHAPING(body) "tn.Library('fx'):op('shape(Tensor x, Tensor gain) -> Tensor', function(x, gain) " body " end)"

enum { BLOCK = 64 };

typedef struct {
  tenon_vm *vm;
  float in[BLOCK], out[BLOCK], gain;
  tenon_prepared *call;
  atomic_bool is_done;
  atomic_long runs;
} rig;

static void set_up(rig *r, const char *source) {
  *r = (rig){.vm = open_vm(), .gain = 2};
  OK(tenon_load(r->vm, "fx", source, NULL));
  tenon_tensor *in = wrap_floats(r->in, BLOCK, 0), *out = wrap_floats(r->out, BLOCK, 0);
  tenon_tensor *gain = wrap_floats(&r->gain, 1, 0);
  OK(tenon_prepare(r->vm, "fx::shape.out",
                   VALUES(tenon_tensor_value(in), tenon_tensor_value(gain), tenon_tensor_value(out)), &r->call));
  tenon_tensor_free(in);
  tenon_tensor_free(out);
  tenon_tensor_free(gain);
}

static void tear_down(rig *r) {
  tenon_prepared_free(r->call);
  tenon_close(r->vm);
}

static void run_without_allocating(tenon_prepared *call, int times) {
  long allocations = allocator_calls, locks = lock_calls, threads = threads_started;
  for (int i = 0; i < times; i++) OK(tenon_prepared_run(call));
  CHECK(allocator_calls == allocations && lock_calls == locks && threads_started == threads);
}

TEST(a_million_runs_never_call_the_allocator_or_a_lock) {
  rig r;
  set_up(&r, SHAPING("return (x * gain):tanh() + 1"));
  CHECK(allocator_calls > 0 && lock_calls > 0 && r.out[0] == 0);
  r.in[5] = 0.25f;
  run_without_allocating(r.call, 1000000);
  CHECK(fabsf(r.out[5] - (tanhf(0.5f) + 1)) < 1e-6f && tenon_tensor_data(tenon_prepared_result(r.call, 0)) == r.out);
  tear_down(&r);
}

TEST(kernels_with_temporaries_allocate_nothing_from_the_first_run) {
  static const char *const bodies[] = {
      "x:sum(), x.T:sort(-1), x:cumsum(0), x:var(0)",
      "x:matmul(x.T):softmax(-1), x:half():matmul(x.T:half())",
      "tn.conv2d(x:view(1, 16, 64, 64), weight, nil, 1, 1):relu():max_pool2d(2)",
      "tn.cat({ x, x, x }):matmul(tn.cat({ x, x }, 1)), x:cfloat():matmul(x:cfloat())",
      "tn.conv2d(x:cfloat():view(1, 256, 16, 16), x:cfloat():view(256, 256, 1, 1))",
      "(7 // (x:ne(0) & x:ne(1)):long()):float():sort(0)",
      "tn.fft_rfft(x):abs(), x:index_select(0, x[0]:long()), x:long() // (x:long() + 1), 7 % (x + 1):long()",
      "tn.scaled_dot_product_attention(x:view(2, 2, 256, 64), x:view(2, 2, 256, 64), x:view(2, 2, 256, 64))",
  };
  tenon_vm *vm = open_vm();
  tenon_value x, expected, agrees;
  OK(tenon_run(vm, NULL, "tn.manual_seed(1) weight = tn.randn(16, 16, 3, 3):frozen() return tn.rand(256, 256) * 3",
               &x));
  for (size_t i = 0; i < sizeof bodies / sizeof *bodies; i++) {
    char source[256];
    snprintf(source, sizeof source, "function f(x) return x, %s end", bodies[i]);
    OK(tenon_run(vm, NULL, source, NULL));
    tenon_prepared *call;
    OK(tenon_prepare(vm, "f", &x, 1, &call));
    run_without_allocating(call, 2);
    OK(tenon_call(vm, "f", &x, 1, &expected));
    for (size_t k = 0; k < expected.count; k++) {
      tenon_value pair[] = {expected.as.items[k], tenon_tensor_value(tenon_prepared_result(call, k))};
      OK(tenon_call(vm, "aten::allclose", VALUES(pair[0], pair[1], tenon_number(1e-4), tenon_number(1e-4)), &agrees));
      CHECK(agrees.as.boolean);
    }
    CHECK(tenon_prepared_result(call, expected.count) == NULL);
    tenon_value_free(&expected);
    tenon_prepared_free(call);
  }
  tenon_value_free(&x);
  tenon_close(vm);
}

TEST(control_flow_runs_without_lua_or_allocation) {
  static const char *const bodies[] = {
      "tn.scan(function(c, row) return (c * 0.5 + row):tanh(), c:sort() end, x[0], x)",
      "tn.cond(x:sum():gt(0), function() return x:matmul(x):cumsum(0) end, function() return (x:sort(0)) end)",
      "tn.while_loop(function(v) return v:abs():sum():gt(1) end, function(v) return v:sort(0) / 3 end, x)",
      "tn.fori_loop(0, 8, function(i, c) return tn.cond(x[i][0]:gt(0), tn.neg, tn.sin, c + x[i]) end, x[1])",
  };
  tenon_vm *vm = open_vm();
  tenon_value x, expected, agrees;
  OK(tenon_run(vm, NULL, "tn.manual_seed(1) return tn.rand(64, 64)", &x));
  for (size_t i = 0; i < sizeof bodies / sizeof *bodies; i++) {
    char source[256];
    snprintf(source, sizeof source, "function f(x) return x * 1, %s end", bodies[i]);
    OK(tenon_run(vm, NULL, source, NULL));
    tenon_prepared *call;
    OK(tenon_prepare(vm, "f", &x, 1, &call));
    for (int sign = 0; sign < 2; sign++) {
      OK(tenon_call(vm, "aten::neg_", &x, 1, NULL));
      run_without_allocating(call, 2);
      OK(tenon_call(vm, "f", &x, 1, &expected));
      for (size_t k = 0; k < expected.count; k++) {
        OK(tenon_call(vm, "aten::equal",
                      VALUES(expected.as.items[k], tenon_tensor_value(tenon_prepared_result(call, k))), &agrees));
        CHECK(agrees.as.boolean);
      }
      tenon_value_free(&expected);
    }
    tenon_prepared_free(call);
  }
  tenon_value_free(&x);
  tenon_close(vm);
}

TEST(state_and_random_numbers_advance_only_when_it_runs) {
  tenon_vm *vm = open_vm();
  float count = 0;
  tenon_tensor *state = wrap_floats(&count, 1, TENON_REVOCABLE);
  tenon_prepared *call;
  OK(tenon_run(vm, NULL, "function tick(a, b, g) a:add_(1) return b * 10, tn.rand({}, { generator = g }) end", NULL));
  tenon_value twice = tenon_tensor_value(state);
  OK(tenon_prepare(vm, "tick", VALUES(twice, twice, tenon_random_value(&(tenon_random){9, 0})), &call));
  OK(tenon_run(vm, NULL, "g = tn.Generator(9) collectgarbage()", NULL));
  CHECK(count == 0);
  for (int run = 1; run <= 3; run++) {
    OK(tenon_prepared_run(call));
    CHECK(count == (float)run && *(float *)tenon_tensor_data(tenon_prepared_result(call, 0)) == 10 * count);
    double draw = *(float *)tenon_tensor_data(tenon_prepared_result(call, 1));
    CHECK(draw == evaluate(vm, "return tn.rand({}, { generator = g }):item()"));
  }
  OK(tenon_revoke(state));
  REFUSED(tenon_prepared_run(call), "revoked");
  tenon_close(vm);
  REFUSED(tenon_prepared_run(call), "closed");
  tenon_prepared_free(call);
  tenon_tensor_free(state);
}

static float result_of(const tenon_prepared *call, size_t index) {
  return *(float *)tenon_tensor_data(tenon_prepared_result(call, index));
}

TEST(each_generator_keeps_its_own_stream_through_reloads) {
  const char *library = "function noise(a, b)\n"
                        "  local function draw(g) return tn.rand({}, { generator = g }) end\n"
                        "  return draw(a), draw(b), draw()\n"
                        "end";
  tenon_vm *vm = open_vm();
  tenon_random a = {1, 0}, b = {2, 5};
  tenon_value args[] = {tenon_random_value(&a), tenon_random_value(&b)}, expected;
  tenon_prepared *call;
  OK(tenon_load(vm, "noise", library, NULL));
  OK(tenon_prepare(vm, "noise", args, 2, &call));
  for (int run = 0; run < 4; run++) {
    float last = result_of(call, 2);
    run_without_allocating(call, 1);
    OK(tenon_call(vm, "noise", args, 2, &expected));
    for (size_t i = 0; i < 2; i++) CHECK(result_of(call, i) == *floats_of(&expected.as.items[i]));
    CHECK(result_of(call, 2) != last);
    tenon_value_free(&expected);
    if (run % 2) OK(tenon_load(vm, "noise", library, NULL));
    OK(tenon_collect(vm));
  }
  tenon_prepared_free(call);
  tenon_close(vm);
}

TEST(one_whose_tensor_was_revoked_does_not_hold_up_loads) {
  tenon_vm *vm = open_vm();
  float sample = 0;
  tenon_tensor *lent = wrap_floats(&sample, 1, TENON_REVOCABLE);
  tenon_prepared *call;
  OK(tenon_prepare(vm, "aten::neg", VALUES(tenon_tensor_value(lent)), &call));
  OK(tenon_revoke(lent));
  OK(tenon_load(vm, "fx", SHAPING("return x"), NULL));
  REFUSED(tenon_prepared_run(call), "revoked");
  tenon_prepared_free(call);
  tenon_tensor_free(lent);
  tenon_close(vm);
}

static void run_on_release(void *data) {
  rig *r = data;
  REFUSED(tenon_prepared_run(r->call), "closed");
  r->runs++;
}

TEST(a_closing_vm_stops_it_before_letting_go_of_its_memory) {
  rig r = {.vm = open_vm()};
  tenon_buffer buffer = {sizeof buffer, r.in, TENON_FLOAT32, .release = run_on_release, .owner = &r};
  tenon_tensor *x;
  OK(tenon_wrap(&buffer, &x));
  OK(tenon_prepare(r.vm, "aten::neg", VALUES(tenon_tensor_value(x)), &r.call));
  tenon_tensor_free(x);
  tenon_close(r.vm);
  CHECK(r.runs == 1);
  tenon_prepared_free(r.call);
}

TEST(what_would_need_lua_is_refused) {
  tenon_vm *vm = open_vm();
  tenon_value x;
  tenon_prepared *call;
  OK(tenon_run(vm, NULL,
               "function reads(x) return x:item() end\n"
               "local slow = tn.Library('fx'):op('slow(Tensor x) -> Tensor', tn.exp, { key = 'CPU', meta = tn.neg })\n"
               "function branches(x) return tn.cond(x:gt(0), tn.neg, slow, x) end\n"
               "function counts() return 1 end\n"
               "function abstract(x) return x + tn.eval_shape(tn.neg, tn.ones(1)) end\n"
               "return tn.tensor(1.)",
               &x));
  REFUSED(tenon_prepare(vm, "reads", &x, 1, &call), "needs a value");
  REFUSED(tenon_prepare(vm, "branches", &x, 1, &call), "fx::slow would run Lua");
  REFUSED(tenon_prepare(vm, "counts", &x, 1, &call), "not a tensor");
  REFUSED(tenon_prepare(vm, "abstract", &x, 1, &call), "meta tensor");
  CHECK(call == NULL);
  tenon_value_free(&x);
  tenon_close(vm);
}

TEST(it_follows_a_good_edit_and_vetoes_one_that_it_cannot_follow) {
  rig r;
  set_up(&r, SHAPING("return x + gain"));
  REFUSED(tenon_load(r.vm, "fx", SHAPING("return x:no_such_method()"), NULL), "no_such_method");
  REFUSED(tenon_load(r.vm, "fx", SHAPING("return x:sum()"), NULL), "shape");
  REFUSED(tenon_unload(r.vm, "fx"), "no op fx::shape");
  run_without_allocating(r.call, 1);
  CHECK(r.out[0] == 2 && evaluate(r.vm, "return tn.ops.fx.shape(1, 2):item()") == 3);
  OK(tenon_load(r.vm, "fx", SHAPING("return x - gain"), NULL));
  run_without_allocating(r.call, 1);
  CHECK(r.out[0] == -2);
  tenon_prepared_free(r.call);
  OK(tenon_unload(r.vm, "fx"));
  tenon_close(r.vm);
}

static void *play(void *data) {
  rig *r = data;
  while (!r->is_done) {
    OK(tenon_prepared_run(r->call));
    CHECK(fabsf(r->out[0]) == 2 && r->out[BLOCK - 1] == r->out[0]);
    r->runs++;
  }
  return NULL;
}

static void *play_until_closed(void *data) {
  rig *r = data;
  while (tenon_prepared_run(r->call) == TENON_OK) r->runs++;
  CHECK(strstr(tenon_error(), "closed"));
  return NULL;
}

TEST(it_runs_on_one_thread_while_another_closes_the_vm) {
  rig r;
  set_up(&r, SHAPING("return x:cumsum(0) - gain"));
  pthread_t player;
  CHECK(pthread_create(&player, NULL, play_until_closed, &r) == 0);
  while (r.runs == 0) sched_yield();
  tenon_close(r.vm);
  pthread_join(player, NULL);
  tenon_prepared_free(r.call);
}

TEST(it_runs_on_one_thread_while_others_reload) {
  rig r;
  set_up(&r, SHAPING("return x + gain"));
  pthread_t player;
  CHECK(pthread_create(&player, NULL, play, &r) == 0);
  for (int edit = 0; edit < 30; edit++) {
    OK(tenon_load(r.vm, "fx", edit % 2 ? SHAPING("return x:cumsum(0) - gain") : SHAPING("return x + gain"), NULL));
    OK(tenon_collect(r.vm));
  }
  for (long runs = r.runs; r.runs < runs + 2;) sched_yield();
  r.is_done = true;
  pthread_join(player, NULL);
  CHECK(r.out[0] == -2);
  tear_down(&r);
}
