/* Python notes a signal and acts on it only between bytecodes. So while the main thread is in a VM, a handler of ours
   stands in front of Python's and cancels the call. A program that handles SIGINT in its own way is left to do so. */
#include "python/extension.h"

#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>

static pthread_t main_thread;
static PyObject *get_handler, *signal_number, *default_handler;

static _Atomic(tenon_vm *) watched;
static atomic_int handlers_running;
static struct sigaction displaced;

static void interrupt(int number) {
  int saved_errno = errno;
  PyErr_SetInterrupt();
  handlers_running++;
  tenon_cancel(watched);
  handlers_running--;
  errno = saved_errno;
}

/* The public `signal.getsignal` is a wrapper that takes longer than a small op. */
bool py_open_interrupts(unsigned long thread) {
  main_thread = (pthread_t)thread;
  PyObject *module = PyImport_ImportModule("_signal");
  bool ok = module && (get_handler = PyObject_GetAttrString(module, "getsignal")) &&
            (default_handler = PyObject_GetAttrString(module, "default_int_handler")) &&
            (signal_number = PyLong_FromLong(SIGINT));
  Py_XDECREF(module);
  return ok;
}

static bool raises_keyboard_interrupt(void) {
  PyObject *handler = PyObject_CallFunctionObjArgs(get_handler, signal_number, NULL);
  if (!handler) PyErr_Clear();
  Py_XDECREF(handler);
  return handler == default_handler;
}

static bool is_main_thread(void) { return pthread_equal(pthread_self(), main_thread); }

tenon_vm *py_watch_interrupts(tenon_vm *vm) {
  if (!is_main_thread()) return NULL;
  if (watched) return atomic_exchange(&watched, vm);
  if (!raises_keyboard_interrupt()) return NULL;
  watched = vm;
  sigaction(SIGINT, &(struct sigaction){.sa_handler = interrupt, .sa_flags = SA_ONSTACK}, &displaced);
  return NULL;
}

/* The handler may be running on another thread, and must be done with the VM before that can be closed. */
void py_unwatch_interrupts(tenon_vm *outer) {
  if (!is_main_thread() || !watched) return;
  if (!outer) sigaction(SIGINT, &displaced, NULL);
  watched = outer;
  while (handlers_running > 0) sched_yield();
}

/* The thread that forked is the child's main one. */
void py_reset_interrupts_after_fork(void) {
  handlers_running = 0;
  if (is_main_thread()) return;
  main_thread = pthread_self();
  py_unwatch_interrupts(NULL);
}
