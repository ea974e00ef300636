#include "compiler/x86_64/assembler.h"

enum { IS_EVEX = BROADCAST << 1 };

void tn_x86_bytes(x86_code *code, uint64_t value, int count) {
  for (int i = 0; code->bytes && i < count; i++) code->bytes[code->size + i] = (uint8_t)(value >> 8 * i);
  code->size += count;
}

static void put(x86_code *code, int byte) { tn_x86_bytes(code, (uint64_t)byte, 1); }
static bool fits_byte(int64_t value) { return value >= INT8_MIN && value <= INT8_MAX; }
static int map_of(int opcode) { return opcode >> 8 & 3; }
static int prefix_of(int opcode) { return opcode >> 10 & 3; }

/* The bits R, X and B, which reach the registers from 8 up. */
static int extension_bits(int reg, x86_operand rm) {
  int index = rm.index == NO_REGISTER ? 0 : rm.index, base = rm.place == IN_CODE ? 0 : rm.base;
  return (reg >> 3 & 1) << 2 | (index >> 3 & 1) << 1 | (base >> 3 & 1);
}

/* EVEX scales an offset of one byte by a size that depends on the instruction, so there only 0 takes that form. */
static void put_memory(x86_code *code, int reg, x86_operand rm, bool is_evex) {
  enum { HAS_SIB = 4, NO_INDEX = 4 };
  bool has_sib = rm.index != NO_REGISTER || (rm.base & 7) == RSP;
  int offset_bytes = rm.offset == 0 && (rm.base & 7) != RBP              ? 0
                     : (is_evex ? rm.offset == 0 : fits_byte(rm.offset)) ? 1
                                                                         : 4;
  put(code, (offset_bytes == 4 ? 2 : offset_bytes) << 6 | (reg & 7) << 3 | (has_sib ? HAS_SIB : rm.base & 7));
  if (has_sib) {
    put(code, __builtin_ctz((unsigned)rm.scale) << 6 | (rm.index == NO_REGISTER ? NO_INDEX : rm.index & 7) << 3 |
                  (rm.base & 7));
  }
  tn_x86_bytes(code, (uint64_t)rm.offset, offset_bytes);
}

static void put_opcode_and_operands(x86_code *code, int opcode, int reg, x86_operand rm, int32_t immediate) {
  enum { DIRECT = 0xC0, RIP_RELATIVE = 5 };
  int immediate_bytes = opcode & WITH_BYTE ? 1 : opcode & WITH_DWORD ? 4 : 0;
  put(code, opcode & 0xFF);
  if (rm.place == IN_REGISTER) {
    put(code, DIRECT | (reg & 7) << 3 | (rm.base & 7));
  } else if (rm.place == IN_CODE) {
    put(code, (reg & 7) << 3 | RIP_RELATIVE);
    tn_x86_bytes(code, (uint64_t)(rm.offset - (code->size + 4 + immediate_bytes)), 4);
  } else {
    put_memory(code, reg, rm, opcode & IS_EVEX);
  }
  tn_x86_bytes(code, (uint64_t)immediate, immediate_bytes);
}

void tn_x86_op_with(x86_code *code, int opcode, int reg, x86_operand rm, int32_t immediate) {
  static const int prefixes[] = {0, 0x66, 0xF3, 0xF2};
  int rex = (opcode & WIDE ? 8 : 0) | extension_bits(reg, rm);
  if (prefix_of(opcode)) put(code, prefixes[prefix_of(opcode)]);
  if (rex || opcode & BYTE_REGISTER) put(code, 0x40 | rex);
  if (map_of(opcode)) put(code, 0x0F);
  put_opcode_and_operands(code, opcode, reg, rm, immediate);
}

void tn_x86_vex_with(x86_code *code, int opcode, int reg, int source, x86_operand rm, int32_t immediate) {
  int inverted = ~extension_bits(reg, rm) & 7;
  int last = (~source & 15) << 3 | (opcode & YMM ? 4 : 0) | prefix_of(opcode);
  if ((inverted & 3) == 3 && !(opcode & WIDE) && map_of(opcode) == 1) {
    put(code, 0xC5);
    put(code, inverted >> 2 << 7 | last);
  } else {
    put(code, 0xC4);
    put(code, inverted << 5 | map_of(opcode));
    put(code, (opcode & WIDE ? 0x80 : 0) | last);
  }
  put_opcode_and_operands(code, opcode, reg, rm, immediate);
}

void tn_x86_evex_with(x86_code *code, int opcode, int reg, int source, x86_operand rm, int32_t immediate) {
  enum { ALWAYS_SET = 4, ZMM_LENGTH = 0x40 };
  int extensions = extension_bits(reg, rm) | (rm.place == IN_REGISTER && rm.base >= ZMM16 ? 2 : 0);
  put(code, 0x62);
  put(code, (~extensions & 7) << 5 | (reg < ZMM16) << 4 | map_of(opcode));
  put(code, (~source & 15) << 3 | ALWAYS_SET | prefix_of(opcode));
  put(code, (opcode & ZEROING ? 0x80 : 0) | ZMM_LENGTH | (opcode & BROADCAST ? 0x10 : 0) | (source < ZMM16) << 3 |
                (opcode & MASKED ? 1 : 0));
  put_opcode_and_operands(code, opcode | IS_EVEX, reg, rm, immediate);
}

void tn_x86_op_immediate(x86_code *code, int opcode, x86_operand rm, int32_t immediate) {
  int form = fits_byte(immediate) ? WITH_BYTE | 0x83 : WITH_DWORD | 0x81;
  tn_x86_op_with(code, WIDE | form, opcode >> 3 & 7, rm, immediate);
}

void tn_x86_load_immediate(x86_code *code, int reg, int64_t value) {
  bool is_wide = (uint64_t)value > UINT32_MAX;
  if (value < 0 && value >= INT32_MIN)
    return tn_x86_op_with(code, X86_STORE_IMMEDIATE, 0, x86_register(reg), (int32_t)value);
  if (is_wide || reg >= R8) put(code, 0x40 | (is_wide ? 8 : 0) | reg >> 3);
  put(code, 0xB8 | (reg & 7));
  tn_x86_bytes(code, (uint64_t)value, is_wide ? 8 : 4);
}

static void put_distance(x86_code *code, int target, int bytes) {
  tn_x86_bytes(code, (uint64_t)((int64_t)target - (code->size + bytes)), bytes);
}

void tn_x86_jump(x86_code *code, x86_condition condition, int target) {
  bool is_short = target <= code->size && fits_byte(target - (code->size + 2));
  if (condition == ALWAYS) put(code, is_short ? 0xEB : 0xE9);
  else if (is_short) put(code, 0x70 | (int)condition);
  else tn_x86_bytes(code, 0x800F | condition << 8, 2);
  put_distance(code, target, is_short ? 1 : 4);
}

void tn_x86_call(x86_code *code, int target) {
  put(code, 0xE8);
  put_distance(code, target, 4);
}

int tn_x86_skip(x86_code *code, x86_condition condition) {
  tn_x86_bytes(code, condition == ALWAYS ? 0xEB : 0x70 | condition, 2);
  return code->size;
}

void tn_x86_land(x86_code *code, int skip) {
  if (code->bytes) code->bytes[skip - 1] = (uint8_t)(code->size - skip);
}

void tn_x86_push(x86_code *code, int reg) {
  if (reg >= R8) put(code, 0x41);
  put(code, 0x50 | (reg & 7));
}

void tn_x86_pop(x86_code *code, int reg) {
  if (reg >= R8) put(code, 0x41);
  put(code, 0x58 | (reg & 7));
}

void tn_x86_align(x86_code *code, int alignment) {
  static const uint64_t no_ops[] = {0,          0x90,         0x9066,       0x001F0F,  0x00401F0F,
                                    0x00441F0F, 0x00441F0F66, 0x0000801F0F, 0x00841F0F}; /* by length */
  while (code->size % alignment != 0) {
    int length = alignment - code->size % alignment;
    length = length < 8 ? length : 8;
    tn_x86_bytes(code, no_ops[length], length);
  }
}
