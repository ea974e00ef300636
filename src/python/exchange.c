/* Tensors from buffers, and from and to DLPack capsules. */
#include "python/extension.h"

#include <dlpack/dlpack.h>

/* DLManagedTensorVersioned, which the system's header may be too old to have. */
typedef struct versioned {
  uint32_t major, minor;
  void *context;
  void (*deleter)(struct versioned *self);
  uint64_t flags;
  DLTensor tensor;
} versioned;

enum { MAJOR = 1, READ_ONLY = 1, COPIED = 2 };

static const char LEGACY[] = "dltensor", USED_LEGACY[] = "used_dltensor";
static const char VERSIONED[] = "dltensor_versioned", USED_VERSIONED[] = "used_dltensor_versioned";

static PyObject *refuse(tenon_status status) {
  return status == TENON_ERROR ? PyErr_Format(PyExc_BufferError, "%s", tenon_error()) : py_raise(status);
}

/* ---- The buffer protocol ---- */

typedef struct {
  py_loan loan;
  Py_buffer view;
} buffer_loan;

static void release_buffer(py_loan *loan) { PyBuffer_Release(&((buffer_loan *)loan)->view); }

static bool find_dtype(const Py_buffer *view, tenon_dtype *dtype) {
  static const struct {
    const char *letters;
    tenon_dtype first, last;
  } kinds[] = {
      {"?", TENON_BOOL, TENON_BOOL},          {"bhilqn", TENON_INT8, TENON_INT64},
      {"cBHILQN", TENON_UINT8, TENON_UINT64}, {"e", TENON_FLOAT16, TENON_FLOAT16},
      {"fd", TENON_FLOAT32, TENON_FLOAT64},   {"ZFD", TENON_COMPLEX64, TENON_COMPLEX128},
  };
  const char *format = view->format ? view->format : "B";
  const char *code = format + strspn(format, PY_LITTLE_ENDIAN ? "@=^<" : "@=^>!");
  bool is_one_number = strlen(code) == (*code == 'Z' ? 2 : 1);
  for (size_t k = 0; is_one_number && k < sizeof kinds / sizeof *kinds; k++) {
    if (!strchr(kinds[k].letters, *code)) continue;
    for (*dtype = kinds[k].first; *dtype <= kinds[k].last; ++*dtype) {
      if (tenon_dtype_size(*dtype) == (size_t)view->itemsize) return true;
    }
  }
  PyErr_Format(PyExc_BufferError, "no dtype matches the buffer's format '%.60s'", format);
  return false;
}

static bool find_named_dtype(const Py_buffer *view, const char *name, tenon_dtype *dtype) {
  if (tenon_dtype_find(name, dtype) == TENON_OK && tenon_dtype_size(*dtype) == (size_t)view->itemsize) return true;
  PyErr_Format(PyExc_BufferError, "items of %zd bytes cannot be read as '%.60s'", view->itemsize, name);
  return false;
}

static bool wrap_buffer(buffer_loan *lent, const char *dtype_name, tenon_tensor **tensor) {
  const Py_buffer *view = &lent->view;
  int64_t shape[PyBUF_MAX_NDIM], strides[PyBUF_MAX_NDIM];
  tenon_buffer buffer = {
      .size = sizeof buffer,
      .data = view->buf,
      .ndim = view->ndim,
      .shape = shape,
      .strides = view->strides ? strides : NULL,
      .flags = view->readonly ? TENON_READ_ONLY : 0,
      .release = py_end_loan,
      .owner = lent,
  };
  if (!(dtype_name ? find_named_dtype(view, dtype_name, &buffer.dtype) : find_dtype(view, &buffer.dtype))) return false;
  for (int d = 0; d < view->ndim && d < PyBUF_MAX_NDIM; d++) {
    shape[d] = view->shape[d];
    if (!view->strides) continue;
    strides[d] = view->strides[d] / view->itemsize;
    if (view->strides[d] % view->itemsize != 0 && shape[d] > 1 && view->len > 0) {
      PyErr_SetString(PyExc_BufferError, "the buffer's strides are not whole elements");
      return false;
    }
  }
  tenon_status status = tenon_wrap(&buffer, tensor);
  if (status != TENON_OK) refuse(status);
  return status == TENON_OK;
}

/* from_buffer(source, dtype=None) */
PyObject *py_from_buffer(PyObject *module, PyObject *args) {
  PyObject *source;
  const char *dtype_name = NULL;
  if (!PyArg_ParseTuple(args, "O|z", &source, &dtype_name)) return NULL;
  buffer_loan *lent = malloc(sizeof *lent);
  if (!lent) return PyErr_NoMemory();
  lent->loan.give_back = release_buffer;
  if (PyObject_GetBuffer(source, &lent->view, PyBUF_RECORDS_RO) == 0) {
    tenon_tensor *tensor;
    if (wrap_buffer(lent, dtype_name, &tensor)) return py_new_tensor(tensor);
    PyBuffer_Release(&lent->view);
  }
  free(lent);
  return NULL;
}

/* ---- DLPack ---- */

static void delete_managed(void *managed, bool is_versioned) {
  versioned *current = managed;
  DLManagedTensor *legacy = managed;
  if (is_versioned && current->deleter) current->deleter(current);
  if (!is_versioned && legacy->deleter) legacy->deleter(legacy);
}

/* Tenon is given a stand-in, so that the producer's deleter runs only when it is safe to. */
typedef struct {
  py_loan loan;
  versioned stand_in;
  void *managed;
  bool is_versioned;
} capsule_loan;

static void release_managed(py_loan *loan) {
  const capsule_loan *lent = (capsule_loan *)loan;
  delete_managed(lent->managed, lent->is_versioned);
}

static void delete_stand_in(versioned *self) { py_end_loan(self->context); }

static void describe_loan(capsule_loan *lent, bool is_legacy_writable) {
  versioned *stand_in = &lent->stand_in;
  const versioned *current = lent->managed;
  if (!lent->is_versioned) {
    *stand_in = (versioned){MAJOR, .flags = is_legacy_writable ? 0 : READ_ONLY};
    stand_in->tensor = ((DLManagedTensor *)lent->managed)->dl_tensor;
  } else if (current->major == MAJOR) {
    *stand_in = *current;
  } else {
    *stand_in = (versioned){.major = current->major, .minor = current->minor};
  }
  stand_in->context = lent;
  stand_in->deleter = delete_stand_in;
  /* A write to a copy would not reach the original. Tenon itself copies to widen what is narrower than a byte. */
  if (stand_in->flags & COPIED || stand_in->tensor.dtype.bits < 8) stand_in->flags |= READ_ONLY;
}

/* from_capsule(capsule, is_legacy_writable, may_copy, stream=ANY). If it fails, the capsule is not consumed. */
PyObject *py_from_capsule(PyObject *module, PyObject *args) {
  PyObject *capsule;
  int is_legacy_writable, may_copy;
  long long stream = TENON_ANY_STREAM;
  if (!PyArg_ParseTuple(args, "Opp|L", &capsule, &is_legacy_writable, &may_copy, &stream)) return NULL;
  if (PyCapsule_IsValid(capsule, USED_LEGACY) || PyCapsule_IsValid(capsule, USED_VERSIONED)) {
    return PyErr_Format(PyExc_ValueError, "a DLPack tensor may be consumed at most once");
  }
  bool is_versioned = PyCapsule_IsValid(capsule, VERSIONED);
  if (!is_versioned && !PyCapsule_IsValid(capsule, LEGACY)) {
    return PyErr_Format(PyExc_TypeError, "%R is not a DLPack capsule", capsule);
  }
  capsule_loan *lent = malloc(sizeof *lent);
  if (!lent) return PyErr_NoMemory();
  const char *name = PyCapsule_GetName(capsule);
  *lent = (capsule_loan){{.give_back = release_managed}, .managed = PyCapsule_GetPointer(capsule, name)};
  lent->is_versioned = is_versioned;
  describe_loan(lent, is_legacy_writable);

  tenon_tensor *tensor = NULL;
  PyCapsule_SetName(capsule, is_versioned ? USED_VERSIONED : USED_LEGACY); /* first, as the deleter may run at once */
  tenon_status status = !may_copy && lent->stand_in.tensor.dtype.bits == 4
                            ? tenon_fail("4-bit data must be copied to be widened, but copy=False")
                            : tenon_from_dlpack_on((struct DLManagedTensorVersioned *)&lent->stand_in, stream, &tensor);
  if (status == TENON_OK) return py_new_tensor(tensor);
  PyCapsule_SetName(capsule, name);
  free(lent);
  return refuse(status);
}

/* ---- The CUDA array interface ---- */

typedef struct {
  py_loan loan;
  versioned stand_in;
  PyObject *owner;
} array_loan;

static void release_owner(py_loan *loan) { Py_DECREF(((array_loan *)loan)->owner); }

/* from_cuda_array(owner, address, is_read_only, type_code, bits, shape, strides), where the last two are the bytes of
   int64 arrays. */
PyObject *py_from_cuda_array(PyObject *module, PyObject *args) {
  PyObject *owner;
  unsigned long long address;
  int is_read_only;
  DLDataType type = {.lanes = 1};
  const char *shape, *strides;
  Py_ssize_t bytes, stride_bytes;
  if (!PyArg_ParseTuple(args, "OKpbby#y#", &owner, &address, &is_read_only, &type.code, &type.bits, &shape, &bytes,
                        &strides, &stride_bytes)) {
    return NULL;
  }
  int64_t dims[2][PyBUF_MAX_NDIM];
  if (bytes != stride_bytes || bytes > (Py_ssize_t)sizeof *dims) {
    return PyErr_Format(PyExc_BufferError, "the array has too many dims, or not one stride for each");
  }
  memcpy(dims[0], shape, (size_t)bytes);
  memcpy(dims[1], strides, (size_t)bytes);
  array_loan *lent = malloc(sizeof *lent);
  if (!lent) return PyErr_NoMemory();
  void *data = (void *)(uintptr_t)address; /* NOLINT(performance-no-int-to-ptr) */
  DLTensor view = {data, {kDLCUDA, address ? -1 : 0}, (int)(bytes / 8), type, dims[0], dims[1], 0};
  *lent = (array_loan){{.give_back = release_owner}, .owner = Py_NewRef(owner)};
  lent->stand_in = (versioned){MAJOR, 0, lent, delete_stand_in, is_read_only ? READ_ONLY : 0, view};
  tenon_tensor *tensor;
  tenon_status status = tenon_from_dlpack((struct DLManagedTensorVersioned *)&lent->stand_in, &tensor);
  if (status == TENON_OK) return py_new_tensor(tensor);
  Py_DECREF(owner);
  free(lent);
  return refuse(status);
}

/* ---- Streams ---- */

static PyObject *order(tenon_status (*wait)(const char *, int64_t), PyObject *args) {
  const char *device;
  long long stream;
  if (!PyArg_ParseTuple(args, "sL", &device, &stream)) return NULL;
  PyThreadState *python = PyEval_SaveThread();
  tenon_status status = wait(device, stream);
  PyEval_RestoreThread(python);
  return status == TENON_OK ? Py_NewRef(Py_None) : refuse(status);
}

PyObject *py_follow_stream(PyObject *module, PyObject *args) { return order(tenon_follow_stream, args); }
PyObject *py_lead_stream(PyObject *module, PyObject *args) { return order(tenon_lead_stream, args); }

/* ---- Exports ---- */

static void delete_if_unconsumed(PyObject *capsule) {
  if (PyCapsule_IsValid(capsule, VERSIONED)) delete_managed(PyCapsule_GetPointer(capsule, VERSIONED), true);
  else if (PyCapsule_IsValid(capsule, LEGACY)) delete_managed(PyCapsule_GetPointer(capsule, LEGACY), false);
}

/* tensor._to_capsule(is_versioned, is_copy, stream=ANY) */
PyObject *py_to_capsule(PyObject *self, PyObject *args) {
  int is_versioned, is_copy;
  long long stream = TENON_ANY_STREAM;
  if (!PyArg_ParseTuple(args, "pp|L", &is_versioned, &is_copy, &stream)) return NULL;
  void *managed;
  const tenon_tensor *tensor = py_tensor_of(self);
  tenon_status status = is_versioned ? tenon_to_dlpack_on(tensor, stream, (struct DLManagedTensorVersioned **)&managed)
                                     : tenon_to_dlpack_legacy_on(tensor, stream, (DLManagedTensor **)&managed);
  if (status != TENON_OK) return refuse(status);
  if (is_versioned && is_copy) ((versioned *)managed)->flags |= COPIED;
  PyObject *capsule = PyCapsule_New(managed, is_versioned ? VERSIONED : LEGACY, delete_if_unconsumed);
  if (!capsule) delete_managed(managed, is_versioned);
  return capsule;
}

/* tensor._unprotected() gives the same memory without its read-only mark, for a consumer that never writes. */
PyObject *py_unprotected(PyObject *self, PyObject *unused) {
  if (!tenon_tensor_is_read_only(py_tensor_of(self))) return Py_NewRef(self);
  struct DLManagedTensorVersioned *managed;
  tenon_status status = tenon_to_dlpack_on(py_tensor_of(self), TENON_NO_STREAM, &managed);
  if (status != TENON_OK) return refuse(status);
  ((versioned *)managed)->flags &= ~(uint64_t)READ_ONLY;
  tenon_tensor *tensor;
  status = tenon_from_dlpack_on(managed, TENON_NO_STREAM, &tensor);
  if (status == TENON_OK) return py_new_tensor(tensor);
  delete_managed(managed, true);
  return refuse(status);
}
