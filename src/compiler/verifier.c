/* Checks the structure and the types of a program. With the check of lifetimes, it is all that stands between a script
   and the compiler: the lowering assumes whatever is checked here, and checks every index itself. */
#include "compiler/ir.h"
#include "compiler/message.h"

enum { ANY = -1 };

typedef enum {
  MOVE,
  SELECT,
  CONVERT,
  NUMBERS,
  FLOATS,
  BITS,
  SHIFT,
  COMPARE,
  ELEMENTWISE,
  SIZE,
  ROW,
  LOAD,
  SCRATCH,
  STACK,
  POP,
  FOR,
  /* The rest have no result. */
  STORE,
  PUSH,
  IF,
  BODY,
  BREAK,
  FAIL,
} type_rule;

static const struct {
  int operands;
  type_rule rule;
} opcodes[TN_IR_OPCODE_COUNT] = {
#define OPCODE(name, operands, rule) {operands, rule},
#include "compiler/opcodes.def"
#undef OPCODE
};

typedef struct {
  const tn_ir *ir;
  tn_error *error;
  int depth;
  const tn_ir_statement *enclosing[TN_IR_MAX_NESTING];
} verifier;

static bool is_scalar(const tn_ir_variable *v) { return v->kind == TN_IR_SCALAR || v->kind == TN_IR_CONSTANT; }
static bool has_type(const tn_ir_variable *v, tn_dtype type) { return is_scalar(v) && v->dtype == type; }

static bool is_valid_variable(const tn_ir_variable *v, bool is_parameter) {
  if (v->kind >= TN_IR_KIND_COUNT || v->dtype >= TN_DTYPE_COUNT || tn_dtype_kind(v->dtype) == TN_KIND_COMPLEX) {
    return false;
  }
  if (v->kind == TN_IR_TENSOR) return v->ndim <= TN_MAX_DIMS && v->has_unit_stride <= (v->ndim > 0);
  if (v->ndim != 0 || v->has_unit_stride) return false;
  if (v->kind == TN_IR_SCALAR) return tn_compute_dtype(v->dtype) == v->dtype;
  if (is_parameter) return false;
  bool is_boolean = v->dtype == TN_BOOL && (uint64_t)v->constant.integer <= 1;
  return v->kind == TN_IR_STACK || is_boolean || v->dtype == TN_INT64 || v->dtype == TN_FLOAT64;
}

/* Whether the operands from `first` up to `end` are scalars of one type. */
static bool all_have_type(const tn_ir *ir, const tn_ir_statement *statement, int first, int end, tn_dtype type) {
  for (int k = first; k < end; k++) {
    if (!has_type(tn_ir_operand_variable(ir, statement, k), type)) return false;
  }
  return true;
}

static bool all_are_scalars(const tn_ir *ir, const tn_ir_statement *statement, int first) {
  for (int k = first; k < statement->operand_count; k++) {
    if (!is_scalar(tn_ir_operand_variable(ir, statement, k))) return false;
  }
  return true;
}

static bool can_show(const tn_ir_variable *view, const tn_ir_variable *source, int dropped_dims) {
  return view->kind == TN_IR_TENSOR && source->kind == TN_IR_TENSOR && view->dtype == source->dtype &&
         view->ndim + dropped_dims == source->ndim && view->has_unit_stride <= source->has_unit_stride;
}

static bool fits_elementwise(const tn_ir *ir, const tn_ir_statement *statement, const tn_ir_variable *result) {
  if (statement->detail < 0 || statement->detail >= TN_ELEMENTWISE_OP_COUNT) return false;
  const tn_ir_elementwise_op *op = &tn_ir_elementwise_ops[statement->detail];
  if (statement->operand_count != op->inputs || op->promotion == TN_PROMOTE_PAIR) return false;
  tn_dtype type = tn_ir_operand_variable(ir, statement, op->inputs - 1)->dtype;
  int conditions = op->promotion == TN_PROMOTE_SELECT;
  return all_have_type(ir, statement, 0, conditions, TN_BOOL) &&
         all_have_type(ir, statement, conditions, op->inputs, type) &&
         has_type(result, op->promotion == TN_PROMOTE_COMPARE ? TN_BOOL : type) &&
         tn_elementwise_loop(statement->detail, type);
}

/* Whether the operands are a tensor, an index for each of its dims, and then `values` scalars. */
static bool names_element(const tn_ir *ir, const tn_ir_statement *statement, int values) {
  if (statement->operand_count == 0) return false;
  const tn_ir_variable *tensor = tn_ir_operand_variable(ir, statement, 0);
  return tensor->kind == TN_IR_TENSOR && statement->operand_count == 1 + tensor->ndim + values &&
         all_have_type(ir, statement, 1, 1 + tensor->ndim, TN_INT64) && all_are_scalars(ir, statement, 1);
}

static bool fits_store(const tn_ir *ir, const tn_ir_statement *statement) {
  if (!names_element(ir, statement, 1)) return false;
  return statement->op == TN_IR_store ||
         (tn_ir_is_float(tn_ir_operand_variable(ir, statement, 0)->dtype) &&
          tn_ir_is_float(tn_ir_operand_variable(ir, statement, statement->operand_count - 1)->dtype));
}

static bool is_narrow_or_none(int32_t dtype) {
  return dtype == TN_IR_NONE || (dtype >= 0 && dtype < TN_DTYPE_COUNT && tn_is_narrow_float(dtype));
}

static bool fits_types(const tn_ir *ir, const tn_ir_statement *statement) {
  static const tn_ir_variable absent = {.kind = TN_IR_KIND_COUNT};
  int count = statement->operand_count;
  const tn_ir_variable *result = statement->result == TN_IR_NONE ? &absent : &ir->variables[statement->result];
  const tn_ir_variable *first = count > 0 ? tn_ir_operand_variable(ir, statement, 0) : &absent;
  bool is_uniform = is_scalar(result) && all_have_type(ir, statement, 0, count, result->dtype);
  switch (opcodes[statement->op].rule) {
  case MOVE: return is_uniform || can_show(result, first, 0);
  case SELECT:
    return has_type(first, TN_BOOL) && is_scalar(result) && all_have_type(ir, statement, 1, 3, result->dtype);
  case CONVERT: return is_scalar(first) && is_scalar(result) && is_narrow_or_none(statement->detail);
  case NUMBERS: return is_uniform && result->dtype != TN_BOOL;
  case FLOATS: return is_uniform && tn_ir_is_float(result->dtype);
  case BITS: return is_uniform && !tn_ir_is_float(result->dtype);
  case SHIFT: return is_uniform && result->dtype == TN_INT64;
  case COMPARE: return has_type(result, TN_BOOL) && all_have_type(ir, statement, 0, 2, first->dtype);
  case ELEMENTWISE: return fits_elementwise(ir, statement, result);
  case SIZE:
    return has_type(result, TN_INT64) && first->kind == TN_IR_TENSOR && statement->detail >= 0 &&
           statement->detail < first->ndim;
  case ROW: return can_show(result, first, 1) && all_have_type(ir, statement, 1, 2, TN_INT64);
  case LOAD: return is_scalar(result) && names_element(ir, statement, 0);
  case STORE: return fits_store(ir, statement);
  case SCRATCH:
    return result->kind == TN_IR_TENSOR && result->ndim == count && all_have_type(ir, statement, 0, count, TN_INT64);
  case STACK: return result->kind == TN_IR_STACK;
  case PUSH: return first->kind == TN_IR_STACK && all_are_scalars(ir, statement, 1);
  case POP: return first->kind == TN_IR_STACK && is_scalar(result);
  case IF: return has_type(first, TN_BOOL);
  case FOR: return has_type(result, TN_INT64) && has_type(first, TN_INT64) && all_are_scalars(ir, statement, 1);
  case FAIL: return count <= TN_IR_MAX_FAIL_OPERANDS && all_are_scalars(ir, statement, 0);
  default: return true;
  }
}

static bool is_text(const tn_ir *ir, int32_t offset) { return offset >= 0 && offset < ir->header.text_bytes; }
static bool is_variable(const tn_ir *ir, int32_t number) { return number >= 0 && number < ir->header.variable_count; }

static const char *fault_in_operands(const tn_ir *ir, const tn_ir_statement *statement) {
  int expected = opcodes[statement->op].operands;
  if (expected != ANY && statement->operand_count != expected) return "has the wrong number of operands";
  if (statement->first_operand < 0 || statement->first_operand > ir->header.operand_count - statement->operand_count) {
    return "has operands outside the program";
  }
  for (int k = 0; k < statement->operand_count; k++) {
    if (!is_variable(ir, tn_ir_operand(ir, statement, k))) return "reads a variable that does not exist";
  }
  if (opcodes[statement->op].rule >= STORE) return statement->result == TN_IR_NONE ? NULL : "can have no result";
  bool has_result = is_variable(ir, statement->result) && ir->variables[statement->result].kind != TN_IR_CONSTANT;
  return has_result ? NULL : "needs a variable for its result";
}

static const char *fault_in_break(const verifier *v, const tn_ir_statement *statement) {
  for (int level = v->depth - 1; level >= 0; level--) {
    const tn_ir_statement *outer = v->enclosing[level];
    if (outer->flags & TN_IR_PARALLEL) return "leaves a parallel loop";
    if (tn_ir_number(v->ir, outer) == statement->detail && outer->op != TN_IR_if) return NULL;
  }
  return "has no enclosing loop or block as its target";
}

static const char *fault_in(const verifier *v, const tn_ir_statement *statement, int body_end) {
  const tn_ir *ir = v->ir;
  type_rule rule = opcodes[statement->op].rule;
  int next = tn_ir_number(ir, statement) + 1;
  if (statement->middle < next || statement->end < statement->middle || statement->end > body_end ||
      (rule != IF && statement->end != (rule == FOR || rule == BODY ? statement->middle : next))) {
    return "has a body that does not fit";
  }
  const char *fault = fault_in_operands(ir, statement);
  if (fault) return fault;
  if (!fits_types(ir, statement)) return "has operands or a result of the wrong type";
  if (rule != FOR && statement->flags != 0) return "cannot be parallel";
  if (rule == FOR && !(statement->flags & TN_IR_PARALLEL)) {
    if (statement->operand_count > 1) return "reduces, but is not parallel";
    if (statement->flags & TN_IR_PACKED) return "is packed, but not parallel";
  }
  for (int level = 0; level < v->depth; level++) {
    if (v->enclosing[level]->op == TN_IR_for && v->enclosing[level]->result == statement->result) {
      return "assigns the index of an enclosing loop";
    }
  }
  if (rule == FAIL && !(is_text(ir, statement->detail) && tn_format_fits(ir, statement))) {
    return "has a format that does not fit its operands";
  }
  return rule == BREAK ? fault_in_break(v, statement) : NULL;
}

static tn_status verify_body(verifier *v, int first, int end) {
  const tn_ir *ir = v->ir;
  for (int s = first; s < end; s = ir->statements[s].end) {
    const tn_ir_statement *statement = &ir->statements[s];
    if (statement->op >= TN_IR_OPCODE_COUNT || (statement->where != TN_IR_NONE && !is_text(ir, statement->where))) {
      return tn_fail(v->error, "invalid kernel IR: statement %d has an unknown op or place", s + 1);
    }
    const char *fault = fault_in(v, statement, end);
    if (fault) return tn_ir_refuse(ir, statement, fault, v->error);
    if (statement->end == s + 1) continue;
    if (v->depth == TN_IR_MAX_NESTING) {
      return tn_fail(v->error, "the kernel is too deeply nested: it may have %d levels", TN_IR_MAX_NESTING);
    }
    v->enclosing[v->depth++] = statement;
    TN_TRY(verify_body(v, s + 1, statement->middle));
    TN_TRY(verify_body(v, statement->middle, statement->end));
    v->depth--;
  }
  return TN_OK;
}

tn_status tn_ir_verify(const tn_ir *ir, tn_error *error) {
  for (int i = 0; i < ir->header.variable_count; i++) {
    if (!is_valid_variable(&ir->variables[i], i < ir->header.parameter_count)) {
      return tn_fail(error, "invalid kernel IR: variable %d of %s has no valid type", i + 1,
                     ir->texts + ir->header.name);
    }
  }
  int64_t operands = 0;
  for (int s = 0; s < ir->header.statement_count; s++) operands += ir->statements[s].operand_count;
  if (operands > ir->header.operand_count) return tn_fail(error, "invalid kernel IR: statements share their operands");
  verifier v = {.ir = ir, .error = error};
  return verify_body(&v, 0, ir->header.statement_count);
}
