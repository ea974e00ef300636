#include <lauxlib.h>
#include <lualib.h>

#include "harness.h"

TEST(calls_an_op_with_keywords) {
  tenon_vm *vm = open_vm();
  float x[] = {1, 2, 3}, y[3];
  tenon_tensor *input = wrap_floats(x, 3, 0), *output = wrap_floats(y, 3, 0);
  tenon_field keywords[] = {{"alpha", tenon_integer(10)}, {"out", tenon_tensor_value(output)}};
  tenon_value result, operand = tenon_tensor_value(input);
  OK(tenon_call(vm, "aten::add", VALUES(operand, operand, tenon_record(keywords, 2)), &result));
  CHECK(floats_of(&result) == y && y[0] == 11 && y[2] == 33);
  tenon_value_free(&result);
  OK(tenon_call(vm, "aten::max.dim", VALUES(operand, tenon_integer(0)), &result));
  CHECK(result.type == TENON_TYPE_TUPLE && result.count == 2 && floats_of(&result.as.items[0])[0] == 3);
  CHECK(*(int64_t *)tenon_tensor_data(result.as.items[1].as.tensor) == 2);
  tenon_value_free(&result);
  tenon_tensor_free(input);
  tenon_tensor_free(output);
  tenon_close(vm);
}

TEST(every_type_goes_to_lua_and_back) {
  tenon_vm *vm = open_vm();
  OK(tenon_run(vm, NULL, "model = { echo = function(...) return ... end }", NULL));
  tenon_random random = {7, 3};
  tenon_field fields[] = {{"b", tenon_nil()}, {"a", tenon_number(0.5)}}, some = {"some", tenon_integer(4)};
  tenon_value result, bytes = {TENON_TYPE_STRING, 3, .as.string = "a\0b"};
  OK(tenon_call(vm, "model.echo",
                VALUES(tenon_nil(), tenon_boolean(true), tenon_integer(INT64_MIN), tenon_complex(1, -2), bytes,
                       tenon_dtype_value(TENON_BFLOAT16), tenon_tuple(VALUES(tenon_nil(), tenon_list(NULL, 0))),
                       tenon_record(fields, 2), tenon_union(&some), tenon_random_value(&random)),
                &result));
  const tenon_value *items = result.as.items;
  CHECK(result.count == 10 && items[0].type == TENON_TYPE_NIL && items[1].as.boolean);
  CHECK(items[2].as.integer == INT64_MIN && items[3].type == TENON_TYPE_COMPLEX && items[3].as.parts[1] == -2);
  CHECK(items[4].count == 3 && memcmp(items[4].as.string, "a\0b", 4) == 0);
  tenon_dtype dtype;
  CHECK(tenon_dtype_find(items[5].as.string, &dtype) == TENON_OK && dtype == TENON_BFLOAT16);
  CHECK(items[6].count == 2 && items[6].as.items[0].type == TENON_TYPE_NIL);
  CHECK(items[6].as.items[1].type == TENON_TYPE_LIST && items[6].as.items[1].count == 0);
  CHECK(strcmp(items[7].as.fields[0].name, "a") == 0 && tenon_record_get(&items[7], "a")->as.number == 0.5);
  CHECK(items[8].type == TENON_TYPE_UNION && tenon_record_get(&items[8], "some")->as.integer == 4);
  CHECK(items[9].type == TENON_TYPE_RANDOM && items[9].as.random->seed == 7 && items[9].as.random->draws == 3);
  tenon_close(vm);
  tenon_value_free(&result);
}

TEST(a_random_state_advances) {
  tenon_vm *vm = open_vm();
  OK(tenon_run(vm, NULL, "function draw(g) return tn.rand({}, { generator = g }):item() end", NULL));
  tenon_random random = {5, 0};
  tenon_value first, second;
  OK(tenon_call(vm, "draw", VALUES(tenon_random_value(&random)), &first));
  OK(tenon_call(vm, "draw", VALUES(tenon_random_value(&random)), &second));
  CHECK(first.as.number == evaluate(vm, "g = tn.Generator(5) return draw(g)"));
  CHECK(second.as.number == evaluate(vm, "return draw(g)") && second.as.number != first.as.number);
  tenon_close(vm);
}

TEST(objects_belong_to_their_vm_and_outlive_it) {
  tenon_vm *vm = open_vm(), *other = open_vm();
  tenon_value adder, sum;
  OK(tenon_run(vm, NULL, "return function(a) return a + 1 end", &adder));
  tenon_object *kept = tenon_object_share(adder.as.object);
  tenon_value_free(&adder);
  OK(tenon_call_object(vm, kept, VALUES(tenon_integer(2)), &sum));
  CHECK(sum.as.integer == 3);
  REFUSED(tenon_call_object(other, kept, NULL, 0, &sum), "from one VM");
  CHECK(sum.type == TENON_TYPE_NIL);
  tenon_close(vm);
  tenon_close(other);
  tenon_object_free(kept);
}

TEST(an_error_has_the_scripts_frames_and_not_the_engines) {
  tenon_vm *vm = open_vm();
  const char *source =
      "local function inner(x)\n return (x:matmul(x))\nend\nfunction outer() return 1, inner(tn.ones(2, 3)) end";
  OK(tenon_run(vm, "model.lua", source, NULL));
  REFUSED(tenon_call(vm, "outer", NULL, 0, NULL), "model.lua:2: aten::matmul: cannot multiply [2, 3] by [2, 3]");
  CHECK(strcmp(tenon_traceback(), "model.lua:2: in function 'inner'\nmodel.lua:4: in the function at line 4\n") == 0);
  REFUSED(tenon_run(vm, NULL, "local function f() return 1 + f() end f()", NULL), "stack overflow");
  CHECK(strstr(tenon_traceback(), "...\n"));
  REFUSED(tenon_run(vm, NULL, "error({})", NULL), "raised a table");
  REFUSED(tenon_run(vm, NULL, "x = = 1", NULL), "(host):1:");
  REFUSED(tenon_run(vm, NULL, "\033Lua", NULL), "binary chunk");
  REFUSED(tenon_call(vm, "aten::matmull", NULL, 0, NULL), "did you mean 'matmul'");
  REFUSED(tenon_call(vm, "outre", NULL, 0, NULL), "did you mean 'outer'");
  REFUSED(tenon_call(vm, "math.pi", NULL, 0, NULL), "not a function");
  tenon_close(vm);
}

TEST(endless_values_are_refused) {
  tenon_vm *vm = open_vm();
  tenon_value result, cycle;
  cycle = tenon_list(&cycle, 1);
  REFUSED(tenon_call(vm, "type", &cycle, 1, NULL), "nested more than 64");
  REFUSED(tenon_run(vm, NULL, "local t = { 'x', tn.ones(9) } t[3] = t return t", &result), "contain themselves");
  OK(tenon_set_memory_limit(vm, 8 << 20));
  REFUSED(tenon_run(vm, NULL, "local t = {} for i = 1, 60 do t = { t, t } end return t", &result), "too large");
  tenon_close(vm);
}

TEST(bad_arguments_are_refused) {
  tenon_vm *vm = open_vm(), *none;
  REFUSED(tenon_run(NULL, NULL, "", NULL), "NULL");
  REFUSED(tenon_run(vm, NULL, NULL, NULL), "NULL");
  REFUSED(tenon_call(vm, NULL, NULL, 0, NULL), "NULL");
  REFUSED(tenon_call(vm, "type", NULL, 1, NULL), "NULL");
  REFUSED(tenon_call(vm, "type", VALUES(tenon_tensor_value(NULL)), NULL), "NULL");
  REFUSED(tenon_call(vm, "type", VALUES(tenon_dtype_value((tenon_dtype)99)), NULL), "unknown dtype");
  REFUSED(tenon_call(vm, "type", VALUES((tenon_value){.type = (tenon_type)99}), NULL), "unknown type");
  REFUSED(tenon_set_time_limit(vm, -1), "seconds");
  REFUSED(tenon_open(&(tenon_options){0}, &none), "sizeof");
  REFUSED(tenon_open(&(tenon_options){sizeof(tenon_options), .flags = 1 << 30}, &none), "unknown flags");
  CHECK(none == NULL);
  tenon_close(vm);
}

TEST(option_structs_of_other_releases_work) {
  struct {
    tenon_options known;
    uint64_t later;
  } newer = {{.size = sizeof newer, .threads = 3}, 0};
  tenon_vm *vm;
  OK(tenon_open(&newer.known, &vm));
  CHECK(evaluate(vm, "return tn.get_num_threads()") == 3);
  tenon_close(vm);
  newer.later = 1;
  REFUSED(tenon_open(&newer.known, &vm), "later than");
  tenon_options older = {.size = offsetof(tenon_options, time_limit), .time_limit = -1};
  OK(tenon_open(&older, &vm));
  tenon_close(vm);
}

TEST(lists_ops_with_their_schemas) {
  tenon_vm *vm = open_vm();
  tenon_value ops;
  OK(tenon_load(vm, "mine", "tn.Library('mine'):op('twice(Tensor x) -> Tensor', print, { doc = 'Doubles.' })", NULL));
  OK(tenon_list_ops(vm, "mine", &ops));
  CHECK(ops.count == 1 && strcmp(tenon_record_get(ops.as.items, "name")->as.string, "mine::twice") == 0);
  CHECK(strcmp(tenon_record_get(ops.as.items, "doc")->as.string, "Doubles.") == 0);
  CHECK(strcmp(tenon_record_get(ops.as.items, "schemas")->as.items->as.string, "mine::twice(Tensor x) -> Tensor") == 0);
  tenon_value_free(&ops);
  OK(tenon_list_ops(vm, NULL, &ops));
  CHECK(ops.count > 350);
  tenon_value_free(&ops);
  tenon_close(vm);
}

TEST(counts_what_scripts_register) {
  static const char *const scripts[] = {
      "lib = tn.Library('mine') lib:define('f(Tensor x) -> Tensor')",
      "lib:impl('f', tn.neg)",
      "lib:close()",
      "tn.register_function('g', print)",
  };
  tenon_vm *vm;
  uint64_t before, after;
  OK(tenon_open(NULL, &vm));
  OK(tenon_run(vm, NULL, "tn.grad(tn.sin)(tn.ops.et_vk.prepack(tn.tensor(1.0)))", NULL));
  OK(tenon_registry_changes(vm, &before));
  CHECK(before == 0);
  for (size_t i = 0; i < sizeof scripts / sizeof *scripts; i++, before = after) {
    OK(tenon_run(vm, NULL, scripts[i], NULL));
    OK(tenon_registry_changes(vm, &after));
    CHECK(after > before);
  }
  tenon_close(vm);
}

static void append(void *log, const char *text, size_t length) { strncat(log, text, length); }

TEST(output_goes_to_the_host) {
  char log[64] = "";
  tenon_vm *vm;
  OK(tenon_open(&(tenon_options){sizeof(tenon_options), .print = append, .warn = append, .data = log}, &vm));
  OK(tenon_run(vm, NULL, "print(1, tn.ones(1)) warn('a', 'b') warn('@off') warn('c')", NULL));
  CHECK(strcmp(log, "1\ttensor([1.])ab") == 0);
  tenon_close(vm);
}

static int first_element(lua_State *L) {
  lua_pushnumber(L, *(float *)tenon_tensor_data(tenon_check_tensor(L, 1)));
  return 1;
}

static void count_nothing(lua_State *L, lua_Debug *frame) {}

TEST(attaches_to_the_hosts_state) {
  lua_State *L = luaL_newstate();
  tenon_vm *vm;
  REFUSED(tenon_attach(L, &vm), "standard libraries");
  luaL_openlibs(L);
  lua_sethook(L, count_nothing, LUA_MASKCOUNT, 7);
  OK(tenon_attach(L, &vm));
  float x[] = {4, 5};
  tenon_tensor *tensor = wrap_floats(x, 2, 0);
  tenon_push_tensor(L, tensor);
  tenon_tensor_free(tensor);
  CHECK(lua_gettop(L) == 1 && tenon_is_tensor(L, 1) && tenon_lua_state(vm) == L);
  lua_setglobal(L, "x");
  lua_register(L, "first", first_element);
  CHECK(evaluate(vm, "assert(tn == nil) return first(require('tenon').neg(x))") == -4);
  REFUSED(tenon_run(vm, NULL, "first(3)", NULL), "tensor expected");
  OK(tenon_set_memory_limit(vm, 8 << 20));
  FAILS(tenon_run(vm, NULL, "return ('x'):rep(1e8)", NULL), TENON_NO_MEMORY, "memory");
  OK(tenon_set_time_limit(vm, 0.01));
  FAILS(tenon_run(vm, NULL, "while true do end", NULL), TENON_TIMED_OUT, "time limit");
  tenon_cancel(vm);
  CHECK(lua_gethook(L) == count_nothing && lua_gethookcount(L) == 7);
  CHECK(luaL_dostring(L, "return first(x + 1)") == LUA_OK && lua_tonumber(L, -1) == 5);
  lua_close(L);
  REFUSED(tenon_run(vm, NULL, "", NULL), "closed");
  tenon_close(vm);
}

static int call_back(lua_State *L) {
  if (tenon_run(lua_touserdata(L, lua_upvalueindex(1)), NULL, lua_tostring(L, 1), NULL) == TENON_OK) return 0;
  return luaL_error(L, "%s", tenon_error());
}

TEST(calls_nest_to_a_limit) {
  tenon_vm *vm = open_vm();
  lua_State *L = tenon_lua_state(vm);
  lua_pushlightuserdata(L, vm);
  lua_pushcclosure(L, call_back, 1);
  lua_setglobal(L, "host");
  CHECK(evaluate(vm, "coroutine.wrap(host)('n = 3') return n") == 3);
  REFUSED(tenon_run(vm, NULL, "again = 'coroutine.wrap(host)(again)' host(again)", NULL), "nested more than");
  tenon_close(vm);
}

TEST(a_table_with_holes_is_not_cut_short_to_a_list) {
  tenon_vm *vm = open_vm();
  tenon_value result;
  OK(tenon_run(vm, NULL, "return { 1, nil, 3 }", &result));
  CHECK(result.type == TENON_TYPE_OBJECT);
  tenon_value_free(&result);
  tenon_close(vm);
}
