/* The x86-64 target, with AVX2, BMI2 and the System V calling convention: frames, control flow and calls.
   All the functions of a kernel share one piece of code, which starts with the way
   into the runtime's services and ends with the constant pool. */
#include "compiler/machine.h"
#include "compiler/x86_64/operands.h"
#include "core/isa.h"

enum { WORD = sizeof(tn_word), PAGE = 4096, LOOP_ALIGNMENT = 32 };

#define BIT(reg) ((uint64_t)1 << (reg))
#define PRESERVED (BIT(RBX) | BIT(RBP) | BIT(R12) | BIT(R13) | BIT(R14) | BIT(R15))

static tn_register_file registers_for(int packed_bytes) {
  const uint64_t sixteen = 0xFFFF, floats = sixteen << XMM0 & ~(BIT(FLOAT_SCRATCH) | BIT(MASK_SCRATCH));
  return (tn_register_file){
      .integers = sixteen & ~(BIT(RAX) | BIT(RDX) | BIT(RSP) | BIT(FUEL)),
      .floats = floats,
      .packed = floats | (packed_bytes == TN_WIDEST_PACKED_BYTES ? sixteen << ZMM16 : 0),
      .preserved = PRESERVED,
  };
}

bool tn_can_run_machine_code(void) { return tn_active_isa >= TN_ISA_AVX2 && __builtin_cpu_supports("bmi2"); }

enum { SAVED_BYTES = XMM0 * WORD + 32 * TN_WIDEST_PACKED_BYTES };

/* Stores or loads a set of registers, in the SAVED_BYTES from `offset`. Only those in `vectors` are moved whole. */
static void transfer(x86_emitter *e, uint64_t set, uint64_t vectors, int offset, bool is_store) {
  for (; set; set &= set - 1) {
    int reg = __builtin_ctzll(set);
    x86_operand place =
        x86_memory(RSP, offset + (reg < XMM0 ? reg * WORD : XMM0 * WORD + (reg - XMM0) * TN_WIDEST_PACKED_BYTES));
    int form = vectors & BIT(reg) ? PACKED_DOUBLE : SCALAR_DOUBLE;
    if (reg < XMM0) x86_op(&e->code, is_store ? X86_STORE : X86_LOAD, reg, place);
    else if (form == PACKED_DOUBLE && e->packed_bytes > 0)
      tn_x86_move_packed(e, is_store ? place : x86_register(reg), is_store ? x86_register(reg) : place);
    else x86_vex(&e->code, form | (is_store ? FLOAT_STORE : FLOAT_LOAD), reg, 0, place);
  }
}

/* Calls the service of the site in RAX for the worker in RDX, with the operands at the bottom of the caller's frame.
   It keeps every allocated register, so that the rare paths cost the usual ones nothing. The result is in RAX, and the
   zero flag says that the service succeeded. */
static void emit_service_entry(x86_emitter *e) {
  x86_code *code = &e->code;
  tn_register_file registers = registers_for(e->packed_bytes);
  uint64_t clobbered = (registers.integers | registers.packed | BIT(RDX)) & ~PRESERVED;
  int frame = SAVED_BYTES + WORD;
  e->service_entry = code->size;
  x86_op(code, X86_LEA, RSP, x86_memory(RSP, -frame));
  transfer(e, clobbered, e->has_vectors ? clobbered : 0, 0, true);
  x86_vzeroupper(code);
  x86_op(code, X86_STORE, FUEL, x86_memory(RDX, offsetof(tn_worker, fuel)));
  x86_op(code, X86_LOAD, RDI, x86_register(RDX));
  x86_op(code, X86_LOAD, RSI, x86_register(RAX));
  x86_op(code, X86_LEA, RDX, x86_memory(RSP, frame + WORD));
  x86_op(code, X86_INDIRECT, DIGIT_CALL, x86_memory(RAX, offsetof(tn_site, serve)));
  transfer(e, clobbered, e->has_vectors ? clobbered : 0, 0, false);
  x86_op(code, X86_LOAD, FUEL, x86_memory(RDX, offsetof(tn_worker, fuel)));
  tn_x86_op_immediate(code, X86_CMP, x86_memory(RDX, offsetof(tn_worker, status)), TN_OK);
  x86_op(code, X86_LEA, RSP, x86_memory(RSP, frame));
  x86_return(code);
}

static void copy(x86_emitter *e, x86_operand place, tn_node *value) {
  bool is_float = tn_is_float_node(value) || value->is_vector;
  if (place.place == IN_REGISTER) tn_x86_fetch(e, place.base, value);
  else tn_x86_put(e, place, tn_x86_in_register(e, value, is_float ? FLOAT_SCRATCH : RAX), value->is_vector);
}

static void emit_service(x86_emitter *e, tn_node *node) {
  for (int k = 0; k < node->count; k++) copy(e, x86_memory(RSP, k * WORD), node->operands[k]);
  tn_x86_load_immediate(&e->code, RAX, (intptr_t)node->site);
  x86_op(&e->code, X86_LOAD, RDX, x86_memory(RSP, e->worker_offset));
  tn_x86_call(&e->code, e->service_entry);
  tn_x86_jump(&e->code, IF_NOT_EQUAL, e->epilogue);
  if (node->value_class != TN_NO_VALUE) tn_x86_finish(e, node, RAX);
}

static void emit_call(x86_emitter *e, tn_node *node) {
  bool is_float = tn_is_float_node(node);
  int first = is_float ? XMM0 : RDI, second = is_float ? XMM0 + 1 : RSI, scratch = is_float ? FLOAT_SCRATCH : RAX;
  transfer(e, node->live_registers, node->live_vectors, e->saved_offset, true);
  if (node->count == 2) tn_x86_fetch(e, scratch, node->operands[1]);
  tn_x86_fetch(e, first, node->operands[0]);
  if (node->count == 2) tn_x86_put(e, x86_register(second), scratch, false);
  if (e->has_vectors) x86_vzeroupper(&e->code);
  tn_x86_load_immediate(&e->code, RAX, (intptr_t)node->function);
  x86_op(&e->code, X86_INDIRECT, DIGIT_CALL, x86_register(RAX));
  tn_x86_finish(e, node, is_float ? XMM0 : RAX);
  transfer(e, node->live_registers, node->live_vectors, e->saved_offset, false);
}

/* For a check that gives its first operand, unless its stub gives something else. */
static void emit_checked_copy(x86_emitter *e, tn_node *node, int reg, x86_condition is_unusual) {
  x86_stub *stub = tn_x86_divert(e, node, is_unusual);
  tn_x86_finish(e, node, reg);
  x86_resume(e, stub);
}

static void emit_check(x86_emitter *e, tn_node *node) {
  x86_code *code = &e->code;
  int reg = tn_x86_in_register(e, node->operands[0], RAX);
  if (node->op == TN_NODE_CHECK_INDEX) {
    x86_op(code, X86_CMP, reg, tn_x86_place(e, node->operands[1]));
    return emit_checked_copy(e, node, reg, IF_NOT_BELOW);
  }
  int buffer = tn_x86_in_register(e, node->operands[1], RDX);
  if (node->op == TN_NODE_STACK_ROOM) {
    x86_op(code, X86_CMP, reg, x86_memory(buffer, offsetof(tn_kept_buffer, limit)));
    return emit_checked_copy(e, node, reg, IF_NOT_LESS);
  }
  x86_op(code, X86_LEA, RAX, x86_memory(reg, -node->offset));
  x86_op(code, X86_CMP, RAX, x86_memory(buffer, offsetof(tn_kept_buffer, data)));
  x86_resume(e, tn_x86_divert(e, node, IF_LESS));
}

/* A poll that ends an iteration is the loop's own jump. The processor joins a subtraction with a jump on "less",
   but not with one on the sign. */
static void emit_poll(x86_emitter *e, tn_node *node) {
  tn_x86_op_immediate(&e->code, X86_SUB, x86_register(FUEL), (int32_t)node->offset);
  if (node->next->op == TN_NODE_JUMP) tn_x86_jump(&e->code, IF_NOT_LESS, node->next->target->number);
  x86_resume(e, tn_x86_divert(e, node, IF_LESS));
}

static void emit_branch(x86_emitter *e, tn_node *node) {
  x86_code *code = &e->code;
  tn_node *a = node->operands[0], *b = node->operands[1];
  int target = node->target->number;
  if (a->is_vector) {
    tn_x86_compare_to_mask(e, node, node->condition);
    x86_vex(code, X86_VTESTPD, MASK_SCRATCH, 0, x86_register(MASK_SCRATCH));
    tn_x86_jump(code, IF_NOT_EQUAL, target);
  } else if (!tn_is_float_node(a) || node->condition > TN_NOT_EQUAL || a == b) {
    tn_x86_jump(code, tn_x86_compare(e, node), target);
  } else {
    x86_vex(code, X86_VUCOMISD, tn_x86_in_register(e, a, FLOAT_SCRATCH), 0, tn_x86_place(e, b));
    if (node->condition == TN_NOT_EQUAL) {
      tn_x86_jump(code, IF_NOT_EQUAL, target);
      tn_x86_jump(code, IF_PARITY, target);
    } else {
      int skip = tn_x86_skip(code, IF_PARITY);
      tn_x86_jump(code, IF_EQUAL, target);
      tn_x86_land(code, skip);
    }
  }
}

static void emit_computation(x86_emitter *e, tn_node *node) {
  const tn_node *value = node->op == TN_NODE_STORE ? node->operands[2] : node;
  bool changes_width = node->op == TN_NODE_BROADCAST || node->op == TN_NODE_PACK || node->op == TN_NODE_LANE;
  if (tn_is_float_node(value) && !changes_width) tn_x86_emit_float(e, node);
  else if (value->is_vector || changes_width) tn_x86_emit_vector(e, node);
  else tn_x86_emit_integer(e, node);
}

static void emit_node(x86_emitter *e, tn_node *node) {
  if (tn_involves_packed(node)) return tn_x86_emit_packed(e, node);
  switch (node->op) {
  case TN_NODE_CALL: emit_call(e, node); break;
  case TN_NODE_WORKER: tn_x86_finish(e, node, RDI); break; /* it comes first */
  case TN_NODE_MOVE: copy(e, tn_x86_place(e, node->target), node->operands[0]); break;
  case TN_NODE_CHECK_INDEX:
  case TN_NODE_CHECK_STACK:
  case TN_NODE_STACK_ROOM: emit_check(e, node); break;
  case TN_NODE_PREFETCH: x86_op(&e->code, X86_PREFETCH, DIGIT_TO_FIRST_LEVEL, tn_x86_address(e, node)); break;
  case TN_NODE_POLL: emit_poll(e, node); break;
  case TN_NODE_SERVICE: emit_service(e, node); break;
  case TN_NODE_LABEL:
    if (node->is_innermost_loop && !node->is_cold) tn_x86_align(&e->code, LOOP_ALIGNMENT);
    node->number = e->code.size;
    break;
  case TN_NODE_BRANCH: emit_branch(e, node); break;
  case TN_NODE_JUMP: tn_x86_jump(&e->code, ALWAYS, node->target->number); break;
  case TN_NODE_RETURN: tn_x86_jump(&e->code, ALWAYS, e->epilogue); break;
  default: emit_computation(e, node); break;
  }
}

/* A negative index is in range if adding the size carries. */
static void emit_index_stub(x86_emitter *e, tn_node *node) {
  tn_x86_fetch(e, RAX, node->operands[0]);
  x86_op(&e->code, X86_ADD, RAX, tn_x86_place(e, node->operands[1]));
  int skip = tn_x86_skip(&e->code, IF_BELOW);
  emit_service(e, node);
  tn_x86_land(&e->code, skip);
  tn_x86_finish(e, node, RAX);
}

static void emit_stub(x86_emitter *e, x86_stub *stub) {
  tn_node *node = stub->node;
  stub->start = e->code.size;
  if (node->op == TN_NODE_CHECK_INDEX) emit_index_stub(e, node);
  else if (node->site) emit_service(e, node);
  else if (tn_is_float_node(node)) tn_x86_emit_float_stub(e, node);
  else tn_x86_emit_integer_stub(e, node);
  tn_x86_jump(&e->code, ALWAYS, stub->resume);
}

/* The epilogue stands before the entry, so that every jump to it is one back. Gives the entry. */
static int emit_function(x86_emitter *e, tn_lowered *function) {
  x86_code *code = &e->code;
  int operands = 2, first_stub = e->stub_count;
  TN_FOR_NODES(node, function) operands = (int)tn_max(operands, node->count);
  e->worker_offset = operands * WORD;
  int unaligned_offset = e->worker_offset + WORD; /* of the stack pointer from before the frame */
  e->spill_offset = (int)tn_round_up(unaligned_offset + WORD, TN_WIDEST_PACKED_BYTES);
  e->saved_offset = e->spill_offset + function->spilled_words * WORD;
  int frame_bytes = (int)tn_round_up(e->saved_offset + SAVED_BYTES, TN_WIDEST_PACKED_BYTES);

  e->epilogue = code->size;
  x86_op(code, X86_LOAD, RAX, x86_memory(RSP, e->worker_offset));
  x86_op(code, X86_STORE, FUEL, x86_memory(RAX, offsetof(tn_worker, fuel)));
  x86_op(code, X86_LOAD, RSP, x86_memory(RSP, unaligned_offset));
  for (int reg = R15; reg >= RAX; reg--) {
    if (PRESERVED & BIT(reg)) tn_x86_pop(code, reg);
  }
  x86_vzeroupper(code);
  x86_return(code);

  tn_x86_align(code, 16);
  int entry = code->size;
  x86_endbr64(code);
  for (int reg = RAX; reg <= R15; reg++) {
    if (PRESERVED & BIT(reg)) tn_x86_push(code, reg);
  }
  x86_op(code, X86_LOAD, RAX, x86_register(RSP));
  tn_x86_op_immediate(code, X86_AND, x86_register(RSP), -TN_WIDEST_PACKED_BYTES);
  /* Each page is touched in turn, so that a large frame cannot step over the guard below the stack. */
  for (int left = frame_bytes; left > 0; left -= PAGE / 2) {
    tn_x86_op_immediate(code, X86_SUB, x86_register(RSP), (int32_t)tn_min(left, PAGE / 2));
    x86_op(code, X86_STORE, RDI, x86_memory(RSP, 0));
  }
  x86_op(code, X86_STORE, RAX, x86_memory(RSP, unaligned_offset));
  x86_op(code, X86_STORE, RDI, x86_memory(RSP, e->worker_offset));
  x86_op(code, X86_LOAD, FUEL, x86_memory(RDI, offsetof(tn_worker, fuel)));
  TN_FOR_NODES(node, function) emit_node(e, node);
  for (int i = first_stub; i < e->stub_count; i++) emit_stub(e, &e->stubs[i]);
  return entry;
}

static void emit_pool(x86_emitter *e) {
  static const uint64_t fixed[FIXED_CONSTANTS][TN_VECTOR_LANES] = {
      [SIGN_BITS] = {INT64_MIN, INT64_MIN, INT64_MIN, INT64_MIN},
      [MAGNITUDE_BITS] = {INT64_MAX, INT64_MAX, INT64_MAX, INT64_MAX},
      [ALL_BITS] = {UINT64_MAX, UINT64_MAX, UINT64_MAX, UINT64_MAX},
      [LOW_HALVES] = {0x0000000200000000, 0x0000000600000004}, /* these three are orders for shuffles */
      [LOW_WORDS] = {0x0D0C090805040100},
      [LOW_BYTES] = {0x0C080400},
  };
  tn_x86_align(&e->code, X86_VECTOR_BYTES);
  e->pool_start = e->code.size;
  for (int i = 0; i < FIXED_CONSTANTS + e->constant_count; i++) {
    for (int lane = 0; lane < TN_VECTOR_LANES; lane++) {
      uint64_t bits =
          i < FIXED_CONSTANTS ? fixed[i][lane] : (uint64_t)e->constants[i - FIXED_CONSTANTS]->constant.integer;
      tn_x86_bytes(&e->code, bits, WORD);
    }
  }
}

static void assemble(x86_emitter *e, tn_compilation *compilation) {
  e->code.size = e->stub_count = 0;
  emit_service_entry(e);
  for (tn_lowered *function = compilation->functions; function; function = function->next) {
    function->entry = emit_function(e, function);
  }
  emit_pool(e);
}

bool tn_emit_machine_code(tn_compilation *compilation) {
  x86_emitter e = {0};
  tn_register_file registers = registers_for(compilation->packed_bytes);
  tn_code_counts counts;
  if (!tn_assign_locations(compilation, &registers, &counts)) return false;
  for (tn_lowered *function = compilation->functions; function; function = function->next) {
    TN_FOR_NODES(node, function) {
      e.has_vectors |= node->is_vector || tn_involves_packed(node);
      if (tn_involves_packed(node)) e.packed_bytes = compilation->packed_bytes;
    }
  }
  e.constants = tn_temporary(compilation, counts.operands, sizeof(tn_node *));
  e.stubs = tn_temporary(compilation, counts.nodes, sizeof *e.stubs);
  assemble(&e, compilation);
  e.code.bytes = tn_temporary(compilation, (size_t)e.code.size, 1);
  assemble(&e, compilation);
  return tn_install_code(compilation, e.code.bytes, (size_t)e.code.size);
}
