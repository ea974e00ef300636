#include <stdlib.h>
#include <unistd.h>

#include "harness.h"

#define SCALING(by) \
  "local lib = tn.Library('mine', 'DEF')\n" \
  "lib:op('scale(Tensor x) -> Tensor', function(x) return x * " #by " end, { fuse = true })\n"

static double scaled(tenon_vm *vm) { return evaluate(vm, "return tn.ops.mine.scale(tn.ones(1)):item()"); }

TEST(a_good_edit_replaces_the_ops_even_behind_references) {
  tenon_vm *vm = open_vm();
  OK(tenon_load(vm, "mine", SCALING(2) "lib:op('old(Tensor x) -> Tensor', print)", NULL));
  CHECK(evaluate(vm, "kept = tn.jit(tn.ops.mine.scale) return kept(tn.ones(1)):item()") == 2);
  OK(tenon_load(vm, "mine", SCALING(3), NULL));
  CHECK(scaled(vm) == 3 && evaluate(vm, "return kept(tn.ones(1)):item()") == 3);
  REFUSED(tenon_call(vm, "mine::old", NULL, 0, NULL), "no op");
  OK(tenon_unload(vm, "mine"));
  REFUSED(tenon_call(vm, "mine::scale", NULL, 0, NULL), "no op");
  REFUSED(tenon_unload(vm, "mine"), "nothing is loaded");
  tenon_close(vm);
}

TEST(a_broken_edit_leaves_everything_as_it_was) {
  static const char *const edits[] = {
      SCALING(3) "this is not Lua",
      SCALING(3) "version, extra = 2, 1 error('late')",
      SCALING(3) "lib:op('new(Tensor x) -> Tensor', print) lib:op('bad(Tensr x) -> Tensor', print)",
      SCALING(3) "tn.Library('aten', 'IMPL'):impl('neg', function(x) return x * 7 end) while true do end",
      SCALING(3) "local t = {} for i = 1, 1e9 do t[i] = {} end",
      SCALING(3) "local t = {} t[1] = t return t",
  };
  tenon_vm *vm = open_vm();
  OK(tenon_load(vm, "mine", SCALING(2) "version = 1 tn.Library('aten'):impl('neg', function(x) return x * 5 end)",
                NULL));
  OK(tenon_run(vm, NULL, "top = tn.Library('aten') top:impl('neg', function(x) return x * 6 end)", NULL));
  OK(tenon_set_memory_limit(vm, 8 << 20));
  for (size_t i = 0; i < sizeof edits / sizeof *edits; i++) {
    tenon_value result;
    OK(tenon_set_time_limit(vm, strstr(edits[i], "while") ? 0.05 : 0));
    CHECK(tenon_load(vm, "mine", edits[i], &result) != TENON_OK);
    OK(tenon_set_time_limit(vm, 0));
    CHECK(scaled(vm) == 2 && evaluate(vm, "assert(not extra and not tn.find_op('mine::new')) return version") == 1);
    CHECK(evaluate(vm, "return (-tn.ones(1)):item()") == 6);
  }
  CHECK(evaluate(vm, "top:close() return (-tn.ones(1)):item()") == 5);
  OK(tenon_load(vm, "mine", SCALING(4), NULL));
  CHECK(scaled(vm) == 4 && evaluate(vm, "return (-tn.ones(1)):item()") == -1);
  tenon_close(vm);
}

TEST(libraries_that_load_once_outlast_a_reload) {
  tenon_vm *vm = open_vm();
  OK(tenon_run(vm, NULL, "function package.preload.base() tn.Library('base'):op('id(int n) -> int', math.abs) end",
               NULL));
  for (int round = 0; round < 2; round++) {
    OK(tenon_load(vm, "mine", "require('base') assert(tn.ops.et_vk.prepack(tn.ones(tn.ops.base.id(1))))", NULL));
  }
  tenon_close(vm);
}

TEST(a_broken_edit_takes_back_its_functions_and_settings) {
  tenon_vm *vm = open_vm();
  OK(tenon_run(vm, NULL, "tn.set_num_threads(2) compiled = tn.jit(function(x) return x:relu() end)", NULL));
  REFUSED(tenon_load(vm, "mine",
                     "tn.register_function('relu', tn.neg) tn.register_function('novel', tn.neg)\n"
                     "assert(compiled(tn.ones(1)):item() == -1)\n"
                     "tn.register_backend('broken', { compile = error }) tn.set_default_backend('broken')\n"
                     "tn.set_default_dtype('float64') tn.set_num_threads(1) error('late')",
                     NULL),
          "late");
  OK(tenon_run(vm, NULL,
               "local x = tn.ones(1)\n"
               "assert(x.dtype == 'float32' and tn.get_num_threads() == 2 and tn.backend().name == 'cpu')\n"
               "assert(x:relu():item() == 1 and tn.relu(x):item() == 1 and compiled(x):item() == 1)",
               NULL));
  REFUSED(tenon_run(vm, NULL, "tn.novel(1)", NULL), "no function or op");
  REFUSED(tenon_run(vm, NULL, "tn.ones(1):novel()", NULL), "no field or method");
  REFUSED(tenon_run(vm, NULL, "tn.backend('broken')", NULL), "no backend");
  tenon_close(vm);
}

TEST(a_module_that_a_broken_edit_required_runs_again_for_the_next) {
  tenon_vm *vm = open_vm();
  OK(tenon_run(vm, NULL, "function package.preload.base() " SCALING(2) "helper = 7 end", NULL));
  REFUSED(tenon_load(vm, "user", "require('base') assert(tn.ops.et_vk.prepack) error('late')", NULL), "late");
  CHECK(evaluate(vm, "assert(tn.ops.et_vk.prepack(tn.ones(1))) return helper or 0") == 0);
  OK(tenon_load(vm, "user", "require('base')", NULL));
  CHECK(evaluate(vm, "return helper or 0") == 7 && scaled(vm) == 2);
  tenon_close(vm);
}

TEST(a_broken_edit_takes_back_what_it_did_to_other_libraries) {
  static const char *const edits[] = {
      "shared:op('new(Tensor x) -> Tensor', tn.neg) tn.ops.mine.new(1) error('late')",
      "warn('@off') shared:impl('scale', tn.neg) error('late')",
      "shared:close() error('late')",
  };
  tenon_vm *vm = open_vm();
  OK(tenon_run(vm, NULL, SCALING(2) "shared = lib", NULL));
  for (size_t i = 0; i < sizeof edits / sizeof *edits; i++) {
    REFUSED(tenon_load(vm, "user", edits[i], NULL), "late");
    CHECK(scaled(vm) == 2);
    REFUSED(tenon_call(vm, "mine::new", NULL, 0, NULL), "no op");
  }
  OK(tenon_run(vm, NULL, "shared:close()", NULL));
  REFUSED(tenon_call(vm, "mine::scale", NULL, 0, NULL), "no op");
  tenon_close(vm);
}

static void write_file(const char *path, const char *text) {
  FILE *file = fopen(path, "w");
  CHECK(file && fputs(text, file) >= 0 && fclose(file) == 0);
}

TEST(a_file_is_one_library_by_every_path_to_it) {
  char folder[] = "/tmp/tenon-test-XXXXXX";
  CHECK(mkdtemp(folder) && chdir(folder) == 0);
  tenon_vm *vm = open_vm();
  write_file("ops.lua", "\xEF\xBB\xBF" SCALING(2));
  OK(tenon_load_file(vm, "ops.lua", NULL));
  write_file("ops.lua", SCALING(3));
  OK(tenon_load_file(vm, "./ops.lua", NULL));
  write_file("ops.lua", SCALING(4) "error('no')");
  REFUSED(tenon_load_file(vm, "ops.lua", NULL), "ops.lua:3: no");
  CHECK(scaled(vm) == 3 && strstr(tenon_traceback(), "ops.lua:3: in main chunk"));
  REFUSED(tenon_load_file(vm, "missing.lua", NULL), "missing.lua");
  REFUSED(tenon_load_file(vm, "/dev/zero", NULL), "not a regular file");
  OK(tenon_unload(vm, "ops.lua"));
  tenon_close(vm);
  CHECK(remove("ops.lua") == 0 && rmdir(folder) == 0);
}
