#include "compiler/lowering/builder.h"

#include <string.h>

tn_scope *tn_open_scope(tn_builder *b) {
  b->scope = tn_temporary(b->compilation, 1, sizeof *b->scope);
  b->scope->code = b->code;
  return b->scope;
}

bool tn_is_open(const tn_builder *b, const tn_scope *scope) {
  while (scope->joined) scope = scope->joined;
  return !scope->is_closed && scope->code == b->code;
}

bool tn_is_in_scope(const tn_builder *b, const tn_node *node) {
  return tn_is_constant(node) || tn_is_open(b, node->scope);
}

tn_node *tn_new_node(tn_builder *b, const tn_node *model) {
  size_t operand_bytes = (size_t)model->count * sizeof(tn_node *);
  tn_node *node = tn_temporary(b->compilation, 1, sizeof *node + operand_bytes);
  *node = *model;
  node->operands = (tn_node **)(node + 1);
  if (model->count > 0) memcpy(node->operands, model->operands, operand_bytes);
  node->depth = tn_depth(b);
  node->scope = b->scope;
  return node;
}

tn_node *tn_append(tn_builder *b, const tn_node *model) {
  tn_node *node = tn_new_node(b, model);
  tn_insert_node(node, b->before);
  b->node_count++;
  return node;
}

static uint64_t mix(uint64_t hash, uint64_t word) {
  hash = (hash ^ word) * 0x9E3779B97F4A7C15u;
  return hash ^ hash >> 32;
}

static tn_node **bucket_of(const tn_builder *b, const tn_node *model) {
  uint64_t hash = mix(mix(model->op + ((uint64_t)model->epoch << 8), (uint64_t)model->offset), model->condition);
  for (int k = 0; k < model->count; k++) hash = mix(hash, (uintptr_t)model->operands[k]);
  return &b->table->buckets[hash & b->table->mask];
}

static bool is_like(const tn_node *a, const tn_node *b) {
  bool is_same = a->op == b->op && a->value_class == b->value_class && a->is_vector == b->is_vector &&
                 a->condition == b->condition && a->dtype == b->dtype && a->scale == b->scale &&
                 a->offset == b->offset && a->epoch == b->epoch && a->count == b->count;
  for (int k = 0; is_same && k < a->count; k++) is_same = a->operands[k] == b->operands[k];
  return is_same;
}

static tn_node *append_invariant(tn_builder *b, const tn_node *model) {
  int depth = 0;
  for (int k = 0; k < model->count; k++) depth = (int)tn_max(depth, model->operands[k]->depth);
  if (model->is_vector) depth = (int)tn_max(depth, tn_depth(b) - 1); /* its loop may well not run */
  if (depth >= tn_depth(b)) return tn_append(b, model);
  const tn_nest *nest = b->nest;
  while (nest->depth > depth + 1) nest = nest->outer;
  tn_node *node = tn_new_node(b, model);
  node->depth = depth;
  node->scope = nest->outer_scope;
  tn_insert_node(node, nest->preheader);
  return node;
}

tn_node *tn_reuse_or_append(tn_builder *b, const tn_node *model) {
  tn_node **bucket = bucket_of(b, model), *node;
  for (tn_node **link = bucket; *link;) {
    tn_count_steps(b->compilation, 1);
    if (!tn_is_in_scope(b, *link)) *link = (*link)->same_hash;
    else if (is_like(*link, model)) return *link;
    else link = &(*link)->same_hash;
  }
  if (tn_is_constant(model)) {
    node = tn_new_node(b, model);
    node->depth = 0;
  } else {
    node = tn_is_pure_node(model) ? append_invariant(b, model) : tn_append(b, model);
  }
  node->same_hash = *bucket;
  return *bucket = node;
}

tn_node *tn_constant(tn_builder *b, tn_value_class value_class, tn_word value) {
  return tn_reuse_or_append(b, &(tn_node){.op = TN_NODE_CONSTANT, .value_class = value_class, .constant = value});
}

tn_node *tn_load(tn_builder *b, tn_dtype dtype, tn_node *base, int64_t offset) {
  return tn_reuse_or_append(b, &(tn_node){.op = TN_NODE_LOAD,
                                          .value_class = tn_ir_is_float(dtype) ? TN_FLOAT_VALUE : TN_INTEGER_VALUE,
                                          .dtype = dtype,
                                          .scale = 1,
                                          .offset = offset,
                                          .epoch = b->epoch,
                                          TN_OPERANDS(base, tn_integer_constant(b, 0))});
}

tn_node *tn_new_phi(tn_builder *b, tn_value_class value_class) {
  return tn_new_node(b, &(tn_node){.op = TN_NODE_PHI, .value_class = value_class});
}

static void move(tn_builder *b, tn_node *phi, tn_node *value) {
  tn_append(b, &(tn_node){.op = TN_NODE_MOVE, .target = phi, TN_OPERANDS(value)});
}

/* A phi is marked if an earlier move overwrites it, and a later move then reads a copy. */
void tn_assign_phis(tn_builder *b, int count, tn_node *const *phis, tn_node *const *values) {
  tn_node **sources = tn_temporary(b->compilation, (size_t)count, sizeof(tn_node *));
  for (int i = 0; i < count; i++) {
    sources[i] = values[i];
    if (values[i]->is_marked) {
      sources[i] = tn_new_phi(b, values[i]->value_class);
      sources[i]->is_vector = values[i]->is_vector;
      move(b, sources[i], values[i]);
    }
    phis[i]->is_marked = phis[i] != values[i];
  }
  for (int i = 0; i < count; i++) {
    if (phis[i]->is_marked) move(b, phis[i], sources[i]);
    phis[i]->is_marked = false;
  }
}

tn_node *tn_new_label(tn_builder *b) { return tn_new_node(b, &(tn_node){.op = TN_NODE_LABEL}); }

/* No block runs into the next, so that blocks can be put in any order. */
void tn_place_label(tn_builder *b, tn_node *label) {
  if (b->is_reached) tn_jump(b, label);
  tn_insert_node(label, b->before);
  label->frequency = b->frequency;
  label->depth = tn_depth(b);
  b->is_reached = true;
}

tn_node *tn_jump(tn_builder *b, tn_node *label) {
  b->is_reached = false;
  return tn_append(b, &(tn_node){.op = TN_NODE_JUMP, .target = label});
}

tn_node *tn_branch(tn_builder *b, tn_node *truth, tn_node *label) {
  if (tn_is_integer(truth, 0)) return NULL;
  tn_node branch = {
      .op = TN_NODE_BRANCH, .condition = TN_NOT_EQUAL, .target = label, TN_OPERANDS(truth, tn_integer_constant(b, 0))};
  if (truth->op == TN_NODE_COMPARE) {
    branch.condition = truth->condition;
    branch.operands = truth->operands;
  }
  return tn_append(b, &branch);
}

void tn_close_iteration(tn_builder *b, tn_node *counter, int64_t step, tn_node *end, int64_t cost, tn_node *header) {
  static const tn_site poll = {.serve = tn_serve_poll};
  tn_append(b, &(tn_node){.op = TN_NODE_POLL, .offset = tn_clamp(cost, 1, TN_FULL_FUEL), .site = &poll});
  if (!counter) return;
  /* These are not to be shared or folded: the counter now breaks its bound. */
  move(b, counter,
       tn_append(b, &(tn_node){.op = TN_NODE_ADD,
                               .value_class = TN_INTEGER_VALUE,
                               TN_OPERANDS(counter, tn_integer_constant(b, step))}));
  tn_append(b, &(tn_node){.op = TN_NODE_BRANCH, .condition = TN_LESS, .target = header, TN_OPERANDS(counter, end)});
}

tn_site *tn_new_site(tn_builder *b, tn_service *serve, const tn_ir_statement *statement, int number) {
  tn_site *site = tn_permanent(b->compilation, 1, sizeof *site);
  *site = (tn_site){.serve = serve, .statement = statement, .number = number};
  return site;
}

tn_node *tn_call_service(tn_builder *b, const tn_site *site, tn_value_class result, int count, tn_node **operands) {
  b->epoch++;
  return tn_append(
      b, &(tn_node){.op = TN_NODE_SERVICE, .value_class = result, .site = site, .count = count, .operands = operands});
}
