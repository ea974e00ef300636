#include "compiler/lowering/dependences.h"

tn_access tn_describe_access(tn_builder *b, tn_node *node) {
  tn_affine base, index;
  if (!tn_is_affine(b, node->operands[0], &base) || !tn_is_affine(b, node->operands[1], &index)) {
    return (tn_access){.node = node};
  }
  tn_node *start = tn_apply(b, TN_NODE_ADD, base.base, tn_apply_to_constant(b, TN_NODE_MUL, index.base, node->scale));
  tn_node *step = tn_apply(b, TN_NODE_ADD, base.step, tn_apply_to_constant(b, TN_NODE_MUL, index.step, node->scale));
  return (tn_access){node, true, {tn_apply_to_constant(b, TN_NODE_ADD, start, node->offset), step}};
}

static int64_t size_of(const tn_access *access) { return tn_dtype_size(access->node->dtype); }

bool tn_is_consecutive(const tn_access *access, int direction) {
  return access->is_affine && tn_is_integer(access->address.step, direction * size_of(access));
}

static tn_node *address_at(tn_builder *b, const tn_access *access, tn_node *iteration) {
  return tn_apply(b, TN_NODE_ADD, access->address.base, tn_apply(b, TN_NODE_MUL, iteration, access->address.step));
}

/* The lowest or the highest address that an access starts at in the whole loop. */
static tn_node *extreme(tn_builder *b, const tn_access *access, bool is_highest) {
  const tn_assumptions *loop = b->nest->assumptions;
  tn_node *first = address_at(b, access, loop->first), *step = access->address.step;
  tn_node *last = address_at(b, access, tn_apply_to_constant(b, TN_NODE_SUB, loop->end, 1));
  if (tn_is_constant(step)) return (step->constant.integer > 0) == is_highest ? last : first;
  return tn_apply(b, is_highest ? TN_NODE_MAX : TN_NODE_MIN, first, last);
}

static tn_node *lies_below(tn_builder *b, const tn_access *low, const tn_access *high) {
  tn_node *end = tn_apply_to_constant(b, TN_NODE_ADD, extreme(b, low, true), size_of(low));
  return tn_compare(b, TN_AT_MOST, end, extreme(b, high, false));
}

tn_node *tn_are_independent(tn_builder *b, const tn_access *earlier, const tn_access *later, bool may_swap) {
  const tn_node *first_region = earlier->node->region, *second_region = later->node->region;
  if (first_region && second_region && first_region != second_region) return tn_integer_constant(b, 1);
  if (!earlier->is_affine || !later->is_affine) return tn_integer_constant(b, 0);
  for (int direction = -1; direction <= 1; direction += 2) {
    if (size_of(earlier) != size_of(later) || !tn_is_consecutive(earlier, direction) ||
        !tn_is_consecutive(later, direction))
      continue;
    /* The order changes only if `later` runs ahead of `earlier`, by less than a vector. */
    tn_node *ahead = tn_apply(b, TN_NODE_SUB, (direction > 0 ? later : earlier)->address.base,
                              (direction > 0 ? earlier : later)->address.base);
    int64_t width = TN_VECTOR_LANES * size_of(later), lowest = may_swap ? 1 - width : 1;
    return tn_compare(b, TN_NOT_BELOW, tn_apply_to_constant(b, TN_NODE_SUB, ahead, lowest),
                      tn_integer_constant(b, width - lowest));
  }
  return tn_apply(b, TN_NODE_OR, lies_below(b, earlier, later), lies_below(b, later, earlier));
}
