/* The AArch64 target: frames, control flow and calls, by the standard calling convention. All the functions of a
   kernel share one piece of code, which starts with the way into the runtime's services and ends with the constants. */
#include "compiler/arm64/operands.h"
#include "compiler/machine.h"
#include "core/isa.h"

#define BIT(reg) ((uint64_t)1 << (reg))
#define FROM(first, count) ((BIT(count) - 1) << (first))

/* A C function keeps these integers, and the low halves of these floats. Some systems reserve X18. */
#define KEPT_INTEGERS FROM(X19, FUEL - X19)
#define KEPT_FLOATS FROM(V8, 8)
#define INTEGERS (FROM(X0, FAR_SCRATCH) | KEPT_INTEGERS)
#define FLOATS FROM(V0, FLOAT_SCRATCH - V0)
#define CALLERS_REGISTERS (KEPT_INTEGERS | KEPT_FLOATS | BIT(FUEL) | BIT(FRAME_POINTER) | BIT(LINK))

/* What a service's entry takes and gives. */
enum { SITE = SCRATCH, RESULT = SCRATCH, WORKER = SCRATCH + 1 };

enum { SAVED_BYTES = V0 * WORD + 32 * NEON_BYTES, FRAME_STEP = 2048 };

bool tn_can_run_machine_code(void) { return tn_active_isa != TN_ISA_BASELINE; }

static void load(a64_emitter *e, int reg, int base, int64_t offset) {
  tn_a64_access(&e->code, (a64_transfer){LOADING, reg, WORD}, base, offset);
}

static void store(a64_emitter *e, int reg, int base, int64_t offset) {
  tn_a64_access(&e->code, (a64_transfer){STORING, reg, WORD}, base, offset);
}

/* Stores or loads a set of registers, in the SAVED_BYTES from `offset`. */
static void transfer(a64_emitter *e, int direction, uint64_t set, int offset) {
  for (; set; set &= set - 1) {
    int reg = __builtin_ctzll(set), slot = reg < V0 ? reg * WORD : V0 * WORD + (reg - V0) * NEON_BYTES;
    tn_a64_access(&e->code, (a64_transfer){direction, reg, reg < V0 ? WORD : NEON_BYTES}, SP, offset + slot);
  }
}

/* Calls a site's service, with the operands at the bottom of the caller's frame. It keeps every allocated register, so
   that the rare paths cost the usual ones nothing. The flags then say "equal" if the service succeeded. */
static void emit_service_entry(a64_emitter *e) {
  a64_code *code = &e->code;
  uint64_t clobbered = (INTEGERS & ~KEPT_INTEGERS) | FLOATS | BIT(WORKER) | BIT(LINK);
  e->service_entry = code->size;
  tn_a64_add_immediate(code, A64_SUB, SP, SP, SAVED_BYTES);
  transfer(e, STORING, clobbered, 0);
  store(e, FUEL, WORKER, offsetof(tn_worker, fuel));
  tn_a64_move(code, X0, WORKER);
  tn_a64_move(code, X0 + 1, SITE);
  tn_a64_add_immediate(code, A64_ADD, X0 + 2, SP, SAVED_BYTES);
  load(e, SCRATCH, SITE, offsetof(tn_site, serve));
  a64_op(code, A64_BLR, 0, SCRATCH, 0);
  tn_a64_move(code, RESULT, X0);
  transfer(e, LOADING, clobbered, 0);
  load(e, FUEL, WORKER, offsetof(tn_worker, fuel));
  load(e, WORKER, WORKER, offsetof(tn_worker, status));
  tn_a64_add_immediate(code, A64_SUBS, ZERO, WORKER, TN_OK);
  tn_a64_add_immediate(code, A64_ADD, SP, SP, SAVED_BYTES);
  a64_op(code, A64_RET, 0, LINK, 0);
}

static void emit_service(a64_emitter *e, tn_node *node) {
  for (int k = 0; k < node->count; k++) store(e, tn_a64_in_register(e, node->operands[k], 0), SP, (int64_t)k * WORD);
  tn_a64_load_immediate(&e->code, SITE, (intptr_t)node->site);
  load(e, WORKER, SP, e->worker_offset);
  tn_a64_call(&e->code, e->service_entry);
  tn_a64_jump(&e->code, IF_NOT_EQUAL, e->epilogue);
  if (node->value_class != TN_NO_VALUE) tn_a64_finish(e, node, RESULT);
}

static void emit_call(a64_emitter *e, tn_node *node) {
  int first = tn_is_float_node(node) ? V0 : X0, held = tn_is_float_node(node) ? FLOAT_SCRATCH : SCRATCH;
  transfer(e, STORING, node->live_registers, e->saved_offset);
  if (node->count == 2) tn_a64_fetch(e, held, node->operands[1]);
  tn_a64_fetch(e, first, node->operands[0]);
  if (node->count == 2) tn_a64_move(&e->code, first + 1, held);
  tn_a64_load_immediate(&e->code, SCRATCH, (intptr_t)node->function);
  a64_op(&e->code, A64_BLR, 0, SCRATCH, 0);
  tn_a64_finish(e, node, first);
  transfer(e, LOADING, node->live_registers, e->saved_offset);
}

/* Goes to the node's stub if the condition holds. Otherwise the node gives `reg`, if it gives anything. */
static void divert(a64_emitter *e, tn_node *node, a64_condition is_unusual, int reg) {
  a64_stub *stub = &e->stubs[e->stub_count++];
  stub->node = node;
  tn_a64_jump(&e->code, is_unusual, stub->start);
  if (node->value_class != TN_NO_VALUE) tn_a64_finish(e, node, reg);
  stub->resume = e->code.size;
}

static void emit_index_check(a64_emitter *e, tn_node *node) {
  a64_condition is_outside = tn_a64_compare(e, TN_NOT_BELOW, node->operands[0], node->operands[1]);
  divert(e, node, is_outside, tn_a64_register_for(node->operands[0], 0));
}

static void emit_stack_check(a64_emitter *e, tn_node *node) {
  enum { BOUND = SCRATCH + 1 };
  bool needs_room = node->op == TN_NODE_STACK_ROOM;
  int top = tn_a64_in_register(e, node->operands[0], 0), buffer = tn_a64_in_register(e, node->operands[1], 1);
  load(e, BOUND, buffer, needs_room ? offsetof(tn_kept_buffer, limit) : offsetof(tn_kept_buffer, data));
  if (!needs_room) tn_a64_add_immediate(&e->code, A64_ADD, BOUND, BOUND, node->offset);
  a64_op(&e->code, A64_SUBS, ZERO, top, BOUND);
  divert(e, node, needs_room ? IF_NOT_LESS : IF_LESS, top);
}

/* A poll that ends an iteration is the loop's own jump. */
static void emit_poll(a64_emitter *e, tn_node *node) {
  tn_a64_add_immediate(&e->code, A64_SUBS, FUEL, FUEL, node->offset);
  if (node->next->op == TN_NODE_JUMP) tn_a64_jump(&e->code, IF_NOT_LESS, node->next->target->number);
  divert(e, node, IF_LESS, ZERO);
}

static void emit_branch(a64_emitter *e, tn_node *node) {
  a64_code *code = &e->code;
  tn_node *a = node->operands[0], *b = node->operands[1];
  if (!a->is_vector) return tn_a64_jump(code, tn_a64_compare(e, node->condition, a, b), node->target->number);
  tn_a64_compare_lanes(e, node->condition, a, b);
  a64_op(code, NEON_UMAXP, MASK, MASK, MASK);
  tn_a64_move(code, SCRATCH, MASK);
  tn_a64_add_immediate(code, A64_SUBS, ZERO, SCRATCH, 0);
  tn_a64_jump(code, IF_NOT_EQUAL, node->target->number);
}

static void emit_move(a64_emitter *e, tn_node *phi, tn_node *value) {
  if (phi->lifetime->location < TN_FIRST_SPILL) tn_a64_fetch(e, phi->lifetime->location, value);
  else tn_a64_finish(e, phi, tn_a64_in_register(e, value, 0));
}

static void emit_node(a64_emitter *e, tn_node *node) {
  switch (node->op) {
  case TN_NODE_CALL: emit_call(e, node); break;
  case TN_NODE_WORKER: tn_a64_finish(e, node, X0); break; /* it comes first */
  case TN_NODE_LOAD: tn_a64_emit_load(e, node); break;
  case TN_NODE_MOVE: emit_move(e, node->target, node->operands[0]); break;
  case TN_NODE_STORE: tn_a64_emit_store(e, node); break;
  case TN_NODE_CHECK_INDEX: emit_index_check(e, node); break;
  case TN_NODE_CHECK_STACK:
  case TN_NODE_STACK_ROOM: emit_stack_check(e, node); break;
  case TN_NODE_POLL: emit_poll(e, node); break;
  case TN_NODE_SERVICE: emit_service(e, node); break;
  case TN_NODE_LABEL: node->number = e->code.size; break;
  case TN_NODE_BRANCH: emit_branch(e, node); break;
  case TN_NODE_JUMP: tn_a64_jump(&e->code, ALWAYS, node->target->number); break;
  case TN_NODE_RETURN: tn_a64_jump(&e->code, ALWAYS, e->epilogue); break;
  default: tn_a64_finish(e, node, tn_a64_compute(e, node)); break;
  }
}

/* A negative index is in range if adding the size carries. */
static void emit_stub(a64_emitter *e, a64_stub *stub) {
  tn_node *node = stub->node;
  stub->start = e->code.size;
  if (node->op == TN_NODE_CHECK_INDEX) {
    int index = tn_a64_in_register(e, node->operands[0], 0), size = tn_a64_in_register(e, node->operands[1], 1);
    a64_op(&e->code, A64_ADDS, RESULT, index, size);
    int skip = tn_a64_skip(&e->code, IF_CARRY);
    emit_service(e, node);
    tn_a64_land(&e->code, skip);
    tn_a64_finish(e, node, RESULT);
  } else {
    emit_service(e, node);
  }
  tn_a64_jump(&e->code, ALWAYS, stub->resume);
}

/* The caller's registers lie above the frame, and the frame pointer leads to them. */
static void emit_prologue(a64_emitter *e, int frame_bytes) {
  tn_a64_add_immediate(&e->code, A64_SUB, SP, SP, SAVED_BYTES);
  transfer(e, STORING, CALLERS_REGISTERS, 0);
  tn_a64_add_immediate(&e->code, A64_ADD, FRAME_POINTER, SP, (int64_t)FRAME_POINTER * WORD);
  /* Each page is touched in turn, so that a large frame cannot step over the guard below the stack. */
  for (int left = frame_bytes; left > 0; left -= FRAME_STEP) {
    tn_a64_add_immediate(&e->code, A64_SUB, SP, SP, tn_min(left, FRAME_STEP));
    store(e, ZERO, SP, 0);
  }
  store(e, X0, SP, e->worker_offset);
  load(e, FUEL, X0, offsetof(tn_worker, fuel));
}

static void emit_epilogue(a64_emitter *e) {
  e->epilogue = e->code.size;
  load(e, WORKER, SP, e->worker_offset);
  store(e, FUEL, WORKER, offsetof(tn_worker, fuel));
  tn_a64_add_immediate(&e->code, A64_SUB, SP, FRAME_POINTER, (int64_t)FRAME_POINTER * WORD);
  transfer(e, LOADING, CALLERS_REGISTERS, 0);
  tn_a64_add_immediate(&e->code, A64_ADD, SP, SP, SAVED_BYTES);
  a64_op(&e->code, A64_RET, 0, LINK, 0);
}

static void emit_function(a64_emitter *e, tn_lowered *function) {
  int64_t operands = 0;
  int first_stub = e->stub_count;
  TN_FOR_NODES(node, function) operands = tn_max(operands, node->count);
  e->worker_offset = (int)operands * WORD;
  e->saved_offset = (int)tn_round_up(e->worker_offset + WORD, NEON_BYTES);
  e->spill_offset = e->saved_offset + SAVED_BYTES;
  emit_epilogue(e);
  function->entry = e->code.size * INSTRUCTION_BYTES;
  emit_prologue(e, (int)tn_round_up(e->spill_offset + function->spilled_words * WORD, NEON_BYTES));
  TN_FOR_NODES(node, function) emit_node(e, node);
  for (int i = first_stub; i < e->stub_count; i++) emit_stub(e, &e->stubs[i]);
}

/* No instruction's size depends on a distance, so the first run finds every place, and the second writes. */
static void assemble(a64_emitter *e, const tn_compilation *compilation) {
  e->code.size = e->stub_count = 0;
  emit_service_entry(e);
  for (tn_lowered *function = compilation->functions; function; function = function->next) emit_function(e, function);
  while (e->code.size % (NEON_BYTES / INSTRUCTION_BYTES) != 0) tn_a64_word(&e->code, 0);
  e->pool_start = e->code.size;
  for (int i = 0; i < e->constant_count; i++) {
    uint64_t bits = (uint64_t)e->constants[i]->constant.integer;
    for (int k = 0; k < NEON_BYTES / INSTRUCTION_BYTES; k++) tn_a64_word(&e->code, (uint32_t)(bits >> k % 2 * 32));
  }
}

static bool has_vectors(const tn_compilation *compilation) {
  for (const tn_lowered *function = compilation->functions; function; function = function->next) {
    TN_FOR_NODES(node, function) {
      if (node->is_vector) return true;
    }
  }
  return false;
}

bool tn_emit_machine_code(tn_compilation *compilation) {
  tn_register_file registers = {.integers = INTEGERS, .floats = FLOATS, .preserved = KEPT_INTEGERS};
  if (!has_vectors(compilation)) registers.preserved |= KEPT_FLOATS;
  tn_code_counts counts;
  if (!tn_assign_locations(compilation, &registers, &counts)) return false;
  a64_emitter e = {.constants = tn_temporary(compilation, counts.operands, sizeof(tn_node *)),
                   .stubs = tn_temporary(compilation, counts.nodes, sizeof(a64_stub))};
  assemble(&e, compilation);
  if (e.code.size >= SHORT_REACH / INSTRUCTION_BYTES) return false;
  e.code.words = tn_temporary(compilation, (size_t)e.code.size, INSTRUCTION_BYTES);
  assemble(&e, compilation);
  return tn_install_code(compilation, e.code.words, (size_t)e.code.size * INSTRUCTION_BYTES);
}
