/* attention(query, key, value, mask?, is_causal, scale, keeps_nan). A task takes some queries past all the keys, a
   block at a time, so only one block of scores is ever held. A few queries make too few tasks, so their keys are cut
   into parts. With `keeps_nan` it gives NaN wherever a softmax and two products would: for a query that sees no key,
   and for hidden values that are not finite. */
#include "prims/nn/attention.h"

#include <math.h>
#include <string.h>

#include "core/pool.h"
#include "exec/primitive.h"
#include "prims/linalg/blas.h"

enum { QUERY, KEY, VALUE, MASK, IS_CAUSAL, SCALE, KEEPS_NAN };
enum { BLOCK_QUERIES = 96, BLOCK_KEYS = 512, FEW_QUERIES = 16 };
enum { PART_KEYS = 256, MOST_PARTS = 8, ENOUGH_TASKS = 32 };

typedef struct {
  const tn_attention_problem *problem;
  tn_dtype dtype;
  const tn_attention_loops *loops;
  tn_product_loop score, mix; /* for a few queries, or else NULL */
  int64_t block_queries, blocks, score_stride;
  int64_t parts; /* of the keys; more than one only where there is a single block of queries */
  char *scratch, *tallies;
  int64_t scratch_bytes, tally_bytes;
} plan;

static void apply_mask(const plan *p, char *scores, tn_matrix mask, int64_t count) {
  double copy[BLOCK_KEYS];
  tn_dtype dtype = mask.dtype == TN_BOOL ? TN_BOOL : p->dtype;
  if (mask.column_stride != 1 || !tn_matrix_is_of(&mask, dtype)) {
    tn_copy_matrix(tn_dense_matrix(copy, dtype, 0), mask, 1, count);
    mask.data = (char *)copy;
  }
  if (dtype == TN_BOOL) p->loops->hide(scores, (const uint8_t *)mask.data, count);
  else p->loops->add(scores, mask.data, count);
}

/* Turns one query's scores for `count` keys into weights, and gives the factor for its earlier ones. */
static double weigh(const plan *p, char *scores, tn_matrix mask, int64_t visible, int64_t count,
                    tn_running_softmax *softmax) {
  int64_t size = tn_dtype_size(p->dtype);
  if (mask.data) apply_mask(p, scores, mask, visible);
  memset(scores + visible * size, 0, (size_t)((count - visible) * size));
  return p->loops->weigh(scores, visible, softmax);
}

/* What some queries have made of some keys. The sums are not yet divided by the softmaxes' totals. */
typedef struct {
  tn_running_softmax *softmaxes;
  tn_matrix sums;
} tally;

static tally tally_at(const plan *p, char *memory) {
  tn_running_softmax *softmaxes = (tn_running_softmax *)memory;
  return (tally){softmaxes, tn_dense_matrix(softmaxes + p->block_queries, p->dtype, p->problem->width)};
}

static void deliver(const plan *p, tally done, int64_t number, int64_t start, int64_t rows) {
  for (int64_t i = 0; i < rows; i++) {
    double total = done.softmaxes[i].total; /* a query that sees no key gives zeros */
    if (total != 0 || p->problem->keeps_nan)
      p->loops->scale(tn_matrix_from(done.sums, i, 0).data, p->problem->width, 1 / total);
  }
  tn_matrix result = tn_matrix_in_batch(&p->problem->result, &p->problem->batch, number);
  tn_copy_matrix(tn_matrix_from(result, start, 0), done.sums, rows, p->problem->width);
}

static void run_block(void *job, int64_t task, int worker) {
  const plan *p = job;
  const tn_attention_problem *problem = p->problem;
  int64_t part = task % p->parts, block = task / p->parts;
  int64_t number = block / p->blocks, start = block % p->blocks * p->block_queries;
  int64_t rows = tn_min(p->block_queries, problem->queries - start);
  tn_matrix scores = tn_dense_matrix(p->scratch + worker * p->scratch_bytes, p->dtype, p->score_stride);
  tn_matrix queries = tn_dense_matrix(tn_matrix_from(scores, rows, 0).data, p->dtype, problem->depth);
  tn_matrix keys = tn_matrix_transposed(tn_matrix_in_batch(problem->key, &problem->batch, number));
  tn_matrix values = tn_matrix_in_batch(problem->value, &problem->batch, number);
  tn_matrix mask = tn_attention_mask(problem, number);
  tally own = tally_at(p, p->tallies + (p->parts > 1 ? task : worker) * p->tally_bytes);

  tn_copy_matrix(queries, tn_matrix_from(tn_matrix_in_batch(&problem->query, &problem->batch, number), start, 0), rows,
                 problem->depth);
  p->loops->scale(queries.data, rows * problem->depth, problem->scale);
  memset(own.sums.data, 0, (size_t)(rows * problem->width * tn_dtype_size(p->dtype)));
  int64_t reaches[BLOCK_QUERIES], reach = 0;
  for (int64_t i = 0; i < rows; i++) {
    own.softmaxes[i] = (tn_running_softmax){-INFINITY, 0};
    reaches[i] = i > 0 && mask.row_stride == 0 && !problem->is_causal ? reaches[0]
                                                                      : tn_attention_reach(problem, mask, start + i);
    reach = tn_max(reach, reaches[i]);
  }

  int64_t part_keys = tn_round_up(tn_divide_up(reach, p->parts), 8), end = tn_min(reach, (part + 1) * part_keys);
  for (int64_t first = part * part_keys; first < end; first += BLOCK_KEYS) {
    if (first > part * part_keys && tn_must_stop(&problem->context->stop)) return;
    int64_t count = tn_min(BLOCK_KEYS, end - first);
    tn_product scoring = {scores, queries, tn_matrix_from(keys, 0, first), rows, count, problem->depth, false};
    if (p->score) p->score(&scoring);
    else tn_gemm_until_stopped(problem->context, &scoring);
    for (int64_t i = 0; i < rows; i++) {
      tn_matrix own_mask = mask.data ? tn_matrix_from(mask, start + i, first) : mask;
      int64_t visible = tn_clamp(reaches[i] - first, 0, count);
      double shrinkage = weigh(p, tn_matrix_from(scores, i, 0).data, own_mask, visible, count, &own.softmaxes[i]);
      if (shrinkage != 1) p->loops->scale(tn_matrix_from(own.sums, i, 0).data, problem->width, shrinkage);
    }
    tn_product summing = {own.sums, scores, tn_matrix_from(values, first, 0), rows, problem->width, count, true};
    if (p->mix) p->mix(&summing);
    else tn_gemm_until_stopped(problem->context, &summing);
  }
  if (p->parts == 1) deliver(p, own, number, start, rows);
}

/* Adds one query's tally for other keys. Whichever has the lower top score shrinks. */
static void merge(const plan *p, tally whole, tally part, int64_t query) {
  tn_running_softmax *own = &whole.softmaxes[query], *other = &part.softmaxes[query];
  char *sums = tn_matrix_from(whole.sums, query, 0).data, *terms = tn_matrix_from(part.sums, query, 0).data;
  if (own->top != other->top) {
    bool is_lower = own->top < other->top;
    double shrinkage = exp(-fabs(own->top - other->top));
    p->loops->scale(is_lower ? sums : terms, p->problem->width, shrinkage);
    (is_lower ? own : other)->total *= shrinkage;
  }
  p->loops->add(sums, terms, p->problem->width);
  *own = (tn_running_softmax){fmax(own->top, other->top), own->total + other->total};
}

static void join_parts(const plan *p) {
  for (int64_t number = 0; number < p->problem->batch.count; number++) {
    char *tallies = p->tallies + number * p->parts * p->tally_bytes;
    for (int64_t part = 1; part < p->parts; part++) {
      for (int64_t i = 0; i < p->problem->queries; i++)
        merge(p, tally_at(p, tallies), tally_at(p, tallies + part * p->tally_bytes), i);
    }
    deliver(p, tally_at(p, tallies), number, 0, p->problem->queries);
  }
}

static tn_status broadcast_mask(const tn_call *call, const tn_tensor *result, tn_tensor *mask) {
  const tn_tensor *key = call->args[KEY].tensor, *given = call->args[MASK].tensor;
  tn_tensor scores = *result;
  scores.shape[scores.ndim - 1] = key->shape[key->ndim - 2];
  if (tn_broadcast_to(given, scores.shape, scores.ndim, mask, &call->context->error) == TN_OK) return TN_OK;
  return tn_refuse(call, "a mask of %s does not broadcast to the scores, which are %s", tn_shape_text(given),
                   tn_shape_text(&scores));
}

static bool is_shared_by_heads(const tn_tensor *x) {
  return x->ndim < 3 || x->shape[x->ndim - 3] == 1 || x->strides[x->ndim - 3] == 0;
}

/* For a tensor with a single row in each matrix: makes rows of the dim before. */
static void stack_heads(tn_tensor *x) {
  int heads = x->ndim - 3;
  x->shape[heads + 1] = x->shape[heads];
  x->strides[heads + 1] = x->strides[heads];
  x->shape[heads] = 1;
}

/* Lone queries that share their keys and values make one block, which reads those once. */
static void group_lone_queries(tn_attention_problem *p) {
  int ndim = p->query.ndim;
  if (p->is_causal || ndim < 3 || p->query.shape[ndim - 2] != 1 || p->query.shape[ndim - 3] == 1) return;
  if (!is_shared_by_heads(p->key) || !is_shared_by_heads(p->value)) return;
  stack_heads(&p->query);
  stack_heads(&p->result);
  if (p->mask.data) stack_heads(&p->mask);
}

static bool has_short_dense_rows(const tn_tensor *x) {
  int64_t length = x->shape[x->ndim - 1];
  return x->strides[x->ndim - 1] == 1 && length % TN_HEAD_MULTIPLE == 0 && length <= TN_LONGEST_HEAD;
}

/* It takes one query as typical. The threads have no say, so that the result does not depend on them. */
static int64_t count_parts(const plan *p) {
  int64_t reach = tn_attention_reach(p->problem, tn_attention_mask(p->problem, 0), p->problem->queries - 1);
  return tn_clamp(tn_min(reach / PART_KEYS, ENOUGH_TASKS / p->problem->batch.count), 1, MOST_PARTS);
}

static tn_status attend_by_rows(const tn_attention_problem *problem) {
  const tn_attention_kernels *kernels = TN_ACTIVE_BUILD(tn_attention);
  int64_t queries = problem->queries;
  tn_dtype stored = problem->result.dtype;
  plan p = {problem, .dtype = tn_compute_dtype(stored)};
  p.loops = p.dtype == TN_FLOAT64 ? &kernels->of_doubles : &kernels->of_floats;
  if (queries <= FEW_QUERIES && has_short_dense_rows(problem->key)) p.score = kernels->score[stored];
  if (queries <= FEW_QUERIES && has_short_dense_rows(problem->value)) p.mix = kernels->mix[stored];
  p.block_queries = tn_round_up(tn_divide_up(queries, tn_divide_up(queries, BLOCK_QUERIES)), 6);
  p.block_queries = tn_min(p.block_queries, tn_min(BLOCK_QUERIES, queries));
  p.blocks = tn_divide_up(queries, p.block_queries);
  p.score_stride = tn_round_up(tn_min(problem->keys, BLOCK_KEYS), 16) + 16; /* no power of two, whose rows share sets */
  p.parts = p.mix ? count_parts(&p) : 1;

  int64_t tasks = problem->batch.count * p.blocks * p.parts, column_bytes = p.block_queries * tn_dtype_size(p.dtype);
  int threads = (int)tn_min(tn_attention_threads(problem, tasks), TN_MAX_BLAS_THREADS);
  int64_t tallies = p.parts > 1 ? tasks : threads;
  p.scratch_bytes = tn_round_up(column_bytes * (p.score_stride + problem->depth), 64);
  p.tally_bytes =
      tn_round_up(column_bytes * problem->width + p.block_queries * (int64_t)sizeof(tn_running_softmax), 64);
  int64_t all_scratch = threads * tn_min(p.scratch_bytes, TN_MAX_EXTENT / threads);
  int64_t all_tallies = tallies * tn_min(p.tally_bytes, TN_MAX_EXTENT / tallies);
  TN_TRY(tn_workspace(problem->context, all_scratch + all_tallies, &p.scratch));
  p.tallies = p.scratch + all_scratch;
  TN_TRY(tn_parallel(problem->context, threads, tasks, run_block, &p));
  if (p.parts > 1) join_parts(&p);
  return TN_OK;
}

static tn_status run_attention(const tn_call *call, const tn_tensor *result) {
  if (tn_numel(result) == 0) return TN_OK;
  const tn_value *args = call->args;
  tn_attention_problem p = {args[KEY].tensor, args[VALUE].tensor, *args[QUERY].tensor, .result = *result};
  if (args[MASK].tensor) TN_TRY(broadcast_mask(call, result, &p.mask));
  p.is_causal = args[IS_CAUSAL].integer;
  p.keeps_nan = args[KEEPS_NAN].integer;
  p.scale = args[SCALE].real;
  p.context = call->context;
  group_lone_queries(&p);
  p.batch = tn_batch_of(&p.result);
  p.queries = p.result.shape[result->ndim - 2];
  p.width = result->shape[result->ndim - 1];
  p.keys = p.key->shape[p.key->ndim - 2];
  p.depth = p.key->shape[p.key->ndim - 1];
  bool suits_panels = tn_compute_dtype(result->dtype) == TN_FLOAT32 && p.queries > FEW_QUERIES && p.depth > 0 &&
                      tn_max(p.depth, p.width) <= TN_LONGEST_HEAD;
  return suits_panels ? tn_attend_in_panels(&p) : attend_by_rows(&p);
}

static tn_status infer_attention(const tn_call *call, tn_tensor *result) {
  const tn_tensor *query = call->args[QUERY].tensor, *key = call->args[KEY].tensor, *value = call->args[VALUE].tensor;
  if (tn_dtype_kind(query->dtype) != TN_KIND_FLOAT || key->dtype != query->dtype || value->dtype != query->dtype) {
    return tn_refuse(call, "query, key and value must have one float dtype, not %s, %s and %s",
                     tn_dtype_name(query->dtype), tn_dtype_name(key->dtype), tn_dtype_name(value->dtype));
  }
  if (query->ndim < 2 || key->ndim < 2 || value->ndim < 2 ||
      query->shape[query->ndim - 1] != key->shape[key->ndim - 1] ||
      key->shape[key->ndim - 2] != value->shape[value->ndim - 2]) {
    return tn_refuse(call, "query, key and value must be [..., L, E], [..., S, E] and [..., S, V], not %s, %s and %s",
                     tn_shape_text(query), tn_shape_text(key), tn_shape_text(value));
  }
  TN_TRY(tn_shape_batched(result, (const tn_tensor *[]){query, key, value}, 3, query->shape[query->ndim - 2],
                          value->shape[value->ndim - 1], &call->context->error));
  const tn_tensor *mask = call->args[MASK].tensor;
  if (!mask) return TN_OK;
  if (mask->dtype != TN_BOOL && tn_dtype_kind(mask->dtype) != TN_KIND_FLOAT) {
    return tn_refuse(call, "the mask must be bool or float, not %s", tn_dtype_name(mask->dtype));
  }
  tn_tensor broadcast;
  return broadcast_mask(call, result, &broadcast);
}

const tn_primitive tn_attention_primitives[] = {
    {"attention", "TTTT?bfb>T", infer_attention, run_attention, TN_ANY_TARGET, 0},
    {0},
};
