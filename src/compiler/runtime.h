/* What compiled code runs against, whatever its target: its functions, the worker that runs one, and the services
   that it calls for all that is rare or long. */
#ifndef TN_COMPILER_RUNTIME_H
#define TN_COMPILER_RUNTIME_H

#include "compiler/arena.h"
#include "compiler/executable.h"
#include "compiler/kernel.h"

enum {
  TN_FULL_FUEL = 1 << 17, /* the instructions between two polls, roughly */
  TN_STACK_ROOM = 256,    /* the bytes that may be pushed after one check for room */
};

typedef struct tn_worker tn_worker;

/* The program's body is a function, and so is the body of each loop that may run on several threads. */
typedef struct tn_function {
  /* Reads the worker's arguments and its range of iterations. On failure it sets the worker's status. */
  void (*run)(tn_worker *worker, const struct tn_function *function);
  const void *data;         /* the VM's form of it, or the addresses that its C needs */
  struct tn_function *next; /* among a native kernel's */
} tn_function;

/* A tensor is passed as its address, its sizes, and its strides in bytes. */
static inline int tn_words_of(const tn_ir_variable *variable) {
  return variable->kind == TN_IR_TENSOR ? 1 + 2 * variable->ndim : variable->kind == TN_IR_STACK ? 2 : 1;
}

struct tn_kernel {
  atomic_int references;
  tn_ir ir;
  tn_kernel_target target;
  tn_function *main;
  int argument_words;
  int buffer_count; /* that each worker needs. Buffer 0 holds the arguments. */
  bool is_parallel, has_packed_loop;
  tn_word nowhere; /* the element of a 0-d tensor variable that is not assigned yet */
  int64_t bytes;
  tn_arena_list memory;
  tn_executable code;

  /* For the native target. */
  const char *source;
  tn_function *functions;
  void *library;
};

struct tn_worker {
  int64_t status;     /* a tn_status */
  int64_t fuel;       /* loops spend it, and poll when it runs out. Code may hold it elsewhere between services. */
  int64_t first, end; /* the iterations that a parallel loop's function is to run */
  const tn_word *arguments;
  tn_kept_buffer *buffers;

  tn_context *context;
  const tn_kernel *kernel;
  int64_t spent;               /* fuel, up to the last poll */
  struct tn_parallel_run *run; /* if other threads work on the same loop */
  int64_t task;
  tn_error error;
};

/* A place in the code that calls the runtime. */
typedef struct tn_site tn_site;

/* A service that fails sets the worker's status, and the code that called it then returns. */
typedef tn_word tn_service(tn_worker *worker, const tn_site *site, const tn_word *operands);

struct tn_site {
  tn_service *serve;
  const tn_ir_statement *statement;
  int number;                    /* of a dim or a buffer */
  struct tn_parallel_loop *loop; /* for tn_serve_parallel */
};

typedef struct {
  int variable;
  int first_word; /* among the function's arguments */
} tn_shared_tensor;

typedef struct tn_parallel_loop {
  const tn_function *function;
  int tensor_count;
  tn_shared_tensor *tensors;
  atomic_llong cost; /* the fuel that an iteration last took, which decides whether threads are worth waking */
} tn_parallel_loop;

/* The comments name the operands and the result. */
tn_service tn_serve_poll;        /* none. It refills the fuel. */
tn_service tn_serve_failure;     /* those of a `fail` statement */
tn_service tn_serve_bad_index;   /* an index and a size */
tn_service tn_serve_empty_stack; /* none */
tn_service tn_serve_scratch;     /* the sizes; gives the address */
tn_service tn_serve_stack_room;  /* a stack's top and its buffer; gives the top, with TN_STACK_ROOM above it */
tn_service tn_serve_elementwise; /* those of an `elementwise` statement; gives its result */
tn_service tn_serve_parallel;    /* the count, and then the function's arguments */

/* Makes a buffer hold at least `bytes`, keeping the first `kept` of them. On failure it sets the worker's status. */
bool tn_reserve_buffer(tn_worker *worker, tn_kept_buffer *buffer, int64_t bytes, int64_t kept);

/* Whether an earlier iteration of the worker's loop has failed, so that its own work no longer matters. */
bool tn_is_overtaken(const tn_worker *worker);

/* Threads that share a loop take turns to allocate, so that together they keep to the memory limit. */
void tn_lock_run(struct tn_parallel_run *run);
void tn_unlock_run(struct tn_parallel_run *run);

/* The buffers of one of the context's workers. */
static inline tn_kept_buffer *tn_buffers_of(const tn_context *context, const tn_kernel *kernel, int worker) {
  return (tn_kept_buffer *)context->kernel_buffers->data + (int64_t)worker * kernel->buffer_count;
}

#endif
