/* Vectorises an innermost loop whose usual path has no branches. Every operation keeps its operands and its rounding,
   and sums of floats keep their order, so no result changes. On an unusual path, such as a failed check, the vector
   loop hands the iterations that it has not finished to the scalar loop. */
#include "compiler/lowering/vectorizer.h"

#include "compiler/lowering/dependences.h"
#include "compiler/lowering/lanes.h"

enum { LONGEST_PATH = 512, MOST_ACCESSES = 48, MOST_PHIS = 16 };

#define LEAST_SPEEDUP (TN_VECTOR_LANES > 2 ? 1.7 : 1.2)

typedef struct {
  tn_builder *builder;
  tn_assumptions *loop;
  tn_node *path[LONGEST_PATH]; /* the nodes of an iteration. A branch here is one that is not taken. */
  int length;
  tn_access accesses[MOST_ACCESSES];
  int access_count;
  tn_node *phis[MOST_PHIS], *updates[MOST_PHIS];
  int phi_count;
  tn_node *sums[MOST_PHIS]; /* for a phi that is an integer reduction: the vector of its partial results */
  tn_node *guards[TN_MAX_GUARDS];
  int guard_count;
} vectorizer;

/* Gives the node after a branch on the usual path, and records the condition for leaving that path. */
static tn_node *pass_branch(vectorizer *v, tn_node *branch) {
  tn_node *next = branch->next;
  if (!branch->target->is_cold) {
    if (next->op != TN_NODE_JUMP || !next->target->is_cold) return NULL;
    next = branch->target;
    branch = tn_new_node(v->builder, branch);
    branch->condition ^= 1;
    branch->depth = next->depth;
  }
  v->path[v->length++] = branch;
  return next;
}

static bool note(vectorizer *v, tn_node *node) {
  if (node->op == TN_NODE_LOAD || node->op == TN_NODE_STORE) {
    if (v->access_count == MOST_ACCESSES) return false;
    v->accesses[v->access_count++].node = node;
  } else if (node->op == TN_NODE_MOVE) {
    if (v->phi_count == MOST_PHIS || !tn_is_in_scope(v->builder, node->target)) return false;
    v->phis[v->phi_count] = node->target;
    v->updates[v->phi_count++] = node->operands[0];
  } else if (tn_involves_packed(node) || (!tn_is_pure_node(node) && node->op != TN_NODE_CHECK_INDEX)) {
    return false;
  }
  v->path[v->length++] = node;
  return true;
}

/* It gives up at an inner loop, at a phi of the body's own, and at any effect but a store. */
static bool find_path(vectorizer *v, tn_node *header) {
  tn_node *node = header->next;
  while (node && node->op != TN_NODE_POLL && v->length < LONGEST_PATH) {
    if (node->op == TN_NODE_LABEL) node = node->is_loop ? NULL : node->next;
    else if (node->op == TN_NODE_JUMP) node = node->target->next ? node->target : NULL;
    else if (node->op == TN_NODE_BRANCH) node = pass_branch(v, node);
    else node = note(v, node) ? node->next : NULL;
  }
  return node && node->op == TN_NODE_POLL;
}

static bool varies(const vectorizer *v, const tn_node *value) {
  return value->depth >= tn_depth(v->builder) && value != v->loop->counter;
}

static void reset_forms(vectorizer *v) {
  for (int pass = 0; pass < 2; pass++) {
    for (int i = 0; i < v->length; i++) {
      tn_node *node = v->path[i];
      for (int k = -1; k < node->count; k++) {
        tn_node *value = k >= 0 ? node->operands[k] : tn_assigned_by(node);
        if (!value || !varies(v, value)) continue;
        if (pass == 0) {
          value->forms = tn_temporary(v->builder->compilation, 1, sizeof *value->forms);
          value->forms->is_sequential = value->op == TN_NODE_PHI;
        } else if (k >= 0) {
          value->forms->uses++;
          if (node->value_class != TN_NO_VALUE) node->forms->is_sequential |= value->forms->is_sequential;
        }
      }
    }
  }
  for (int i = 0; i < v->phi_count; i++) v->phis[i]->forms->next = v->updates[i];
}

/* Integers may be combined in any order, if nothing else reads the partial results. Gives what is combined in. */
static tn_node *reduced_term(const vectorizer *v, int i) {
  const tn_node *phi = v->phis[i], *update = v->updates[i];
  tn_node_op op = update->op;
  bool is_associative = op == TN_NODE_ADD || op == TN_NODE_AND || op == TN_NODE_OR || op == TN_NODE_XOR ||
                        op == TN_NODE_MIN || op == TN_NODE_MAX;
  if (!is_associative || !varies(v, update) || phi->forms->uses != 1 || update->forms->uses != 1) return NULL;
  return update->operands[0] == phi ? update->operands[1] : update->operands[1] == phi ? update->operands[0] : NULL;
}

static void start_sums(vectorizer *v, tn_widening *w) {
  tn_builder *b = v->builder;
  for (int i = 0; i < v->phi_count; i++) {
    v->sums[i] = NULL;
    if (!reduced_term(v, i)) continue;
    tn_node_op op = v->updates[i]->op;
    int64_t identity = op == TN_NODE_MIN ? INT64_MAX : op == TN_NODE_MAX ? INT64_MIN : op == TN_NODE_AND ? -1 : 0;
    v->sums[i] = tn_new_phi(b, TN_INTEGER_VALUE);
    v->sums[i]->is_vector = true;
    tn_assign_phis(b, 1, &v->sums[i], (tn_node *[]){tn_as_vector(w, tn_integer_constant(b, identity))});
  }
}

static void finish_sums(vectorizer *v, tn_widening *w) {
  for (int i = 0; i < v->phi_count; i++) {
    if (!v->sums[i]) continue;
    tn_node *total = v->phis[i];
    for (int k = 0; k < TN_VECTOR_LANES; k++)
      total = tn_apply(v->builder, v->updates[i]->op, total, tn_lane(w, v->sums[i], k));
    tn_assign_phis(v->builder, 1, &v->phis[i], &total);
  }
}

static tn_node *copy_access(tn_widening *w, const tn_node *node, int iteration, tn_node *value, bool is_vector) {
  tn_node *operands[] = {tn_in_iteration(w, node->operands[0], iteration), NULL, value};
  int64_t skipped;
  operands[1] = tn_split_constant(w->builder, tn_in_iteration(w, node->operands[1], iteration), &skipped);
  if (skipped < 0 || skipped > TN_VECTOR_LANES) {
    operands[1] = tn_in_iteration(w, node->operands[1], iteration);
    skipped = 0;
  }
  return tn_append(w->builder, &(tn_node){.op = node->op,
                                          .value_class = node->value_class,
                                          .is_vector = is_vector,
                                          .dtype = node->dtype,
                                          .scale = node->scale,
                                          .offset = node->offset + skipped * node->scale,
                                          .count = node->count,
                                          .operands = operands});
}

/* The access of all the iterations to consecutive elements. */
static tn_node *copy_as_vector(tn_widening *w, const tn_node *node, tn_node *value) {
  tn_node *copy = copy_access(w, node, 0, value, true);
  if (w->is_reversed) copy->offset -= (TN_VECTOR_LANES - 1) * tn_dtype_size(node->dtype);
  return copy;
}

static void widen_load(tn_widening *w, const tn_access *access) {
  tn_node *load = access->node;
  bool is_fixed = access->is_affine && tn_is_integer(access->address.step, 0);
  if (tn_is_consecutive(access, w->is_reversed ? -1 : 1)) {
    load->forms->vector = copy_as_vector(w, load, NULL);
    return;
  }
  for (int k = 0; k < TN_VECTOR_LANES; k++) {
    load->forms->scalars[k] = is_fixed && k > 0 ? load->forms->scalars[0] : copy_access(w, load, k, NULL, false);
  }
}

/* Computes what a store needs, which may fall back, or else makes it. */
static void widen_store(tn_widening *w, const tn_access *access, bool only_prepares) {
  tn_node *store = access->node, *value = store->operands[2];
  bool is_consecutive = tn_is_consecutive(access, w->is_reversed ? -1 : 1);
  for (int k = 0; k < (is_consecutive ? 1 : TN_VECTOR_LANES); k++) {
    tn_node *stored = is_consecutive ? tn_as_vector(w, value) : tn_in_iteration(w, value, k);
    tn_in_iteration(w, store->operands[0], k);
    tn_in_iteration(w, store->operands[1], k);
    if (only_prepares) continue;
    if (is_consecutive) copy_as_vector(w, store, stored);
    else copy_access(w, store, k, stored, false);
    w->has_stored = true;
  }
}

static void widen_branch(vectorizer *v, tn_widening *w, const tn_node *branch) {
  tn_node *x = branch->operands[0], *y = branch->operands[1];
  bool is_sequential = (varies(v, x) && x->forms->is_sequential) || (varies(v, y) && y->forms->is_sequential);
  if (!is_sequential) return tn_fall_back_if(w, branch->condition, tn_as_vector(w, x), tn_as_vector(w, y));
  for (int k = 0; k < TN_VECTOR_LANES; k++) {
    tn_fall_back_if(w, branch->condition, tn_in_iteration(w, x, k), tn_in_iteration(w, y, k));
  }
}

static void widen_check(tn_widening *w, tn_node *check) {
  for (int k = 0; k < TN_VECTOR_LANES; k++) {
    check->forms->scalars[k] = tn_in_iteration(w, check->operands[0], k);
    tn_fall_back_if(w, TN_NOT_BELOW, check->forms->scalars[k], tn_in_iteration(w, check->operands[1], k));
  }
}

static void widen_body(vectorizer *v, tn_widening *w, bool defers_stores) {
  const tn_access *access = v->accesses;
  for (int i = 0; i < v->length; i++) {
    tn_node *node = v->path[i];
    if (node->op == TN_NODE_LOAD) widen_load(w, access++);
    else if (node->op == TN_NODE_BRANCH) widen_branch(v, w, node);
    else if (node->op == TN_NODE_CHECK_INDEX) widen_check(w, node);
    else if (node->op == TN_NODE_STORE && !defers_stores) widen_store(w, access, false);
    access += node->op == TN_NODE_STORE;
  }
  tn_node *phis[MOST_PHIS], *values[MOST_PHIS];
  for (int i = 0; i < v->phi_count; i++) {
    phis[i] = v->sums[i] ?: v->phis[i];
    values[i] = v->sums[i] ? tn_apply_to_vectors(w, v->updates[i]->op, TN_INTEGER_VALUE, phis[i],
                                                 tn_as_vector(w, reduced_term(v, i)))
                           : tn_in_iteration(w, v->updates[i], TN_VECTOR_LANES - 1);
  }
  for (int pass = 0; defers_stores && pass < 2; pass++) {
    for (int i = 0; i < v->access_count; i++) {
      if (v->accesses[i].node->op == TN_NODE_STORE) widen_store(w, &v->accesses[i], pass == 0);
    }
  }
  tn_assign_phis(v->builder, v->phi_count, phis, values);
}

static bool find_guards(vectorizer *v, bool defers_stores) {
  tn_builder *b = v->builder;
  v->guard_count = 0;
  for (const tn_access *later = v->accesses; later < v->accesses + v->access_count; later++) {
    for (const tn_access *earlier = v->accesses; earlier < later; earlier++) {
      if (earlier->node->op == TN_NODE_LOAD && later->node->op == TN_NODE_LOAD) continue;
      tn_node *guard = tn_are_independent(b, earlier, later, defers_stores && later->node->op == TN_NODE_LOAD);
      bool is_new = !tn_is_integer(guard, 1);
      for (int i = 0; i < v->guard_count; i++) is_new &= v->guards[i] != guard;
      if (tn_is_integer(guard, 0) || (is_new && v->guard_count == TN_MAX_GUARDS)) return false;
      if (is_new) v->guards[v->guard_count++] = guard;
    }
  }
  return true;
}

/* Roughly the instructions of a node, if anything needs it. The nodes are to be visited from the last. */
static int cost_of(tn_node *node) {
  bool is_needed = node->is_marked || node->op >= TN_NODE_MOVE;
  node->is_marked = false;
  for (int k = 0; is_needed && k < node->count; k++) {
    tn_node *operand = node->operands[k];
    operand->is_marked = operand->op != TN_NODE_PHI && operand->depth == node->depth;
  }
  if (!is_needed) return 0;
  switch (node->op) {
  case TN_NODE_CALL: return 30;
  case TN_NODE_FLOAT_DIV:
  case TN_NODE_SQRT: return 6;
  case TN_NODE_PACK: return 5;
  case TN_NODE_BRANCH: return node->operands[0]->is_vector ? 3 : 1;
  case TN_NODE_SELECT: return 2;
  case TN_NODE_LANE: return (node->offset > 0) + !tn_is_float_node(node);
  case TN_NODE_MOVE: return 0;
  default: return 1;
  }
}

static bool is_worthwhile(const vectorizer *v, tn_node *first, tn_node *end) {
  int scalar_cost = 2, vector_cost = 2;
  for (int i = v->length - 1; i >= 0; i--) scalar_cost += cost_of(v->path[i]);
  for (tn_node *node = end->previous; node != first; node = node->previous) vector_cost += cost_of(node);
  return vector_cost * LEAST_SPEEDUP <= scalar_cost * TN_VECTOR_LANES;
}

static bool runs_backwards(const vectorizer *v) {
  for (int i = 0; i < v->access_count; i++) {
    if (tn_is_consecutive(&v->accesses[i], 1)) return false;
    if (tn_is_consecutive(&v->accesses[i], -1)) return true;
  }
  return false;
}

/* Ends the present block with a jump to `next`, and makes it the one that gets the loop's invariants. */
static void start_preheader(tn_builder *b, tn_node *next) {
  b->nest->outer_scope = b->scope;
  b->nest->preheader = tn_jump(b, next);
}

/* Leaves the loop to the scalar version if it is too short for a vector, or if its accesses overlap. */
static bool build_guards(vectorizer *v, tn_node *header, bool defers_stores) {
  tn_builder *b = v->builder;
  tn_nest *nest = b->nest;
  tn_node *checks = tn_new_label(b);
  b->nest = nest->outer;
  tn_node *count = tn_apply(b, TN_NODE_SUB, v->loop->end, v->loop->first);
  tn_branch(b, tn_compare(b, TN_LESS, count, tn_integer_constant(b, TN_VECTOR_LANES)), header);
  b->nest = nest;
  start_preheader(b, checks);
  for (int i = 0; i < v->access_count; i++) v->accesses[i] = tn_describe_access(b, v->accesses[i].node);
  if (!find_guards(v, defers_stores)) return false;
  b->nest = nest->outer;
  tn_place_label(b, checks);
  tn_branch_unless_all(b, v->guards, v->guard_count, header);
  b->nest = nest;
  return true;
}

/* Builds the vector loop before `header`. Gives false if it is not to be used. */
static bool build(vectorizer *v, tn_node *header, tn_node *exit, bool defers_stores) {
  tn_builder *b = v->builder;
  if (!build_guards(v, header, defers_stores)) return false;
  tn_node *counter = v->loop->counter, *start = tn_new_label(b);
  tn_widening w = {.builder = b, .counter = counter, .fallback = tn_new_label(b), .is_reversed = runs_backwards(v)};
  reset_forms(v);
  start_sums(v, &w);
  start_preheader(b, start);

  double outer_frequency = b->frequency;
  tn_scope *outer = b->scope, *body = tn_open_scope(b);
  b->frequency = header->frequency;
  start->is_loop = start->is_innermost_loop = true;
  tn_place_label(b, start);
  widen_body(v, &w, defers_stores);
  bool is_used = !w.has_failed && is_worthwhile(v, start, header);
  tn_node *last_start = tn_apply_to_constant(b, TN_NODE_SUB, v->loop->end, TN_VECTOR_LANES - 1);
  tn_close_iteration(b, counter, TN_VECTOR_LANES, last_start, v->length, start);
  body->is_closed = true;

  b->scope = outer;
  b->frequency = outer_frequency;
  tn_place_label(b, w.fallback);
  finish_sums(v, &w);
  tn_append(b, &(tn_node){
                   .op = TN_NODE_BRANCH, .condition = TN_NOT_LESS, .target = exit, TN_OPERANDS(counter, v->loop->end)});
  tn_jump(b, header);
  return is_used;
}

/* Stores stay in their places if they can. Otherwise they wait for the last chance of falling back. */
void tn_vectorize(tn_builder *outer, const tn_nest *nest, tn_node *header, tn_node *exit) {
  vectorizer *v = tn_temporary(outer->compilation, 1, sizeof *v);
  v->builder = outer;
  v->loop = nest->assumptions;
  if (!find_path(v, header)) return;
  for (int defers_stores = 0; defers_stores < 2; defers_stores++) {
    tn_builder b = *outer;
    tn_nest own = *nest;
    v->builder = &b;
    b.before = header;
    tn_scope *scope = tn_open_scope(&b);
    tn_node *entry = tn_new_label(&b);
    tn_place_label(&b, entry);
    b.nest = &own;
    bool is_used = build(v, header, exit, defers_stores);
    scope->is_closed = true;
    if (is_used) {
      nest->preheader->target = entry;
      return;
    }
    entry->previous->next = header;
    header->previous = entry->previous;
  }
}
