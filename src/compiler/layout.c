/* The passes that tidy a lowered function for a target. */
#include "compiler/liveness.h"

/* Marks every value that an effect depends on. */
static void mark_needed(tn_compilation *compilation, tn_lowered *code) {
  size_t count = 0, pending_count = 0;
  TN_FOR_NODES(node, code) {
    count++;
    if (node->op == TN_NODE_MOVE) node->target->earlier_move = NULL;
  }
  tn_node **pending = tn_temporary(compilation, count, sizeof(tn_node *));
  TN_FOR_NODES(node, code) {
    node->is_marked = node->op > TN_NODE_MOVE;
    if (node->is_marked) pending[pending_count++] = node;
    if (node->op != TN_NODE_MOVE) continue;
    node->earlier_move = node->target->earlier_move;
    node->target->earlier_move = node;
  }
  while (pending_count > 0) {
    const tn_node *node = pending[--pending_count];
    for (int k = 0; k < node->count; k++) {
      tn_node *value = node->operands[k];
      if (value->is_marked || tn_is_constant(value)) continue;
      value->is_marked = true;
      if (value->op != TN_NODE_PHI) pending[pending_count++] = value;
      for (tn_node *move = value->op == TN_NODE_PHI ? value->earlier_move : NULL; move; move = move->earlier_move) {
        move->is_marked = true;
        pending[pending_count++] = move;
      }
    }
  }
}

enum { CLEARLY_RARER = 4 }; /* for a block within a loop, whose frequency is the least sure */

static void note_reads(const tn_node *node, tn_node *label) {
  for (int k = 0; k < node->count; k++) {
    tn_node *value = node->operands[k];
    value->reader = !value->reader || value->reader == label ? label : value;
  }
}

/* Moves a pure node that only one block reads to that block, if it runs less often. */
static void sink(tn_lowered *code) {
  for (tn_node *last = code->ends.previous, *label; last != &code->ends; last = label->previous) {
    for (label = last; label->op != TN_NODE_LABEL;) label = label->previous;
    for (tn_node *node = last, *previous; node != label; node = previous) {
      previous = node->previous;
      tn_node *reader = node->reader;
      bool sinks = tn_is_pure_node(node) && reader && reader != node &&
                   reader->frequency * (reader->depth > label->depth ? CLEARLY_RARER : 1) < label->frequency;
      if (node->is_marked) note_reads(node, sinks ? reader : label);
      if (!sinks) continue;
      tn_remove_node(node);
      tn_insert_node(node, reader->next);
    }
  }
}

void tn_lay_out(tn_compilation *compilation, tn_lowered *code) {
  mark_needed(compilation, code);
  sink(code);
  tn_node cold = {.previous = &cold, .next = &cold};
  bool is_cold = false;
  for (tn_node *node = code->ends.next, *next; node != &code->ends; node = next) {
    next = node->next;
    if (node->op == TN_NODE_LABEL) is_cold = node->is_cold;
    if (is_cold || !node->is_marked) tn_remove_node(node);
    if (is_cold && node->is_marked) tn_insert_node(node, &cold);
  }
  while (cold.next != &cold) {
    tn_node *node = cold.next;
    tn_remove_node(node);
    tn_insert_node(node, &code->ends);
  }
}

static bool is_transfer(const tn_node *node) { return node->op == TN_NODE_JUMP || node->op == TN_NODE_BRANCH; }

/* A cycle of jumps cannot occur, because every loop polls. */
static tn_node *destination(tn_node *label) {
  tn_node *last = label;
  while (last->next->op == TN_NODE_JUMP) last = last->next->target;
  for (tn_node *next; label != last; label = next) {
    next = label->next->target;
    label->next->target = last;
  }
  return last;
}

static bool is_needless_move(const tn_node *node) {
  if (node->op != TN_NODE_MOVE || tn_is_constant(node->operands[0])) return false;
  return node->target->lifetime->location == node->operands[0]->lifetime->location;
}

/* Leaves marked the labels that something goes to. */
static void remove_unreached(tn_lowered *code) {
  TN_FOR_NODES(node, code) node->is_marked = false;
  TN_FOR_NODES(node, code) {
    if (is_transfer(node)) node->target->is_marked = true;
  }
  bool is_reached = true;
  TN_FOR_NODES(node, code) {
    is_reached |= node->is_marked;
    if (!is_reached || (node->op == TN_NODE_LABEL && !node->is_marked)) tn_remove_node(node);
    if (node->op == TN_NODE_JUMP || node->op == TN_NODE_RETURN) is_reached = false;
  }
}

void tn_straighten(tn_lowered *code) {
  TN_FOR_NODES(node, code) {
    if (is_needless_move(node)) tn_remove_node(node);
  }
  TN_FOR_NODES(node, code) {
    if (is_transfer(node)) node->target = destination(node->target);
  }
  remove_unreached(code);
  TN_FOR_NODES(node, code) {
    tn_node *branch = node->previous;
    if (node->op != TN_NODE_JUMP) continue;
    if (node->target == node->next) {
      tn_remove_node(node);
    } else if (branch->op == TN_NODE_BRANCH && branch->target == node->next && !branch->operands[0]->is_vector) {
      branch->condition ^= 1;
      branch->target = node->target;
      tn_remove_node(node);
    }
  }
  remove_unreached(code);
}
