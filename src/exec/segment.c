#include "exec/segment.h"

static int register_count(const tn_segment *segment) {
  return tn_kernel_parameter_count(segment->kernel) - TN_SIZE_PARAMETERS;
}

static bool is_computed_by_tile(const tn_instruction *instruction) {
  return instruction->width != TN_UNIFORM && instruction->opcode != TN_LOAD;
}

static bool fits(const tn_program *program, const tn_segment *segment) {
  const tn_kernel *kernel = segment->kernel;
  int count = register_count(segment);
  if (!tn_kernel_is_self_contained(kernel) || count < 0 || count > TN_MAX_REGISTERS) return false;
  for (int k = 0; k < TN_SIZE_PARAMETERS; k++) {
    if (tn_kernel_parameter(kernel, k)->kind != TN_IR_SCALAR || tn_kernel_parameter(kernel, k)->dtype != TN_INT64)
      return false;
  }
  for (int k = 0; k < count; k++) {
    int number = segment->registers[k];
    if (number < 0 || number > segment->last) return false;
    const tn_instruction *instruction = &program->code[number];
    const tn_ir_variable *parameter = tn_kernel_parameter(kernel, TN_SIZE_PARAMETERS + k);
    bool is_own = number >= segment->first && is_computed_by_tile(instruction);
    if (instruction->opcode == TN_UNUSED || parameter->kind != TN_IR_TENSOR || parameter->dtype != instruction->dtype ||
        parameter->ndim != instruction->width || (tn_kernel_writes(kernel, TN_SIZE_PARAMETERS + k) && !is_own)) {
      return false;
    }
  }
  return true;
}

/* Who touches a register's tile, and from which instruction to which. */
typedef struct {
  bool by_kernel, by_loop;
  int stores; /* as an output */
  int first, last;
} tile_use;

static void touch(tile_use *use, int first, int last, bool is_kernel) {
  if (!use->by_kernel && !use->by_loop) use->first = first;
  use->last = (int)tn_max(use->last, last);
  *(is_kernel ? &use->by_kernel : &use->by_loop) = true;
}

static void find_uses(const tn_program *program, tile_use *uses) {
  for (int i = 0; i < program->count; i++) {
    const tn_instruction *instruction = &program->code[i];
    const tn_segment *segment = instruction->segment;
    if (segment && i == segment->last) {
      for (int k = 0; k < register_count(segment); k++) touch(&uses[segment->registers[k]], segment->first, i, true);
    } else if (!segment && is_computed_by_tile(instruction)) {
      touch(&uses[i], i, i, false);
      for (int k = 0; k < instruction->input_count; k++) touch(&uses[instruction->inputs[k]], i, i, false);
    }
  }
  for (int k = 0; k < program->output_count; k++) {
    uses[program->outputs[k]].stores++;
    uses[program->outputs[k]].last = TN_MAX_REGISTERS;
  }
}

/* A kernel's loops interleave its instructions, so all its tiles are in use from its first to its last. */
static void assign_slots(tn_program *program, const tile_use *uses) {
  int busy_until[TN_MAX_REGISTERS];
  program->slot_count = 0;
  for (int i = 0; i < program->count; i++) {
    tn_instruction *instruction = &program->code[i];
    const tile_use *use = &uses[i];
    bool is_load = instruction->opcode == TN_LOAD;
    instruction->takes_any_rows = use->by_kernel && !use->by_loop && use->stores + is_load == 1;
    bool needs_tile =
        use->by_loop || use->stores > 0 || (instruction->width != TN_UNIFORM && (use->by_kernel || is_load));
    instruction->slot = needs_tile ? TN_OWN_TILE : TN_NO_TILE;
    if (!needs_tile || !is_computed_by_tile(instruction)) continue;
    int slot = 0;
    while (slot < program->slot_count && busy_until[slot] >= use->first) slot++;
    program->slot_count = (int)tn_max(program->slot_count, slot + 1);
    busy_until[slot] = use->last;
    instruction->slot = (int16_t)slot;
  }
}

tn_status tn_program_use_segments(tn_program *program, const tn_segment *segments, int count, tn_error *error) {
  for (const tn_segment *segment = segments; segment < segments + count; segment++) {
    bool is_in_order =
        segment->first > (segment == segments ? -1 : segment[-1].last) && segment->first <= segment->last;
    if (!is_in_order || segment->last >= program->count || !is_computed_by_tile(&program->code[segment->last]) ||
        !fits(program, segment)) {
      return tn_fail(error, "a kernel does not fit its part of a fused pass");
    }
  }
  for (const tn_segment *segment = segments; segment < segments + count; segment++) {
    for (int i = segment->first; i <= segment->last; i++) {
      if (is_computed_by_tile(&program->code[i])) program->code[i].segment = segment;
    }
  }
  tile_use uses[TN_MAX_REGISTERS] = {0};
  find_uses(program, uses);
  assign_slots(program, uses);
  return TN_OK;
}

void tn_run_segment(const tn_program *program, const tn_segment *segment, char *const *registers,
                    const int64_t *row_strides, int64_t rows, int64_t columns) {
  enum { MOST_WORDS_EACH = 5 };
  int count = register_count(segment);
  bool is_one_row = !program->by_rows;
  for (int k = 0; k < count; k++) is_one_row &= row_strides[segment->registers[k]] == TN_DENSE_ROWS;
  if (is_one_row) {
    columns *= rows;
    rows = 1;
  }
  tn_word words[TN_SIZE_PARAMETERS + MOST_WORDS_EACH * TN_MAX_REGISTERS], *word = words;
  word++->integer = rows;
  word++->integer = columns;
  for (int k = 0; k < count; k++) {
    int number = segment->registers[k];
    const tn_instruction *instruction = &program->code[number];
    int64_t size = tn_dtype_size(instruction->dtype);
    word++->pointer = registers[number];
    if (instruction->width == TN_UNIFORM) continue;
    word++->integer = rows;
    if (instruction->width == TN_PER_ELEMENT) {
      word++->integer = columns;
      word++->integer = row_strides[number] == TN_DENSE_ROWS ? columns * size : row_strides[number];
    }
    word++->integer = size;
  }
  tn_kernel_run_piece(segment->kernel, words);
}
