#include "compiler/machine.h"

enum { LARGEST_FRAME = 48 << 10 };

bool tn_assign_locations(tn_compilation *compilation, const tn_register_file *registers, tn_code_counts *counts) {
  *counts = (tn_code_counts){0};
  for (tn_lowered *function = compilation->functions; function; function = function->next) {
    tn_lay_out(compilation, function);
    tn_find_lifetimes(compilation, function);
    function->spilled_words = tn_allocate_registers(compilation, function, registers);
    if (function->spilled_words > LARGEST_FRAME / (int)sizeof(tn_word)) return false;
    tn_straighten(function);
    TN_FOR_NODES(node, function) {
      counts->nodes++;
      counts->operands += (size_t)node->count;
      node->number = TN_NOT_PLACED;
    }
  }
  return true;
}

bool tn_install_code(tn_compilation *compilation, const void *code, size_t bytes) {
  tn_executable *executable = &compilation->kernel->code;
  if (!tn_make_executable(code, bytes, executable)) return false;
  for (tn_lowered *function = compilation->functions; function; function = function->next) {
    function->function->run = (void (*)(tn_worker *, const tn_function *))((char *)executable->start + function->entry);
  }
  return true;
}
