/* The base of tenon.Tensor: a handle, and what can be read from it. */
#include "python/extension.h"

typedef struct {
  PyObject ob_base;
  tenon_tensor *tensor;
} py_tensor;

const tenon_tensor *py_tensor_of(PyObject *self) { return ((py_tensor *)self)->tensor; }

PyObject *py_new_tensor(tenon_tensor *tensor) {
  PyObject *self = PyType_GenericAlloc((PyTypeObject *)hooks.tensor_class, 0);
  if (self) ((py_tensor *)self)->tensor = tensor;
  else tenon_tensor_free(tensor);
  return self;
}

static void deallocate(PyObject *self) {
  tenon_tensor_free(((py_tensor *)self)->tensor);
  py_free_instance(self);
}

static PyObject *per_dim(PyObject *self, const int64_t *(*read)(const tenon_tensor *)) {
  int ndim = tenon_tensor_ndim(py_tensor_of(self));
  int64_t numbers[ndim + 1]; /* a copy, because allocating may let another thread rebind the tensor */
  memcpy(numbers, read(py_tensor_of(self)), (size_t)ndim * sizeof *numbers);
  PyObject *tuple = PyTuple_New(ndim);
  for (int d = 0; tuple && d < ndim; d++) {
    PyObject *number = PyLong_FromLongLong(numbers[d]);
    if (!number || PyTuple_SetItem(tuple, d, number) < 0) Py_CLEAR(tuple);
  }
  return tuple;
}

static PyObject *get_shape(PyObject *self, void *unused) { return per_dim(self, tenon_tensor_shape); }
static PyObject *get_strides(PyObject *self, void *unused) { return per_dim(self, tenon_tensor_strides); }

static PyObject *get_ndim(PyObject *self, void *unused) {
  return PyLong_FromLong(tenon_tensor_ndim(py_tensor_of(self)));
}

static PyObject *get_size(PyObject *self, void *unused) {
  return PyLong_FromLongLong(tenon_tensor_numel(py_tensor_of(self)));
}

static PyObject *get_dtype(PyObject *self, void *unused) {
  return PyUnicode_FromString(tenon_dtype_name(tenon_tensor_dtype(py_tensor_of(self))));
}

static PyObject *get_device(PyObject *self, void *unused) {
  return PyUnicode_FromString(tenon_tensor_device(py_tensor_of(self)));
}

static PyObject *get_address(PyObject *self, void *unused) {
  return PyLong_FromSize_t(tenon_tensor_address(py_tensor_of(self)));
}

static PyObject *get_is_read_only(PyObject *self, void *unused) {
  return PyBool_FromLong(tenon_tensor_is_read_only(py_tensor_of(self)));
}

static PyObject *get_is_contiguous(PyObject *self, void *unused) {
  return PyBool_FromLong(tenon_tensor_is_contiguous(py_tensor_of(self)));
}

static PyObject *share(PyObject *self, PyObject *read_only) {
  tenon_tensor *shared;
  tenon_status status = tenon_tensor_share(py_tensor_of(self), read_only == Py_True ? TENON_READ_ONLY : 0, &shared);
  return status == TENON_OK ? py_new_tensor(shared) : py_raise(status);
}

static PyObject *copy(PyObject *self, PyObject *unused) {
  tenon_tensor *original, *copied;
  tenon_status status = tenon_tensor_share(py_tensor_of(self), 0, &original);
  if (status != TENON_OK) return py_raise(status);
  PyThreadState *python = PyEval_SaveThread();
  status = tenon_tensor_copy(original, &copied);
  PyEval_RestoreThread(python);
  PyObject *result = status == TENON_OK ? py_new_tensor(copied) : py_raise(status);
  tenon_tensor_free(original);
  return result;
}

static PyObject *swap(PyObject *self, PyObject *other) {
  if (!PyObject_TypeCheck(other, py_tensor_type)) return PyErr_Format(PyExc_TypeError, "%R is not a tensor", other);
  tenon_tensor *own = ((py_tensor *)self)->tensor;
  ((py_tensor *)self)->tensor = ((py_tensor *)other)->tensor;
  ((py_tensor *)other)->tensor = own;
  return Py_NewRef(Py_None);
}

static PyGetSetDef properties[] = {
    {"shape", get_shape, .doc = "The size of each dim."},
    {"strides", get_strides, .doc = "The step along each dim, in elements."},
    {"ndim", get_ndim, .doc = "The number of dims."},
    {"size", get_size, .doc = "The number of elements."},
    {"dtype", get_dtype, .doc = "The dtype's name."},
    {"device", get_device, .doc = "'cpu', a device such as 'cuda:0', or 'meta' for a tensor without elements."},
    {"address", get_address, .doc = "Where the element at index 0 of every dim lies."},
    {"is_read_only", get_is_read_only, .doc = "Whether ops refuse to write to it."},
    {"is_contiguous", get_is_contiguous, .doc = "Whether it is row-major, without gaps."},
    {0},
};

static PyMethodDef methods[] = {
    {"_copy_to_cpu", copy, METH_NOARGS, NULL},
    {"_share", share, METH_O, NULL},
    {"_unprotected", py_unprotected, METH_NOARGS, NULL},
    {"_watch", py_watch, METH_O, NULL},
    {"_swap", swap, METH_O, NULL},
    {"_to_capsule", py_to_capsule, METH_VARARGS, NULL},
    {0},
};

PyType_Spec py_tensor_spec = {
    .name = "tenon._native.TensorBase",
    .basicsize = sizeof(py_tensor),
    .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_DISALLOW_INSTANTIATION,
    .slots = (PyType_Slot[]){{Py_tp_dealloc, deallocate}, {Py_tp_getset, properties}, {Py_tp_methods, methods}, {0}},
};
