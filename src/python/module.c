/* The module tenon._native. */
#include "python/extension.h"

#include <pthread.h>

py_hooks hooks;
PyTypeObject *py_tensor_type, *py_state_type, *py_object_type, *py_generator_type;

PyObject *py_decode(const char *text, size_t length) {
  return PyUnicode_DecodeUTF8(text, (Py_ssize_t)length, "surrogateescape");
}

PyObject *py_raise(tenon_status status) {
  PyObject *error = PyObject_CallFunction(hooks.make_error, "iyy", (int)status, tenon_error(), tenon_traceback());
  if (error) PyErr_SetObject((PyObject *)Py_TYPE(error), error);
  Py_XDECREF(error);
  return NULL;
}

void py_free_instance(PyObject *self) {
  PyTypeObject *type = Py_TYPE(self);
  ((freefunc)PyType_GetSlot(type, Py_tp_free))(self);
  Py_DECREF(type);
}

static PyObject *configure(PyObject *module, PyObject *args) {
  py_hooks given;
  unsigned long main_thread;
  if (!PyArg_ParseTuple(args, "O!OOOOOk", &PyType_Type, &given.tensor_class, &given.adapt, &given.make_error,
                        &given.print, &given.warn, &given.count_writes, &main_thread)) {
    return NULL;
  }
  if (!py_open_interrupts(main_thread)) return NULL;
  Py_INCREF(args); /* for good, since calls in progress may be using earlier hooks */
  hooks = given;
  return Py_NewRef(Py_None);
}

static void reset_after_fork(void) {
  py_reset_loans_after_fork();
  py_reset_interrupts_after_fork();
  py_reset_states_after_fork();
}

static bool add_type(PyObject *module, PyType_Spec *spec, PyTypeObject **type) {
  *type = (PyTypeObject *)PyType_FromSpec(spec);
  return *type && PyModule_AddType(module, *type) == 0;
}

static bool add_dtypes(PyObject *module) {
  PyObject *sizes = PyDict_New();
  bool ok = sizes != NULL;
  for (tenon_dtype dtype = 0; ok && tenon_dtype_name(dtype); dtype++) {
    PyObject *size = PyLong_FromSize_t(tenon_dtype_size(dtype));
    ok = size && PyDict_SetItemString(sizes, tenon_dtype_name(dtype), size) == 0;
    Py_XDECREF(size);
  }
  ok = ok && PyModule_AddObjectRef(module, "DTYPE_SIZES", sizes) == 0;
  Py_XDECREF(sizes);
  return ok;
}

static bool fill_module(PyObject *module) {
  return add_type(module, &py_tensor_spec, &py_tensor_type) && add_type(module, &py_state_spec, &py_state_type) &&
         add_type(module, &py_object_spec, &py_object_type) &&
         add_type(module, &py_generator_spec, &py_generator_type) && add_dtypes(module) &&
         PyModule_AddStringConstant(module, "VERSION", tenon_version()) == 0 &&
         PyModule_AddIntConstant(module, "NO_MEMORY", TENON_NO_MEMORY) == 0 &&
         PyModule_AddIntConstant(module, "TIMED_OUT", TENON_TIMED_OUT) == 0 &&
         PyModule_AddIntConstant(module, "CANCELLED", TENON_CANCELLED) == 0;
}

static PyMethodDef functions[] = {
    {"configure", configure, METH_VARARGS, NULL},
    {"from_buffer", py_from_buffer, METH_VARARGS, NULL},
    {"from_capsule", py_from_capsule, METH_VARARGS, NULL},
    {"from_cuda_array", py_from_cuda_array, METH_VARARGS, NULL},
    {"follow_stream", py_follow_stream, METH_VARARGS, NULL},
    {"lead_stream", py_lead_stream, METH_VARARGS, NULL},
    {"report_next_call", py_report_next_call, METH_NOARGS, NULL},
    {"abandon_loans", py_abandon_loans, METH_NOARGS, NULL},
    {0},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "tenon._native", .m_size = -1,
                                 .m_methods = functions};

PyMODINIT_FUNC PyInit__native(void) { /* NOLINT(bugprone-reserved-identifier): Python chooses the name */
  if (pthread_atfork(NULL, NULL, reset_after_fork) != 0) return PyErr_NoMemory();
  PyObject *module = PyModule_Create(&definition);
  if (module && !fill_module(module)) Py_CLEAR(module);
  return module;
}
