/* tenon.Object and tenon.Generator. */
#include "python/extension.h"

#include <structmember.h>

PyObject *py_new_object(PyObject *state, const tenon_object *object) {
  py_object *self = (py_object *)PyType_GenericAlloc(py_object_type, 0);
  if (!self) return NULL;
  self->state = Py_NewRef(state);
  self->object = tenon_object_share(object);
  return (PyObject *)self;
}

static void deallocate_object(PyObject *self) {
  tenon_object_free(((py_object *)self)->object);
  Py_DECREF(((py_object *)self)->state);
  py_free_instance(self);
}

static PyObject *call_object(PyObject *self, PyObject *args, PyObject *keywords) {
  return py_call_object(((py_object *)self)->state, ((py_object *)self)->object, args, keywords);
}

PyType_Spec py_object_spec = {
    .name = "tenon.Object",
    .basicsize = sizeof(py_object),
    .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION,
    .slots =
        (PyType_Slot[]){
            {Py_tp_doc, "A function, or another Lua value with no match in Python. Call it, or pass it to its VM."},
            {Py_tp_dealloc, deallocate_object},
            {Py_tp_call, call_object},
            {0},
        },
};

PyObject *py_new_generator(tenon_random random) {
  PyObject *self = PyType_GenericAlloc(py_generator_type, 0);
  if (self) ((py_generator *)self)->random = random;
  return self;
}

/* A negative number stands for its two's complement, as a seed does in PyTorch and in Lua. */
static bool read_64_bits(PyObject *source, const char *name, bool may_be_negative, uint64_t *bits) {
  PyObject *integer = PyNumber_Index(source);
  if (!integer) return false;
  int overflow;
  long long value = PyLong_AsLongLongAndOverflow(integer, &overflow);
  *bits = may_be_negative && !overflow ? (uint64_t)value : PyLong_AsUnsignedLongLong(integer);
  Py_DECREF(integer);
  if (!PyErr_Occurred()) return true;
  PyErr_Format(PyExc_OverflowError, "%s must be from %s to 2**64 - 1", name, may_be_negative ? "-2**63" : "0");
  return false;
}

static PyObject *construct_generator(PyTypeObject *type, PyObject *args, PyObject *keywords) {
  static char *names[] = {"seed", "draws", NULL};
  PyObject *seed, *draws = NULL;
  tenon_random random = {0};
  bool ok = PyArg_ParseTupleAndKeywords(args, keywords, "O|O:Generator", names, &seed, &draws) &&
            read_64_bits(seed, "seed", true, &random.seed) &&
            (!draws || read_64_bits(draws, "draws", false, &random.draws));
  return ok ? py_new_generator(random) : NULL;
}

static PyObject *reduce_generator(PyObject *self, PyObject *unused) {
  tenon_random random = ((py_generator *)self)->random;
  return Py_BuildValue("O(KK)", py_generator_type, (unsigned long long)random.seed, (unsigned long long)random.draws);
}

static PyMemberDef generator_members[] = {
    {"seed", T_ULONGLONG, offsetof(py_generator, random.seed), READONLY, NULL},
    {"draws", T_ULONGLONG, offsetof(py_generator, random.draws), READONLY, NULL},
    {0},
};

static PyMethodDef generator_methods[] = {{"__reduce__", reduce_generator, METH_NOARGS, NULL}, {0}};

PyType_Spec py_generator_spec = {
    .name = "tenon.Generator",
    .basicsize = sizeof(py_generator),
    .flags = Py_TPFLAGS_DEFAULT,
    .slots =
        (PyType_Slot[]){
            {Py_tp_doc, "Generator(seed, draws=0)\n--\n\nA stream of random numbers, which calls advance."},
            {Py_tp_new, construct_generator},
            {Py_tp_members, generator_members},
            {Py_tp_methods, generator_methods},
            {0},
        },
};
