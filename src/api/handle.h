/* The host's handle to a state, and the one way in: every call of the embedding API that touches Lua goes through it.
 */
#ifndef TN_API_HANDLE_H
#define TN_API_HANDLE_H

#include "bind/allocator.h"
#include "bind/vm.h"
#include "include/tenon.h"

/* Lua gives a warning in pieces. */
typedef struct {
  bool is_off;
  size_t length;
  char text[1024];
} tn_warning;

/* It is counted, because objects may outlive the state and the state may outlive the host's use of it. */
struct tenon_vm {
  atomic_int references;
  lua_State *L; /* the main thread. This and `state` are NULL once it has closed. */
  tn_vm *state;
  int attachments;
  tenon_options options;

  /* For a state that tenon_open made. */
  lua_State *own_state;
  tn_allocator allocator;
  tn_warning warning;

  atomic_uintptr_t user; /* the thread that is in a call, or 0 */
  int depth;             /* of its calls */
  atomic_bool is_cancellable;
  atomic_int cancellers;
  _Atomic(tenon_object *) dropped; /* objects that have been freed, and whose values the state still holds */
};

struct tenon_object {
  atomic_int references;
  tenon_vm *vm;
  int reference; /* in the registry */
  tenon_object *next;
};

/* Gives NULL if out of memory. */
tenon_vm *tn_new_handle(void);
void tn_release_handle(tenon_vm *vm);

/* Ties a handle to the state in which Tenon is open, which takes a reference of its own. */
void tn_adopt_handle(lua_State *L, tenon_vm *vm);

/* The state's handle, which is made if it has none. May raise. */
tenon_vm *tn_handle_of(lua_State *L);

/* For the state to call as it closes. */
void tn_orphan_handle(tenon_vm *vm);

/* Starts with an empty stack in an uninterruptible section, and may raise. */
typedef void (*tn_request)(lua_State *L, tenon_vm *vm, void *data);

/* Runs a request under the VM's limits, and turns its error into a status and this thread's message. */
tenon_status tn_enter(tenon_vm *vm, tn_request request, void *data);

/* lua_call with all results, for a request: the script runs outside the request's uninterruptible section. */
void tn_call_script(lua_State *L, const tenon_vm *vm, int argument_count);

/* Pushes a function of one of the engine's Lua modules. */
void tn_push_engine_function(lua_State *L, const tenon_vm *vm, const char *module, const char *name);

/* Pushes the name that a file is loaded under, which is the same by every path to it. */
void tn_push_file_name(lua_State *L, const char *path);

/* These may raise. */
tenon_object *tn_new_object(lua_State *L, tenon_vm *vm, int index);
void tn_push_object(lua_State *L, const tenon_vm *vm, const tenon_object *object);

#endif
