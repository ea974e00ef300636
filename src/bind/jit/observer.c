/* Reports what a script's Lua code does while a function is recorded: its calls, and the instructions that can touch
   tables and upvalues. lua/tenon/transforms/state makes guards of those events.

   The count hook runs before each of a script's instructions. It is off inside the engine, whose code is not observed,
   and the call and return hooks switch between the two. Whatever hook the thread had goes on being called. */
#include <string.h>

#include "bind/vm.h"

enum { OPCODE_COUNT = 128, MAX_OBSERVED_MODULES = 16 };

/* When an opcode is reported. */
enum { ALWAYS = 'a', ON_TABLES = 't' };

typedef struct {
  lua_Hook function;
  int mask, count;
} hook_setting;

/* An engine module that counts as a script. */
typedef struct {
  const char *source;
  bool only_reads; /* the engine does not look into the tables that it returns */
} observed_module;

typedef struct tn_observer {
  lua_State *thread;   /* the coroutine that is being recorded */
  int uninterruptible; /* the depth at which it began. Deeper sections load modules, which is the engine's work. */
  bool is_in_script;
  bool has_fired;
  int awaited_register; /* counted from 1: the last instruction's result, if the Lua side has asked for it */
  lua_Debug *frame;     /* of the instruction that is being reported */
  char opcodes[OPCODE_COUNT];

  hook_setting outer; /* the hook that the thread had */
  int countdown;      /* instructions until that is due */

  int module_count;
  observed_module modules[MAX_OBSERVED_MODULES];
} tn_observer;

/* Lua's API does not say which instruction a hook precedes. This is how a CallInfo begins, in lstate.h of every 5.4. */
_Static_assert(LUA_VERSION_NUM == 504, "the observer reads Lua 5.4's call frames");
typedef struct {
  void *function, *top, *previous, *next;
  const uint32_t *next_instruction;
} call_info;

/* The VM that this thread is observing, which is quicker to find here than in the registry. */
static _Thread_local tn_vm *innermost;

static void on_event(lua_State *L, lua_Debug *frame);
static int observe(lua_State *L);

static hook_setting current_hook(lua_State *L) {
  return (hook_setting){lua_gethook(L), lua_gethookmask(L), lua_gethookcount(L)};
}

static void set_mode(lua_State *L, tn_observer *observer, bool is_in_script) {
  observer->is_in_script = is_in_script;
  int mask = observer->outer.mask | LUA_MASKCALL | LUA_MASKRET | (is_in_script ? LUA_MASKCOUNT : 0);
  int count = is_in_script ? 1 : observer->outer.count;
  if (lua_gethookmask(L) != mask || lua_gethookcount(L) != count || lua_gethook(L) != on_event) {
    lua_sethook(L, on_event, mask, count);
  }
}

static const observed_module *find_module(const tn_observer *observer, const lua_Debug *frame) {
  for (int i = 0; i < observer->module_count; i++) {
    if (observer->modules[i].source == frame->source) return &observer->modules[i];
  }
  return NULL;
}

/* A function of LIBRARY kind is C code that is not Tenon's. It works for whoever called it, as pcall does. */
typedef enum { SCRIPT, ENGINE, LIBRARY } function_kind;

static const char *const kind_names[] = {[SCRIPT] = "script", [ENGINE] = "engine", [LIBRARY] = "library"};

/* Of the function on top of the stack, which it pops. */
static function_kind take_kind(lua_State *L, const tn_vm *vm) {
  if (!lua_iscfunction(L, -1)) {
    lua_Debug info;
    lua_getinfo(L, ">S", &info);
    return !tn_is_engine_frame(&info) || find_module(vm->observer, &info) ? SCRIPT : ENGINE;
  }
  bool has_upvalue = lua_getupvalue(L, -1, 1) != NULL;
  bool is_tenons = has_upvalue && lua_touserdata(L, -1) == vm;
  lua_pop(L, 1 + has_upvalue);
  return is_tenons ? ENGINE : LIBRARY;
}

static bool is_loading(const tn_vm *vm) { return vm->context.stop.uninterruptible > vm->observer->uninterruptible; }

static function_kind kind_of(lua_State *L, const tn_vm *vm, lua_Debug *frame) {
  if (is_loading(vm)) return ENGINE;
  lua_getinfo(L, "f", frame);
  return take_kind(L, vm);
}

/* Pushes the arguments of a call event or the results of a return event, and gives their count. */
static int push_transferred(lua_State *L, lua_Debug *frame) {
  int top = lua_gettop(L);
  lua_getinfo(L, "r", frame);
  luaL_checkstack(L, frame->ntransfer + LUA_MINSTACK, NULL);
  for (int i = 0; i < frame->ntransfer; i++) lua_getlocal(L, frame, frame->ftransfer + i);
  for (int i = -1; frame->event != LUA_HOOKRET && lua_getlocal(L, frame, i); i--)
    luaL_checkstack(L, LUA_MINSTACK, NULL);
  return lua_gettop(L) - top;
}

static void on_call(lua_State *L, tn_vm *vm, lua_Debug *frame) {
  tn_observer *observer = vm->observer;
  function_kind kind = kind_of(L, vm, frame);
  if (kind == SCRIPT) {
    lua_getinfo(L, "f", frame);
    int count = observer->is_in_script ? 0 : push_transferred(L, frame);
    tn_call_hook(L, vm, TN_HOOK_ON_ENTRY, 1 + count, 0);
  } else if (observer->is_in_script) {
    lua_getinfo(L, "f", frame);
    lua_pushstring(L, kind_names[kind]);
    lua_pushboolean(L, L != observer->thread);
    tn_call_hook(L, vm, TN_HOOK_ON_CALL, 3 + push_transferred(L, frame), 0);
  }
  set_mode(L, observer, kind == LIBRARY ? observer->is_in_script : kind == SCRIPT);
}

/* Only scripts start coroutines, and `observe` calls its function as a script would. */
static bool returns_to_script(lua_State *L, const tn_vm *vm) {
  if (is_loading(vm)) return false;
  lua_Debug frame;
  for (int level = 1; lua_getstack(L, level, &frame); level++) {
    lua_getinfo(L, "f", &frame);
    bool is_root = lua_tocfunction(L, -1) == observe;
    function_kind kind = take_kind(L, vm);
    if (is_root || kind != LIBRARY) return is_root || kind == SCRIPT;
  }
  return true;
}

static bool only_reads(lua_State *L, const tn_observer *observer, lua_Debug *frame) {
  lua_getinfo(L, "S", frame);
  const observed_module *module = find_module(observer, frame);
  return module && module->only_reads;
}

static void on_return(lua_State *L, tn_vm *vm, lua_Debug *frame) {
  tn_observer *observer = vm->observer;
  bool to_script = returns_to_script(L, vm);
  if (to_script || observer->is_in_script) {
    function_kind kind = kind_of(L, vm, frame);
    if (kind == SCRIPT && !to_script && !only_reads(L, observer, frame)) {
      tn_call_hook(L, vm, TN_HOOK_ON_RETURN, push_transferred(L, frame), 0);
    }
    /* A protected call that failed returns while the mode is still that of the code that raised. */
    if (kind == LIBRARY && to_script) {
      lua_getinfo(L, "f", frame);
      lua_pushboolean(L, !observer->is_in_script);
      tn_call_hook(L, vm, TN_HOOK_ON_LIBRARY_RETURN, 2, 0);
    }
  }
  set_mode(L, observer, to_script);
}

/* `number` counts from 0. An operand that is no register of the frame gives any value. */
static int push_register(lua_State *L, const lua_Debug *frame, uint32_t number) {
  if (!lua_getlocal(L, frame, (int)number + 1)) lua_pushnil(L);
  return lua_type(L, -1);
}

static void on_instruction(lua_State *L, tn_vm *vm, lua_Debug *frame) {
  tn_observer *observer = vm->observer;
  if (observer->awaited_register) {
    push_register(L, frame, (uint32_t)observer->awaited_register - 1);
    observer->awaited_register = 0;
    tn_call_hook(L, vm, TN_HOOK_ON_RESULT, 1, 0);
  }
  uint32_t word = ((const call_info *)frame->i_ci)->next_instruction[-1];
  char when = observer->opcodes[word % OPCODE_COUNT];
  if (when != ALWAYS && when != ON_TABLES) return;
  uint32_t a = word >> 7 & 0xFF;
  bool has_table = push_register(L, frame, a) == LUA_TTABLE;
  has_table |= push_register(L, frame, word >> 16 & 0xFF) == LUA_TTABLE;
  if (when == ON_TABLES && !has_table) return;
  push_register(L, frame, word >> 24);
  lua_getinfo(L, "f", frame);
  lua_pushinteger(L, word);
  observer->frame = frame;
  tn_call_hook(L, vm, TN_HOOK_ON_INSTRUCTION, 5, 1);
  if (lua_toboolean(L, -1)) observer->awaited_register = (int)a + 1;
}

/* The outer hook may set itself again, or take itself away. */
static void call_outer_hook(lua_State *L, tn_observer *observer, lua_Debug *frame) {
  int event = frame->event == LUA_HOOKTAILCALL ? LUA_HOOKCALL : frame->event;
  if (!(observer->outer.mask & 1 << event)) return;
  if (event == LUA_HOOKCOUNT) {
    observer->countdown -= lua_gethookcount(L);
    if (observer->countdown > 0) return;
    observer->countdown = observer->outer.count;
  }
  observer->outer.function(L, frame);
  if (lua_gethook(L) == on_event) return;
  observer->outer = current_hook(L);
  observer->countdown = observer->outer.count;
  set_mode(L, observer, observer->is_in_script);
}

/* Most events are calls and returns within the engine, which change nothing. */
static bool stays_in_engine(lua_State *L, const tn_observer *observer, lua_Debug *frame) {
  if (observer->is_in_script || frame->event == LUA_HOOKLINE || frame->event == LUA_HOOKCOUNT) return false;
  lua_Debug caller;
  if (frame->event == LUA_HOOKRET && !lua_getstack(L, 1, &caller)) return false;
  lua_Debug *entered = frame->event == LUA_HOOKRET ? &caller : frame;
  lua_getinfo(L, "S", entered);
  if (*entered->what == 'C') return entered == frame;
  return tn_is_engine_frame(entered) && !find_module(observer, entered);
}

static void on_event(lua_State *L, lua_Debug *frame) {
  tn_vm *vm = innermost && innermost->observer->thread == L ? innermost : tn_find_vm(L);
  tn_observer *observer = vm->observer;
  if (!vm->is_observing) { /* a coroutine inherited this hook */
    lua_sethook(L, observer->outer.function, observer->outer.mask, observer->outer.count);
    return;
  }
  observer->has_fired = true;
  call_outer_hook(L, observer, frame);
  if (stays_in_engine(L, observer, frame)) return;
  if (frame->event == LUA_HOOKCALL || frame->event == LUA_HOOKTAILCALL) on_call(L, vm, frame);
  else if (frame->event == LUA_HOOKRET) on_return(L, vm, frame);
  else if (frame->event == LUA_HOOKCOUNT && observer->is_in_script) on_instruction(L, vm, frame);
}

static int do_nothing(lua_State *L) { return 0; }

/* Lua runs no hook inside a finalizer or another hook. */
static bool hooks_fire(lua_State *L, tn_observer *observer) {
  observer->has_fired = false;
  set_mode(L, observer, false);
  lua_pushcfunction(L, do_nothing);
  if (lua_pcall(L, 0, 0, 0) != LUA_OK) lua_pop(L, 1);
  return observer->has_fired;
}

/* observe(opcodes, f, ...) is a pcall that reports events to the hooks named `on_*`. `opcodes` has a letter for each.
   Where hooks cannot run, it gives nil and does not call `f`. */
static int observe(lua_State *L) {
  tn_vm *vm = tn_vm_of(L);
  tn_observer *observer = vm->observer;
  strncpy(observer->opcodes, luaL_checkstring(L, 1), OPCODE_COUNT - 1);
  tn_vm *outer_vm = innermost;
  lua_State *outer_thread = observer->thread;
  int outer_depth = observer->uninterruptible;
  bool was_observing = vm->is_observing;
  if (lua_gethook(L) != on_event) observer->outer = current_hook(L);
  observer->thread = L;
  observer->uninterruptible = vm->context.stop.uninterruptible;
  observer->awaited_register = 0;
  vm->is_observing = true;
  innermost = vm;

  bool can_observe = hooks_fire(L, observer);
  int status = LUA_OK;
  if (can_observe) {
    set_mode(L, observer, true);
    status = tn_pcall_unyielding(L, lua_gettop(L) - 2);
  }
  bool lost_hook = lua_gethook(L) != on_event;
  observer->thread = outer_thread;
  observer->uninterruptible = outer_depth;
  observer->awaited_register = 0;
  vm->is_observing = was_observing;
  innermost = outer_vm;
  if (!lost_hook && was_observing) set_mode(L, observer, false);
  if (!lost_hook && !was_observing)
    lua_sethook(L, observer->outer.function, observer->outer.mask, observer->outer.count);

  if (!can_observe) return 0;
  if (lost_hook && status == LUA_OK) tn_raise(L, "the recording was interrupted; call the function again");
  luaL_checkstack(L, 1, NULL);
  lua_pushboolean(L, status == LUA_OK);
  lua_replace(L, 1);
  return lua_gettop(L);
}

static int is_observing(lua_State *L) {
  lua_pushboolean(L, tn_vm_of(L)->is_observing);
  return 1;
}

/* register(number), for `on_instruction`: another register of the same frame. */
static int get_register(lua_State *L) {
  push_register(L, tn_vm_of(L)->observer->frame, (uint32_t)luaL_checkinteger(L, 1));
  return 1;
}

/* function_kind(f) */
static int get_function_kind(lua_State *L) {
  luaL_checktype(L, 1, LUA_TFUNCTION);
  lua_settop(L, 1);
  lua_pushstring(L, kind_names[take_kind(L, tn_vm_of(L))]);
  return 1;
}

/* observe_module(only_reads) makes the engine module that calls it count as a script, for one that reaches a script's
   state by itself. */
static int observe_module(lua_State *L) {
  tn_observer *observer = tn_vm_of(L)->observer;
  lua_Debug frame;
  if (observer->module_count == MAX_OBSERVED_MODULES || !lua_getstack(L, 1, &frame)) {
    tn_raise(L, "at most %d modules can be observed", MAX_OBSERVED_MODULES);
  }
  lua_getinfo(L, "Sf", &frame);
  luaL_ref(L, LUA_REGISTRYINDEX); /* the function keeps its chunk's name alive */
  observer->modules[observer->module_count++] = (observed_module){frame.source, lua_toboolean(L, 1)};
  return 0;
}

void tn_open_observer(lua_State *L, tn_vm *vm) {
  static const luaL_Reg functions[] = {
      {"observe", observe},
      {"is_observing", is_observing},
      {"register", get_register},
      {"function_kind", get_function_kind},
      {"observe_module", observe_module},
      {0},
  };
  vm->observer = lua_newuserdatauv(L, sizeof *vm->observer, 0);
  memset(vm->observer, 0, sizeof *vm->observer);
  luaL_ref(L, LUA_REGISTRYINDEX);
  tn_set_functions(L, vm, functions);
}
