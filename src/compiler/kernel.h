/* Compiles a program of the kernel IR for this processor, and runs it. Neither needs Lua. */
#ifndef TN_COMPILER_KERNEL_H
#define TN_COMPILER_KERNEL_H

#include "compiler/ir.h"

/* A kernel does not change once it is compiled, so several contexts may run it at once. */
typedef struct tn_kernel tn_kernel;

typedef enum {
  TN_TARGET_PORTABLE, /* instructions for the VM */
  TN_TARGET_MACHINE,  /* machine code, where there is an emitter and executable memory; and otherwise portable */
  TN_TARGET_NATIVE,   /* C, which the caller has compiled and loaded before the kernel can run */
} tn_kernel_target;

/* Verifies an encoded program, and compiles it. The caller releases *kernel. */
tn_status tn_kernel_compile(tn_context *context, const char *bytes, size_t size, tn_kernel_target target,
                            tn_kernel **kernel);

/* For a native kernel: its C, and the step that gives it the shared library which was compiled from that. */
const char *tn_kernel_source(const tn_kernel *kernel);
tn_status tn_kernel_load(tn_kernel *kernel, const char *path, tn_error *error);

/* Both accept NULL, and any thread. */
void tn_kernel_retain(tn_kernel *kernel);
void tn_kernel_release(tn_kernel *kernel);

/* What the kernel was in fact compiled for. */
tn_kernel_target tn_kernel_target_of(const tn_kernel *kernel);

/* The width of the vectors in a target's packed loops, or 0 if it has none on this processor. */
int tn_packed_bytes(tn_kernel_target target);

/* Whether a loop that is marked as packed has in fact become so. */
bool tn_kernel_is_packed(const tn_kernel *kernel);

/* Whether packed loops can load and store a dtype, and do an elementwise op on operands whose last has a type. */
bool tn_has_packed_elements(tn_dtype dtype);
bool tn_has_packed_form(tn_elementwise_op op, tn_dtype type);

/* The memory that the kernel holds. */
int64_t tn_kernel_bytes(const tn_kernel *kernel);

int tn_kernel_parameter_count(const tn_kernel *kernel);
const tn_ir_variable *tn_kernel_parameter(const tn_kernel *kernel, int parameter);
bool tn_kernel_writes(const tn_kernel *kernel, int parameter);

/* The member that counts is the one for the parameter's type. */
typedef union {
  const tn_tensor *tensor;
  int64_t integer; /* also a bool */
  double real;
} tn_kernel_argument;

/* Runs the kernel on one argument for each parameter. It refuses a tensor whose dtype, rank or last stride is not the
   parameter's, that has no elements, or that is read-only and would be written. An error may leave tensors part
   written.

   Scratch tensors and stacks stay in the context, so a call that needs no more of them than an earlier one allocates
   nothing. In a real-time context it stays on the calling thread, and takes no lock. */
tn_status tn_kernel_run(tn_context *context, const tn_kernel *kernel, const tn_kernel_argument *arguments);

/* Whether the kernel is ready to run, and needs no memory and no threads of its own. */
bool tn_kernel_is_self_contained(const tn_kernel *kernel);

/* Runs such a kernel on a small piece of work, with no check of its arguments and no look at the host's limits. Each
   tensor is passed as its address, its sizes, and its strides in bytes. A failure only ends the run. */
void tn_kernel_run_piece(const tn_kernel *kernel, const tn_word *words);

#endif
