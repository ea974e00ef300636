/* Tenon, a tensor op engine scripted in Lua 5.4. This is its one public header, for C99 and C++11 or later.

   Errors. A function that can fail returns a status. It then leaves its outputs NULL or nil, and tenon_error() says
   why. Nothing here jumps, prints or aborts.

   Ownership. Arguments are only borrowed. What comes back through a pointer is the caller's to free, on any thread,
   before or after its VM is closed. Every function that frees accepts NULL.

   Threads. A VM runs one call at a time, on any thread. Tensors belong to no VM and may be given to several at once.

   Growth. Set the `size` of an option struct to its sizeof, and leave what you do not need zero. Later releases add
   fields at the end of these structs, and values at the end of the enums. */
#ifndef TENON_H
#define TENON_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define TENON_VERSION "0.1.0"
#define TENON_API __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

struct lua_State;
struct DLManagedTensor;
struct DLManagedTensorVersioned;

typedef struct tenon_vm tenon_vm;
typedef struct tenon_tensor tenon_tensor;
typedef struct tenon_object tenon_object;
typedef struct tenon_prepared tenon_prepared;

/* The TENON_VERSION of the library that is running. */
TENON_API const char *tenon_version(void);

/* ---- Errors ---- */

typedef enum {
  TENON_OK,
  TENON_ERROR,     /* a script, an op or an argument is at fault */
  TENON_NO_MEMORY, /* the memory limit was reached, or the system has no more */
  TENON_TIMED_OUT,
  TENON_CANCELLED,
  TENON_BUSY, /* another thread is using the VM or the prepared call */
} tenon_status;

/* The message of this thread's last failure, and the script's frames at that moment, one to a line, or "".
   Both last until the thread's next failure. */
TENON_API const char *tenon_error(void);
TENON_API const char *tenon_traceback(void);

/* Sets this thread's message and gives TENON_ERROR, for a kernel or a plug-in to return. */
TENON_API tenon_status tenon_fail(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* ---- Tensors ---- */

typedef enum {
  TENON_BOOL,
  TENON_INT8,
  TENON_INT16,
  TENON_INT32,
  TENON_INT64,
  TENON_UINT8,
  TENON_UINT16,
  TENON_UINT32,
  TENON_UINT64,
  TENON_FLOAT8_E4M3FN,
  TENON_FLOAT8_E5M2,
  TENON_FLOAT8_E4M3FNUZ,
  TENON_FLOAT8_E5M2FNUZ,
  TENON_FLOAT16,
  TENON_BFLOAT16,
  TENON_FLOAT32,
  TENON_FLOAT64,
  TENON_COMPLEX64,
  TENON_COMPLEX128,
} tenon_dtype;

/* These give NULL and 0 for a number that is no dtype. */
TENON_API const char *tenon_dtype_name(tenon_dtype dtype);
TENON_API size_t tenon_dtype_size(tenon_dtype dtype);

/* The reverse of tenon_dtype_name. */
TENON_API tenon_status tenon_dtype_find(const char *name, tenon_dtype *dtype);

enum {
  TENON_READ_ONLY = 1 << 0, /* scripts cannot write to it */
  TENON_FROZEN = 1 << 1,    /* nor will the host, so kernels may keep packed copies of it, as of x:frozen() */
  TENON_REVOCABLE = 1 << 2, /* the host may take it back with tenon_revoke */
};

/* Memory of the host's. */
typedef struct {
  size_t size;
  void *data; /* the element at index 0 of every dim, which may be unaligned */
  tenon_dtype dtype;
  int ndim;
  const int64_t *shape;
  const int64_t *strides; /* in elements, and of any sign. NULL is row-major. */
  uint64_t flags;
  void (*release)(void *owner); /* called once, by whichever thread lets go of the memory last, or revokes it */
  void *owner;
} tenon_buffer;

/* Makes a tensor of the buffer without a copy. If this fails, `release` is not called. */
TENON_API tenon_status tenon_wrap(const tenon_buffer *buffer, tenon_tensor **tensor);

/* Takes back a revocable buffer: whoever uses a tensor of it from now on, views included, gets an error. No other
   thread may be running a call that can reach it. The tensor must still be freed. */
TENON_API tenon_status tenon_revoke(const tenon_tensor *tensor);

/* Makes a row-major tensor of zeros. */
TENON_API tenon_status tenon_tensor_new(tenon_dtype dtype, int ndim, const int64_t *shape, tenon_tensor **tensor);

/* Makes another handle to the same elements, which is how to keep a borrowed tensor. `flags` may be TENON_READ_ONLY. */
TENON_API tenon_status tenon_tensor_share(const tenon_tensor *tensor, uint64_t flags, tenon_tensor **shared);

/* Has `on_write(key)` called before a script writes to the tensor's buffer, through any view, for as long as the buffer
   lasts. It runs on the script's thread and must not call Tenon. Prepared calls do not tell it. A buffer keeps its
   first watcher. Gives that one's key, or 0 if the tensor has no buffer. `key` must not be 0. */
TENON_API uintptr_t tenon_tensor_watch(const tenon_tensor *tensor, void (*on_write)(uintptr_t key), uintptr_t key);

/* Makes a writable row-major copy, on the CPU. */
TENON_API tenon_status tenon_tensor_copy(const tenon_tensor *tensor, tenon_tensor **copy);

TENON_API void tenon_tensor_free(tenon_tensor *tensor);

/* The element at index 0 of every dim. It is NULL for a meta tensor, a revoked one and one on a device, and may be for
   an empty one. */
TENON_API void *tenon_tensor_data(const tenon_tensor *tensor);
TENON_API tenon_dtype tenon_tensor_dtype(const tenon_tensor *tensor);
TENON_API int tenon_tensor_ndim(const tenon_tensor *tensor);
TENON_API const int64_t *tenon_tensor_shape(const tenon_tensor *tensor);
TENON_API const int64_t *tenon_tensor_strides(const tenon_tensor *tensor); /* in elements */
TENON_API int64_t tenon_tensor_numel(const tenon_tensor *tensor);
TENON_API bool tenon_tensor_is_contiguous(const tenon_tensor *tensor);
TENON_API bool tenon_tensor_is_read_only(const tenon_tensor *tensor);
TENON_API bool tenon_tensor_is_meta(const tenon_tensor *tensor);

/* Share memory by DLPack. The consumer calls the deleter, on any thread and at any time. A revocable tensor is refused,
   and so is a read-only one by the legacy form, which cannot mark it. */
TENON_API tenon_status tenon_to_dlpack(const tenon_tensor *tensor, struct DLManagedTensorVersioned **managed);
TENON_API tenon_status tenon_to_dlpack_legacy(const tenon_tensor *tensor, struct DLManagedTensor **managed);

/* These consume `managed` if they succeed. If they fail, it stays the caller's. */
TENON_API tenon_status tenon_from_dlpack(struct DLManagedTensorVersioned *managed, tenon_tensor **tensor);
TENON_API tenon_status tenon_from_dlpack_legacy(struct DLManagedTensor *managed, tenon_tensor **tensor);

/* ---- Devices ----

   A stream is a CUstream or cudaStream_t, cast to an integer, or one of these. OpenCL has only these. */

enum {
  TENON_NO_STREAM = -1, /* the host sees to the order itself */
  TENON_ANY_STREAM = 0, /* the calling thread waits for Tenon's work, and the host's own must be over already */
  TENON_OWN_STREAM = 1, /* the one that Tenon queues its work on, which is CUDA's legacy default stream */
};

/* "cpu", "meta", or a device such as "cuda:0". The text lasts as long as the library. */
TENON_API const char *tenon_tensor_device(const tenon_tensor *tensor);

/* Where the element at index 0 of every dim lies. On CUDA it is a device pointer. On OpenCL it can only be compared. */
TENON_API uintptr_t tenon_tensor_address(const tenon_tensor *tensor);

/* These take the stream that the other side works on, where the functions above assume TENON_ANY_STREAM. An export
   makes it wait for Tenon's work. An import makes Tenon wait for it, and makes it wait in turn before the deleter is
   called, so it must last until then. A CUDA tensor whose device_id is -1 is on whichever device holds its memory. */
TENON_API tenon_status tenon_to_dlpack_on(const tenon_tensor *tensor, int64_t stream,
                                          struct DLManagedTensorVersioned **managed);
TENON_API tenon_status tenon_to_dlpack_legacy_on(const tenon_tensor *tensor, int64_t stream,
                                                 struct DLManagedTensor **managed);
TENON_API tenon_status tenon_from_dlpack_on(struct DLManagedTensorVersioned *managed, int64_t stream,
                                            tenon_tensor **tensor);

/* For memory that stays shared. The first makes Tenon's later work on a device wait for what `stream` has been given so
   far, and the second makes `stream` wait for Tenon's. They do nothing for "cpu". */
TENON_API tenon_status tenon_follow_stream(const char *device, int64_t stream);
TENON_API tenon_status tenon_lead_stream(const char *device, int64_t stream);

/* ---- Values ---- */

typedef enum {
  TENON_TYPE_NIL, /* inside a list or a record, it is tn.none */
  TENON_TYPE_BOOLEAN,
  TENON_TYPE_INTEGER,
  TENON_TYPE_NUMBER,
  TENON_TYPE_COMPLEX,
  TENON_TYPE_STRING,
  TENON_TYPE_DTYPE, /* in Lua a dtype is its name, so a call gives one back as a string */
  TENON_TYPE_TENSOR,
  TENON_TYPE_LIST,
  TENON_TYPE_TUPLE,  /* several results. As an argument it is a list. */
  TENON_TYPE_RECORD, /* a table with string keys. As the last argument of an op, its keywords. */
  TENON_TYPE_UNION,  /* the table { tag = name, value = v }, held as one field */
  TENON_TYPE_RANDOM, /* a tn.Generator */
  TENON_TYPE_OBJECT, /* anything else, such as a function. It is of use only to the VM that it came from. */
} tenon_type;

/* A stream of random numbers, and how many draws it has served. A call that draws from it advances it. */
typedef struct {
  uint64_t seed, draws;
} tenon_random;

typedef struct tenon_field tenon_field;

typedef struct tenon_value {
  tenon_type type;
  size_t count; /* of a string's bytes, of items, or of fields */
  union {
    bool boolean;
    int64_t integer;
    double number;
    double parts[2];    /* real and imaginary */
    const char *string; /* from Tenon, it also ends in a zero byte */
    tenon_dtype dtype;
    const tenon_tensor *tensor;
    const struct tenon_value *items;
    const tenon_field *fields; /* from Tenon, sorted by name */
    tenon_random *random;
    const tenon_object *object;
  } as;
} tenon_value;

struct tenon_field {
  const char *name;
  tenon_value value;
};

/* These make arguments. They copy nothing, and what they give is not to be freed. */
TENON_API tenon_value tenon_nil(void);
TENON_API tenon_value tenon_boolean(bool boolean);
TENON_API tenon_value tenon_integer(int64_t integer);
TENON_API tenon_value tenon_number(double number);
TENON_API tenon_value tenon_complex(double real, double imaginary);
TENON_API tenon_value tenon_string(const char *string);
TENON_API tenon_value tenon_dtype_value(tenon_dtype dtype);
TENON_API tenon_value tenon_tensor_value(const tenon_tensor *tensor);
TENON_API tenon_value tenon_list(const tenon_value *items, size_t count);
TENON_API tenon_value tenon_tuple(const tenon_value *items, size_t count);
TENON_API tenon_value tenon_record(const tenon_field *fields, size_t count);
TENON_API tenon_value tenon_union(const tenon_field *tagged);
TENON_API tenon_value tenon_random_value(tenon_random *random);
TENON_API tenon_value tenon_object_value(const tenon_object *object);

/* The value of a record's field, or NULL. */
TENON_API const tenon_value *tenon_record_get(const tenon_value *record, const char *name);

/* Frees a result with all that it holds, and makes it nil. */
TENON_API void tenon_value_free(tenon_value *value);

/* Makes another handle to an object, to keep it when the result that held it is freed. */
TENON_API tenon_object *tenon_object_share(const tenon_object *object);
TENON_API void tenon_object_free(tenon_object *object);

/* ---- VMs ---- */

enum {
  /* For scripts that you do not trust: text chunks only, and no files, processes, debug library, plug-ins or native
     backend. Set both limits too. The manual says what this does and does not promise. */
  TENON_SANDBOX = 1 << 0,
  /* Lua code runs faster, but only ops notice the time limit and tenon_cancel. Not for a sandbox. */
  TENON_UNWATCHED = 1 << 1,
};

typedef struct {
  size_t size;
  uint64_t flags;
  size_t threads;      /* that kernels use. By default TENON_NUM_THREADS, or all processors. */
  size_t memory_limit; /* in bytes, over Lua and tensors together */
  double time_limit;   /* in seconds, for each call */
  /* These get each line of `print` and each warning, in place of standard output and standard error. */
  void (*print)(void *data, const char *text, size_t length);
  void (*warn)(void *data, const char *text, size_t length);
  void *data;
} tenon_options;

/* Opens a Lua state with Tenon as the global `tn`. `options` may be NULL. */
TENON_API tenon_status tenon_open(const tenon_options *options, tenon_vm **vm);

/* Adds Tenon to the host's own state, as the module "tenon". The state needs Lua's standard libraries. The handle may
   be closed before or after the state, and leaves it open. */
TENON_API tenon_status tenon_attach(struct lua_State *L, tenon_vm **vm);

/* No call may be running in it. */
TENON_API void tenon_close(tenon_vm *vm);

/* 0 lifts a limit. A call that reaches one fails with TENON_NO_MEMORY or TENON_TIMED_OUT, and the VM stays usable. */
TENON_API tenon_status tenon_set_memory_limit(tenon_vm *vm, size_t bytes);
TENON_API tenon_status tenon_set_time_limit(tenon_vm *vm, double seconds);

/* The bytes that count against the memory limit. */
TENON_API tenon_status tenon_memory_used(tenon_vm *vm, size_t *bytes);

/* Frees what scripts can no longer reach, so that the release callbacks of such buffers run now. */
TENON_API tenon_status tenon_collect(tenon_vm *vm);

/* Makes the call that is running, if there is one, fail with TENON_CANCELLED. Safe on any thread and in a signal
   handler, until the VM is closed. */
TENON_API void tenon_cancel(tenon_vm *vm);

/* ---- Running scripts ----

   A `result` is nil, the one value that was returned, or a tuple of several. It may be NULL to drop them. */

/* Runs a chunk of source. `name` stands in error messages, and may be NULL. */
TENON_API tenon_status tenon_run(tenon_vm *vm, const char *name, const char *source, tenon_value *result);

/* These run a chunk as an op library. Loading the same name or file again replaces the ops that it registered, all or
   none: if the chunk fails, or a prepared call cannot follow it, the old ops, globals, modules and settings stay. */
TENON_API tenon_status tenon_load(tenon_vm *vm, const char *name, const char *source, tenon_value *result);
TENON_API tenon_status tenon_load_file(tenon_vm *vm, const char *path, tenon_value *result);

/* Takes back the ops that were loaded under that name or from that file. */
TENON_API tenon_status tenon_unload(tenon_vm *vm, const char *name);

/* Gives a list of records, sorted by `name`, with the op's `schemas` (a list) and its `doc`. A NULL namespace is all.
 */
TENON_API tenon_status tenon_list_ops(tenon_vm *vm, const char *op_namespace, tenon_value *result);

/* A count that grows whenever a script defines, overrides or takes back an op or a function of `tn`. */
TENON_API tenon_status tenon_registry_changes(tenon_vm *vm, uint64_t *count);

/* Calls an op ("aten::add", "aten::add.out") or a function that the globals lead to ("step", "tn.tensor"). */
TENON_API tenon_status tenon_call(tenon_vm *vm, const char *name, const tenon_value *args, size_t count,
                                  tenon_value *result);

/* Looks a name up once, as tenon_call does each time. */
TENON_API tenon_status tenon_find(tenon_vm *vm, const char *name, tenon_object **object);
TENON_API tenon_status tenon_call_object(tenon_vm *vm, const tenon_object *callable, const tenon_value *args,
                                         size_t count, tenon_value *result);

/* ---- The prompt ---- */

typedef struct {
  size_t size;
  const char *name;    /* shown in the prompt, of at most 32 bytes. By default "tenon". */
  const char *history; /* the file that keeps entries from one run to the next. By default there is none. */
} tenon_repl_options;

/* Runs the interactive prompt on the standard streams, until the user quits or the input ends. It prints an entry's
   error and goes on. Each entry is a call of its own, under the VM's limits, so other threads may use the VM between
   them. Meanwhile it handles SIGINT, SIGWINCH and SIGCONT; it leaves signals and terminal as it found them. `options`
   may be NULL. A process can have one prompt at a time, and not from inside a call into the same VM. */
TENON_API tenon_status tenon_repl(tenon_vm *vm, const tenon_repl_options *options);

/* ---- Prepared calls ---- */

/* Compiles a call, as tn.jit would, and warms it up on other memory. Its tensors stay bound, and each run reads them
   afresh, so a number that changes belongs in a 0-d tensor. It draws from its own copy of each random state. A call
   that would need Lua in order to run is refused. */
TENON_API tenon_status tenon_prepare(tenon_vm *vm, const char *name, const tenon_value *args, size_t count,
                                     tenon_prepared **prepared);

/* Runs it on this thread alone, with no Lua, no allocation and no lock, but for LAPACK's in the linalg ops. The VM's
   time limit and tenon_cancel do not reach it. Another thread may meanwhile use or close the VM, and load libraries:
   from the next run on, the call uses their ops. Once the VM is closed, it fails. */
TENON_API tenon_status tenon_prepared_run(tenon_prepared *prepared);

enum { TENON_FIXED = -1 };

/* Like tenon_prepare, for a call that takes blocks of any length up to that of `args`. dims[i] is the dim of args[i]
   that has the length, counted from 0, or TENON_FIXED. It compiles the call once for each length, so the time that it
   takes, here and at each load, grows with the longest, which may be up to 8192. It fails if the call does so for any
   length from 1 on. */
TENON_API tenon_status tenon_prepare_blocks(tenon_vm *vm, const char *name, const tenon_value *args, size_t count,
                                            const int *dims, tenon_prepared **prepared);

/* Like tenon_prepared_run, on other memory and with another length. `buffers` has a pointer for each argument and then
   for each result. One that is NULL, or beyond `count`, means the prepared tensor. A buffer has the dtype and the
   strides of the tensor that it replaces, and needs room only for `length`. A result's buffer may overlap those that
   the call only reads. A length of 0 does nothing, and a call from tenon_prepare ignores the length. */
TENON_API tenon_status tenon_prepared_run_on(tenon_prepared *prepared, void *const *buffers, size_t count,
                                             int64_t length);

/* The tensor that each run writes a result to, counted from 0, or NULL if there are fewer. It is borrowed from the
   prepared call, stays the same across loads, and is row-major unless it is an argument that the op writes. */
TENON_API const tenon_tensor *tenon_prepared_result(const tenon_prepared *prepared, size_t result);

TENON_API void tenon_prepared_free(tenon_prepared *prepared);

/* ---- Kernels in C ---- */

/* What a kernel is handed. All of it is borrowed. */
typedef struct {
  size_t size;             /* tells a plug-in which fields the running release has */
  const tenon_value *args; /* in the schema's order, with defaults filled in */
  size_t count;
  const tenon_tensor *const *results; /* for `run` to fill. They are row-major, and overlap no argument. */
  void *data;
} tenon_kernel_call;

enum {
  TENON_ANY_STRIDES = 1 << 0, /* `run` takes its arguments as they lie, and not copied to be row-major and aligned */
};

/* A kernel computes 1 to 4 tensors from its arguments alone. It may use tensor functions, but not its VM. Preparing a
   call, and each load after that, runs it on made-up elements, perhaps while another thread is running it too. */
typedef struct {
  size_t size;
  /* A whole schema, "mine::gain(Tensor x, float by=2) -> Tensor", defines an op. A name, "aten::relu", implements one
     that exists, and so takes on the rules that Lua has given it. */
  const char *schema;
  tenon_status (*run)(const tenon_kernel_call *call);
  /* Refuses the dtypes and shapes that `run` cannot take, without reading elements, and calls tenon_kernel_shape for
     each result. Without it, the tensor arguments must all have one shape and one dtype, which the results get too. */
  tenon_status (*shape)(const tenon_kernel_call *call);
  uint64_t dtypes; /* which those may be, as 1 << TENON_FLOAT32 | 1 << TENON_FLOAT64. By default, float32. */
  uint64_t flags;
  const char *doc;
  void *data; /* which must last as long as the VM */
} tenon_kernel;

TENON_API tenon_status tenon_register_kernel(tenon_vm *vm, const tenon_kernel *kernel);

TENON_API tenon_status tenon_kernel_shape(const tenon_kernel_call *call, size_t result, tenon_dtype dtype, int ndim,
                                          const int64_t *shape);

/* A long `run` should ask this now and then, and return what it gives unless that is TENON_OK. */
TENON_API tenon_status tenon_kernel_poll(const tenon_kernel_call *call);

/* A plug-in is a shared library that defines this function, to register its kernels. tn.load_library(path) calls it. */
TENON_API tenon_status tenon_plugin_open(tenon_vm *vm);

/* ---- For hosts that use Lua's own API ---- */

/* The Lua entry point: pushes the `tenon` module. Pass it to luaL_requiref, or let `require` find it. */
TENON_API int luaopen_tenon(struct lua_State *L);

/* The VM's main thread, or NULL once the state is closed. */
TENON_API struct lua_State *tenon_lua_state(tenon_vm *vm);

/* Unlike the rest, these two raise Lua errors, as luaL_checkinteger does. A checked tensor is borrowed: it is good
   while the value stays on the stack and no Lua code runs. */
TENON_API void tenon_push_tensor(struct lua_State *L, const tenon_tensor *tensor);
TENON_API const tenon_tensor *tenon_check_tensor(struct lua_State *L, int index);

TENON_API bool tenon_is_tensor(struct lua_State *L, int index);

#ifdef __cplusplus
}
#endif

#endif
