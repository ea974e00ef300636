/* Python's values to Tenon's and back. */
#include "python/extension.h"

enum { MAX_NESTING = 64, MAX_VALUES = 1 << 24 };

/* ---- Arguments. A value starts as nil, and may be freed at any stage of being read. ---- */

static bool read_value(py_arguments *arguments, PyObject *source, tenon_value *value, int depth);

static bool keep(py_arguments *arguments, PyObject *object) {
  if (!arguments->kept) arguments->kept = PyList_New(0);
  return arguments->kept && PyList_Append(arguments->kept, object) == 0;
}

/* Lists may share their items, so depth alone does not bound the work. */
static void *allocate(py_arguments *arguments, size_t count, size_t size) {
  if (count > arguments->values_left) {
    return PyErr_Format(PyExc_ValueError, "the arguments hold more than %d values; pass an array", MAX_VALUES);
  }
  arguments->values_left -= count;
  void *memory = PyMem_Calloc(count, size);
  return memory ? memory : PyErr_NoMemory();
}

static bool read_integer(PyObject *source, tenon_value *value) {
  int overflow;
  *value = tenon_integer(PyLong_AsLongLongAndOverflow(source, &overflow));
  if (overflow) PyErr_SetString(PyExc_OverflowError, "the integer does not fit in int64; pass a float or an array");
  return !overflow;
}

static bool read_string(py_arguments *arguments, PyObject *source, tenon_value *value) {
  PyObject *bytes = PyUnicode_AsEncodedString(source, "utf-8", "surrogateescape");
  bool ok = bytes && keep(arguments, bytes);
  if (ok) *value = (tenon_value){TENON_TYPE_STRING, (size_t)PyBytes_Size(bytes), .as.string = PyBytes_AsString(bytes)};
  Py_XDECREF(bytes);
  return ok;
}

static bool read_tensor(PyObject *source, tenon_value *value) {
  tenon_tensor *shared;
  tenon_status status = tenon_tensor_share(py_tensor_of(source), 0, &shared);
  if (status == TENON_OK) *value = tenon_tensor_value(shared);
  else py_raise(status);
  return status == TENON_OK;
}

/* Leaves `spare` nils at the end. */
static bool read_tuple(py_arguments *arguments, PyObject *tuple, size_t spare, tenon_value *list, int depth) {
  Py_ssize_t count = PyTuple_Size(tuple);
  tenon_value *items = allocate(arguments, (size_t)count + spare, sizeof *items);
  if (!items) return false;
  *list = tenon_list(items, (size_t)count + spare);
  for (Py_ssize_t i = 0; i < count; i++) {
    if (!read_value(arguments, PyTuple_GetItem(tuple, i), &items[i], depth + 1)) return false;
  }
  return true;
}

/* Reading an item may run Python code, so this and read_dict go through a snapshot. */
static bool read_sequence(py_arguments *arguments, PyObject *source, tenon_value *list, int depth) {
  PyObject *tuple = PySequence_Tuple(source);
  bool ok = tuple && read_tuple(arguments, tuple, 0, list, depth);
  Py_XDECREF(tuple);
  return ok;
}

static bool read_field(py_arguments *arguments, PyObject *pair, tenon_field *field, int depth) {
  PyObject *key = PyTuple_GetItem(pair, 0);
  tenon_value name = tenon_nil();
  if (PyUnicode_Check(key) && !read_string(arguments, key, &name)) return false;
  if (name.type == TENON_TYPE_NIL || strlen(name.as.string) != name.count) {
    PyErr_Format(PyExc_TypeError, "a dict's keys must be strings without zero bytes, not %R", key);
    return false;
  }
  field->name = name.as.string;
  return read_value(arguments, PyTuple_GetItem(pair, 1), &field->value, depth + 1);
}

static bool read_dict(py_arguments *arguments, PyObject *source, tenon_value *record, int depth) {
  PyObject *pairs = PyDict_Items(source);
  if (!pairs) return false;
  Py_ssize_t count = PyList_Size(pairs);
  tenon_field *fields = allocate(arguments, (size_t)count, sizeof *fields);
  bool ok = fields != NULL;
  if (ok) *record = tenon_record(fields, (size_t)count);
  for (Py_ssize_t i = 0; ok && i < count; i++) ok = read_field(arguments, PyList_GetItem(pairs, i), &fields[i], depth);
  Py_DECREF(pairs);
  return ok;
}

static bool read_adapted(py_arguments *arguments, PyObject *source, tenon_value *value, int depth) {
  PyObject *adapted = PyObject_CallFunctionObjArgs(hooks.adapt, source, NULL);
  bool ok = adapted && read_value(arguments, adapted, value, depth + 1);
  Py_XDECREF(adapted);
  return ok;
}

static bool read_value(py_arguments *arguments, PyObject *source, tenon_value *value, int depth) {
  if (depth > MAX_NESTING) {
    PyErr_Format(PyExc_ValueError, "the arguments are nested more than %d deep, or contain themselves", MAX_NESTING);
    return false;
  }
  if (source == Py_None) return true;
  if (Py_IS_TYPE(source, (PyTypeObject *)hooks.tensor_class)) return read_tensor(source, value);
  if (PyBool_Check(source)) *value = tenon_boolean(source == Py_True);
  else if (PyLong_Check(source)) return read_integer(source, value);
  else if (PyFloat_Check(source)) *value = tenon_number(PyFloat_AsDouble(source));
  else if (PyUnicode_Check(source)) return read_string(arguments, source, value);
  else if (PyTuple_Check(source) || PyList_Check(source)) return read_sequence(arguments, source, value, depth);
  else if (PyDict_Check(source)) return read_dict(arguments, source, value, depth);
  else if (PyComplex_Check(source)) {
    *value = tenon_complex(PyComplex_RealAsDouble(source), PyComplex_ImagAsDouble(source));
  } else if (Py_IS_TYPE(source, py_object_type)) {
    *value = tenon_object_value(((py_object *)source)->object);
    return keep(arguments, source);
  } else if (Py_IS_TYPE(source, py_generator_type)) {
    *value = tenon_random_value(&((py_generator *)source)->random);
    return keep(arguments, source);
  } else {
    return read_adapted(arguments, source, value, depth);
  }
  return true;
}

bool py_read_arguments(PyObject *args, PyObject *keywords, py_arguments *arguments) {
  *arguments = (py_arguments){.values_left = MAX_VALUES};
  bool has_keywords = keywords && PyDict_Size(keywords) > 0;
  tenon_value *list = &arguments->list;
  if (!read_tuple(arguments, args, has_keywords, list, 0)) return false;
  return !has_keywords || read_dict(arguments, keywords, (tenon_value *)&list->as.items[list->count - 1], 0);
}

static void free_value(const tenon_value *value) {
  if (value->type == TENON_TYPE_TENSOR) {
    tenon_tensor_free((tenon_tensor *)value->as.tensor);
  } else if (value->type == TENON_TYPE_LIST) {
    for (size_t i = 0; i < value->count; i++) free_value(&value->as.items[i]);
    PyMem_Free((void *)value->as.items);
  } else if (value->type == TENON_TYPE_RECORD) {
    for (size_t i = 0; i < value->count; i++) free_value(&value->as.fields[i].value);
    PyMem_Free((void *)value->as.fields);
  }
}

void py_free_arguments(py_arguments *arguments) {
  free_value(&arguments->list);
  Py_XDECREF(arguments->kept);
}

/* ---- Results ---- */

static PyObject *from_tensor(const tenon_tensor *tensor) {
  tenon_tensor *shared;
  tenon_status status = tenon_tensor_share(tensor, 0, &shared);
  return status == TENON_OK ? py_new_tensor(shared) : py_raise(status);
}

static PyObject *from_items(PyObject *state, const tenon_value *value) {
  bool is_list = value->type == TENON_TYPE_LIST;
  PyObject *sequence = (is_list ? PyList_New : PyTuple_New)((Py_ssize_t)value->count);
  for (size_t i = 0; sequence && i < value->count; i++) {
    PyObject *item = py_from_value(state, &value->as.items[i]);
    if (!item || (is_list ? PyList_SetItem : PyTuple_SetItem)(sequence, (Py_ssize_t)i, item) < 0) Py_CLEAR(sequence);
  }
  return sequence;
}

static PyObject *from_fields(PyObject *state, const tenon_field *fields, size_t count) {
  PyObject *dict = PyDict_New();
  for (size_t i = 0; dict && i < count; i++) {
    PyObject *key = py_decode(fields[i].name, strlen(fields[i].name));
    PyObject *item = key ? py_from_value(state, &fields[i].value) : NULL;
    if (!item || PyDict_SetItem(dict, key, item) < 0) Py_CLEAR(dict);
    Py_XDECREF(key);
    Py_XDECREF(item);
  }
  return dict;
}

/* Python has no use for unions, so one comes back as the table that it was. */
static PyObject *from_union(PyObject *state, const tenon_field *tagged) {
  tenon_field fields[] = {{"tag", tenon_string(tagged->name)}, {"value", tagged->value}};
  return from_fields(state, fields, tagged->value.type == TENON_TYPE_NIL ? 1 : 2);
}

PyObject *py_from_value(PyObject *state, const tenon_value *value) {
  switch (value->type) {
  case TENON_TYPE_NIL: return Py_NewRef(Py_None);
  case TENON_TYPE_BOOLEAN: return PyBool_FromLong(value->as.boolean);
  case TENON_TYPE_INTEGER: return PyLong_FromLongLong(value->as.integer);
  case TENON_TYPE_NUMBER: return PyFloat_FromDouble(value->as.number);
  case TENON_TYPE_COMPLEX: return PyComplex_FromDoubles(value->as.parts[0], value->as.parts[1]);
  case TENON_TYPE_STRING: return py_decode(value->as.string, value->count);
  case TENON_TYPE_DTYPE: return PyUnicode_FromString(tenon_dtype_name(value->as.dtype));
  case TENON_TYPE_TENSOR: return from_tensor(value->as.tensor);
  case TENON_TYPE_LIST:
  case TENON_TYPE_TUPLE: return from_items(state, value);
  case TENON_TYPE_RECORD: return from_fields(state, value->as.fields, value->count);
  case TENON_TYPE_UNION: return from_union(state, value->as.fields);
  case TENON_TYPE_RANDOM: return py_new_generator(*value->as.random);
  case TENON_TYPE_OBJECT: return py_new_object(state, value->as.object);
  }
  return PyErr_Format(PyExc_SystemError, "a result has the unknown type %d", (int)value->type);
}
