/* PyTorch's promotion rules, but that numbers keep their value and integers compare by true value. */
#include <math.h>

#include "exec/elementwise.h"

static tn_dtype promote_if_any(tn_dtype so_far, tn_dtype next, bool *undefined) {
  tn_dtype promoted = so_far == TN_NO_DTYPE ? next : tn_promote(so_far, next);
  *undefined |= promoted == TN_NO_DTYPE;
  return promoted == TN_NO_DTYPE ? TN_UINT64 : promoted;
}

/* A lower rank counts only if it is of a higher kind. */
static tn_dtype combine_ranks(tn_dtype higher, tn_dtype lower) {
  if (higher == TN_NO_DTYPE) return lower;
  if (lower == TN_NO_DTYPE || tn_dtype_kind(lower) <= tn_dtype_kind(higher)) return higher;
  return tn_dtype_kind(higher) == TN_KIND_FLOAT ? tn_complex_dtype(higher) : lower;
}

/* *undefined tells whether uint64 met a signed integer where that decides the result. */
static tn_dtype common_dtype(const tn_context *context, const tn_term *terms, int count, bool *undefined) {
  tn_dtype by_rank[] = {TN_NO_DTYPE, TN_NO_DTYPE, TN_NO_DTYPE};
  *undefined = false;
  for (int i = 0; i < count; i++) {
    tn_dtype dtype = terms[i].dtype;
    if (terms[i].rank == TN_RANK_WEAK) dtype = tn_default_dtype_for(context, tn_dtype_kind(dtype));
    by_rank[terms[i].rank] = promote_if_any(by_rank[terms[i].rank], dtype, undefined);
  }
  tn_dtype small = combine_ranks(by_rank[TN_RANK_ZERO_DIM], by_rank[TN_RANK_WEAK]);
  tn_dtype common = combine_ranks(by_rank[TN_RANK_DIMENSIONED], small);
  *undefined &= common == TN_UINT64;
  return common;
}

tn_status tn_common_dtype(tn_context *context, const tn_term *terms, int count, tn_dtype *common) {
  bool undefined;
  *common = common_dtype(context, terms, count, &undefined);
  if (!undefined) return TN_OK;
  return tn_fail(&context->error, "no dtype holds both uint64 and a signed integer; convert one of them first");
}

/* From 2^53 on, float64 would round the integers that meet a float. Such a float is whole, so they compare as integers.
 */
static bool type_large_comparison(const tn_term *integers, const tn_term *other, tn_elementwise_typing *typing) {
  if (integers->dtype != TN_INT64 && integers->dtype != TN_UINT64) return false;
  if (!other->number || other->number->kind != TN_VALUE_FLOAT) return false;
  double value = other->number->real;
  bool is_signed = integers->dtype == TN_INT64;
  if (!(fabs(value) >= 0x1p53 && value >= (is_signed ? -0x1p63 : 0) && value < 0x1p64)) return false;
  tn_dtype common = is_signed && value < 0x1p63 ? TN_INT64 : TN_UINT64;
  *typing = (tn_elementwise_typing){common, common, TN_BOOL, TN_BOOL, common != integers->dtype};
  return true;
}

static void type_comparison(const tn_context *context, const tn_term *terms, tn_elementwise_typing *typing) {
  if (type_large_comparison(&terms[0], &terms[1], typing) || type_large_comparison(&terms[1], &terms[0], typing))
    return;
  bool undefined;
  tn_dtype common = common_dtype(context, terms, 2, &undefined);
  if (tn_dtype_kind(common) <= TN_KIND_INTEGER) {
    common = common == TN_BOOL ? TN_UINT8 : common;
    for (int i = 0; i < 2; i++) {
      if (terms[i].number && tn_dtype_holds(common, terms[i].number->integer)) continue;
      common = promote_if_any(common, terms[i].dtype, &undefined);
    }
  } else {
    /* Against a number that is not whole, integers keep more of their value in float64. */
    bool has_inexact_tensor = false;
    for (int i = 0; i < 2; i++) {
      has_inexact_tensor |= terms[i].rank != TN_RANK_WEAK && tn_dtype_kind(terms[i].dtype) >= TN_KIND_FLOAT;
    }
    if (!has_inexact_tensor) common = tn_promote(common, TN_FLOAT64);
  }
  *typing = (tn_elementwise_typing){common, tn_compute_dtype(common), TN_BOOL, TN_BOOL, undefined};
}

/* Whether an integer operand may have a value that int32 lacks, in an op where wrapping it would change the result. */
static bool needs_64_bits(tn_elementwise_op op, const tn_term *terms, int count) {
  for (int i = 0; i < count; i++) {
    if (terms[i].number
            ? !tn_dtype_holds(TN_INT32, terms[i].number->integer)
            : tn_elementwise_ops[op].promotion == TN_PROMOTE_DIVIDE && tn_compute_dtype(terms[i].dtype) > TN_INT32) {
      return true;
    }
  }
  return false;
}

static tn_status check_scale(tn_context *context, const tn_value *scale, tn_dtype common) {
  tn_kind kind = tn_dtype_kind(tn_number_dtype(scale));
  if (kind <= TN_KIND_INTEGER || kind <= tn_dtype_kind(common)) return TN_OK;
  return tn_fail(&context->error, "alpha is %s, which %s operands cannot take",
                 kind == TN_KIND_FLOAT ? "a float" : "complex", tn_dtype_name(common));
}

static tn_status type_arithmetic(tn_context *context, tn_elementwise_op op, const tn_term *terms,
                                 tn_elementwise_typing *typing) {
  tn_promotion promotion = tn_elementwise_ops[op].promotion;
  int skipped = promotion == TN_PROMOTE_SELECT, count = tn_elementwise_ops[op].inputs - skipped;
  if (skipped && terms[0].dtype != TN_BOOL) {
    return tn_fail(&context->error, "the condition must be bool, not %s", tn_dtype_name(terms[0].dtype));
  }
  tn_dtype common;
  tn_status status = tn_common_dtype(context, terms + skipped, count, &common);
  if (promotion == TN_PROMOTE_FLOAT && tn_dtype_kind(common) < TN_KIND_FLOAT) common = context->default_dtype;
  else TN_TRY(status);
  if (tn_takes_scale(op)) TN_TRY(check_scale(context, terms[2].number, common));
  tn_dtype compute = tn_compute_dtype(common);
  if (compute == TN_INT32 && needs_64_bits(op, terms + skipped, count)) compute = TN_INT64;
  *typing = (tn_elementwise_typing){common, compute, compute, common, false};
  if (promotion == TN_PROMOTE_MAGNITUDE) {
    typing->written = tn_dtypes[compute].real;
    typing->result = tn_dtypes[common].real;
  } else if (promotion == TN_PROMOTE_PAIR) {
    typing->written = typing->result = tn_complex_dtype(compute);
  }
  return TN_OK;
}

tn_status tn_type_elementwise(tn_context *context, tn_elementwise_op op, const tn_term *terms,
                              tn_elementwise_typing *typing) {
  if (tn_elementwise_ops[op].promotion == TN_PROMOTE_COMPARE) type_comparison(context, terms, typing);
  else TN_TRY(type_arithmetic(context, op, terms, typing));
  if (tn_elementwise_loop(op, typing->compute)) return TN_OK;
  return tn_fail(&context->error, "this operation is not defined for %s", tn_dtype_name(typing->common));
}

static int emit_term(tn_program *program, const tn_term *term, tn_dtype dtype) {
  if (term->number) return tn_program_constant(program, term->number, dtype);
  return tn_program_cast(program, term->in_register, dtype);
}

/* Finds the order of the two, then compares that with "equal". */
static int emit_mixed_comparison(tn_program *program, tn_elementwise_op op, const tn_term *terms) {
  int unsigned_side = terms[1].dtype == TN_UINT64 || tn_dtype_kind(terms[1].dtype) == TN_KIND_FLOAT;
  int pair[] = {emit_term(program, &terms[unsigned_side], TN_UINT64),
                emit_term(program, &terms[!unsigned_side], TN_UINT64)};
  tn_value equal = tn_integer(1);
  int inputs[2];
  inputs[unsigned_side] = tn_program_map(program, TN_ELEMENTWISE_mixed_order, TN_UINT64, TN_UINT64, pair, 2);
  inputs[!unsigned_side] = tn_program_constant(program, &equal, TN_UINT64);
  return tn_program_map(program, op, TN_UINT64, TN_BOOL, inputs, 2);
}

int tn_emit_elementwise(tn_program *program, tn_elementwise_op op, const tn_term *terms,
                        const tn_elementwise_typing *typing) {
  if (typing->mixed_signs) return emit_mixed_comparison(program, op, terms);
  const tn_elementwise_traits *traits = &tn_elementwise_ops[op];
  tn_dtype compute = typing->compute;
  /* Floats are compared after rounding to their common dtype. Everything else goes straight to the compute type. */
  bool rounds = traits->promotion == TN_PROMOTE_COMPARE && tn_is_narrow_float(typing->common);
  int inputs[TN_MAX_LOOP_INPUTS] = {0};
  for (int i = 0; i < traits->inputs; i++) {
    if (i == 0 && traits->promotion == TN_PROMOTE_SELECT) inputs[i] = emit_term(program, &terms[i], TN_BOOL);
    else
      inputs[i] = tn_program_cast(program, emit_term(program, &terms[i], rounds ? typing->common : compute), compute);
  }
  if (tn_takes_scale(op) && !tn_is_unit_scale(terms[2].number)) {
    int factors[] = {inputs[1], emit_term(program, &terms[2], compute)};
    inputs[1] = tn_program_map(program, TN_ELEMENTWISE_mul, compute, compute, factors, 2);
  }
  int written = tn_program_map(program, op, compute, typing->written, inputs, traits->inputs);
  return tn_program_cast(program, written, typing->result);
}
