#include "compiler/arm64/assembler.h"

void tn_a64_word(a64_code *code, uint32_t word) {
  if (code->words) code->words[code->size] = word;
  code->size++;
}

static uint32_t field(int64_t value, int bits, int position) {
  return (uint32_t)(value & (((int64_t)1 << bits) - 1)) << position;
}

/* It starts from all zeros or all ones, whichever leaves fewer 16-bit pieces to set. */
void tn_a64_load_immediate(a64_code *code, int reg, int64_t value) {
  const uint32_t movn = 0x92800000, movz = 0xD2800000, movk = 0xF2800000;
  int balance = 0;
  for (int i = 0; i < 4; i++) balance += ((int16_t)(value >> 16 * i) == -1) - ((int16_t)(value >> 16 * i) == 0);
  int16_t background = balance > 0 ? -1 : 0;
  bool has_started = false;
  for (int i = 0; i < 4; i++) {
    int16_t piece = (int16_t)(value >> 16 * i);
    if (piece == background && (has_started || i < 3)) continue;
    uint32_t opcode = has_started ? movk : background ? movn : movz;
    tn_a64_word(code, opcode | field(i, 2, 21) | field(opcode == movn ? ~piece : piece, 16, 5) | field(reg, 5, 0));
    has_started = true;
  }
}

void tn_a64_move(a64_code *code, int to, int from) {
  if (to == from) return;
  if (to >= V0 && from >= V0) a64_op(code, NEON_ORR, to, from, from);
  else if (to >= V0 || from >= V0) a64_op(code, to >= V0 ? A64_FMOV_TO_FLOAT : A64_FMOV_FROM_FLOAT, to, from, 0);
  else a64_op(code, A64_ORR, to, ZERO, from);
}

void tn_a64_add_immediate(a64_code *code, a64_opcode opcode, int result, int source, int64_t value) {
  enum { LIMIT = 1 << 12, SUBTRACTS = A64_ADD ^ A64_SUB, HAS_IMMEDIATE = 0x1A000000 };
  if (value <= -LIMIT || value >= LIMIT) {
    tn_a64_load_immediate(code, FAR_SCRATCH, value);
    a64_op(code, opcode, result, source, FAR_SCRATCH);
    return;
  }
  opcode ^= HAS_IMMEDIATE | (value < 0 ? SUBTRACTS : 0);
  a64_op(code, opcode | field(value < 0 ? -value : value, 12, 10), result, source, 0);
}

/* The form with an offset of nine bits, from which the others differ in a few bits. */
static a64_opcode opcode_of(a64_transfer transfer) {
  int power = __builtin_ctz((unsigned)transfer.bytes);
  return 0x38000000 | field(power, 2, 30) | field(transfer.reg >= V0, 1, 26) | field(power >> 2, 1, 23) |
         field(transfer.direction, 2, 22);
}

static void access_by_register(a64_code *code, a64_transfer transfer, int base, int index, bool is_scaled) {
  enum { BY_REGISTER = 0x00206800 };
  a64_op(code, opcode_of(transfer) | BY_REGISTER | field(is_scaled, 1, 12), transfer.reg, base, index);
}

void tn_a64_access(a64_code *code, a64_transfer transfer, int base, int64_t offset) {
  enum { SCALED_OFFSET = 1 << 24 };
  if (offset >= 0 && offset % transfer.bytes == 0 && offset / transfer.bytes < 4096) {
    a64_op(code, opcode_of(transfer) | SCALED_OFFSET | field(offset / transfer.bytes, 12, 10), transfer.reg, base, 0);
  } else if (offset >= -256 && offset < 256) {
    a64_op(code, opcode_of(transfer) | field(offset, 9, 12), transfer.reg, base, 0);
  } else {
    tn_a64_load_immediate(code, FAR_SCRATCH, offset);
    access_by_register(code, transfer, base, FAR_SCRATCH, false);
  }
}

void tn_a64_access_indexed(a64_code *code, a64_transfer transfer, int base, int index, int scale, int64_t offset,
                           int scratch) {
  if (offset == 0 && (scale == 1 || scale == transfer.bytes)) {
    access_by_register(code, transfer, base, index, scale > 1);
    return;
  }
  a64_op(code, A64_ADD | field(__builtin_ctz((unsigned)scale), 6, 10), scratch, base, index);
  tn_a64_access(code, transfer, scratch, offset);
}

void tn_a64_load_literal(a64_code *code, int reg, bool is_vector, int place) {
  tn_a64_word(code, (is_vector ? 0x9C000000 : 0x5C000000) | field(place - code->size, 19, 5) | field(reg, 5, 0));
}

void tn_a64_jump(a64_code *code, a64_condition condition, int place) {
  int distance = place - code->size;
  if (condition == ALWAYS) tn_a64_word(code, 0x14000000 | field(distance, 26, 0));
  else tn_a64_word(code, 0x54000000 | field(distance, 19, 5) | condition);
}

void tn_a64_call(a64_code *code, int place) { tn_a64_word(code, 0x94000000 | field(place - code->size, 26, 0)); }

int tn_a64_skip(a64_code *code, a64_condition condition) {
  tn_a64_jump(code, condition, code->size);
  return code->size - 1;
}

void tn_a64_land(a64_code *code, int skip) {
  if (code->words) code->words[skip] |= field(code->size - skip, 19, 5);
}
