/* The binding's state in one lua_State, and what all its files share. */
#ifndef TN_BIND_VM_H
#define TN_BIND_VM_H

#include <lauxlib.h>
#include <lua.h>

#include "exec/value.h"

typedef enum {
#define HOOK(constant, name) TN_HOOK_##constant,
#include "bind/hooks.def"
#undef HOOK
} tn_hook;

typedef struct tn_vm {
  tn_context context;
  lua_State *traced_thread; /* the coroutine whose ops go to an interpreter, or NULL */

  /* For the cache keys of compiled functions. */
  int64_t registry_version; /* changes when any op's impl does */
  int innermost_scopes;     /* reference to each coroutine's scope of tn.metadata */
  int identities;           /* reference to a weak table of the objects that keys have named */
  int64_t last_identity;
  uint64_t key_serial; /* counts the keys that have been begun */
  uint64_t *key_words, *key_end;
  struct tn_seen_table *seen_tables;
  size_t seen_table_capacity;

  struct tn_observer *observer;
  bool is_observing; /* a recording is watching what Lua code reads and writes */
  bool is_profiling;

  /* References into the registry. */
  int hooks;   /* the table `core.hooks` */
  int require; /* the engine's private `require` */
  int dtype_by_name;
  int owning_metatable; /* for tensors that hold a reference to storage */
  int plain_metatable;  /* for those that need no finalizer */
  int complex_metatable;
  int none;
  const void *none_address;

  /* For pacing the collector: live buffer bytes after its last step, and after its last full cycle. */
  int64_t live_after_step, live_after_cycle;
  int64_t borrowed; /* the bytes of the host's tensors that Lua values hold, which the heap does not count */

  /* The host's limits. While there is one on memory, Lua allocates through a meter and then this allocator. */
  int64_t memory_limit, metered;
  lua_Alloc allocate;
  void *allocator;
  lua_State *main_thread;
  int overdue;      /* instructions that the engine has run since it was to stop */
  bool was_refused; /* Lua's last request for more */
  bool stops_once;  /* a script may catch the error and go on */

  /* Where memory has run out during the host's call, from which api/failure.c takes the call's status. */
  bool has_refused_lua;
  bool ran_out;          /* Lua got none even after collecting, and the engine has raised no error of its own since */
  tn_error memory_error; /* the last that the engine raised for want of memory, or "" */

  struct tenon_vm *host; /* the handle of the embedding API, once there is one */
  bool host_takes_print;

  /* Higher layers set these as they open, so that lower ones need not import them. */
  const char *(*name_of_op)(lua_State *L, int index); /* gives NULL unless the value is an op */
  bool (*call_if_compiled)(lua_State *L, struct tn_vm *vm, int index, const int *targets, int target_count);

  /* For the sandbox. */
  bool is_sandboxed;
  int most_threads;  /* those that the host gave, once a script has asked for another number */
  int nested_closes; /* the calls of coroutine.close in progress */
} tn_vm;

/* Makes the state, zeroed. `finalizer` runs when the lua_State closes. */
tn_vm *tn_new_vm(lua_State *L, lua_CFunction finalizer);

/* For code that is not one of the binding's functions. NULL unless Tenon has been opened in the state. */
tn_vm *tn_find_vm(lua_State *L);

/* Pushes one of the engine's Lua modules. */
void tn_push_module(lua_State *L, const tn_vm *vm, const char *name);

/* Every function of the binding has the state as its first upvalue. */
static inline tn_vm *tn_vm_of(lua_State *L) { return lua_touserdata(L, lua_upvalueindex(1)); }

/* Sets `functions` in the table on top of the stack. */
void tn_set_functions(lua_State *L, tn_vm *vm, const luaL_Reg *functions);

/* These set a field of the table on top of the stack. */
static inline void tn_set_integer(lua_State *L, const char *key, int64_t value) {
  lua_pushinteger(L, value);
  lua_setfield(L, -2, key);
}

static inline void tn_set_string(lua_State *L, const char *key, const char *value) {
  lua_pushstring(L, value);
  lua_setfield(L, -2, key);
}

/* Pushes a metatable that scripts cannot reach. */
void tn_new_metatable(lua_State *L, tn_vm *vm, const char *name, const luaL_Reg *metamethods);

/* The binding's userdata start with a word that tells their type, which is quicker to test than a metatable. */
typedef uint64_t tn_magic;
#define TN_MAGIC(number) (0x9E7E409B5D1C3A00u + (number))

static inline void *tn_test_userdata(lua_State *L, int index, tn_magic magic, size_t size) {
  tn_magic *block = lua_touserdata(L, index);
  return block && lua_rawlen(L, index) == size && *block == magic ? block : NULL;
}

static inline void tn_push_reference(lua_State *L, int reference) { lua_rawgeti(L, LUA_REGISTRYINDEX, reference); }

/* Pushes the coroutine's innermost scope of tn.metadata, or nil, and gives its type. It needs two slots. */
static inline int tn_push_scope(lua_State *L, const tn_vm *vm) {
  tn_push_reference(L, vm->innermost_scopes);
  lua_pushthread(L);
  int type = lua_rawget(L, -2);
  lua_remove(L, -2);
  return type;
}

void tn_push_hook(lua_State *L, const tn_vm *vm, tn_hook hook);

/* Calls a hook with the top `argument_count` values. */
void tn_call_hook(lua_State *L, const tn_vm *vm, tn_hook hook, int argument_count, int result_count);

/* Raises an error that starts with the user's file and line, and the op that they called there. */
__attribute__((noreturn, cold, format(printf, 2, 3))) void tn_raise(lua_State *L, const char *format, ...);

/* The same, for the message on top of the stack. */
__attribute__((noreturn, cold)) void tn_raise_top(lua_State *L);

/* The same, for a failure of the core's. */
__attribute__((noreturn, cold)) void tn_raise_status(lua_State *L, tn_vm *vm, tn_status status);

/* The same, for an allocation that failed. Unlike tn_raise, it gives the host's call the status TENON_NO_MEMORY. */
__attribute__((noreturn, cold)) void tn_raise_out_of_memory(lua_State *L);

static inline void tn_check(lua_State *L, tn_vm *vm, tn_status status) {
  if (status != TN_OK) tn_raise_status(L, vm, status);
}

/* Raises if the host's call is cancelled or out of time. */
static inline void tn_check_stop(lua_State *L, tn_vm *vm) { tn_check(L, vm, tn_poll(&vm->context)); }

/* Counts memory from outside Lua and the heap against the limit, or raises. */
void tn_charge(lua_State *L, tn_vm *vm, int64_t bytes);

/* Whether a frame, with its source filled in, runs the engine's own Lua code. */
bool tn_is_engine_frame(const lua_Debug *frame);

/* lua_call for a body or a transformed function: yielding out of it is an error that says so. */
void tn_call_unyielding(lua_State *L, int argument_count);

/* lua_pcall with all results, and with that same error. */
int tn_pcall_unyielding(lua_State *L, int argument_count);

/* A Lua function that raises the sandbox's error. */
int tn_refuse_in_sandbox(lua_State *L);

#endif
