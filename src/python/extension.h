/* The native half of the Python package. It is a host like any other, and knows Tenon by tenon.h alone. Unless it says
   otherwise, a function here needs the GIL, and fails by giving NULL or false with an exception set. */
#ifndef TN_PYTHON_EXTENSION_H
#define TN_PYTHON_EXTENSION_H

#define Py_LIMITED_API 0x030B0000
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <stdlib.h>
#include <string.h>

#include "include/tenon.h"

/* Some later headers define it without taking a reference, which the oldest Python that we run on needs. */
#undef Py_RETURN_NONE

/* ---- module.c ---- */

/* What the Python half provides. */
typedef struct {
  PyObject *tensor_class; /* the subclass of py_tensor_type that users see */
  PyObject *adapt;        /* turns any other argument into one that values.c knows */
  PyObject *make_error, *print, *warn;
  PyObject *count_writes; /* takes the keys of watched buffers, packed in bytes */
} py_hooks;

extern py_hooks hooks;
extern PyTypeObject *py_tensor_type, *py_state_type, *py_object_type, *py_generator_type;

/* Raises this thread's last failure, and gives NULL. */
PyObject *py_raise(tenon_status status);

/* The end of every tp_dealloc. */
void py_free_instance(PyObject *self);

/* Lua's strings are bytes. Those that are not UTF-8 become lone surrogates, and so survive a round trip. */
PyObject *py_decode(const char *text, size_t length);

/* ---- tensor.c ---- */

extern PyType_Spec py_tensor_spec;

/* Takes the tensor, even if it fails. */
PyObject *py_new_tensor(tenon_tensor *tensor);

const tenon_tensor *py_tensor_of(PyObject *self);

/* ---- exchange.c ---- */

PyObject *py_from_buffer(PyObject *module, PyObject *args);
PyObject *py_from_capsule(PyObject *module, PyObject *args);
PyObject *py_from_cuda_array(PyObject *module, PyObject *args);
PyObject *py_follow_stream(PyObject *module, PyObject *args);
PyObject *py_lead_stream(PyObject *module, PyObject *args);
PyObject *py_to_capsule(PyObject *self, PyObject *args);
PyObject *py_unprotected(PyObject *self, PyObject *unused);

/* ---- loans.c ---- */

/* Memory that a Python object has lent to Tenon. This heads a block from malloc. */
typedef struct py_loan {
  void (*give_back)(struct py_loan *loan); /* runs with the GIL */
  struct py_loan *next;
} py_loan;

/* Gives the memory back and frees the block. Safe on any thread and at any time, with or without the GIL. */
void py_end_loan(void *block);

/* Between these two, the loans that end on this thread wait. They nest. */
void py_hold_loans(void);
void py_release_loans(void);

/* To be called at exit. From then on, only this thread gives loans back, and only while Python lasts. */
PyObject *py_abandon_loans(PyObject *module, PyObject *unused);

void py_reset_loans_after_fork(void);

/* ---- writes.c ---- */

PyObject *py_watch(PyObject *self, PyObject *key);
PyObject *py_report_next_call(PyObject *module, PyObject *unused);

/* Tells the hook of each watched buffer that this thread has written since it last did. */
bool py_report_writes(void);

/* ---- interrupts.c ---- */

bool py_open_interrupts(unsigned long main_thread);
void py_reset_interrupts_after_fork(void);

/* Between these two, Ctrl-C cancels the VM's call if this is the main thread. Give the first's result to the second. */
tenon_vm *py_watch_interrupts(tenon_vm *vm);
void py_unwatch_interrupts(tenon_vm *outer);

/* ---- state.c ---- */

extern PyType_Spec py_state_spec;

void py_reset_states_after_fork(void);

PyObject *py_call_object(PyObject *state, const tenon_object *callable, PyObject *args, PyObject *keywords);

/* ---- objects.c ---- */

typedef struct {
  PyObject ob_base;
  PyObject *state;
  tenon_object *object;
} py_object;

typedef struct {
  PyObject ob_base;
  tenon_random random;
} py_generator;

extern PyType_Spec py_object_spec, py_generator_spec;

PyObject *py_new_object(PyObject *state, const tenon_object *object);
PyObject *py_new_generator(tenon_random random);

/* ---- values.c ---- */

/* Arguments that stay good while other threads run, whatever those do to the objects that they came from. */
typedef struct {
  tenon_value list;
  PyObject *kept; /* a list of the objects that the values point into, or NULL */
  size_t values_left;
} py_arguments;

/* Keywords, which may be NULL, become a last record. Free *arguments whether or not this fails. */
bool py_read_arguments(PyObject *args, PyObject *keywords, py_arguments *arguments);
void py_free_arguments(py_arguments *arguments);

PyObject *py_from_value(PyObject *state, const tenon_value *value);

#endif
