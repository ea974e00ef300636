/* Scripts write without the GIL, so the keys of the buffers that they write wait here until the call is over. */
#include "python/extension.h"

static _Thread_local struct {
  uintptr_t *keys;
  size_t count, capacity;
  bool has_lost_one, is_awaited;
} written;

static int compare_keys(const void *a, const void *b) {
  uintptr_t first = *(const uintptr_t *)a, second = *(const uintptr_t *)b;
  return (first > second) - (first < second);
}

static void drop_repeats(void) {
  if (!written.keys || written.count < 2) return;
  qsort(written.keys, written.count, sizeof *written.keys, compare_keys);
  size_t kept = 1;
  for (size_t i = 1; i < written.count; i++) {
    if (written.keys[i] != written.keys[kept - 1]) written.keys[kept++] = written.keys[i];
  }
  written.count = kept;
}

static void make_room(void) {
  drop_repeats();
  if (2 * written.count < written.capacity) return;
  size_t capacity = 2 * written.capacity + 16;
  uintptr_t *keys = realloc(written.keys, capacity * sizeof *keys);
  if (!keys) return;
  written.keys = keys;
  written.capacity = capacity;
}

static void note_write(uintptr_t key) {
  if (written.count > 0 && written.keys[written.count - 1] == key) return;
  if (written.count == written.capacity) make_room();
  if (written.count < written.capacity) written.keys[written.count++] = key;
  else written.has_lost_one = true;
}

/* tensor._watch(key) */
PyObject *py_watch(PyObject *self, PyObject *key) {
  size_t number = PyLong_AsSize_t(key);
  return PyErr_Occurred() ? NULL : PyLong_FromSize_t(tenon_tensor_watch(py_tensor_of(self), note_write, number));
}

/* report_next_call() has the hook told of this thread's next call, even if that writes nothing. */
PyObject *py_report_next_call(PyObject *module, PyObject *unused) {
  written.is_awaited = true;
  return Py_NewRef(Py_None);
}

bool py_report_writes(void) {
  if (!written.keys && !written.has_lost_one && !written.is_awaited) return true;
  drop_repeats();
  __typeof__(written) taken = written; /* the hook may call a VM */
  memset(&written, 0, sizeof written);
  PyObject *keys = taken.has_lost_one ? PyErr_NoMemory()
                                      : PyBytes_FromStringAndSize((const char *)taken.keys,
                                                                  (Py_ssize_t)(taken.count * sizeof *taken.keys));
  free(taken.keys);
  PyObject *outcome = keys ? PyObject_CallFunctionObjArgs(hooks.count_writes, keys, NULL) : NULL;
  Py_XDECREF(keys);
  Py_XDECREF(outcome);
  return outcome != NULL;
}
