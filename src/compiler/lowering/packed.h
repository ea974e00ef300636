/* Builds packed nodes. A packed loop works on several vectors at once, and each operation is built for all of them in
   turn, so that the processor always has independent work at hand. */
#ifndef TN_COMPILER_LOWERING_PACKED_H
#define TN_COMPILER_LOWERING_PACKED_H

#include "compiler/lowering/lowering.h"

enum { TN_MOST_COPIES = 4 };

/* A float32 or a bool, in each of those vectors. Where there are fewer, the nodes repeat. */
typedef struct {
  tn_builder *builder; /* NULL for a constant that has no nodes yet */
  tn_node *copies[TN_MOST_COPIES];
  uint32_t bits; /* of such a constant */
} tn_pack;

static inline int tn_lane_count(const tn_builder *b) { return b->compilation->packed_bytes / (int)sizeof(float); }

static inline tn_pack tn_same_in_all(tn_builder *b, tn_node *node) { return (tn_pack){b, {node, node, node, node}, 0}; }

tn_pack tn_constant_pack(tn_builder *b, float value);

/* A scalar in every lane, and the scalar in the first lane. */
tn_pack tn_splat(tn_builder *b, tn_node *scalar, tn_dtype type);
tn_node *tn_first_lane(tn_pack value, tn_dtype type);

/* `value` in the first `count` lanes, and `other` in the rest. */
tn_pack tn_keep_first(tn_node *count, tn_pack value, tn_pack other);

/* Exchanges each lane with the one at a distance that is a power of 2. */
tn_pack tn_swap_lanes(tn_pack value, int distance);

/* For an op that has a packed form. The type is that of its last operand. */
tn_pack tn_packed_elementwise(tn_elementwise_op op, tn_dtype type, const tn_pack *inputs);

/* The lanes that stand for a value in elements of `dtype`, as a store takes them, and the way back from a load's. */
tn_pack tn_to_packed_elements(tn_pack value, tn_dtype from, tn_dtype dtype);
tn_pack tn_from_packed_elements(tn_pack elements, tn_dtype dtype, tn_dtype to);

/* Whether a `convert` or an `elementwise` statement has a packed form, and that form. */
bool tn_can_pack(const tn_ir *ir, const tn_ir_statement *statement);
tn_pack tn_pack_statement(const tn_ir *ir, const tn_ir_statement *statement, const tn_pack *inputs);

/* Gives false, having done nothing, unless the `for` is marked as packed and can be so. */
bool tn_lower_packed_loop(tn_lowering *l, const tn_ir_statement *statement);

#endif
