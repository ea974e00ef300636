#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#include "compiler/machine.h"
#include "compiler/native/source.h"
#include "compiler/portable/instructions.h"

/* Leaves the kernel with no `main` if the target turns out to be unable to run it. */
static void run_passes(tn_compilation *compilation) {
  if (setjmp(compilation->on_failure)) return;
  tn_kernel *kernel = compilation->kernel;
  tn_lower(compilation);
  if (kernel->target == TN_TARGET_PORTABLE) {
    for (tn_lowered *code = compilation->functions; code; code = code->next) tn_emit_portable(compilation, code);
  } else if (kernel->target == TN_TARGET_NATIVE) {
    tn_emit_source(compilation);
  } else if (!tn_emit_machine_code(compilation)) {
    kernel->main = NULL;
  }
}

/* The C of the native target spells its vectors for AVX2. */
static bool has_vectors(tn_kernel_target target) {
  return (target == TN_TARGET_MACHINE || (target == TN_TARGET_NATIVE && TN_IS_X86_64)) && tn_can_run_machine_code();
}

/* Only the x86-64 emitter has packed values. A C compiler has them on any processor. */
int tn_packed_bytes(tn_kernel_target target) {
  bool is_emitted = target == TN_TARGET_MACHINE && TN_IS_X86_64 && tn_can_run_machine_code();
  if (!is_emitted && target != TN_TARGET_NATIVE) return 0;
  return tn_active_isa == TN_ISA_AVX512 ? 64 : tn_active_isa == TN_ISA_AVX2 ? 32 : 16;
}

static tn_status compile_for(tn_context *context, tn_kernel *kernel, tn_kernel_target target) {
  tn_arena_free(&kernel->memory);
  kernel->target = target;
  kernel->buffer_count = 1;
  kernel->argument_words = 0;
  kernel->has_packed_loop = false;
  tn_compilation compilation = {.context = context,
                                .kernel = kernel,
                                .has_vectors = has_vectors(target),
                                .packed_bytes = tn_packed_bytes(target)};
  run_passes(&compilation);
  tn_arena_free(&compilation.temporary);
  tn_heap_charge(context->heap, -compilation.charged);
  return compilation.status;
}

tn_status tn_kernel_compile(tn_context *context, const char *bytes, size_t size, tn_kernel_target target,
                            tn_kernel **kernel) {
  *kernel = NULL;
  tn_kernel *made = context->heap ? calloc(1, sizeof *made) : NULL;
  if (!made) return tn_out_of_memory(&context->error);
  atomic_init(&made->references, 1);
  tn_status status = tn_ir_open(bytes, size, &made->ir, &context->error);
  if (status == TN_OK && (target != TN_TARGET_MACHINE || tn_can_run_machine_code()))
    status = compile_for(context, made, target);
  if (status == TN_OK && !made->main) status = compile_for(context, made, TN_TARGET_PORTABLE);
  if (status != TN_OK) {
    tn_kernel_release(made);
    return status;
  }
  made->bytes = (int64_t)(sizeof *made + size + made->code.bytes) + made->memory.bytes;
  *kernel = made;
  return TN_OK;
}

const char *tn_kernel_source(const tn_kernel *kernel) { return kernel->source; }

tn_status tn_kernel_load(tn_kernel *kernel, const char *path, tn_error *error) {
  if (kernel->library) return tn_fail(error, "the kernel has its code already");
  void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  if (!library) return tn_fail(error, "%s", dlerror());
  int number = 0;
  for (tn_function *function = kernel->functions; function; function = function->next) {
    char name[32];
    snprintf(name, sizeof name, "function%d", number++);
    function->run = (void (*)(tn_worker *, const tn_function *))dlsym(library, name);
    if (function->run) continue;
    dlclose(library);
    return tn_fail(error, "%s has no %s", path, name);
  }
  kernel->library = library;
  return TN_OK;
}

void tn_kernel_retain(tn_kernel *kernel) {
  if (kernel) atomic_fetch_add_explicit(&kernel->references, 1, memory_order_relaxed);
}

void tn_kernel_release(tn_kernel *kernel) {
  if (!kernel || atomic_fetch_sub_explicit(&kernel->references, 1, memory_order_acq_rel) > 1) return;
  if (kernel->library) dlclose(kernel->library);
  tn_free_executable(&kernel->code);
  tn_arena_free(&kernel->memory);
  tn_ir_close(&kernel->ir);
  free(kernel);
}

tn_kernel_target tn_kernel_target_of(const tn_kernel *kernel) { return kernel->target; }
bool tn_kernel_is_packed(const tn_kernel *kernel) { return kernel->has_packed_loop; }
int64_t tn_kernel_bytes(const tn_kernel *kernel) { return kernel->bytes; }
int tn_kernel_parameter_count(const tn_kernel *kernel) { return kernel->ir.header.parameter_count; }
const tn_ir_variable *tn_kernel_parameter(const tn_kernel *kernel, int parameter) {
  return &kernel->ir.variables[parameter];
}
bool tn_kernel_writes(const tn_kernel *kernel, int parameter) { return kernel->ir.is_written[parameter]; }
