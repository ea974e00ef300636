#include "api/replay.h"

#include "bind/limits.h"
#include "bind/values/tensor.h"
#include "exec/copy.h"

#define METATABLE "tenon.Replay"

enum { PLAN = 1, STREAMS, USER_VALUES = STREAMS };

struct tn_replay {
  tn_context context;
  tn_plan *plan;
  int64_t charged; /* the memory of its context, which counts against the VM's limit */
  void (*withdraw)(void *user);
  void *user;
  int count;
  tn_tensor inputs[]; /* each holds a reference to its storage */
};

tn_replay *tn_check_replay(lua_State *L, int index) { return luaL_checkudata(L, index, METATABLE); }

void tn_replay_set_user(tn_replay *replay, void (*withdraw)(void *user), void *user) {
  replay->withdraw = withdraw;
  replay->user = user;
}

bool tn_replay_is_revoked(const tn_replay *replay) {
  for (int i = 0; i < replay->count; i++) {
    if (tn_is_revoked(&replay->inputs[i])) return true;
  }
  return false;
}

tn_status tn_replay_run(tn_replay *replay, const tn_error **error) {
  *error = &replay->context.error;
  if (tn_replay_is_revoked(replay)) return tn_fail(&replay->context.error, "a tensor was revoked by the host");
  return tn_plan_run(&replay->context, replay->plan, TN_RUN);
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

/* Another thread may run it, so it draws from streams of its own. */
static void take_over_generators(lua_State *L, tn_replay *replay, tn_generator *usual) {
  tn_generator *own = &replay->context.generator;
  bool uses_generator = false;
  for (tn_step *step = replay->plan->first; step; step = step->following) {
    bool has_stream = false;
    for (tn_value *argument = step->args; argument < step->args + TN_MAX_ARGUMENTS; argument++) {
      if (argument->kind != TN_VALUE_GENERATOR) continue;
      argument->generator = argument->generator == usual ? own : stream_for(L, argument->generator);
      has_stream = argument->generator != own;
    }
    uses_generator |= !has_stream && step->primitive && step->primitive->traits & TN_USES_GENERATOR;
  }
  if (uses_generator) *own = (tn_generator){usual->seed + ++usual->draws * 0x9E3779B97F4A7C15u, 0};
}

/* Frozen inputs are read for real, so that kernels pack them now. Another thread may be writing to the others. */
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

/* Runs it once on inputs that all hold `number`, so that its heap comes to hold every buffer that a run needs. Gives
   TN_INVALID if a kernel refuses those values. */
static tn_status run_with_stand_ins(tn_context *shared, tn_replay *replay, tn_tensor *stand_ins, int number) {
  tn_buffer *buffers = &replay->plan->buffers[1];
  tn_status status = TN_OK;
  for (int i = 0; i < replay->count; i++) {
    stand_ins[i].storage = NULL;
    if (status == TN_OK) status = bind_stand_in(shared, &buffers[i], &stand_ins[i], number);
  }
  tn_context usual;
  copy_resources(&usual, shared);
  copy_resources(shared, &replay->context);
  if (status == TN_OK) status = tn_plan_run(shared, replay->plan, TN_WARM_UP);
  copy_resources(&replay->context, shared);
  copy_resources(shared, &usual);
  for (int i = 0; i < replay->count; i++) {
    tn_release(&stand_ins[i]);
    buffers[i].bound = &replay->inputs[i];
  }
  return status;
}

static void warm_up(lua_State *L, tn_vm *vm, tn_replay *replay) {
  tn_tensor *stand_ins = lua_newuserdatauv(L, (size_t)replay->count * sizeof *stand_ins, 0);
  tn_heap *heap = replay->context.heap;
  if (vm->memory_limit > 0) tn_heap_set_limit(heap, tn_max(vm->memory_limit - tn_memory_used(L, vm), 1));
  /* Zero is a good index and one a good divisor. The second run of each finds what the first has packed or grown. */
  tn_status status = TN_INVALID;
  for (int number = 0; number <= 1 && status == TN_INVALID; number++) {
    status = run_with_stand_ins(&vm->context, replay, stand_ins, number);
    if (status == TN_OK || status == TN_INVALID) status = run_with_stand_ins(&vm->context, replay, stand_ins, number);
  }
  if (status != TN_INVALID) tn_check(L, vm, status);
  tn_memory memory = tn_heap_memory(heap);
  tn_charge(L, vm, memory.live + memory.cached);
  replay->charged = memory.live + memory.cached;
  lua_pop(L, 1);
}

/* new_replay(plan, ...), for a plan that has no outputs and that nothing else runs. Its inputs follow. */
static int new_replay(lua_State *L) {
  tn_vm *vm = tn_vm_of(L);
  tn_plan_box *box = tn_check_plan(L, 1);
  int count = box->plan.input_count, given = lua_gettop(L) - 1;
  luaL_argcheck(L, box->plan.output_count == 0 && given == count - box->constant_count, 1, "it does not fit");
  luaL_checkstack(L, box->constant_count + LUA_MINSTACK, NULL);
  lua_getiuservalue(L, 1, 1);
  lua_getfield(L, -1, "constants");
  for (int i = 1; i <= box->constant_count; i++) lua_rawgeti(L, given + 3, i);
  lua_remove(L, given + 2);
  lua_remove(L, given + 2);

  tn_replay *replay = lua_newuserdatauv(L, sizeof *replay + (size_t)count * sizeof *replay->inputs, USER_VALUES);
  *replay = (tn_replay){.context = {.threads = 1, .is_real_time = true, .default_dtype = vm->context.default_dtype},
                        .plan = &box->plan};
  luaL_setmetatable(L, METATABLE);
  lua_pushvalue(L, 1);
  lua_setiuservalue(L, -2, PLAN);
  replay->context.heap = tn_heap_open();
  if (!replay->context.heap) tn_raise_out_of_memory(L);
  tn_heap_make_private(replay->context.heap);

  for (int i = 0; i < count; i++) tn_give_storage(L, vm, 2 + i);
  tn_bind_inputs(L, vm, 1, 2);
  for (; replay->count < count; replay->count++) {
    tn_buffer *buffer = &box->plan.buffers[1 + replay->count];
    tn_assign(&replay->inputs[replay->count], buffer->bound);
    tn_storage_retain(buffer->bound->storage);
    buffer->bound = &replay->inputs[replay->count];
  }
  warm_up(L, vm, replay);
  return 1;
}

/* give_streams(replay, previous?): once, before it runs. It goes on where the previous one's streams have come to. */
static int give_streams(lua_State *L) {
  tn_replay *replay = tn_check_replay(L, 1);
  lua_settop(L, 2);
  if (luaL_testudata(L, 2, METATABLE)) lua_getiuservalue(L, 2, STREAMS);
  else lua_newtable(L);
  lua_newtable(L);
  take_over_generators(L, replay, &tn_vm_of(L)->context.generator);
  lua_setiuservalue(L, 1, STREAMS);
  return 0;
}

/* The context goes first: its heap holds the packed layouts of the inputs, which any thread may then release. */
static int finalize(lua_State *L) {
  tn_replay *replay = tn_check_replay(L, 1);
  if (replay->withdraw) replay->withdraw(replay->user);
  tn_context_close(&replay->context);
  while (replay->count > 0) tn_release(&replay->inputs[--replay->count]);
  tn_charge(L, tn_vm_of(L), -replay->charged);
  replay->charged = 0;
  return 0;
}

void tn_open_replays(lua_State *L, tn_vm *vm) {
  tn_new_metatable(L, vm, METATABLE, (luaL_Reg[]){{"__gc", finalize}, {0}});
  lua_setfield(L, LUA_REGISTRYINDEX, METATABLE);
  tn_set_functions(L, vm, (luaL_Reg[]){{"new_replay", new_replay}, {"give_streams", give_streams}, {0}});
}
