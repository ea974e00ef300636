/* Checks that no variable is read while it may show a scratch tensor or a stack whose body has ended.

   It follows the flow of control with a level for each tensor or stack variable: the depth of the deepest body that
   may own what the variable shows. When that body ends, the variable expires. */
#include <stdlib.h>
#include <string.h>

#include "compiler/ir.h"

enum { EXPIRED = UINT8_MAX, STATES_PER_DEPTH = 2, MOST_WORK = 1 << 30 };

_Static_assert(TN_IR_MAX_NESTING + 2 < EXPIRED, "a level is a byte");

typedef struct {
  const tn_ir *ir;
  tn_error *error;
  int *slots; /* for each tensor or stack variable, its place in a state */
  int width;
  uint8_t *now;    /* the state: a level for each slot */
  uint8_t *states; /* those saved for each depth */
  bool is_reached;
  int64_t work;
  struct {
    int statement;
    bool is_left; /* by some path, whose states are merged in the depth's exit state */
  } open[TN_IR_MAX_NESTING + 1];
} checker;

static uint8_t *entry_state(const checker *c, int depth) {
  return c->states + (size_t)depth * STATES_PER_DEPTH * (size_t)c->width;
}

static uint8_t *exit_state(const checker *c, int depth) { return entry_state(c, depth) + c->width; }

static void copy(checker *c, uint8_t *to, const uint8_t *from) {
  memcpy(to, from, (size_t)c->width);
  c->work += c->width;
}

/* Merges the present state into `state`, as control leaves every body deeper than `depth`. Gives whether it changed. */
static bool merge_into(checker *c, uint8_t *state, int depth) {
  bool has_changed = false;
  for (int i = 0; i < c->width; i++) {
    uint8_t level = c->now[i] > depth ? EXPIRED : c->now[i];
    has_changed |= level > state[i];
    state[i] = level > state[i] ? level : state[i];
  }
  c->work += c->width;
  return has_changed;
}

/* Control goes to the end of the statement that is open at `depth`. */
static void leave(checker *c, int depth) {
  if (!c->is_reached) return;
  if (!c->open[depth].is_left) memset(exit_state(c, depth), 0, (size_t)c->width);
  merge_into(c, exit_state(c, depth), depth);
  c->open[depth].is_left = true;
  c->is_reached = false;
}

static tn_status check_body(checker *c, int first, int end, int depth);

static tn_status check_from_entry(checker *c, int first, int end, int depth) {
  copy(c, c->now, entry_state(c, depth));
  c->is_reached = true;
  return check_body(c, first, end, depth + 1);
}

/* Each iteration starts from the state before the loop, without its stacks, and the loop changes nothing. */
static tn_status check_parallel(checker *c, const tn_ir_statement *statement, int depth) {
  const tn_ir *ir = c->ir;
  leave(c, depth);
  for (int i = 0; i < ir->header.variable_count; i++) {
    if (ir->variables[i].kind == TN_IR_STACK) entry_state(c, depth)[c->slots[i]] = EXPIRED;
  }
  c->work += ir->header.variable_count;
  return check_from_entry(c, tn_ir_number(ir, statement) + 1, statement->end, depth);
}

static tn_status check_compound(checker *c, const tn_ir_statement *statement, int depth) {
  int s = tn_ir_number(c->ir, statement);
  c->open[depth].statement = s;
  c->open[depth].is_left = false;
  copy(c, entry_state(c, depth), c->now);
  if (statement->flags & TN_IR_PARALLEL) {
    TN_TRY(check_parallel(c, statement, depth));
  } else if (tn_ir_is_loop(statement)) {
    do {
      TN_TRY(check_from_entry(c, s + 1, statement->end, depth));
    } while (c->is_reached && merge_into(c, entry_state(c, depth), depth));
    copy(c, c->now, entry_state(c, depth));
    c->is_reached = statement->op == TN_IR_for;
    leave(c, depth);
  } else {
    TN_TRY(check_from_entry(c, s + 1, statement->middle, depth));
    leave(c, depth);
    if (statement->op == TN_IR_if) TN_TRY(check_from_entry(c, statement->middle, statement->end, depth));
    leave(c, depth);
  }
  c->is_reached = c->open[depth].is_left;
  if (c->is_reached) copy(c, c->now, exit_state(c, depth));
  return TN_OK;
}

static bool is_tracked(const checker *c, int variable) { return variable != TN_IR_NONE && c->slots[variable] >= 0; }

static tn_status check_body(checker *c, int first, int end, int depth) {
  const tn_ir *ir = c->ir;
  for (int s = first; s < end && c->is_reached; s = ir->statements[s].end) {
    const tn_ir_statement *statement = &ir->statements[s];
    if (++c->work > MOST_WORK) return tn_fail(c->error, "the kernel is too large: it has too many tensor variables");
    int source = statement->operand_count > 0 ? tn_ir_operand(ir, statement, 0) : TN_IR_NONE;
    if (is_tracked(c, source) && c->now[c->slots[source]] == EXPIRED) {
      return tn_ir_refuse(ir, statement, "may use a scratch tensor or a stack outside the body that made it", c->error);
    }
    if (is_tracked(c, statement->result)) {
      c->now[c->slots[statement->result]] = is_tracked(c, source) ? c->now[c->slots[source]] : (uint8_t)depth;
    } else if (statement->op == TN_IR_break) {
      int target = depth - 1;
      while (c->open[target].statement != statement->detail) target--;
      leave(c, target);
    } else if (statement->op == TN_IR_fail) {
      c->is_reached = false;
    } else if (statement->end > s + 1) {
      TN_TRY(check_compound(c, statement, depth));
    }
  }
  return TN_OK;
}

tn_status tn_ir_verify_lifetimes(const tn_ir *ir, tn_error *error) {
  int count = ir->header.variable_count;
  checker c = {.ir = ir, .error = error, .is_reached = true, .slots = calloc((size_t)count + 1, sizeof *c.slots)};
  if (!c.slots) return tn_out_of_memory(error);
  for (int i = 0; i < count; i++) c.slots[i] = ir->variables[i].kind >= TN_IR_TENSOR ? c.width++ : -1;
  c.now = calloc((size_t)c.width + 1, 1 + STATES_PER_DEPTH * (TN_IR_MAX_NESTING + 1));
  tn_status status = c.now ? TN_OK : tn_out_of_memory(error);
  if (status == TN_OK) {
    c.states = c.now + c.width;
    /* A tensor variable is empty until it is assigned, but a stack has to be made. */
    for (int i = 0; i < count; i++) {
      if (ir->variables[i].kind == TN_IR_STACK) c.now[c.slots[i]] = EXPIRED;
    }
    status = check_body(&c, 0, ir->header.statement_count, 0);
  }
  free(c.now);
  free(c.slots);
  return status;
}
