/* Lowers a packed `for`: a loop over several whole vectors at once, and one over what is left, a vector at a time. */
#include <math.h>

#include "compiler/lowering/packed.h"

enum {
  MOST_REDUCED = 16,
  BYTES_AHEAD = 4096 + 320, /* not a whole page, whose lines would share cache sets with those in use */
  STEPS_IN_BLOCK = 32,      /* a reduction starts afresh after so many, so that the error of a long sum stays small */
  LONGEST_LIGHT_BODY = 3,   /* in statements; more would not fit 16 registers four times */
};

#define USUAL_STEPS 8.0

typedef struct {
  tn_lowering *lowering;
  const tn_ir_statement *loop, *first, *end;
  int copies, reduced_count;
  tn_elementwise_op combiners[MOST_REDUCED];
  tn_pack totals[MOST_REDUCED];
  tn_pack *locals; /* by the statement that first assigns each */
} packer;

/* Gives the variable's place among those that the loop reduces, or -1. */
static int reduced_place(const packer *p, int variable) {
  for (int k = 0; k < p->reduced_count; k++) {
    if (tn_ir_operand(p->lowering->ir, p->loop, 1 + k) == variable) return k;
  }
  return -1;
}

/* Gives NULL unless the variable belongs to the loop's body. */
static tn_pack *local_of(const packer *p, int variable) {
  const tn_variable_facts *facts = &p->lowering->facts[variable];
  int place = facts->first_mention - tn_ir_number(p->lowering->ir, p->first);
  return facts->is_local && place >= 0 ? &p->locals[place] : NULL;
}

static bool can_read(const packer *p, const tn_ir_statement *statement, int first) {
  const tn_ir *ir = p->lowering->ir;
  for (int k = first; k < statement->operand_count; k++) {
    if (!tn_has_packed_elements(tn_ir_operand_variable(ir, statement, k)->dtype)) return false;
    if (reduced_place(p, tn_ir_operand(ir, statement, k)) >= 0) return false;
  }
  return true;
}

static bool is_access(const tn_ir_statement *statement) {
  return statement->op == TN_IR_load || statement->op == TN_IR_store;
}

static bool admits_access(const packer *p, const tn_ir_statement *statement) {
  const tn_ir *ir = p->lowering->ir;
  const tn_ir_variable *tensor = tn_ir_operand_variable(ir, statement, 0);
  if (tensor->ndim != 1 || !tensor->has_unit_stride || !tn_has_packed_elements(tensor->dtype)) return false;
  if (tn_ir_operand(ir, statement, 1) != p->loop->result) return false;
  if (statement->op == TN_IR_store) return can_read(p, statement, 2);
  return local_of(p, statement->result) && tn_has_packed_elements(ir->variables[statement->result].dtype);
}

static bool is_combiner(int32_t op) {
  return op == TN_ELEMENTWISE_add || op == TN_ELEMENTWISE_mul || op == TN_ELEMENTWISE_maximum ||
         op == TN_ELEMENTWISE_minimum;
}

/* Checks the body, and finds the one statement that combines values into each reduced variable. */
static bool admits_body(packer *p) {
  const tn_ir *ir = p->lowering->ir;
  uint32_t combined = 0;
  for (const tn_ir_statement *statement = p->first; statement < p->end; statement++) {
    int place = reduced_place(p, statement->result);
    if (place >= 0) {
      if (statement->op != TN_IR_elementwise || !is_combiner(statement->detail) || combined >> place & 1) return false;
      if (ir->variables[statement->result].dtype != TN_FLOAT32 || !can_read(p, statement, 1)) return false;
      if (tn_ir_operand(ir, statement, 0) != statement->result) return false;
      p->combiners[place] = statement->detail;
      combined |= 1u << place;
    } else if (is_access(statement)) {
      if (!admits_access(p, statement)) return false;
    } else if (!(tn_can_pack(ir, statement) && can_read(p, statement, 0) && local_of(p, statement->result))) {
      return false;
    }
  }
  return combined == (1u << p->reduced_count) - 1;
}

/* One check before the loop covers every index. */
static void check_count(const packer *p, tn_node *count) {
  tn_lowering *l = p->lowering;
  tn_builder *b = &l->builder;
  tn_node *least = tn_integer_constant(b, INT64_MAX), *failure = tn_new_label(b), *next = tn_new_label(b);
  for (const tn_ir_statement *statement = p->first; statement < p->end; statement++) {
    if (is_access(statement)) least = tn_apply(b, TN_NODE_MIN, least, tn_operand_slots(l, statement, 0)[1]);
  }
  tn_branch(b, tn_compare(b, TN_LESS, least, count), failure);
  tn_jump(b, next);
  tn_place_label(b, failure);
  failure->is_cold = true;
  tn_call_service(b, tn_new_site(b, tn_serve_bad_index, p->loop, 0), TN_NO_VALUE, 2, (tn_node *[]){least, least});
  tn_append(b, &(tn_node){.op = TN_NODE_RETURN});
  b->is_reached = false;
  tn_place_label(b, next);
}

static tn_pack identity(const packer *p, int place) {
  tn_elementwise_op op = p->combiners[place];
  float extreme = op == TN_ELEMENTWISE_maximum ? -INFINITY : INFINITY;
  return tn_constant_pack(&p->lowering->builder, op == TN_ELEMENTWISE_add   ? -0.0f
                                                 : op == TN_ELEMENTWISE_mul ? 1
                                                                            : extreme);
}

/* An extreme tests its first operand for NaN, so the total comes second, and the next step need not wait for that. */
static tn_pack combine(const packer *p, int place, tn_pack total, tn_pack value) {
  return tn_packed_elementwise(p->combiners[place], TN_FLOAT32, (tn_pack[TN_MAX_LOOP_INPUTS]){value, total});
}

/* A loop of nodes, which carries the totals. */
typedef struct {
  tn_nest nest;
  tn_scope *outer, *body;
  tn_node *header, *exit, *counter, *end;
  int copies;
  tn_pack phis[MOST_REDUCED];
  double frequency;
  int64_t nodes_before;
} sweep;

static void carry_totals(packer *p, const sweep *s) {
  for (int k = 0; k < p->reduced_count; k++) {
    tn_assign_phis(&p->lowering->builder, s->copies, s->phis[k].copies, p->totals[k].copies);
    p->totals[k] = s->phis[k];
  }
}

static tn_node *new_loop_phi(tn_builder *b, tn_value_class value_class) {
  tn_node *phi = tn_new_phi(b, value_class);
  phi->depth++;
  return phi;
}

static void open_sweep(packer *p, sweep *s, tn_node *first, tn_node *end, int copies, double steps) {
  tn_builder *b = &p->lowering->builder;
  *s = (sweep){.outer = b->scope, .header = tn_new_label(b), .exit = tn_new_label(b), .end = end, .copies = copies};
  for (int k = 0; k < p->reduced_count; k++) {
    s->phis[k].builder = b;
    for (int copy = 0; copy < TN_MOST_COPIES; copy++) {
      s->phis[k].copies[copy] = copy < copies ? new_loop_phi(b, TN_PACKED_VALUE) : s->phis[k].copies[copy - copies];
    }
  }
  carry_totals(p, s);
  tn_branch(b, tn_compare(b, TN_AT_MOST, end, first), s->exit);
  s->counter = new_loop_phi(b, TN_INTEGER_VALUE);
  tn_assign_phis(b, 1, &s->counter, &first);
  s->nest = (tn_nest){b->nest, tn_depth(b) + 1, tn_jump(b, s->header), tn_open_scope(b), NULL};
  s->body = tn_open_scope(b);
  s->frequency = b->frequency;
  s->nodes_before = b->node_count;
  b->nest = &s->nest;
  b->frequency *= steps;
  tn_place_label(b, s->header);
  s->header->is_loop = true;
}

static void close_sweep(packer *p, sweep *s, int64_t step) {
  tn_builder *b = &p->lowering->builder;
  carry_totals(p, s);
  tn_close_iteration(b, s->counter, step, s->end, b->node_count - s->nodes_before, s->header);
  s->body->is_closed = s->nest.outer_scope->is_closed = true;
  b->scope = s->outer;
  b->nest = s->nest.outer;
  b->frequency = s->frequency;
  for (int k = 0; k < p->reduced_count; k++) {
    for (int copy = 0; copy < s->copies; copy++) s->phis[k].copies[copy]->depth--;
  }
  tn_place_label(b, s->exit);
}

static tn_pack operand(const packer *p, const tn_ir_statement *statement, int k) {
  tn_lowering *l = p->lowering;
  const tn_pack *local = local_of(p, tn_ir_operand(l->ir, statement, k));
  if (local) return *local;
  return tn_splat(&l->builder, tn_operand_value(l, statement, k), tn_ir_operand_variable(l->ir, statement, k)->dtype);
}

/* `lanes` is NULL for whole vectors. */
static void lower_access(packer *p, const sweep *s, const tn_ir_statement *statement, tn_node *lanes) {
  tn_lowering *l = p->lowering;
  tn_builder *b = &l->builder;
  tn_dtype dtype = tn_ir_operand_variable(l->ir, statement, 0)->dtype;
  bool is_store = statement->op == TN_IR_store;
  tn_dtype type = l->ir->variables[is_store ? tn_ir_operand(l->ir, statement, 2) : statement->result].dtype;
  tn_pack elements = is_store ? tn_to_packed_elements(operand(p, statement, 2), type, dtype) : (tn_pack){.builder = b};
  for (int copy = 0; copy < s->copies; copy++) {
    tn_node *operands[4] = {tn_operand_value(l, statement, 0), s->counter, is_store ? elements.copies[copy] : lanes,
                            lanes};
    elements.copies[copy] = tn_append(b, &(tn_node){.op = is_store ? TN_NODE_STORE : TN_NODE_LOAD,
                                                    .value_class = is_store ? TN_NO_VALUE : TN_PACKED_VALUE,
                                                    .dtype = dtype == TN_BOOL       ? TN_UINT8
                                                             : dtype == TN_BFLOAT16 ? TN_UINT16
                                                                                    : dtype,
                                                    .scale = (uint8_t)tn_dtype_size(dtype),
                                                    .offset = copy * tn_dtype_size(dtype) * tn_lane_count(b),
                                                    .count = 2 + is_store + (lanes != NULL),
                                                    .operands = operands});
  }
  if (is_store) return;
  for (int copy = s->copies; copy < TN_MOST_COPIES; copy++) elements.copies[copy] = elements.copies[copy - s->copies];
  *local_of(p, statement->result) = tn_from_packed_elements(elements, dtype, type);
}

static void lower_step(packer *p, const sweep *s, tn_node *lanes) {
  for (const tn_ir_statement *statement = p->first; statement < p->end; statement++) {
    int place = reduced_place(p, statement->result);
    if (is_access(statement)) {
      lower_access(p, s, statement, lanes);
    } else if (place >= 0) {
      tn_pack value = operand(p, statement, 1);
      p->totals[place] =
          combine(p, place, p->totals[place], lanes ? tn_keep_first(lanes, value, identity(p, place)) : value);
    } else {
      tn_pack inputs[TN_MAX_LOOP_INPUTS] = {0};
      for (int k = 0; k < statement->operand_count; k++) inputs[k] = operand(p, statement, k);
      *local_of(p, statement->result) = tn_pack_statement(p->lowering->ir, statement, inputs);
    }
  }
}

static int64_t whole_step(const packer *p) { return (int64_t)p->copies * tn_lane_count(&p->lowering->builder); }

/* The processor's own prefetching stops at the end of a page, and rests while a later loop works on the same row. */
static void prefetch(const packer *p, const sweep *s) {
  tn_lowering *l = p->lowering;
  for (const tn_ir_statement *statement = p->first; statement < p->end; statement++) {
    if (!is_access(statement)) continue;
    int64_t size = tn_dtype_size(tn_ir_operand_variable(l->ir, statement, 0)->dtype);
    for (int64_t offset = 0; offset < whole_step(p) * size; offset += TN_CACHE_LINE) {
      tn_append(&l->builder, &(tn_node){.op = TN_NODE_PREFETCH,
                                        .scale = (uint8_t)size,
                                        .offset = BYTES_AHEAD + offset,
                                        TN_OPERANDS(tn_operand_value(l, statement, 0), s->counter)});
    }
  }
}

static void lower_whole_steps(packer *p, tn_node *first, tn_node *end) {
  sweep s;
  open_sweep(p, &s, first, end, p->copies, USUAL_STEPS);
  s.header->is_innermost_loop = true;
  lower_step(p, &s, NULL);
  prefetch(p, &s);
  close_sweep(p, &s, whole_step(p));
}

static tn_pack combine_copies(const packer *p, int place, tn_pack value, int first, int count) {
  if (count == 1) return tn_same_in_all(value.builder, value.copies[first]);
  tn_pack earlier = combine_copies(p, place, value, first, count / 2);
  return combine(p, place, earlier, combine_copies(p, place, value, first + count / 2, count / 2));
}

static void lower_blocks(packer *p, tn_node *end) {
  tn_builder *b = &p->lowering->builder;
  int64_t block = STEPS_IN_BLOCK * whole_step(p);
  sweep s;
  open_sweep(p, &s, tn_integer_constant(b, 0), end, 1, 1);
  for (int k = 0; k < p->reduced_count; k++) p->totals[k] = identity(p, k);
  lower_whole_steps(p, s.counter,
                    tn_apply(b, TN_NODE_MIN, tn_apply_to_constant(b, TN_NODE_ADD, s.counter, block), end));
  for (int k = 0; k < p->reduced_count; k++) {
    p->totals[k] = combine(p, k, s.phis[k], combine_copies(p, k, p->totals[k], 0, p->copies));
  }
  close_sweep(p, &s, block);
}

static void lower_rest(packer *p, tn_node *first, tn_node *end) {
  tn_builder *b = &p->lowering->builder;
  sweep s;
  open_sweep(p, &s, first, end, 1, 1);
  lower_step(p, &s, tn_apply_to_constant(b, TN_NODE_MIN, tn_apply(b, TN_NODE_SUB, end, s.counter), tn_lane_count(b)));
  close_sweep(p, &s, tn_lane_count(b));
}

static void finish_total(const packer *p, int place) {
  tn_builder *b = &p->lowering->builder;
  tn_node **variable = tn_operand_slots(p->lowering, p->loop, 1 + place);
  tn_pack total = p->totals[place], before = tn_splat(b, *variable, TN_FLOAT32);
  for (int distance = tn_lane_count(b) / 2; distance > 0; distance /= 2) {
    total = combine(p, place, total, tn_swap_lanes(total, distance));
  }
  if (before.copies[0] != identity(p, place).copies[0]) total = combine(p, place, total, before);
  *variable = tn_first_lane(total, TN_FLOAT32);
}

bool tn_lower_packed_loop(tn_lowering *l, const tn_ir_statement *statement) {
  tn_builder *b = &l->builder;
  int bytes = b->compilation->packed_bytes;
  packer p = {l, statement, statement + 1, &l->ir->statements[statement->end],
              .reduced_count = statement->operand_count - 1};
  if (!(statement->flags & TN_IR_PACKED) || bytes == 0 || p.reduced_count > MOST_REDUCED) return false;
  p.locals = tn_temporary(b->compilation, (size_t)(p.end - p.first), sizeof *p.locals);
  p.copies = bytes == TN_WIDEST_PACKED_BYTES || p.end - p.first <= LONGEST_LIGHT_BODY ? TN_MOST_COPIES : 2;
  if (!admits_body(&p)) return false;

  tn_node *count = tn_apply_to_constant(b, TN_NODE_MAX, tn_operand_value(l, statement, 0), 0);
  tn_node *whole = tn_apply_to_constant(b, TN_NODE_AND, count, -whole_step(&p));
  check_count(&p, count);
  for (int k = 0; k < p.reduced_count; k++) p.totals[k] = identity(&p, k);
  if (p.reduced_count > 0) lower_blocks(&p, whole);
  else lower_whole_steps(&p, tn_integer_constant(b, 0), whole);
  lower_rest(&p, whole, count);
  for (int k = 0; k < p.reduced_count; k++) finish_total(&p, k);
  b->epoch++;
  b->compilation->kernel->has_packed_loop = true;
  return true;
}
