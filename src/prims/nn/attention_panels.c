/* Attention for many queries. A panel holds queries as its columns, and so do their scores and their results. Keys and
   values are then read where they lie, each softmax runs down a lane, and the weights are a panel for the next product.
 */
#include <math.h>
#include <string.h>

#include "core/pool.h"
#include "prims/linalg/panels.h"
#include "prims/nn/attention.h"

enum { TASK_QUERIES = TN_WIDEST_PACKED, BLOCK_KEYS = 128 };

typedef struct {
  const tn_attention_problem *problem;
  int64_t blocks; /* of queries, in each matrix */
  char *scratch;
  int64_t scratch_bytes;
} plan;

typedef struct {
  float scores[BLOCK_KEYS * TN_WIDEST_PACKED], mask[BLOCK_KEYS * TN_WIDEST_PACKED];
  tn_column_softmaxes softmaxes[TASK_QUERIES / TN_PACKED_UNIT];
  float panels[]; /* the queries, their sums, and then room for a block of keys and one of values */
} worker_space;

/* The queries of one panel. */
typedef struct {
  int64_t first, count, padded, reach;
  float *queries, *sums;
  tn_column_softmaxes *softmaxes;
} query_panel;

/* Keys, or values, as float32. */
static tn_matrix as_floats(tn_matrix block, int64_t rows, int64_t columns, float *room) {
  if (tn_matrix_is_of(&block, TN_FLOAT32)) return block;
  tn_copy_matrix(tn_dense_matrix(room, TN_FLOAT32, columns), block, rows, columns);
  return tn_dense_matrix(room, TN_FLOAT32, columns);
}

static void multiply(float *c, tn_matrix a, const float *panel, int64_t rows, int64_t columns, int64_t depth,
                     bool accumulate) {
  tn_product product = {tn_dense_matrix(c, TN_FLOAT32, columns), a, {0}, rows, columns, depth, accumulate};
  tn_multiply_by_panels(&product, (tn_packed_side){panel, depth, 0}, NULL);
}

static void mask_scores(const tn_attention_problem *p, worker_space *space, const query_panel *own, tn_matrix mask,
                        int64_t first_key, int64_t keys) {
  const tn_attention_loops *loops = &TN_ACTIVE_BUILD(tn_attention)->of_floats;
  uint8_t *visible = (uint8_t *)space->mask;
  if (mask.data) {
    tn_matrix copy = tn_dense_matrix(space->mask, mask.dtype == TN_BOOL ? TN_BOOL : TN_FLOAT32, own->padded);
    if (own->count < own->padded) memset(copy.data, 0, (size_t)(keys * own->padded * tn_dtype_size(copy.dtype)));
    tn_copy_matrix(copy, tn_matrix_transposed(tn_matrix_from(mask, own->first, first_key)), keys, own->count);
    if (copy.dtype == TN_BOOL) loops->hide(space->scores, visible, keys * own->padded);
    else loops->add(space->scores, space->mask, keys * own->padded);
  }
  for (int64_t key = tn_max(own->first + 1 - first_key, 0); p->is_causal && key < keys; key++) {
    int64_t earlier_queries = first_key + key - own->first;
    for (int64_t i = 0; i < earlier_queries; i++) space->scores[key * own->padded + i] = -INFINITY;
  }
}

static query_panel start_panel(const tn_attention_problem *p, worker_space *space, int64_t number, int64_t start,
                               int64_t column) {
  query_panel own = {.first = start + column, .softmaxes = space->softmaxes + column / TN_PACKED_UNIT};
  own.count = tn_min(TN_ACTIVE_BUILD(tn_packed)->width, p->queries - own.first);
  own.padded = tn_round_up(own.count, TN_PACKED_UNIT);
  own.queries = space->panels + column * p->depth;
  own.sums = space->panels + TASK_QUERIES * p->depth + column * p->width;
  tn_matrix queries = tn_matrix_from(tn_matrix_in_batch(&p->query, &p->batch, number), own.first, 0);
  tn_pack_columns(own.queries, tn_matrix_transposed(queries), p->depth, own.count);
  TN_ACTIVE_BUILD(tn_attention)->of_floats.scale(own.queries, own.padded * p->depth, p->scale);
  for (int64_t i = 0; i < own.padded; i++) {
    own.softmaxes[i / TN_PACKED_UNIT].tops[i % TN_PACKED_UNIT] = -INFINITY;
    own.softmaxes[i / TN_PACKED_UNIT].totals[i % TN_PACKED_UNIT] = 0;
  }
  tn_matrix mask = tn_attention_mask(p, number);
  for (int64_t i = own.count - 1; i >= (mask.row_stride == 0 ? own.count - 1 : 0) && own.reach < p->keys; i--)
    own.reach = tn_max(own.reach, tn_attention_reach(p, mask, own.first + i));
  if (own.reach == 0) memset(own.sums, 0, (size_t)(own.padded * p->width) * sizeof(float));
  return own;
}

static void run_task(void *shared, int64_t task, int worker) {
  const plan *job = shared;
  const tn_attention_problem *p = job->problem;
  const tn_attention_kernels *kernels = TN_ACTIVE_BUILD(tn_attention);
  worker_space *space = (worker_space *)(job->scratch + worker * job->scratch_bytes);
  float *key_room = space->panels + TASK_QUERIES * (p->depth + p->width),
        *value_room = key_room + BLOCK_KEYS * p->depth;
  int64_t number = task / job->blocks, start = task % job->blocks * TASK_QUERIES, count = 0, reach = 0;
  query_panel panels[TASK_QUERIES / TN_PACKED_UNIT];
  for (int64_t column = 0; column < tn_min(TASK_QUERIES, p->queries - start); column += panels[count++].count) {
    panels[count] = start_panel(p, space, number, start, column);
    reach = tn_max(reach, panels[count].reach);
  }

  tn_matrix all_keys = tn_matrix_in_batch(p->key, &p->batch, number), mask = tn_attention_mask(p, number);
  tn_matrix all_values = tn_matrix_in_batch(p->value, &p->batch, number);
  for (int64_t first = 0; first < reach; first += BLOCK_KEYS) {
    if (first > 0 && tn_must_stop(&p->context->stop)) return;
    int64_t length = tn_min(BLOCK_KEYS, reach - first);
    tn_matrix keys = as_floats(tn_matrix_from(all_keys, first, 0), length, p->depth, key_room);
    tn_matrix values = as_floats(tn_matrix_from(all_values, first, 0), length, p->width, value_room);
    for (const query_panel *own = panels; own < panels + count; own++) {
      int64_t seen = tn_min(length, own->reach - first);
      if (seen <= 0) continue;
      multiply(space->scores, keys, own->queries, seen, own->padded, p->depth, false);
      mask_scores(p, space, own, mask, first, seen);
      kernels->weigh_columns(space->scores, seen, own->padded, own->softmaxes, own->sums, first > 0 ? p->width : 0);
      multiply(own->sums, tn_matrix_transposed(values), space->scores, p->width, own->padded, seen, first > 0);
    }
  }

  tn_matrix result = tn_matrix_in_batch(&p->result, &p->batch, number);
  for (const query_panel *own = panels; own < panels + count; own++) {
    for (int64_t i = 0; i < own->padded; i++) {
      double *total = &own->softmaxes[i / TN_PACKED_UNIT].totals[i % TN_PACKED_UNIT];
      if (*total == 0 && !p->keeps_nan) *total = 1; /* a query that sees no key gives zeros */
    }
    kernels->divide_columns(own->sums, p->width, own->padded, own->softmaxes);
    tn_matrix sums = tn_dense_matrix(own->sums, TN_FLOAT32, own->padded);
    tn_copy_matrix(tn_matrix_from(result, own->first, 0), tn_matrix_transposed(sums), own->count, p->width);
  }
}

tn_status tn_attend_in_panels(const tn_attention_problem *p) {
  plan job = {p, .blocks = tn_divide_up(p->queries, TASK_QUERIES)};
  job.scratch_bytes =
      (int64_t)(sizeof(worker_space) + (TASK_QUERIES + BLOCK_KEYS) * (p->depth + p->width) * sizeof(float));
  int64_t tasks = p->batch.count * job.blocks;
  int threads = tn_attention_threads(p, tasks);
  TN_TRY(tn_workspace(p->context, threads * job.scratch_bytes, &job.scratch));
  return tn_parallel(p->context, threads, tasks, run_task, &job);
}
