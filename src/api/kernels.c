/* A host's kernel becomes a primitive like any other, so it has the derived variants and may be a step of a plan. */
#include <stdlib.h>
#include <string.h>

#include "api/conversion.h"
#include "api/failure.h"
#include "api/tensors.h"
#include "bind/dispatch/arguments.h"
#include "exec/copy.h"

#define KERNEL_MAGIC TN_MAGIC(7)

enum { MAX_LIST_ITEMS = 64, MAX_TENSORS = 32 };

typedef struct {
  tn_magic magic;
  tn_primitive primitive;
  tenon_kernel kernel;
  int argument_count, result_count;
  char signature[2 * TN_MAX_ARGUMENTS + TN_MAX_RESULTS + 2];
} host_kernel;

/* What one call of `shape` or `run` needs, so that it allocates nothing. */
typedef struct {
  tenon_kernel_call public;
  const host_kernel *kernel;
  tn_context *context;
  tn_tensor *shaped; /* the results, while `shape` runs */
  bool makes_dense;
  int item_count, copy_count;
  tenon_value args[TN_MAX_ARGUMENTS], items[MAX_LIST_ITEMS];
  tn_tensor copies[MAX_TENSORS];
} frame;

_Static_assert(sizeof(tenon_random) == sizeof(tn_generator), "a generator is lent by a cast");

static tn_status lend_tensor(frame *f, const tn_tensor *tensor, tenon_value *value) {
  if (tensor && f->makes_dense && !(tn_is_contiguous(tensor) && tn_is_aligned(tensor))) {
    if (f->copy_count == MAX_TENSORS) return tn_fail(&f->context->error, "over %d tensors are not dense", MAX_TENSORS);
    TN_TRY(tn_contiguous(f->context, tensor, tensor->dtype, &f->copies[f->copy_count]));
    tensor = &f->copies[f->copy_count++];
  }
  *value = tensor ? tenon_tensor_value(tn_lend(tensor)) : tenon_nil();
  return TN_OK;
}

static tn_status lend_list(frame *f, const tn_value *list, tenon_value *value) {
  if (list->count > MAX_LIST_ITEMS - f->item_count) {
    return tn_fail(&f->context->error, "the lists of a C kernel may have at most %d items in all", MAX_LIST_ITEMS);
  }
  tenon_value *items = &f->items[f->item_count];
  f->item_count += list->count;
  *value = tenon_list(items, (size_t)list->count);
  for (int i = 0; i < list->count; i++) {
    if (list->kind == TN_VALUE_INTEGERS) items[i] = tenon_integer(list->integers[i]);
    else if (list->kind == TN_VALUE_FLOATS) items[i] = tenon_number(list->floats[i]);
    else TN_TRY(lend_tensor(f, list->tensors[i], &items[i]));
  }
  return TN_OK;
}

static tn_status lend_argument(frame *f, const tn_value *argument, tenon_value *value) {
  switch (argument->kind) {
  case TN_VALUE_NONE: *value = tenon_nil(); break;
  case TN_VALUE_STRING: *value = tenon_string(argument->string); break;
  case TN_VALUE_DTYPE: *value = tenon_dtype_value((tenon_dtype)argument->dtype); break;
  case TN_VALUE_GENERATOR: *value = tenon_random_value((tenon_random *)argument->generator); break;
  case TN_VALUE_TENSOR: return lend_tensor(f, argument->tensor, value);
  default:
    if (!tn_is_number(argument)) return lend_list(f, argument, value);
    *value = tn_number_value(argument);
  }
  return TN_OK;
}

static const host_kernel *kernel_of(const tn_call *call) {
  return (const host_kernel *)((const char *)call->primitive - offsetof(host_kernel, primitive));
}

static tn_status call_host(frame *f, const tn_call *call, tenon_status (*function)(const tenon_kernel_call *)) {
  const host_kernel *kernel = f->kernel = kernel_of(call);
  f->context = call->context;
  f->public.size = sizeof f->public;
  f->public.args = f->args;
  f->public.count = (size_t)kernel->argument_count;
  f->public.data = kernel->kernel.data;
  f->item_count = f->copy_count = 0;
  tn_status status = TN_OK;
  for (int i = 0; i < kernel->argument_count && status == TN_OK; i++) {
    status = lend_argument(f, &call->args[i], &f->args[i]);
  }
  if (status == TN_OK) {
    f->context->is_in_host_kernel = true;
    tenon_status outcome = function(&f->public);
    f->context->is_in_host_kernel = false;
    if (outcome != TENON_OK)
      tn_describe(&f->context->error, "%s", *tenon_error() ? tenon_error() : "its kernel failed");
    status = outcome == TENON_OK ? TN_OK : outcome == TENON_NO_MEMORY ? TN_NO_MEMORY : TN_INVALID;
  }
  for (int i = 0; i < f->copy_count; i++) tn_release(&f->copies[i]);
  return status == TN_OK ? TN_OK : (tn_poll(f->context) ?: status);
}

tenon_status tenon_kernel_shape(const tenon_kernel_call *call, size_t result, tenon_dtype dtype, int ndim,
                                const int64_t *shape) {
  TN_NEED(call);
  const frame *f = (const frame *)call;
  if (!f->shaped) return tenon_fail("tenon_kernel_shape is for a kernel's `shape`, not its `run`");
  if (result >= (size_t)f->kernel->result_count) {
    return tenon_fail("there is no result %zu: the op has %d (counting starts at 0)", result, f->kernel->result_count);
  }
  tn_error error;
  tn_tensor shaped;
  TENON_TRY(tn_report(tn_host_shape(&shaped, dtype, ndim, shape, &error), &error));
  tn_assign(&f->shaped[result], &shaped);
  return TENON_OK;
}

tenon_status tenon_kernel_poll(const tenon_kernel_call *call) {
  TN_NEED(call);
  tn_stop *stop = &((const frame *)call)->context->stop;
  return tn_must_stop(stop) ? tn_failure((tenon_status)stop->reason, tn_stop_text(stop->reason)) : TENON_OK;
}

/* Finds the one layout that all the tensors among the values have. */
static tenon_status find_example(const tenon_value *values, size_t count, const tn_tensor **example) {
  for (const tenon_value *value = values; value < values + count; value++) {
    if (value->type == TENON_TYPE_LIST) TENON_TRY(find_example(value->as.items, value->count, example));
    if (value->type != TENON_TYPE_TENSOR) continue;
    const tn_tensor *tensor = tn_inner(value->as.tensor), *first = *example = *example ? *example : tensor;
    if (tensor->dtype != first->dtype || !tn_same_shape(tensor, first)) {
      return tenon_fail("its kernel takes tensors of one dtype and shape, not %s %s and %s %s",
                        tn_dtype_name(first->dtype), tn_shape_text(first), tn_dtype_name(tensor->dtype),
                        tn_shape_text(tensor));
    }
  }
  return TENON_OK;
}

static tenon_status shape_like_arguments(const tenon_kernel_call *call) {
  const host_kernel *kernel = ((const frame *)call)->kernel;
  const tn_tensor *example = NULL;
  TENON_TRY(find_example(call->args, call->count, &example));
  if (!example)
    return tenon_fail("it has no tensor argument to take its results' shape from, so its kernel needs a `shape`");
  uint64_t dtypes = kernel->kernel.dtypes ? kernel->kernel.dtypes : 1 << TENON_FLOAT32;
  if (!(dtypes >> example->dtype & 1)) return tenon_fail("its kernel does not take %s", tn_dtype_name(example->dtype));
  for (size_t result = 0; result < (size_t)kernel->result_count; result++) {
    TENON_TRY(tenon_kernel_shape(call, result, (tenon_dtype)example->dtype, example->ndim, example->shape));
  }
  return TENON_OK;
}

static tn_status infer(const tn_call *call, tn_tensor *results) {
  const host_kernel *kernel = kernel_of(call);
  frame f;
  f.public.results = NULL;
  f.shaped = results;
  f.makes_dense = false;
  for (int i = 0; i < kernel->result_count; i++) results[i].dtype = TN_NO_DTYPE;
  TN_TRY(call_host(&f, call, kernel->kernel.shape ? kernel->kernel.shape : shape_like_arguments));
  for (int i = 0; i < kernel->result_count; i++) {
    if (results[i].dtype == TN_NO_DTYPE) return tn_refuse(call, "its kernel's `shape` gave none for result %d", i);
  }
  return TN_OK;
}

static tn_status run(const tn_call *call, const tn_tensor *results) {
  const host_kernel *kernel = kernel_of(call);
  const tenon_tensor *lent[TN_MAX_RESULTS];
  for (int i = 0; i < kernel->result_count; i++) lent[i] = tn_lend(&results[i]);
  frame f;
  f.public.results = lent;
  f.shaped = NULL;
  f.makes_dense = !(kernel->kernel.flags & TENON_ANY_STRIDES);
  return call_host(&f, call, kernel->kernel.run);
}

/* complete_kernel(kernel, signature, argument_count, result_count) gives the name that the registry knows it by. */
static int complete_kernel(lua_State *L) {
  host_kernel *kernel = tn_test_userdata(L, 1, KERNEL_MAGIC, sizeof *kernel);
  luaL_argexpected(L, kernel, 1, "kernel");
  snprintf(kernel->signature, sizeof kernel->signature, "%s", luaL_checkstring(L, 2));
  kernel->argument_count = (int)luaL_checkinteger(L, 3);
  kernel->result_count = (int)luaL_checkinteger(L, 4);
  if (kernel->result_count > TN_MAX_RESULTS) tn_raise(L, "a C kernel may have at most %d results", TN_MAX_RESULTS);
  unsigned traits = strchr(kernel->signature, 'g') ? TN_USES_GENERATOR : 0;
  kernel->primitive = (tn_primitive){"the host's", kernel->signature, infer, run, traits, 0};
  /* It is named for all that it is, so that registering it again takes no more memory. */
  const tenon_kernel *given = &kernel->kernel;
  const char *name = lua_pushfstring(L, "%p %p %p %d %d %s", (void *)given->run, (void *)given->shape, given->data,
                                     (int)given->dtypes, (int)given->flags, kernel->signature);
  if (tn_primitive_named(L, name)) return 1;
  lua_pushvalue(L, 1);
  luaL_ref(L, LUA_REGISTRYINDEX); /* for good, because plans point to it */
  tn_register_primitive(L, name, &kernel->primitive);
  return 1;
}

static void register_kernel(lua_State *L, tenon_vm *vm, void *data) {
  const tenon_kernel *given = data;
  tn_push_engine_function(L, vm, "tenon.host", "register_kernel");
  host_kernel *kernel = lua_newuserdatauv(L, sizeof *kernel, 0);
  *kernel = (host_kernel){.magic = KERNEL_MAGIC, .kernel = *given};
  lua_pushstring(L, given->schema);
  lua_pushstring(L, given->doc);
  tn_call_script(L, vm, 3);
}

tenon_status tenon_register_kernel(tenon_vm *vm, const tenon_kernel *kernel) {
  TN_NEED(kernel);
  tenon_kernel known;
  TENON_TRY(tn_read_options(&known, sizeof known, kernel, "tenon_kernel"));
  if (!known.schema || !known.run) return tenon_fail("a kernel needs a `schema` and a `run`");
  if (known.flags & ~(uint64_t)TENON_ANY_STRIDES) return tenon_fail("unknown flags for a kernel");
  return tn_enter(vm, register_kernel, &known);
}

void tn_open_host_kernels(lua_State *L, tn_vm *vm) {
  tn_set_functions(L, vm, (luaL_Reg[]){{"complete_kernel", complete_kernel}, {0}});
}
