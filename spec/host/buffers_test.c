#include <pthread.h>

#include "core/dlpack_abi.h"
#include "harness.h"

static void count_release(void *count) { ++*(int *)count; }

static tenon_tensor *wrap_counted(float *data, uint64_t flags, int *releases) {
  tenon_tensor *tensor;
  tenon_buffer buffer = {sizeof buffer, data, TENON_FLOAT32, 1, (int64_t[]){4}, NULL, flags, count_release, releases};
  OK(tenon_wrap(&buffer, &tensor));
  return tensor;
}

TEST(wraps_strided_memory_without_a_copy) {
  tenon_vm *vm = open_vm();
  float x[] = {0, 1, 2, 3, 4, 5};
  tenon_tensor *tensor, *copy;
  tenon_buffer flipped = {sizeof flipped, x + 2, TENON_FLOAT32, 2, (int64_t[]){3, 2}, .strides = (int64_t[]){-1, 3}};
  OK(tenon_wrap(&flipped, &tensor));
  OK(tenon_run(vm, NULL, "function bump(x) x[0]:add_(10) end", NULL));
  OK(tenon_call(vm, "bump", VALUES(tenon_tensor_value(tensor)), NULL));
  CHECK(x[2] == 12 && x[5] == 15 && x[0] == 0 && !tenon_tensor_is_contiguous(tensor));
  OK(tenon_tensor_copy(tensor, &copy));
  const float *dense = tenon_tensor_data(copy);
  CHECK(dense[0] == 12 && dense[1] == 15 && dense[2] == 1 && dense[5] == 3);
  tenon_tensor_free(copy);
  tenon_tensor_free(tensor);
  tenon_close(vm);
}

TEST(bad_buffers_are_refused_and_not_released) {
  int releases = 0;
  tenon_tensor *tensor;
  tenon_buffer buffer = {sizeof buffer, NULL, TENON_FLOAT32, 1, (int64_t[]){4}, NULL, 0, count_release, &releases};
  REFUSED(tenon_wrap(&buffer, &tensor), "data is NULL");
  buffer.data = &releases;
  buffer.strides = (int64_t[]){INT64_MAX};
  REFUSED(tenon_wrap(&buffer, &tensor), "overflows");
  buffer.shape = (int64_t[]){-1};
  REFUSED(tenon_wrap(&buffer, &tensor), "negative");
  buffer.ndim = 17;
  REFUSED(tenon_wrap(&buffer, &tensor), "at most 16 dims");
  CHECK(releases == 0 && tensor == NULL);
  FAILS(tenon_tensor_new(TENON_INT8, 1, (int64_t[]){1LL << 50}, &tensor), TENON_NO_MEMORY, "out of memory");
}

TEST(an_empty_buffer_needs_no_memory) {
  tenon_vm *vm = open_vm();
  tenon_tensor *empty = wrap_floats(NULL, 0, 0);
  tenon_value sum;
  OK(tenon_call(vm, "aten::sum", VALUES(tenon_tensor_value(empty)), &sum));
  CHECK(*floats_of(&sum) == 0 && !tenon_tensor_is_meta(empty));
  tenon_value_free(&sum);
  tenon_tensor_free(empty);
  tenon_close(vm);
}

TEST(read_only_memory_is_never_written) {
  tenon_vm *vm = open_vm();
  float x[] = {1, 2};
  tenon_tensor *tensor = wrap_floats(x, 2, TENON_READ_ONLY), *shared;
  OK(tenon_tensor_share(tensor, 0, &shared));
  OK(tenon_run(vm, NULL, "function sneak(x) tn.from_dlpack(tn.to_dlpack(x:view(2, 1))):zero_() end", NULL));
  REFUSED(tenon_call(vm, "aten::zero_", VALUES(tenon_tensor_value(shared)), NULL), "read-only");
  REFUSED(tenon_call(vm, "sneak", VALUES(tenon_tensor_value(tensor)), NULL), "read-only");
  CHECK(x[0] == 1 && tenon_tensor_is_read_only(shared));
  tenon_tensor_free(tensor);
  tenon_tensor_free(shared);
  tenon_close(vm);
}

TEST(release_comes_when_the_last_holder_lets_go) {
  tenon_vm *vm = open_vm();
  float x[4] = {0};
  int releases = 0;
  tenon_tensor *tensor = wrap_counted(x, 0, &releases);
  OK(tenon_run(vm, NULL, "function keep(x) kept = x['1:'] end", NULL));
  OK(tenon_call(vm, "keep", VALUES(tenon_tensor_value(tensor)), NULL));
  tenon_tensor_free(tensor);
  OK(tenon_collect(vm));
  CHECK(releases == 0);
  OK(tenon_run(vm, NULL, "kept = nil", NULL));
  OK(tenon_collect(vm));
  CHECK(releases == 1);
  tenon_close(vm);
}

TEST(large_buffers_do_not_pile_up_in_the_collector) {
  static float x[1 << 22];
  tenon_vm *vm = open_vm();
  int releases = 0;
  for (int calls = 1; calls <= 50; calls++) {
    tenon_tensor *tensor;
    OK(tenon_wrap(&(tenon_buffer){sizeof(tenon_buffer), x, TENON_FLOAT32, 1, (int64_t[]){1 << 22}, NULL, 0,
                                  count_release, &releases},
                  &tensor));
    OK(tenon_call(vm, "type", VALUES(tenon_tensor_value(tensor)), NULL));
    tenon_tensor_free(tensor);
    CHECK(calls - releases <= 3);
  }
  tenon_close(vm);
}

TEST(a_revoked_buffer_is_an_error_by_every_route) {
  static const char *const uses[] = {
      "return kept + 1",
      "return view:get(0)",
      "view:set(0, 1)",
      "return view:totable()",
      "return tostring(view)",
      "return compiled()",
      "return compiled(kept)",
      "return tn.cat({ view })",
      "return kept:tobytes()",
      "tn.ones(4):copy_(kept)",
      "tn.ones(4):neg({ out = kept })",
      "return rebound:sum()",
      "return step()",
      "return kept",
  };
  tenon_vm *vm = open_vm();
  float x[4] = {0};
  int releases = 0;
  tenon_tensor *tensor = wrap_counted(x, TENON_REVOCABLE, &releases);
  OK(tenon_run(vm, NULL,
               "function keep(x)\n"
               "  kept, view, step, rebound = x, x['1:'], x:iter(0), x:view(4):unsqueeze_(0)\n"
               "  compiled = tn.jit(function(y) return (y or x) * 2 end)\n"
               "  compiled() compiled(x)\n"
               "end",
               NULL));
  OK(tenon_call(vm, "keep", VALUES(tenon_tensor_value(tensor)), NULL));
  REFUSED(tenon_run(vm, NULL, "tn.to_dlpack(view)", NULL), "may revoke");
  OK(tenon_revoke(tensor));
  CHECK(releases == 1 && tenon_tensor_data(tensor) == NULL);
  tenon_value result;
  for (size_t i = 0; i < sizeof uses / sizeof *uses; i++) {
    if (strstr(uses[i], "tostring")) CHECK(evaluate(vm, "return (tostring(view):find('deleted'))") > 0);
    else REFUSED(tenon_run(vm, NULL, uses[i], &result), "revoked");
  }
  REFUSED(tenon_call(vm, "aten::sum", VALUES(tenon_tensor_value(tensor)), NULL), "revoked");
  tenon_tensor_free(tensor);
  tenon_close(vm);
  CHECK(releases == 1);
  tensor = wrap_floats(x, 4, 0);
  REFUSED(tenon_revoke(tensor), "TENON_REVOCABLE");
  tenon_tensor_free(tensor);
}

static void *check_and_delete(void *data) {
  DLManagedTensorVersioned *managed = data;
  CHECK(managed->dl_tensor.shape[0] == 100000 && ((float *)managed->dl_tensor.data)[99999] == 99999);
  managed->deleter(managed);
  return NULL;
}

TEST(an_exported_tensor_outlives_its_vm_and_is_released_on_another_thread) {
  tenon_vm *vm = open_vm();
  tenon_value result;
  DLManagedTensorVersioned *managed;
  OK(tenon_run(vm, NULL, "return tn.arange(1e5)", &result));
  OK(tenon_to_dlpack(result.as.tensor, &managed));
  tenon_value_free(&result);
  tenon_close(vm);
  pthread_t thread;
  CHECK(pthread_create(&thread, NULL, check_and_delete, managed) == 0);
  pthread_join(thread, NULL);
}

TEST(dlpack_goes_both_ways_in_both_forms) {
  float x[4] = {0};
  int releases = 0;
  tenon_tensor *tensor = wrap_counted(x, 0, &releases), *read_only, *back, *again;
  DLManagedTensor *legacy;
  DLManagedTensorVersioned *versioned;
  OK(tenon_to_dlpack_legacy(tensor, &legacy));
  OK(tenon_from_dlpack_legacy(legacy, &back));
  OK(tenon_tensor_share(back, TENON_READ_ONLY, &read_only));
  REFUSED(tenon_to_dlpack_legacy(read_only, &legacy), "read-only");
  OK(tenon_to_dlpack(read_only, &versioned));
  versioned->dl_tensor.device.device_type = kDLROCM;
  REFUSED(tenon_from_dlpack(versioned, &again), "ROCm");
  versioned->dl_tensor.device.device_type = kDLCPU;
  OK(tenon_from_dlpack(versioned, &again));
  CHECK(tenon_tensor_data(again) == x && tenon_tensor_is_read_only(again));
  tenon_tensor_free(tensor);
  tenon_tensor_free(read_only);
  tenon_tensor_free(back);
  CHECK(releases == 0);
  tenon_tensor_free(again);
  CHECK(releases == 1);
}
