/* Allocates registers by priority: the lifetimes of the hottest blocks choose first, and each keeps one location. What
   is spilled is then what the inner loops use least, and a target reads it straight from the frame. */
#include <stdlib.h>

#include "compiler/liveness.h"

typedef struct {
  tn_compilation *compilation;
  const tn_register_file *file;
  uint64_t *occupied; /* the registers that are taken at each position */
  uint64_t *vectors;  /* those that wide values take, after each node */
  double *calls;      /* the summed frequencies of the calls before each node */
} allocator;

typedef struct {
  tn_lifetime *lifetime;
  double density;
} candidate;

static int compare_priorities(const void *a, const void *b) {
  const candidate *x = a, *y = b;
  if (x->lifetime->peak != y->lifetime->peak) return x->lifetime->peak < y->lifetime->peak ? 1 : -1;
  if (x->density != y->density) return x->density < y->density ? 1 : -1;
  return x->lifetime->location - y->lifetime->location;
}

static int words_of(const allocator *a, const tn_node *value) {
  if (tn_is_packed(value)) return a->compilation->packed_bytes / (int)sizeof(tn_word);
  return value->is_vector ? TN_VECTOR_LANES : 1;
}

static uint64_t free_registers(const allocator *a, const tn_lifetime *lifetime) {
  const tn_node *value = lifetime->value;
  uint64_t free = tn_is_float_node(value) || value->is_vector ? a->file->floats : a->file->integers;
  if (tn_is_packed(value)) free = a->file->packed;
  for (const tn_live_range *range = lifetime->ranges; range && free; range = range->next) {
    int position = range->first;
    for (; position <= range->last && free; position++) free &= ~a->occupied[position];
    tn_count_steps(a->compilation, (position - range->first) / 16);
  }
  return free;
}

/* How often a register that calls do not preserve would be stored or loaded around them. */
static double cost_of_calls(const allocator *a, const tn_lifetime *lifetime) {
  double calls = 0;
  for (const tn_live_range *range = lifetime->ranges; range; range = range->next) {
    calls += a->calls[(range->last + 1) / 2] - a->calls[(range->first + 1) / 2];
  }
  return 2 * calls;
}

enum { UNPLACED = -1 };

static int choose_register(const allocator *a, const tn_lifetime *lifetime) {
  uint64_t free = free_registers(a, lifetime), preserved = free & a->file->preserved;
  double cost = cost_of_calls(a, lifetime);
  if (cost > 0 && (preserved || cost >= lifetime->weight)) free = preserved;
  if (!free) return UNPLACED;
  int hinted = lifetime->hint ? lifetime->hint->location : UNPLACED;
  if (hinted != UNPLACED && hinted < TN_FIRST_SPILL && free >> hinted & 1) return hinted;
  return __builtin_ctzll(free & ~preserved ? free & ~preserved : free);
}

static void occupy(const allocator *a, const tn_lifetime *lifetime) {
  for (const tn_live_range *range = lifetime->ranges; range; range = range->next) {
    for (int position = range->first; position <= range->last; position++) {
      a->occupied[position] |= (uint64_t)1 << lifetime->location;
      if (words_of(a, lifetime->value) > 1 && position % 2 == 1)
        a->vectors[position / 2] |= (uint64_t)1 << lifetime->location;
    }
  }
}

/* A result is best put where its first operand was, for the processors whose instructions overwrite that. */
static void note_hints_and_calls(allocator *a, tn_lowered *code) {
  TN_FOR_NODES(node, code) {
    a->calls[node->number + 1] = a->calls[node->number] + (node->op == TN_NODE_CALL ? node->frequency : 0);
    const tn_node *result = tn_assigned_by(node);
    if (!result || node->count == 0 || node->op == TN_NODE_LOAD) continue;
    const tn_node *operand = node->operands[node->op == TN_NODE_SELECT ? 3 : 0];
    if (tn_is_constant(operand)) operand = node->operands[node->count - 1];
    if (tn_is_constant(operand) || operand->lifetime == result->lifetime) continue;
    if (!result->lifetime->hint) result->lifetime->hint = operand->lifetime;
    if (!operand->lifetime->hint) operand->lifetime->hint = result->lifetime;
  }
}

static candidate *by_priority(tn_compilation *compilation, const tn_lowered *code, size_t *count) {
  *count = 0;
  for (const tn_lifetime *lifetime = code->lifetimes; lifetime; lifetime = lifetime->next) ++*count;
  candidate *candidates = tn_temporary(compilation, *count, sizeof *candidates), *next = candidates;
  for (tn_lifetime *lifetime = code->lifetimes; lifetime; lifetime = lifetime->next) {
    int length = 0;
    for (const tn_live_range *range = lifetime->ranges; range; range = range->next)
      length += range->last - range->first + 1;
    *next++ = (candidate){lifetime, lifetime->weight / length};
  }
  qsort(candidates, *count, sizeof *candidates, compare_priorities);
  return candidates;
}

int tn_allocate_registers(tn_compilation *compilation, tn_lowered *code, const tn_register_file *file) {
  allocator a = {compilation, file, tn_temporary(compilation, 2 * (size_t)code->node_count, sizeof(uint64_t)),
                 tn_temporary(compilation, (size_t)code->node_count, sizeof(uint64_t)),
                 tn_temporary(compilation, (size_t)code->node_count + 1, sizeof(double))};
  note_hints_and_calls(&a, code);
  size_t count;
  candidate *candidates = by_priority(compilation, code, &count);
  for (size_t i = 0; i < count; i++) candidates[i].lifetime->location = UNPLACED;
  int words = 0;
  for (size_t i = 0; i < count; i++) {
    tn_lifetime *lifetime = candidates[i].lifetime;
    lifetime->location = choose_register(&a, lifetime);
    if (lifetime->location == UNPLACED) {
      words = (int)tn_round_up(words, words_of(&a, lifetime->value));
      lifetime->location = TN_FIRST_SPILL + words;
      words += words_of(&a, lifetime->value);
      continue;
    }
    occupy(&a, lifetime);
  }
  TN_FOR_NODES(node, code) {
    if (node->op != TN_NODE_CALL) continue;
    uint64_t result = node->lifetime->location < TN_FIRST_SPILL ? (uint64_t)1 << node->lifetime->location : 0;
    node->live_registers = a.occupied[2 * node->number + 1] & ~result & ~file->preserved;
    node->live_vectors = a.vectors[node->number];
  }
  return words;
}
