#include "compiler/machine.h"

enum { LARGEST_FRAME = 48 << 10 };

/* Repeats the test that starts a loop at its end, so that the last iteration falls out of the loop with no jump. */
static void invert_loops(tn_compilation *compilation, tn_lowered *code) {
  TN_FOR_NODES(jump, code) {
    if (jump->op != TN_NODE_JUMP || jump->previous->op != TN_NODE_POLL || !jump->target->is_loop) continue;
    tn_node *header = jump->target, *test = header->next;
    if (test->op != TN_NODE_BRANCH || test->operands[0]->is_vector) continue;
    tn_node *body = tn_temporary(compilation, 2, sizeof *body), *again = body + 1;
    *body = *header;
    header->is_loop = header->is_innermost_loop = false;
    tn_insert_node(body, test->next);
    *again = *test;
    again->condition ^= 1;
    again->target = body;
    tn_insert_node(again, jump);
    jump->target = test->target;
    if (jump->target == jump->next) tn_remove_node(jump);
  }
}

bool tn_assign_locations(tn_compilation *compilation, const tn_register_file *registers, tn_code_counts *counts) {
  *counts = (tn_code_counts){0};
  for (tn_lowered *function = compilation->functions; function; function = function->next) {
    tn_lay_out(compilation, function);
    tn_find_lifetimes(compilation, function);
    function->spilled_words = tn_allocate_registers(compilation, function, registers);
    if (function->spilled_words > LARGEST_FRAME / (int)sizeof(tn_word)) return false;
    tn_straighten(function);
    invert_loops(compilation, function);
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
