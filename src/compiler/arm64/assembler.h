/* Encodes A64 instructions. Each is one word: an opcode from the lists below, with its registers in fixed places. */
#ifndef TN_COMPILER_ARM64_ASSEMBLER_H
#define TN_COMPILER_ARM64_ASSEMBLER_H

#include <stdbool.h>
#include <stdint.h>

/* Number 31 is the stack pointer in an address or beside an immediate, and zero elsewhere. */
enum { X0, X19 = 19, X28 = 28, FRAME_POINTER, LINK, SP, ZERO = SP, V0, V8 = V0 + 8, V28 = V0 + 28 };

/* For an immediate or an offset that does not fit its instruction. Nothing keeps a value here across such a one. */
enum { FAR_SCRATCH = 14 };

enum { INSTRUCTION_BYTES = 4, SHORT_REACH = 1 << 20 /* of a conditional jump, and of a load from the code */ };

/* Flipping the lowest bit negates one. After a comparison with NaN, IF_NEGATIVE and IF_NOT_ABOVE do not hold. */
typedef enum {
  IF_EQUAL,
  IF_NOT_EQUAL,
  IF_NOT_BELOW,
  IF_CARRY = IF_NOT_BELOW,
  IF_BELOW,
  IF_NEGATIVE,
  IF_ORDERED = 7,
  IF_NOT_ABOVE = 9,
  IF_NOT_LESS,
  IF_LESS,
  IF_AT_MOST = 13,
  ALWAYS,
} a64_condition;

typedef uint32_t a64_opcode;

// clang-format off
/* On 64-bit integers. */
#define A64_ADD    0x8B000000
#define A64_ADDS   0xAB000000
#define A64_SUB    0xCB000000
#define A64_SUBS   0xEB000000
#define A64_AND    0x8A000000
#define A64_ORR    0xAA000000
#define A64_EOR    0xCA000000
#define A64_MUL    0x9B007C00
#define A64_UMULH  0x9BC07C00
#define A64_SDIV   0x9AC00C00
#define A64_LSLV   0x9AC02000
#define A64_LSRV   0x9AC02400
#define A64_UBFM   0xD3400000
#define A64_SBFM   0x93400000
#define A64_CSEL   0x9A800000
#define A64_CSINC  0x9A800400
#define A64_BLR    0xD63F0000
#define A64_RET    0xD65F0000

/* On one double. */
#define A64_FADD   0x1E602800
#define A64_FSUB   0x1E603800
#define A64_FMUL   0x1E600800
#define A64_FDIV   0x1E601800
#define A64_FABS   0x1E60C000
#define A64_FNEG   0x1E614000
#define A64_FSQRT  0x1E61C000
#define A64_FRINTM 0x1E654000
#define A64_FRINTP 0x1E64C000
#define A64_FCMP   0x1E602000
#define A64_FCSEL  0x1E600C00
#define A64_FCVTZS 0x9E780000
#define A64_FCVT_TO_SINGLE    0x1E624000
#define A64_FCVT_FROM_SINGLE  0x1E22C000
#define A64_SCVTF             0x9E620000
#define A64_SCVTF_TO_SINGLE   0x9E220000
#define A64_FMOV_TO_FLOAT     0x9E670000
#define A64_FMOV_FROM_FLOAT   0x9E660000

/* On two 64-bit lanes. */
#define NEON_ADD    0x4EE08400
#define NEON_SUB    0x6EE08400
#define NEON_AND    0x4E201C00
#define NEON_BIC    0x4E601C00
#define NEON_ORR    0x4EA01C00
#define NEON_EOR    0x6E201C00
#define NEON_BSL    0x6E601C00
#define NEON_NOT    0x6E205800
#define NEON_SHL    0x4F405400
#define NEON_USHR   0x6F000400
#define NEON_CMEQ   0x6EE08C00
#define NEON_CMGT   0x4EE03400
#define NEON_CMGE   0x4EE03C00
#define NEON_CMHI   0x6EE03400
#define NEON_FADD   0x4E60D400
#define NEON_FSUB   0x4EE0D400
#define NEON_FMUL   0x6E60DC00
#define NEON_FDIV   0x6E60FC00
#define NEON_FABS   0x4EE0F800
#define NEON_FNEG   0x6EE0F800
#define NEON_FSQRT  0x6EE1F800
#define NEON_FRINTM 0x4E619800
#define NEON_FRINTP 0x4EE18800
#define NEON_FCMEQ  0x4E60E400
#define NEON_FCMGT  0x6EE0E400
#define NEON_FCMGE  0x6E60E400
#define NEON_FCVTZS 0x4EE1B800
#define NEON_FCVTN  0x0E616800
#define NEON_FCVTL  0x0E617800
#define NEON_UMAXP  0x6EA0A400
#define NEON_CLEAR  0x6F00E400
#define NEON_FCMEQ_ZERO  0x4EE0D800
#define NEON_DUP_INTEGER 0x4E080C00
#define NEON_DUP_FLOAT   0x4E080400

/* These take a lane from bit 20. */
#define NEON_INS_INTEGER  0x4E081C00
#define NEON_INS_FLOAT    0x6E080400
#define NEON_LANE_INTEGER 0x4E083C00
#define NEON_LANE_FLOAT   0x5E080400

/* These halve or double the size of the elements. The narrower size goes into the opcode. */
#define NEON_XTN   0x0E212800
#define NEON_SSHLL 0x0F00A400
#define NEON_USHLL 0x2F00A400
// clang-format on

/* With no `words`, it only counts. Places in it are in instructions. */
typedef struct {
  uint32_t *words;
  int size;
} a64_code;

/* A register of either kind may be stored or loaded, in 1 to 16 bytes. A load of fewer than it holds clears the rest.
 */
typedef struct {
  enum { STORING, LOADING, LOADING_SIGNED } direction;
  int reg, bytes;
} a64_transfer;

void tn_a64_word(a64_code *code, uint32_t word);

/* An instruction with one source takes 0 for the second. */
static inline void a64_op(a64_code *code, a64_opcode opcode, int result, int first, int second) {
  tn_a64_word(code, opcode | (uint32_t)(second & 31) << 16 | (uint32_t)(first & 31) << 5 | (uint32_t)(result & 31));
}

static inline a64_opcode a64_if(a64_opcode opcode, a64_condition condition) { return opcode | condition << 12; }

/* These two leave the flags alone. A move is between registers of any kinds. */
void tn_a64_load_immediate(a64_code *code, int reg, int64_t value);
void tn_a64_move(a64_code *code, int to, int from);

/* For A64_ADD, A64_SUB and their forms that set the flags. With SP, the value must be below 4096. */
void tn_a64_add_immediate(a64_code *code, a64_opcode opcode, int result, int source, int64_t value);

/* At base + offset, at base + index * scale + offset, and at a place in the code. The second may use `scratch`. */
void tn_a64_access(a64_code *code, a64_transfer transfer, int base, int64_t offset);
void tn_a64_access_indexed(a64_code *code, a64_transfer transfer, int base, int index, int scale, int64_t offset,
                           int scratch);
void tn_a64_load_literal(a64_code *code, int reg, bool is_vector, int place);

void tn_a64_jump(a64_code *code, a64_condition condition, int place);
void tn_a64_call(a64_code *code, int place);

/* A jump forward, to the matching tn_a64_land. */
int tn_a64_skip(a64_code *code, a64_condition condition);
void tn_a64_land(a64_code *code, int skip);

#endif
