/* Makes a replay from the plans that lua/tenon/host/preparing.lua has compiled, and warms it up. */
#include <string.h>

#include "api/replay.h"
#include "bind/limits.h"
#include "bind/values/tensor.h"
#include "exec/copy.h"
#include "exec/plan_walk.h"

enum { DESCRIPTION = 1, STREAMS, VARIANTS, USER_VALUES = VARIANTS };

typedef struct {
  tn_plan_walker walker;
  luaL_Buffer buffer;
} plan_writer;

static void write_structure(tn_plan_walker *walker, const void *bytes, size_t count) {
  luaL_addlstring(&((plan_writer *)walker)->buffer, bytes, count);
}

static void write_words(tn_plan_walker *walker, void *first, int count) {
  write_structure(walker, first, (size_t)count * TN_PLAN_WORD);
}

static void skip_structure(tn_plan_walker *walker, const void *bytes, size_t count) {}
static void skip_words(tn_plan_walker *walker, void *first, int count) {}

static void push_walk(lua_State *L, tn_plan *plan, tn_plan_walker walker) {
  plan_writer writer = {.walker = walker};
  luaL_buffinit(L, &writer.buffer);
  tn_plan_walk(plan, &writer.walker);
  luaL_pushresult(&writer.buffer);
}

/* split_plan(plan) returns its structure and its words, as strings, and the list of its constants. */
static int split_plan(lua_State *L) {
  tn_plan *plan = &tn_check_plan(L, 1)->plan;
  lua_getiuservalue(L, 1, 1);
  push_walk(L, plan, (tn_plan_walker){write_structure, skip_words});
  push_walk(L, plan, (tn_plan_walker){skip_structure, write_words});
  lua_getfield(L, -3, "constants");
  return 3;
}

/* Gives the copy that stands for a script's generator. The last two stack slots hold those that the replay before this
   one had, and this one's, by the address of the original. */
static tn_generator *stream_for(lua_State *L, const tn_generator *original) {
  if (lua_rawgetp(L, -1, original) == LUA_TNIL) {
    lua_pop(L, 1);
    if (lua_rawgetp(L, -2, original) == LUA_TNIL) {
      lua_pop(L, 1);
      *(tn_generator *)lua_newuserdatauv(L, sizeof *original, 0) = *original;
    }
  }
  tn_generator *stream = lua_touserdata(L, -1);
  lua_rawsetp(L, -2, original);
  return stream;
}

/* Another thread may run the replay, so it gets copies of the generators. Returns whether it uses the default one. */
static bool take_over_generators(lua_State *L, const tn_plan *plan, tn_generator *own, const tn_generator *usual) {
  bool uses_default = false;
  for (tn_step *step = plan->first; step; step = step->following) {
    bool has_stream = false;
    for (tn_value *argument = step->args; argument < step->args + TN_MAX_ARGUMENTS; argument++) {
      if (argument->kind != TN_VALUE_GENERATOR) continue;
      argument->generator = argument->generator == usual ? own : stream_for(L, argument->generator);
      has_stream = argument->generator != own;
    }
    uses_default |= !has_stream && step->primitive && step->primitive->traits & TN_USES_GENERATOR;
  }
  return uses_default;
}

/* give_streams(replay, previous?). Call this once before the first run. The new replay continues the random streams of
   the one that it replaces. */
static int give_streams(lua_State *L) {
  tn_replay *replay = tn_check_replay(L, 1);
  tn_generator *own = &replay->context.generator, *usual = &tn_vm_of(L)->context.generator;
  lua_settop(L, 2);
  if (luaL_testudata(L, 2, TN_REPLAY_METATABLE)) lua_getiuservalue(L, 2, STREAMS);
  else lua_newtable(L);
  lua_newtable(L);
  bool uses_default = false;
  for (int i = 0; i < replay->variant_count; i++) {
    uses_default |= take_over_generators(L, replay->variants[i].plan, own, usual);
  }
  if (uses_default) *own = (tn_generator){usual->seed + ++usual->draws * 0x9E3779B97F4A7C15u, 0};
  lua_setiuservalue(L, 1, STREAMS);
  return 0;
}

/* Frozen inputs are read for real, so that primitives pack them now. Another thread may be writing to the others. */
static tn_status bind_stand_in(tn_context *context, tn_buffer *buffer, tn_tensor *stand_in, int number) {
  const tn_tensor *input = buffer->bound;
  if (input->storage->frozen) return TN_OK;
  tn_assign(stand_in, input);
  stand_in->flags = 0;
  stand_in->storage = NULL;
  tn_span span = tn_span_of(input);
  int64_t size = tn_dtype_size(input->dtype), misalignment = (int64_t)((uintptr_t)input->data % (uintptr_t)size);
  TN_TRY(tn_storage_allocate(context->heap, span.high - span.low + size, &stand_in->storage, &context->error));
  stand_in->offset = misalignment - span.low;
  stand_in->data = stand_in->storage->data + stand_in->offset;
  buffer->bound = stand_in;
  tn_tensor whole = {stand_in->data + span.low, .dtype = input->dtype, .ndim = 1, .strides = {1}};
  whole.shape[0] = (span.high - span.low) / size;
  tn_value value = tn_integer(number);
  return tn_fill(context, &whole, &value);
}

/* A warm-up run runs in the VM's context, so that the host can stop it, but with the replay's memory. */
static void copy_resources(tn_context *to, const tn_context *from) {
  to->heap = from->heap;
  to->workspace = from->workspace;
  to->arena = from->arena;
  to->kernel_buffers = from->kernel_buffers;
  to->threads = from->threads;
  to->is_real_time = from->is_real_time;
}

/* Runs a variant once on inputs that all hold `number`, so that the heap comes to hold every buffer that a run needs.
   Returns TN_INVALID if a step refuses those values. */
static tn_status run_with_stand_ins(tn_context *shared, tn_replay *replay, const tn_variant *variant, int number) {
  tn_buffer *buffers = &variant->plan->buffers[1];
  int count = variant->plan->input_count;
  tn_status status = TN_OK;
  for (int i = 0; i < count; i++) {
    variant->inputs[i].given.storage = NULL;
    buffers[i].bound = &variant->inputs[i].own;
    if (status == TN_OK) status = bind_stand_in(shared, &buffers[i], &variant->inputs[i].given, number);
  }
  tn_context usual;
  copy_resources(&usual, shared);
  copy_resources(shared, &replay->context);
  if (status == TN_OK) status = tn_plan_run(shared, variant->plan, TN_WARM_UP);
  copy_resources(&replay->context, shared);
  copy_resources(shared, &usual);
  for (int i = 0; i < count; i++) tn_release(&variant->inputs[i].given);
  return status;
}

static void check_inputs_fit(lua_State *L, const tn_variant *variant) {
  for (int i = 0; i < variant->plan->input_count; i++) {
    const tn_tensor *own = &variant->inputs[i].own, *declared = &variant->plan->buffers[1 + i].declared;
    tn_span span = tn_span_of(declared), room = tn_span_of(own);
    bool fits = own->dtype == declared->dtype && span.low >= room.low && span.high <= room.high;
    if (!fits) tn_raise(L, "input %d is not the tensor that the call was compiled for", i + 1);
  }
}

static void warm_up(lua_State *L, tn_vm *vm, tn_replay *replay) {
  tn_heap *heap = replay->context.heap;
  if (vm->memory_limit > 0) tn_heap_set_limit(heap, tn_max(vm->memory_limit - tn_memory_used(L, vm), 1));
  for (int64_t length = replay->longest; length >= 1; length--) {
    const tn_variant *variant = tn_replay_select(replay, length);
    check_inputs_fit(L, variant);
    /* Zero is a good index and one a good divisor. The second run of each finds what the first has packed or grown. */
    tn_status status = TN_INVALID;
    for (int number = 0; number <= 1 && status == TN_INVALID; number++) {
      status = run_with_stand_ins(&vm->context, replay, variant, number);
      if (status == TN_OK || status == TN_INVALID) status = run_with_stand_ins(&vm->context, replay, variant, number);
    }
    if (status != TN_INVALID) tn_check(L, vm, status);
  }
  tn_memory memory = tn_heap_memory(heap);
  tn_charge(L, vm, memory.live + memory.cached);
  replay->charged = memory.live + memory.cached;
}

static lua_Integer integer_at(lua_State *L, int list, lua_Integer position) {
  lua_rawgeti(L, list, position);
  lua_Integer value = lua_tointeger(L, -1);
  lua_pop(L, 1);
  return value;
}

/* Reads the next variant from the table on top of the stack. */
static void add_variant(lua_State *L, tn_vm *vm, tn_replay *replay) {
  int fields = lua_gettop(L), tensors = fields + 2, slots = fields + 3, results = fields + 4;
  lua_getfield(L, fields, "plan");
  lua_getfield(L, fields, "inputs");
  lua_getfield(L, fields, "input_of_slot");
  lua_getfield(L, fields, "is_result");
  tn_plan_box *box = tn_check_plan(L, fields + 1);
  int count = box->plan.input_count;
  luaL_argcheck(L, box->plan.output_count == 0 && luaL_len(L, tensors) == count, 1, "a plan does not fit");
  tn_variant *variant = &replay->variants[replay->variant_count];
  *variant = (tn_variant){.plan = &box->plan};
  variant->inputs = tn_charged_allocate(L, box, (size_t)count, sizeof *variant->inputs);
  variant->input_of_slot = tn_charged_allocate(L, box, (size_t)replay->slot_count, sizeof *variant->input_of_slot);
  replay->variant_count++;
  for (int slot = 0; slot < replay->slot_count; slot++) {
    variant->input_of_slot[slot] = (int)tn_clamp(integer_at(L, slots, slot + 1) - 1, TN_NO_TENSOR_SLOT, count - 1);
  }
  for (int i = 0; i < count; i++) {
    variant->inputs[i].is_result = lua_rawgeti(L, results, i + 1) != LUA_TNIL;
    lua_rawgeti(L, tensors, i + 1);
    tn_give_storage(L, vm, lua_gettop(L));
    const tn_tensor *tensor = tn_check_tensor(L, vm, -1);
    if (!tn_has_elements(tensor)) tn_raise_escaped(L);
    if (box->plan.buffers[1 + i].first_writer) tn_check_writable(L, tensor);
    tn_assign(&variant->inputs[i].own, tensor);
    tn_storage_retain(tensor->storage);
    lua_pop(L, 2);
  }
  lua_settop(L, fields - 1);
}

/* new_replay{variants, variant_of, words_of, slot_count, takes_blocks}. The second and third are lists by length. Each
   variant has a `plan` with no outputs that nothing else runs, its `inputs` and constants, the set `is_result` of their
   positions, and `input_of_slot`, with 0 for a tensor that it does not use and -1 for another value. */
static int new_replay(lua_State *L) {
  enum { VARIANT_LIST = 2, VARIANT_OF, WORDS_OF, SLOT_COUNT, TAKES_BLOCKS, REPLAY };
  static const char *const names[] = {"variants", "variant_of", "words_of", "slot_count", "takes_blocks"};
  tn_vm *vm = tn_vm_of(L);
  lua_settop(L, DESCRIPTION);
  for (size_t i = 0; i < sizeof names / sizeof *names; i++) lua_getfield(L, DESCRIPTION, names[i]);
  int64_t longest = luaL_len(L, VARIANT_OF);
  int variant_count = (int)luaL_len(L, VARIANT_LIST);
  tn_replay *replay = lua_newuserdatauv(L, sizeof *replay + (size_t)longest * sizeof *replay->lengths, USER_VALUES);
  *replay = (tn_replay){.context = {.threads = 1, .is_real_time = true, .default_dtype = vm->context.default_dtype},
                        .takes_blocks = lua_toboolean(L, TAKES_BLOCKS),
                        .slot_count = (int)lua_tointeger(L, SLOT_COUNT),
                        .longest = longest};
  luaL_setmetatable(L, TN_REPLAY_METATABLE);
  lua_pushvalue(L, DESCRIPTION);
  lua_setiuservalue(L, REPLAY, DESCRIPTION);
  replay->variants = lua_newuserdatauv(L, (size_t)variant_count * sizeof *replay->variants, 0);
  lua_setiuservalue(L, REPLAY, VARIANTS);
  replay->context.heap = tn_heap_open();
  if (!replay->context.heap) tn_raise_out_of_memory(L);
  tn_heap_make_private(replay->context.heap);

  for (int i = 1; i <= variant_count; i++) {
    lua_rawgeti(L, VARIANT_LIST, i);
    add_variant(L, vm, replay);
  }
  for (int64_t length = 1; length <= longest; length++) {
    lua_Integer variant = integer_at(L, VARIANT_OF, length);
    luaL_argcheck(L, variant >= 1 && variant <= variant_count, 1, "no such variant");
    luaL_argcheck(L, lua_rawgeti(L, WORDS_OF, length) == LUA_TSTRING, 1, "a length has no words");
    replay->lengths[length - 1] = (tn_replay_length){&replay->variants[variant - 1], lua_tostring(L, -1)};
    lua_pop(L, 1);
  }
  warm_up(L, vm, replay);
  return 1;
}

/* The context goes first: its heap holds the packed layouts of the inputs, which any thread may then release. The plans
   are older than the replay, so they are finalized after it. */
static int finalize(lua_State *L) {
  tn_replay *replay = tn_check_replay(L, 1);
  if (replay->withdraw) replay->withdraw(replay->user);
  tn_context_close(&replay->context);
  while (replay->variant_count > 0) {
    const tn_variant *variant = &replay->variants[--replay->variant_count];
    for (int i = 0; i < variant->plan->input_count; i++) tn_release(&variant->inputs[i].own);
  }
  tn_charge(L, tn_vm_of(L), -replay->charged);
  replay->charged = 0;
  return 0;
}

void tn_open_replays(lua_State *L, tn_vm *vm) {
  static const luaL_Reg functions[] = {
      {"split_plan", split_plan}, {"new_replay", new_replay}, {"give_streams", give_streams}, {0}};
  tn_new_metatable(L, vm, TN_REPLAY_METATABLE, (luaL_Reg[]){{"__gc", finalize}, {0}});
  lua_setfield(L, LUA_REGISTRYINDEX, TN_REPLAY_METATABLE);
  tn_set_functions(L, vm, functions);
}
