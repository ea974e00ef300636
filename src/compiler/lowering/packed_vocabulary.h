/* The vocabulary of kernels/lane.h once more, building packed nodes where that computes floats. With it,
   kernels/functions.h gives the compiler the very steps that eager ops take. */
#ifndef TN_COMPILER_LOWERING_PACKED_VOCABULARY_H
#define TN_COMPILER_LOWERING_PACKED_VOCABULARY_H

#include <math.h>
#include <string.h>

#include "compiler/lowering/packed.h"

#define TN_INLINE static inline
#define TN_TABLE static const

typedef tn_pack tn_real, tn_bits, tn_truth;

TN_INLINE tn_pack pack_itself(tn_pack value) { return value; }
TN_INLINE tn_pack pack_bits(uint32_t bits) { return (tn_pack){.bits = bits}; }

TN_INLINE tn_pack pack_float(float value) {
  tn_pack constant = {0};
  memcpy(&constant.bits, &value, sizeof value);
  return constant;
}

/* An operand may be a C number, as long as one of the operands is not. */
#define PACK(x) _Generic(x, tn_pack : pack_itself, float : pack_float, default : pack_bits)(x)
#define PACKS(...) (const tn_pack[]){__VA_ARGS__}, sizeof((const tn_pack[]){__VA_ARGS__}) / sizeof(tn_pack)

/* Gives nodes like `model` on the operands. */
tn_pack tn_build_packed(tn_node model, const tn_pack *operands, int count);

TN_INLINE tn_pack unary(tn_packed_op op, tn_pack a) {
  return tn_build_packed((tn_node){.op = TN_NODE_PACKED, .offset = op}, PACKS(a));
}

TN_INLINE tn_pack binary(tn_packed_op op, tn_pack a, tn_pack b) {
  return tn_build_packed((tn_node){.op = TN_NODE_PACKED, .offset = op}, PACKS(a, b));
}

TN_INLINE tn_pack multiply_add(tn_pack a, tn_pack b, tn_pack c) {
  return tn_build_packed((tn_node){.op = TN_NODE_PACKED, .offset = TN_PACKED_MULTIPLY_ADD}, PACKS(a, b, c));
}

TN_INLINE tn_pack compare(tn_condition condition, tn_pack a, tn_pack b) {
  return tn_build_packed((tn_node){.op = TN_NODE_COMPARE, .condition = condition}, PACKS(a, b));
}

TN_INLINE tn_pack choose(tn_pack truth, tn_pack a, tn_pack b) {
  return tn_build_packed((tn_node){.op = TN_NODE_SELECT, .condition = TN_NOT_EQUAL}, PACKS(truth, pack_bits(0), a, b));
}

#define BINARY(name, a, b) binary(TN_PACKED_##name, PACK(a), PACK(b))

#define tn_plus(a, b) BINARY(PLUS, a, b)
#define tn_minus(a, b) BINARY(MINUS, a, b)
#define tn_times(a, b) BINARY(TIMES, a, b)
#define tn_over(a, b) BINARY(OVER, a, b)
#define TN_FMA(a, b, c) multiply_add(PACK(a), PACK(b), PACK(c))
#define tn_magnitude(x) BINARY(AND, x, 0x7FFFFFFF)

#define tn_is_less(a, b) compare(TN_LESS, PACK(a), PACK(b))
#define tn_is_at_most(a, b) compare(TN_AT_MOST, PACK(a), PACK(b))
#define tn_is_equal(a, b) compare(TN_EQUAL, PACK(a), PACK(b))
#define tn_choose(truth, a, b) choose(truth, PACK(a), PACK(b))
#define tn_pick tn_choose

#define tn_bits_of(x) (x)
#define tn_float_of(bits) (bits)
#define tn_pick_bits tn_choose
#define tn_and(a, b) BINARY(AND, a, b)
#define tn_or(a, b) BINARY(OR, a, b)
#define tn_add_bits(a, b) BINARY(ADD_BITS, a, b)
#define tn_subtract_bits(a, b) BINARY(SUBTRACT_BITS, a, b)
#define tn_shift_left(bits, count) BINARY(SHIFT_LEFT, bits, count)
#define tn_shift_right(bits, count) BINARY(SHIFT_RIGHT, bits, count)
#define tn_high_part(bits, count) unary(TN_PACKED_TO_FLOAT, BINARY(SHIFT_SIGNED, bits, count))

#define tn_at_least(x, low) BINARY(GREATER, low, x)
#define tn_bounded(x, low, high) BINARY(LESSER, high, tn_at_least(x, low))
#define tn_size_at_most(size, limit) BINARY(LESSER, size, limit)

#define tn_can_scale(x) ((x).builder->compilation->packed_bytes == TN_WIDEST_PACKED_BYTES)
#define tn_scale(x, n) BINARY(SCALE, x, n)

#endif
