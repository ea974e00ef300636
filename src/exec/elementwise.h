/* The dtype rules of elementwise ops, and their translation into tile programs. Eager and fused ops share both, so they
   give the same bits. */
#ifndef TN_EXEC_ELEMENTWISE_H
#define TN_EXEC_ELEMENTWISE_H

#include "exec/primitive.h"
#include "exec/program.h"

typedef struct {
  const char *name;
  int inputs;
  tn_promotion promotion;
} tn_elementwise_traits;

extern const tn_elementwise_traits tn_elementwise_ops[TN_ELEMENTWISE_OP_COUNT];

/* Within a kind, an operand's dtype yields to any of a higher rank. */
typedef enum { TN_RANK_WEAK, TN_RANK_ZERO_DIM, TN_RANK_DIMENSIONED } tn_rank;

/* An operand, as far as promotion and a program need to know it. */
typedef struct {
  tn_dtype dtype;
  tn_rank rank;
  const tn_value *number; /* NULL for a tensor */
  int in_register;        /* for a tensor */
} tn_term;

/* `value` is a tensor or a number, and must outlive the term. */
static inline tn_term tn_term_of(const tn_value *value) {
  if (value->kind != TN_VALUE_TENSOR) return (tn_term){tn_number_dtype(value), TN_RANK_WEAK, value, -1};
  const tn_tensor *tensor = value->tensor;
  tn_rank rank = tensor->ndim > 0 ? TN_RANK_DIMENSIONED : tensor->flags & TN_WEAK ? TN_RANK_WEAK : TN_RANK_ZERO_DIM;
  return (tn_term){tensor->dtype, rank, NULL, -1};
}

/* The dtype that operands are promoted to. */
tn_status tn_common_dtype(tn_context *context, const tn_term *terms, int count, tn_dtype *common);

typedef struct {
  tn_dtype common;  /* what the operands are promoted to */
  tn_dtype compute; /* what the loop reads */
  tn_dtype written; /* what the loop writes */
  tn_dtype result;
  bool mixed_signs; /* a comparison of uint64 with a signed integer */
} tn_elementwise_typing;

/* `terms` has one for each argument of the op's primitive. */
tn_status tn_type_elementwise(tn_context *context, tn_elementwise_op op, const tn_term *terms,
                              tn_elementwise_typing *typing);

/* Gives the register that holds the result, in `typing->result`. */
int tn_emit_elementwise(tn_program *program, tn_elementwise_op op, const tn_term *terms,
                        const tn_elementwise_typing *typing);

static inline bool tn_takes_scale(tn_elementwise_op op) { return op == TN_ELEMENTWISE_add || op == TN_ELEMENTWISE_sub; }

static inline bool tn_is_unit_scale(const tn_value *scale) {
  return scale->kind == TN_VALUE_FLOAT ? scale->real == 1 : scale->kind != TN_VALUE_COMPLEX && scale->integer == 1;
}

#endif
