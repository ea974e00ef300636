/* A VM that Python's threads can share. A call holds the VM's lock and not the GIL, and nothing waits for that lock
   while it holds the GIL. The fields below belong to the GIL. */
#include "python/extension.h"

#include <pthread.h>

enum { SIGNAL_CHECK_MICROSECONDS = 50000 };

typedef struct {
  PyObject ob_base;
  tenon_vm *vm;       /* NULL once closed */
  const char *demise; /* and then why */
  PyThread_type_lock lock;
  pthread_t user;
  int depth; /* of the user's calls, which nest when the Python code behind `print` calls back */
  unsigned forks_seen;
  PyObject *error_type, *error, *error_traceback; /* what a callback raised */
} py_state;

static unsigned forks;

void py_reset_states_after_fork(void) { forks++; }

static bool is_user(const py_state *self) { return self->depth > 0 && pthread_equal(self->user, pthread_self()); }

/* Only the thread that forked lives on. If another was in the VM, it has left it half changed. */
static void recover_from_fork(py_state *self) {
  if (self->forks_seen == forks) return;
  self->forks_seen = forks;
  if (is_user(self)) return;
  if (self->depth > 0) {
    self->vm = NULL;
    self->demise = "the VM was running a call on another thread when this process was forked; open a new one";
    self->depth = 0;
  }
  PyThread_acquire_lock(self->lock, NOWAIT_LOCK);
  PyThread_release_lock(self->lock);
}

static bool wait_for_lock(py_state *self) {
  if (PyThread_acquire_lock(self->lock, NOWAIT_LOCK)) return true;
  for (;;) {
    if (!Py_IsInitialized()) {
      PyErr_SetString(PyExc_RuntimeError, "the VM is in use by a thread that Python has abandoned at exit");
      return false;
    }
    PyThreadState *python = PyEval_SaveThread();
    PyLockStatus status = PyThread_acquire_lock_timed(self->lock, SIGNAL_CHECK_MICROSECONDS, true);
    PyEval_RestoreThread(python);
    if (status == PY_LOCK_ACQUIRED) return true;
    if (PyErr_CheckSignals() < 0) return false;
  }
}

static bool lock(py_state *self) {
  recover_from_fork(self);
  if (!is_user(self) && !wait_for_lock(self)) return false;
  self->user = pthread_self();
  self->depth++;
  py_hold_loans();
  return true;
}

static void unlock(py_state *self) {
  if (--self->depth == 0) PyThread_release_lock(self->lock);
  py_release_loans();
}

/* ---- Calls ---- */

typedef struct {
  py_state *state;
  tenon_vm *outer_watched;
  PyThreadState *python;
  tenon_value result;
} visit;

/* Takes the VM and lets go of the GIL. */
static bool enter(PyObject *state, visit *call) {
  py_state *self = (py_state *)state;
  if (!lock(self)) return false;
  if (!self->vm) {
    unlock(self);
    PyErr_SetString(PyExc_ValueError, self->demise);
    return false;
  }
  *call = (visit){.state = self, .outer_watched = py_watch_interrupts(self->vm)};
  call->python = PyEval_SaveThread();
  return true;
}

/* A cancellation is reported by its cause, if that was an exception or Ctrl-C. */
static PyObject *outcome_of(const visit *call, tenon_status status) {
  py_state *self = call->state;
  if (self->error_type) {
    PyErr_Restore(self->error_type, self->error, self->error_traceback);
    self->error_type = self->error = self->error_traceback = NULL;
    return NULL;
  }
  if (status == TENON_OK) return py_from_value((PyObject *)self, &call->result);
  return PyErr_CheckSignals() < 0 ? NULL : py_raise(status);
}

static PyObject *leave(visit *call, tenon_status status) {
  PyEval_RestoreThread(call->python);
  py_unwatch_interrupts(call->outer_watched);
  PyObject *outcome = outcome_of(call, status), *type, *error, *traceback;
  PyErr_Fetch(&type, &error, &traceback); /* a call that failed may have written too */
  if (!py_report_writes()) Py_CLEAR(outcome);
  if (type) PyErr_Restore(type, error, traceback);
  tenon_value_free(&call->result);
  unlock(call->state);
  return outcome;
}

PyObject *py_call_object(PyObject *state, const tenon_object *callable, PyObject *args, PyObject *keywords) {
  py_arguments arguments;
  PyObject *outcome = NULL;
  visit call;
  if (py_read_arguments(args, keywords, &arguments) && enter(state, &call)) {
    const tenon_value *list = &arguments.list;
    outcome = leave(&call, tenon_call_object(call.state->vm, callable, list->as.items, list->count, &call.result));
  }
  py_free_arguments(&arguments);
  return outcome;
}

static tenon_status unload(tenon_vm *vm, const char *name, const char *source, tenon_value *result) {
  return tenon_unload(vm, name);
}

/* execute(step, history), where a step is (verb, name, source). One that bears on the ops joins the history, under the
   VM's lock, so that the history has the order in which the steps ran. */
static PyObject *execute(PyObject *state, PyObject *args) {
  py_state *self = (py_state *)state;
  PyObject *step, *history;
  const char *verb, *name, *source;
  if (!PyArg_ParseTuple(args, "O!O!", &PyTuple_Type, &step, &PyList_Type, &history) ||
      !PyArg_ParseTuple(step, "syy", &verb, &name, &source) || !lock(self)) {
    return NULL;
  }
  PyObject *outcome = NULL;
  visit call;
  if (enter(state, &call)) {
    bool is_run = strcmp(verb, "run") == 0;
    uint64_t before, after;
    tenon_status status = tenon_registry_changes(self->vm, &before);
    if (status == TENON_OK) {
      status = (is_run                      ? tenon_run
                : strcmp(verb, "load") == 0 ? tenon_load
                                            : unload)(self->vm, name, source, &call.result);
    }
    if (status == TENON_OK) status = tenon_registry_changes(self->vm, &after);
    bool joins = status == TENON_OK && (!is_run || after != before);
    outcome = leave(&call, status);
    if (outcome && joins && PyList_Append(history, step) < 0) Py_CLEAR(outcome);
  }
  unlock(self);
  return outcome;
}

static PyObject *find(PyObject *self, PyObject *args) {
  const char *name;
  visit call;
  if (!PyArg_ParseTuple(args, "s", &name) || !enter(self, &call)) return NULL;
  tenon_object *object;
  tenon_status status = tenon_find(call.state->vm, name, &object);
  if (status == TENON_OK) call.result = tenon_object_value(object);
  return leave(&call, status);
}

static PyObject *list_ops(PyObject *self, PyObject *args) {
  const char *op_namespace;
  visit call;
  if (!PyArg_ParseTuple(args, "z", &op_namespace) || !enter(self, &call)) return NULL;
  return leave(&call, tenon_list_ops(call.state->vm, op_namespace, &call.result));
}

static PyObject *collect(PyObject *self, PyObject *unused) {
  visit call;
  return enter(self, &call) ? leave(&call, tenon_collect(call.state->vm)) : NULL;
}

static PyObject *memory_used(PyObject *self, PyObject *unused) {
  visit call;
  if (!enter(self, &call)) return NULL;
  size_t bytes;
  tenon_status status = tenon_memory_used(call.state->vm, &bytes);
  call.result = tenon_integer((int64_t)bytes);
  return leave(&call, status);
}

static PyObject *cancel(PyObject *state, PyObject *unused) {
  py_state *self = (py_state *)state;
  recover_from_fork(self);
  tenon_cancel(self->vm);
  return Py_NewRef(Py_None);
}

/* ---- Output ---- */

/* An exception cannot cross Lua's frames, so it cancels the call, and is raised when that is over. */
static void call_hook(py_state *self, PyObject *hook, const char *text, size_t length) {
  PyGILState_STATE gil = PyGILState_Ensure();
  if (!self->error_type) {
    PyObject *outcome = PyObject_CallFunction(hook, "y#", text, (Py_ssize_t)length);
    if (!outcome && self->vm) {
      PyErr_Fetch(&self->error_type, &self->error, &self->error_traceback);
      tenon_cancel(self->vm);
    } else if (!outcome) {
      PyErr_WriteUnraisable(hook);
    }
    Py_XDECREF(outcome);
  }
  PyGILState_Release(gil);
}

static void print_line(void *self, const char *text, size_t length) { call_hook(self, hooks.print, text, length); }
static void give_warning(void *self, const char *text, size_t length) { call_hook(self, hooks.warn, text, length); }

/* ---- Opening and closing ---- */

/* State(sandbox, memory_limit, time_limit, threads) */
static PyObject *construct(PyTypeObject *type, PyObject *args, PyObject *keywords) {
  int is_sandbox;
  Py_ssize_t memory_limit, threads;
  double time_limit;
  if (!PyArg_ParseTuple(args, "pndn", &is_sandbox, &memory_limit, &time_limit, &threads)) return NULL;
  py_state *self = (py_state *)PyType_GenericAlloc(type, 0);
  if (!self) return NULL;
  self->forks_seen = forks;
  self->lock = PyThread_allocate_lock();
  tenon_options options = {
      .size = sizeof options,
      .flags = is_sandbox ? TENON_SANDBOX : 0,
      .threads = (size_t)threads,
      .memory_limit = (size_t)memory_limit,
      .time_limit = time_limit,
      .print = print_line,
      .warn = give_warning,
      .data = self,
  };
  tenon_status status = self->lock ? tenon_open(&options, &self->vm) : TENON_NO_MEMORY;
  if (status == TENON_OK) return (PyObject *)self;
  PyObject *failure = self->lock ? py_raise(status) : PyErr_NoMemory();
  Py_DECREF(self);
  return failure;
}

static void close_vm(py_state *self) {
  tenon_vm *vm = self->vm;
  self->vm = NULL;
  self->demise = "the VM is closed";
  PyThreadState *python = PyEval_SaveThread();
  tenon_close(vm);
  PyEval_RestoreThread(python);
}

static PyObject *close_state(PyObject *state, PyObject *unused) {
  py_state *self = (py_state *)state;
  if (is_user(self)) return PyErr_Format(PyExc_RuntimeError, "a VM cannot be closed from inside one of its calls");
  if (!lock(self)) return NULL;
  if (self->vm) close_vm(self);
  unlock(self);
  return Py_NewRef(Py_None);
}

/* No call can be running, since each holds a reference. Lua's finalizers may print, so an exception is set aside. */
static void deallocate(PyObject *state) {
  py_state *self = (py_state *)state;
  if (self->vm) {
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    py_hold_loans();
    close_vm(self);
    py_release_loans();
    PyErr_Restore(type, value, traceback);
  }
  if (self->lock) PyThread_free_lock(self->lock);
  py_free_instance(state);
}

static PyMethodDef methods[] = {
    {"execute", execute, METH_VARARGS, NULL},        {"find", find, METH_VARARGS, NULL},
    {"list_ops", list_ops, METH_VARARGS, NULL},      {"collect", collect, METH_NOARGS, NULL},
    {"memory_used", memory_used, METH_NOARGS, NULL}, {"cancel", cancel, METH_NOARGS, NULL},
    {"close", close_state, METH_NOARGS, NULL},       {0},
};

PyType_Spec py_state_spec = {
    .name = "tenon._native.State",
    .basicsize = sizeof(py_state),
    .flags = Py_TPFLAGS_DEFAULT,
    .slots = (PyType_Slot[]){{Py_tp_new, construct}, {Py_tp_dealloc, deallocate}, {Py_tp_methods, methods}, {0}},
};
