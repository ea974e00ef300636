/* What the two ways of computing attention share. */
#ifndef TN_PRIMS_NN_ATTENTION_H
#define TN_PRIMS_NN_ATTENTION_H

#include "core/context.h"
#include "kernels/nn/attention.h"
#include "prims/linalg/matrix.h"

typedef struct {
  const tn_tensor *key, *value;
  tn_tensor query, result;
  tn_tensor mask; /* broadcast to the scores; its data is NULL if there is none */
  bool is_causal, keeps_nan;
  double scale;
  tn_batch batch;
  int64_t queries, keys, depth, width; /* the last two are the lengths of a key and of a value */
  tn_context *context;
} tn_attention_problem;

static inline tn_matrix tn_attention_mask(const tn_attention_problem *p, int64_t number) {
  return p->mask.data ? tn_matrix_in_batch(&p->mask, &p->batch, number) : (tn_matrix){0};
}

/* How many keys there are up to the last that a query sees. The rest cost nothing, so a cache may have spare room. */
static inline int64_t tn_attention_reach(const tn_attention_problem *p, tn_matrix mask, int64_t query) {
  int64_t end = p->is_causal ? tn_min(p->keys, query + 1) : p->keys;
  if (p->keeps_nan || !mask.data || mask.dtype != TN_BOOL || mask.column_stride != 1) return end;
  return TN_ACTIVE_BUILD(tn_attention)->trim((const uint8_t *)tn_matrix_from(mask, query, 0).data, end);
}

/* The threads that are worth waking. */
static inline int tn_attention_threads(const tn_attention_problem *p, int64_t tasks) {
  enum { SHARED_WORK = 1 << 17 };
  double pairs = (double)p->batch.count * (double)tn_max(p->queries, 4) * (double)p->keys;
  return pairs * (double)(p->depth + p->width + 16) < SHARED_WORK ? 1 : (int)tn_min(p->context->threads, tasks);
}

/* For sums in float32, and keys and values of at most TN_LONGEST_HEAD elements but at least one. */
enum { TN_LONGEST_HEAD = 512 };
tn_status tn_attend_in_panels(const tn_attention_problem *problem);

#endif
