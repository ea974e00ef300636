/* Encodes x86-64 instructions. Code is assembled twice: first with nowhere to write, which finds its size and where
   its labels lie, and then for real. So no jump needs patching. */
#ifndef TN_COMPILER_X86_64_ASSEMBLER_H
#define TN_COMPILER_X86_64_ASSEMBLER_H

#include <stdbool.h>
#include <stdint.h>

enum {
  RAX,
  RCX,
  RDX,
  RBX,
  RSP,
  RBP,
  RSI,
  RDI,
  R8,
  R9,
  R10,
  R11,
  R12,
  R13,
  R14,
  R15,
  XMM0,
  ZMM16 = XMM0 + 16,
  NO_REGISTER = -1
};

/* The low bit negates one. */
typedef enum {
  IF_OVERFLOW = 0x0,
  IF_BELOW = 0x2,
  IF_NOT_BELOW = 0x3,
  IF_EQUAL = 0x4,
  IF_NOT_EQUAL = 0x5,
  IF_ABOVE = 0x7,
  IF_PARITY = 0xA,
  IF_LESS = 0xC,
  IF_NOT_LESS = 0xD,
  IF_AT_MOST = 0xE,
  IF_GREATER = 0xF,
  ALWAYS = 0x10,
} x86_condition;

/* An opcode is its last byte, and these. */
enum {
  MAP_0F = 1 << 8,
  MAP_0F38 = 2 << 8,
  MAP_0F3A = 3 << 8,
  PREFIX_66 = 1 << 10,
  PREFIX_F3 = 2 << 10,
  PREFIX_F2 = 3 << 10,
  WIDE = 1 << 12,          /* REX.W or VEX.W */
  YMM = 1 << 13,           /* VEX.L */
  BYTE_REGISTER = 1 << 14, /* it needs REX to name the low byte of RSI or RDI */
  WITH_BYTE = 1 << 15,     /* an immediate byte follows */
  WITH_DWORD = 1 << 16,

  /* With EVEX only. */
  MASKED = 1 << 17, /* by K1 */
  ZEROING = 1 << 18,
  BROADCAST = 1 << 19,
};

/* Where an instruction takes the register in ModRM.reg as part of its opcode, that digit is named beside it. */
enum {
  X86_ADD = WIDE | 0x03,
  X86_OR = WIDE | 0x0B,
  X86_AND = WIDE | 0x23,
  X86_SUB = WIDE | 0x2B,
  X86_XOR = WIDE | 0x33,
  X86_CMP = WIDE | 0x3B,
  X86_TEST = WIDE | 0x85,
  X86_STORE = WIDE | 0x89,
  X86_LOAD = WIDE | 0x8B,
  X86_LEA = WIDE | 0x8D,
  X86_STORE_IMMEDIATE = WIDE | WITH_DWORD | 0xC7,
  X86_IMUL = WIDE | MAP_0F | 0xAF,
  X86_IMUL_IMMEDIATE = WIDE | WITH_DWORD | 0x69,
  X86_CMOV = WIDE | MAP_0F | 0x40, /* plus the condition */
  X86_SET = MAP_0F | 0x90,         /* likewise */
  X86_MOVZX_BYTE = MAP_0F | 0xB6,
  X86_UNARY = WIDE | 0xF7,
  DIGIT_NOT = 2,
  DIGIT_NEG = 3,
  DIGIT_MUL = 4,
  DIGIT_IDIV = 7,
  X86_SHIFT = WIDE | WITH_BYTE | 0xC1,
  DIGIT_SHL = 4,
  DIGIT_SHR = 5,
  DIGIT_SAR = 7,
  X86_INDIRECT = 0xFF,
  DIGIT_CALL = 2,
  X86_PREFETCH = MAP_0F | 0x18,
  DIGIT_TO_FIRST_LEVEL = 1,

  /* The rest are encoded with VEX. */
  X86_SHLX = WIDE | PREFIX_66 | MAP_0F38 | 0xF7,
  X86_SHRX = WIDE | PREFIX_F2 | MAP_0F38 | 0xF7,
  SCALAR_DOUBLE = PREFIX_F2 | MAP_0F, /* these two go with the next eight */
  PACKED_DOUBLE = PREFIX_66 | MAP_0F | YMM,
  FLOAT_LOAD = 0x10,
  FLOAT_STORE = 0x11,
  FLOAT_SQRT = 0x51,
  FLOAT_ADD = 0x58,
  FLOAT_MUL = 0x59,
  FLOAT_SUB = 0x5C,
  FLOAT_MIN = 0x5D,
  FLOAT_DIV = 0x5E,
  FLOAT_MAX = 0x5F,
  FLOAT_COMPARE = WITH_BYTE | 0xC2,
  X86_VMOVAPS = MAP_0F | 0x28,
  X86_VANDPD = PREFIX_66 | MAP_0F | 0x54,
  X86_VANDNPD = PREFIX_66 | MAP_0F | 0x55,
  X86_VXORPD = PREFIX_66 | MAP_0F | 0x57,
  X86_VBLENDVPD = PREFIX_66 | MAP_0F3A | WITH_BYTE | 0x4B,
  X86_VUCOMISD = PREFIX_66 | MAP_0F | 0x2E,
  X86_VTESTPD = PREFIX_66 | MAP_0F38 | YMM | 0x0F,
  X86_VROUNDPD = PREFIX_66 | MAP_0F3A | WITH_BYTE | 0x09,
  X86_VMOVSS_LOAD = PREFIX_F3 | MAP_0F | 0x10,
  X86_VMOVSS_STORE = PREFIX_F3 | MAP_0F | 0x11,
  X86_VCVTSS2SD = PREFIX_F3 | MAP_0F | 0x5A,
  X86_VCVTSD2SS = PREFIX_F2 | MAP_0F | 0x5A,
  X86_VCVTPS2PD = MAP_0F | YMM | 0x5A,
  X86_VCVTPD2PS = PREFIX_66 | MAP_0F | YMM | 0x5A,
  X86_VCVTSI2SD = WIDE | PREFIX_F2 | MAP_0F | 0x2A,
  X86_VCVTSI2SS = WIDE | PREFIX_F3 | MAP_0F | 0x2A,
  X86_VCVTTSD2SI = WIDE | PREFIX_F2 | MAP_0F | 0x2C,
  X86_VMOVQ_TO_FLOAT = WIDE | PREFIX_66 | MAP_0F | 0x6E,
  X86_VMOVQ_FROM_FLOAT = WIDE | PREFIX_66 | MAP_0F | 0x7E,
};

typedef enum { IN_REGISTER, IN_MEMORY, IN_CODE } x86_place;

/* A register `base`; the memory at base + index * scale + offset; or the code's own bytes at `offset`. */
typedef struct {
  x86_place place;
  int base, index, scale;
  int32_t offset;
} x86_operand;

typedef struct {
  uint8_t *bytes; /* NULL while measuring */
  int size;
} x86_code;

static inline x86_operand x86_register(int number) { return (x86_operand){IN_REGISTER, number, NO_REGISTER, 1, 0}; }

static inline x86_operand x86_memory(int base, int64_t offset) {
  return (x86_operand){IN_MEMORY, base, NO_REGISTER, 1, (int32_t)offset};
}

static inline bool x86_is_register(x86_operand operand, int number) {
  return operand.place == IN_REGISTER && operand.base == number;
}

/* Appends the low `count` bytes of a value. */
void tn_x86_bytes(x86_code *code, uint64_t value, int count);

/* `immediate` counts if the opcode says that it has one. */
void tn_x86_op_with(x86_code *code, int opcode, int reg, x86_operand rm, int32_t immediate);
void tn_x86_vex_with(x86_code *code, int opcode, int reg, int source, x86_operand rm, int32_t immediate);
void tn_x86_evex_with(x86_code *code, int opcode, int reg, int source, x86_operand rm, int32_t immediate); /* on ZMM */

static inline void x86_op(x86_code *code, int opcode, int reg, x86_operand rm) {
  tn_x86_op_with(code, opcode, reg, rm, 0);
}

/* `source` is the register in VEX.vvvv, or 0 if the instruction has none. */
static inline void x86_vex(x86_code *code, int opcode, int reg, int source, x86_operand rm) {
  tn_x86_vex_with(code, opcode, reg, source, rm, 0);
}

/* For X86_ADD to X86_CMP. */
void tn_x86_op_immediate(x86_code *code, int opcode, x86_operand rm, int32_t immediate);

/* It leaves the flags alone. */
void tn_x86_load_immediate(x86_code *code, int reg, int64_t value);

/* A target that lies ahead may be any later place while measuring. */
void tn_x86_jump(x86_code *code, x86_condition condition, int target);
void tn_x86_call(x86_code *code, int target);

/* Jumps over the few instructions up to the matching tn_x86_land. */
int tn_x86_skip(x86_code *code, x86_condition condition);
void tn_x86_land(x86_code *code, int skip);

void tn_x86_push(x86_code *code, int reg);
void tn_x86_pop(x86_code *code, int reg);
void tn_x86_align(x86_code *code, int alignment);

static inline void x86_return(x86_code *code) { tn_x86_bytes(code, 0xC3, 1); }
static inline void x86_cqo(x86_code *code) { tn_x86_bytes(code, 0x9948, 2); }
static inline void x86_vzeroupper(x86_code *code) { tn_x86_bytes(code, 0x77F8C5, 3); }
static inline void x86_endbr64(x86_code *code) { tn_x86_bytes(code, 0xFA1E0FF3, 4); }

#endif
