/* Giving memory back may run any Python code. So a loan that ends inside a VM waits until the call is over: that code
   then finds the VM free, and Lua's collector never waits for the GIL. Anywhere else it takes the GIL, unless Python is
   exiting, when asking for the GIL could end or hang the thread. */
#include "python/extension.h"

#include <sched.h>
#include <stdatomic.h>

static _Thread_local struct {
  int holds;
  py_loan *waiting;
  bool is_finalizing;
} thread;

static atomic_bool is_exiting;
static atomic_int asking_for_gil;

static void give_back(py_loan *loan) {
  PyObject *type, *value, *traceback;
  PyErr_Fetch(&type, &value, &traceback);
  loan->give_back(loan);
  PyErr_Restore(type, value, traceback);
  free(loan);
}

void py_end_loan(void *block) {
  py_loan *loan = block;
  if (thread.holds > 0) {
    loan->next = thread.waiting;
    thread.waiting = loan;
    return;
  }
  asking_for_gil++;
  if (is_exiting && !(thread.is_finalizing && Py_IsInitialized())) {
    asking_for_gil--;
    return;
  }
  PyGILState_STATE gil = PyGILState_Ensure();
  asking_for_gil--;
  give_back(loan);
  PyGILState_Release(gil);
}

void py_hold_loans(void) { thread.holds++; }

void py_release_loans(void) {
  if (--thread.holds > 0) return;
  while (thread.waiting) {
    py_loan *loan = thread.waiting;
    thread.waiting = loan->next;
    give_back(loan);
  }
}

PyObject *py_abandon_loans(PyObject *module, PyObject *unused) {
  is_exiting = true;
  thread.is_finalizing = true;
  PyThreadState *python = PyEval_SaveThread();
  while (asking_for_gil > 0) sched_yield();
  PyEval_RestoreThread(python);
  return Py_NewRef(Py_None);
}

void py_reset_loans_after_fork(void) { asking_for_gil = 0; }
