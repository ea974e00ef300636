#include "compiler/liveness.h"
#include "compiler/portable/instructions.h"

typedef struct {
  tn_vm_function *function;
  tn_vm_instruction *instructions;
  int count;
  int first_value;
  const tn_node **constant_nodes;
} emitter;

static int32_t word_at(int word) { return word * (int32_t)sizeof(tn_word); }

/* A constant remembers its place, which may be one in another function. */
static int32_t place_of(emitter *e, tn_node *value) {
  if (!tn_is_constant(value)) return word_at(e->first_value + value->lifetime->location);
  if (value->number >= e->function->constant_count || e->constant_nodes[value->number] != value) {
    value->number = e->function->constant_count++;
    e->constant_nodes[value->number] = value;
  }
  return word_at(e->function->first_constant + value->number);
}

/* Adds an instruction with the node's result, and two of its operands from `first`. */
static tn_vm_instruction *add(emitter *e, int op, tn_node *node, int first) {
  tn_node *result = tn_assigned_by(node);
  tn_vm_instruction *instruction = &e->instructions[e->count++];
  *instruction = (tn_vm_instruction){.op = (uint16_t)op, .result = result ? place_of(e, result) : 0};
  if (first < node->count) instruction->a = place_of(e, node->operands[first]);
  if (first + 1 < node->count) instruction->b = place_of(e, node->operands[first + 1]);
  return instruction;
}

static int condition_of(const tn_node *node) {
  return node->condition + (tn_is_float_node(node->operands[0]) ? TN_CONDITION_COUNT : 0);
}

static bool counts_up(const tn_node *sum, const tn_node *branch) {
  return sum->op == TN_NODE_ADD && tn_is_integer(sum->operands[1], 1) && sum->lifetime == sum->operands[0]->lifetime &&
         branch->op == TN_NODE_BRANCH && branch->condition == TN_LESS && branch->operands[0]->lifetime == sum->lifetime;
}

/* The end of an iteration is one instruction. Gives the last node that it covers. */
static tn_node *add_poll(emitter *e, tn_node *poll) {
  tn_node *last = poll->next;
  int op = TN_VM_REPEAT;
  if (last->op != TN_NODE_JUMP) {
    op = counts_up(last, last->next) ? TN_VM_COUNT : TN_VM_POLL;
    last = op == TN_VM_COUNT ? last->next : poll;
  }
  add(e, op, last, 0)->result = (int32_t)poll->offset;
  return last;
}

static void add_access(emitter *e, tn_node *node) {
  tn_vm_instruction *access = add(e, (node->op == TN_NODE_LOAD ? TN_VM_LOAD : TN_VM_STORE) + node->dtype, node, 0);
  access->scale = node->scale;
  access->offset = node->offset;
  if (node->op == TN_NODE_STORE) access->result = place_of(e, node->operands[2]);
}

static tn_node *add_node(emitter *e, tn_node *node) {
  switch (node->op) {
  case TN_NODE_COMPARE: add(e, TN_VM_COMPARE + condition_of(node), node, 0); break;
  case TN_NODE_SELECT:
    add(e, TN_VM_COMPARE + condition_of(node), node, 0)->result = word_at(TN_VM_TRUTH_WORD);
    add(e, TN_VM_SELECT, node, 2);
    break;
  case TN_NODE_CALL: {
    int op = !tn_is_float_node(node) ? TN_VM_CALL_ON_INTEGERS : node->count == 1 ? TN_VM_CALL_UNARY : TN_VM_CALL_BINARY;
    add(e, op, node, 0)->function = node->function;
    break;
  }
  case TN_NODE_WORKER: add(e, TN_VM_WORKER, node, 0); break;
  case TN_NODE_LOAD:
  case TN_NODE_STORE: add_access(e, node); break;
  case TN_NODE_MOVE: add(e, TN_VM_MOVE, node, 0); break;
  case TN_NODE_CHECK_INDEX: add(e, TN_VM_CHECK_INDEX, node, 0)->site = node->site; break;
  case TN_NODE_STACK_ROOM: add(e, TN_VM_STACK_ROOM, node, 0)->site = node->site; break;
  case TN_NODE_CHECK_STACK:
    add(e, TN_VM_CHECK_STACK, node, 0)->site = node->site;
    e->instructions[e->count - 1].result = (int32_t)node->offset;
    break;
  case TN_NODE_SERVICE:
    for (int k = 0; k < node->count; k++) add(e, TN_VM_MOVE, node, k)->result = word_at(TN_VM_FIRST_OPERAND_WORD + k);
    add(e, TN_VM_SERVICE, node, 0)->site = node->site;
    break;
  case TN_NODE_POLL: return add_poll(e, node);
  case TN_NODE_LABEL: node->number = e->count; break;
  case TN_NODE_BRANCH: add(e, TN_VM_BRANCH + condition_of(node), node, 0); break;
  case TN_NODE_JUMP: add(e, TN_VM_JUMP, node, 0); break;
  case TN_NODE_RETURN: add(e, TN_VM_RETURN, node, 0); break;
  default: add(e, node->op, node, 0); break;
  }
  return node;
}

void tn_emit_portable(tn_compilation *compilation, tn_lowered *code) {
  tn_lay_out(compilation, code);
  int values = tn_find_lifetimes(compilation, code), most_operands = 2;
  tn_straighten(code);
  size_t instructions = 0, operands = 0;
  TN_FOR_NODES(node, code) {
    instructions += node->op == TN_NODE_SERVICE ? 1 + (size_t)node->count : 1 + (node->op == TN_NODE_SELECT);
    operands += (size_t)node->count;
    most_operands = (int)tn_max(most_operands, node->count);
  }
  emitter e = {.function = tn_permanent(compilation, 1, sizeof *e.function),
               .instructions = tn_permanent(compilation, instructions, sizeof *e.instructions),
               .first_value = TN_VM_FIRST_OPERAND_WORD + most_operands,
               .constant_nodes = tn_temporary(compilation, operands, sizeof(tn_node *))};
  e.function->first_constant = e.first_value + values;
  TN_FOR_NODES(node, code) {
    node = add_node(&e, node);
    if (node->op != TN_NODE_LABEL) node->number = e.count - 1;
  }
  TN_FOR_NODES(node, code) {
    if (node->op != TN_NODE_BRANCH && node->op != TN_NODE_JUMP) continue;
    e.instructions[node->number].target = e.instructions + node->target->number;
  }
  tn_word *constants = tn_permanent(compilation, (size_t)e.function->constant_count, sizeof *constants);
  for (int i = 0; i < e.function->constant_count; i++) constants[i] = e.constant_nodes[i]->constant;
  e.function->instructions = e.instructions;
  e.function->constants = constants;
  e.function->frame_buffer = compilation->kernel->buffer_count++;
  *code->function = (tn_function){.run = tn_run_portable, .data = e.function};
}
