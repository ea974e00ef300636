/* Lowers the statements on tensors to addresses, checks, loads and stores. */
#include <string.h>

#include "compiler/lowering/bounds.h"
#include "compiler/lowering/lowering.h"

enum { LARGEST_OFFSET = 1 << 24 };

/* An address as a sum of parts, kept apart by how they vary so that each is computed as seldom as it can be. */
typedef struct {
  tn_node *invariant, *varying;
  tn_node *step;  /* times the counter of the innermost loop */
  tn_node *index; /* times `scale`, as the processor's addressing does it */
  int64_t scale, offset;
} address;

static bool is_scale(const tn_node *node) {
  return tn_is_integer(node, 1) || tn_is_integer(node, 2) || tn_is_integer(node, 4) || tn_is_integer(node, 8);
}

static void add_term(tn_builder *b, address *to, tn_node *term) {
  tn_node **part = term->depth < tn_depth(b) ? &to->invariant : &to->varying;
  *part = tn_apply(b, TN_NODE_ADD, *part, term);
}

static void add_product(tn_builder *b, address *to, tn_node *index, tn_node *stride) {
  int64_t constant;
  tn_node *rest = tn_split_constant(b, index, &constant);
  if (tn_is_constant(stride) && (uint64_t)(constant * stride->constant.integer + LARGEST_OFFSET) < 2 * LARGEST_OFFSET) {
    to->offset += constant * stride->constant.integer;
    index = rest;
  }
  if (is_scale(stride) && !to->index && !tn_is_constant(index) && index->depth == tn_depth(b)) {
    to->index = index;
    to->scale = stride->constant.integer;
  } else {
    add_term(b, to, tn_apply(b, TN_NODE_MUL, index, stride));
  }
}

static tn_node *checked(tn_builder *b, const tn_ir_statement *statement, int dim, tn_node *index, tn_node *size) {
  if (tn_is_integer(tn_compare(b, TN_BELOW, index, size), 1)) return index;
  tn_node *check = tn_reuse_or_append(
      b, &(tn_node){.op = TN_NODE_CHECK_INDEX, .value_class = TN_INTEGER_VALUE, TN_OPERANDS(index, size)});
  if (!check->site) check->site = tn_new_site(b, tn_serve_bad_index, statement, dim);
  check->bound = size;
  return check;
}

/* The address of the element or the row that the statement's first `count` indices select. */
static address locate(tn_lowering *l, const tn_ir_statement *statement, int count) {
  tn_builder *b = &l->builder;
  tn_node **tensor = tn_operand_slots(l, statement, 0), *zero = tn_integer_constant(b, 0);
  int ndim = tn_ir_operand_variable(l->ir, statement, 0)->ndim;
  address sum = {.invariant = zero, .varying = zero, .step = zero, .scale = 1};
  add_term(b, &sum, tensor[0]);
  for (int d = 0; d < count; d++) {
    tn_node *index = tn_operand_value(l, statement, 1 + d), *size = tensor[1 + d], *stride = tensor[1 + ndim + d];
    bool is_from_end = tn_is_constant(index) && index->constant.integer < 0;
    tn_affine affine;
    if (!tn_assume_in_range(b, is_from_end ? tn_apply(b, TN_NODE_ADD, size, index) : index, size, &affine)) {
      add_product(b, &sum, checked(b, statement, d, index, size), stride);
      continue;
    }
    add_product(b, &sum, affine.base, stride);
    sum.step = tn_apply(b, TN_NODE_ADD, sum.step, tn_apply(b, TN_NODE_MUL, affine.step, stride));
  }
  if (sum.step != zero) add_product(b, &sum, b->nest->assumptions->counter, sum.step);
  return sum;
}

/* The model of a load of the statement's element. Narrow floats and bools are moved as integers. */
static tn_node element_of(tn_lowering *l, const tn_ir_statement *statement, tn_node **operands) {
  tn_builder *b = &l->builder;
  const tn_ir_variable *tensor = tn_ir_operand_variable(l->ir, statement, 0);
  address sum = locate(l, statement, tensor->ndim);
  bool has_free_index = !sum.index && !tn_is_constant(sum.invariant);
  operands[0] = has_free_index ? sum.invariant : tn_apply(b, TN_NODE_ADD, sum.invariant, sum.varying);
  operands[1] = has_free_index ? sum.varying : sum.index ?: tn_integer_constant(b, 0);
  tn_dtype dtype = tensor->dtype;
  if (dtype == TN_BOOL || tn_is_narrow_float(dtype)) dtype = tn_dtype_size(dtype) == 1 ? TN_UINT8 : TN_UINT16;
  return (tn_node){.op = TN_NODE_LOAD,
                   .value_class = tn_class_of(dtype),
                   .dtype = dtype,
                   .scale = (uint8_t)sum.scale,
                   .offset = sum.offset,
                   .epoch = b->epoch,
                   .region = tn_operand_value(l, statement, 0)->region,
                   .count = 2,
                   .operands = operands};
}

static void lower_access(tn_lowering *l, const tn_ir_statement *statement) {
  tn_builder *b = &l->builder;
  tn_dtype dtype = tn_ir_operand_variable(l->ir, statement, 0)->dtype;
  tn_node *operands[3], access = element_of(l, statement, operands);
  if (statement->op == TN_IR_load) {
    tn_dtype type = l->ir->variables[statement->result].dtype;
    *tn_slots_of(l, statement->result) = tn_from_element(b, tn_reuse_or_append(b, &access), dtype, type);
    return;
  }
  tn_node *value = tn_operand_value(l, statement, statement->operand_count - 1);
  tn_dtype type = tn_ir_operand_variable(l->ir, statement, statement->operand_count - 1)->dtype;
  if (statement->op == TN_IR_accumulate) {
    value =
        tn_apply(b, TN_NODE_FLOAT_ADD, tn_from_element(b, tn_reuse_or_append(b, &access), dtype, TN_FLOAT64), value);
    type = TN_FLOAT64;
  }
  operands[2] = tn_to_element(b, value, type, dtype);
  access.op = TN_NODE_STORE;
  access.value_class = TN_NO_VALUE;
  access.count = 3;
  tn_append(b, &access);
  b->epoch++;
}

static void lower_row(tn_lowering *l, const tn_ir_statement *statement) {
  tn_builder *b = &l->builder;
  address sum = locate(l, statement, 1);
  if (sum.index) add_term(b, &sum, tn_apply_to_constant(b, TN_NODE_MUL, sum.index, sum.scale));
  tn_node **row = tn_slots_of(l, statement->result), **tensor = tn_operand_slots(l, statement, 0);
  row[0] = tn_apply_to_constant(b, TN_NODE_ADD, tn_apply(b, TN_NODE_ADD, sum.invariant, sum.varying), sum.offset);
  if (tensor[0]->region) row[0]->region = tensor[0]->region;
  int ndim = l->ir->variables[statement->result].ndim;
  for (int d = 0; d < ndim; d++) {
    row[1 + d] = tensor[2 + d];
    row[1 + ndim + d] = tensor[3 + ndim + d];
  }
}

/* The service has refused any sizes that are negative or whose product overflows. */
static void lower_scratch(tn_lowering *l, const tn_ir_statement *statement) {
  tn_builder *b = &l->builder;
  const tn_ir_variable *variable = &l->ir->variables[statement->result];
  tn_node **tensor = tn_slots_of(l, statement->result);
  tensor[0] =
      tn_lower_service(l, statement, tn_serve_scratch, b->compilation->kernel->buffer_count++, TN_INTEGER_VALUE);
  tensor[0]->region = tensor[0];
  tn_node *stride = tn_integer_constant(b, tn_dtype_size(variable->dtype));
  for (int d = variable->ndim - 1; d >= 0; d--) {
    tensor[1 + d] = tn_operand_value(l, statement, d);
    tensor[1 + variable->ndim + d] = stride;
    stride = tn_apply(b, TN_NODE_MUL, stride, tensor[1 + d]);
  }
}

void tn_lower_tensor_statement(tn_lowering *l, const tn_ir_statement *statement) {
  switch (statement->op) {
  case TN_IR_move:
    memmove(tn_slots_of(l, statement->result), tn_operand_slots(l, statement, 0),
            (size_t)tn_words_of(&l->ir->variables[statement->result]) * sizeof(tn_node *));
    break;
  case TN_IR_size: *tn_slots_of(l, statement->result) = tn_operand_slots(l, statement, 0)[1 + statement->detail]; break;
  case TN_IR_row: lower_row(l, statement); break;
  case TN_IR_scratch: lower_scratch(l, statement); break;
  default: lower_access(l, statement); break;
  }
}
