/* The memory and the time that compiling may take. */
#include "compiler/nodes.h"

enum { MOST_COMPILING_BYTES = 512 << 20, MOST_STEPS = 1 << 28, STEPS_BETWEEN_POLLS = 1 << 16 };

__attribute__((noreturn)) static void give_up(tn_compilation *compilation, tn_status status) {
  compilation->status = status;
  longjmp(compilation->on_failure, 1);
}

__attribute__((noreturn)) static void refuse_size(tn_compilation *compilation) {
  give_up(compilation, tn_fail(&compilation->context->error, "the kernel is too large to compile; split it in parts"));
}

void tn_count_steps(tn_compilation *compilation, int64_t steps) {
  int64_t before = compilation->steps;
  compilation->steps += steps;
  if (before / STEPS_BETWEEN_POLLS == compilation->steps / STEPS_BETWEEN_POLLS) return;
  if (compilation->steps > MOST_STEPS) refuse_size(compilation);
  tn_status status = tn_poll(compilation->context);
  if (status != TN_OK) give_up(compilation, status);
}

static void *take(tn_compilation *compilation, tn_arena_list *arena, size_t count, size_t size) {
  tn_context *context = compilation->context;
  int64_t growth = (int64_t)tn_arena_growth(arena, count * size);
  if (growth > 0) {
    if (compilation->charged + growth > MOST_COMPILING_BYTES) refuse_size(compilation);
    if (!tn_heap_charge(context->heap, growth)) give_up(compilation, tn_over_limit(&context->error, growth));
    compilation->charged += growth;
    tn_count_steps(compilation, growth / 16);
  }
  void *memory = tn_arena_take(arena, count * size);
  if (!memory) give_up(compilation, tn_out_of_memory(&context->error));
  return memory;
}

void *tn_temporary(tn_compilation *compilation, size_t count, size_t size) {
  return take(compilation, &compilation->temporary, count, size);
}

void *tn_permanent(tn_compilation *compilation, size_t count, size_t size) {
  return take(compilation, &compilation->kernel->memory, count, size);
}
