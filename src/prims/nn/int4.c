/* int4_matmul(x, weight, group_size, scales_and_zeros, activation_dtype?): x times the transpose of weights that stay
   packed. */
#include "core/pool.h"
#include "exec/copy.h"
#include "exec/primitive.h"
#include "prims/linalg/blas.h"
#include "prims/linalg/panels.h"
#include "prims/nn/int4_weights.h"

enum {
  TILE_PANELS = 4,
  TILE_ROWS = 192,
  TILE_DEPTH = 256,
  FEW_ROWS = 2,          /* up to here, reading the codes once a row beats expanding them once */
  SHARED_WORK = 1 << 17, /* multiplications that are worth a second thread */
  STEP_WORK = 1 << 24,   /* and that are worth asking whether to stop */
  BLOCKS_IN_TASK = 512,
};

typedef enum { PLAINLY, BY_VECTORS, BY_EXPANDING, BY_ROUNDING } method;

typedef struct {
  tn_int4_weights weights;
  tn_matrix result, x; /* `x` is dense, of the compute dtype */
  int64_t rows, tile_rows, tile_columns, row_tiles;
  method method;
  float *factors; /* `x` as BY_VECTORS reads it, with the next */
  tn_int4_group *summaries;
  tn_int8_block *blocks; /* and as BY_ROUNDING does */
  char *scratch;
  int64_t scratch_bytes;
  tn_context *context;
} plan;

static void multiply_vectors(const plan *p, const tn_product *tile, int64_t column, char *scratch) {
  const tn_int4_weights *w = &p->weights;
  for (int64_t j = 0; j < tile->columns; j += p->weights.panel_rows) {
    tn_int4_panel panel = tn_int4_panel_at(w, column + j, scratch);
    for (int64_t i = 0; i < tile->rows; i++) {
      float *out = (float *)tn_matrix_from(tile->c, i, j).data;
      TN_ACTIVE_BUILD(tn_int4)->multiply(out, &panel, p->factors + i * w->depth, p->summaries + i * w->groups);
    }
  }
}

/* The codes are four fifths of the weights, so it saves much memory to keep no second layout of them. */
static bool reads_codes_in_place(const plan *p) {
  return p->method == BY_ROUNDING && TN_ACTIVE_BUILD(tn_int4)->multiply_rounded_in_place;
}

static void multiply_rounded(const plan *p, const tn_product *tile, int64_t row, int64_t column, char *scratch) {
  int64_t depth = p->weights.depth, step = tn_round_up(tn_divide_up(STEP_WORK / p->weights.panel_rows, depth), 6);
  for (int64_t j = 0; j < tile->columns; j += p->weights.panel_rows) {
    if (tile->rows == 1 && reads_codes_in_place(p) && j + p->weights.panel_rows <= tile->columns) {
      tn_int4_panel pairs = tn_int4_pairs_at(&p->weights, column + j, scratch);
      const uint8_t *codes = (const uint8_t *)tn_matrix_from(p->weights.bytes, column + j, 0).data;
      TN_ACTIVE_BUILD(tn_int4)->multiply_rounded_in_place((float *)tile->c.data + j, codes, &pairs,
                                                          p->blocks + row * (depth / TN_INT8_BLOCK));
      continue;
    }
    tn_int4_panel panel = tn_int4_panel_at(&p->weights, column + j, scratch);
    for (int64_t i = 0; i < tile->rows; i += step) {
      if (i > 0 && tn_must_stop(&p->context->stop)) return;
      tn_matrix out = tn_matrix_from(tile->c, i, j);
      const tn_int8_block *vectors = p->blocks + (row + i) * (depth / TN_INT8_BLOCK);
      TN_ACTIVE_BUILD(tn_int4)->multiply_rounded(&out, &panel, vectors, tn_min(step, tile->rows - i));
    }
  }
}

static void multiply_expanded(const plan *p, const tn_product *tile, int64_t column, char *scratch) {
  _Alignas(64) float strips[TILE_DEPTH * TN_INT4_MOST_PANEL_ROWS];
  tn_int4_panel panels[TILE_PANELS];
  int64_t count = tn_divide_up(tile->columns, p->weights.panel_rows);
  for (int64_t i = 0; i < count; i++)
    panels[i] = tn_int4_panel_at(&p->weights, column + i * p->weights.panel_rows,
                                 scratch + i * tn_int4_scratch_bytes(&p->weights));
  for (int64_t k = 0; k < tile->depth && !tn_must_stop(&p->context->stop); k += TILE_DEPTH) {
    int64_t depth = tn_min(TILE_DEPTH, tile->depth - k);
    for (int64_t i = 0, columns = p->weights.panel_rows; i < count; i++) {
      TN_ACTIVE_BUILD(tn_int4)->expand(strips, &panels[i], k, depth, TN_ACTIVE_BUILD(tn_packed)->width);
      tn_matrix c = tn_matrix_from(tile->c, 0, i * columns), a = tn_matrix_from(tile->a, 0, k);
      tn_multiply_by_panels(&(tn_product){c, a, {0}, tile->rows, columns, depth, k > 0},
                            (tn_packed_side){strips, depth, 0}, NULL);
    }
  }
}

/* For float64, and for groups that share words. */
static void multiply_plainly(const plan *p, const tn_product *tile, int64_t column) {
  enum { WIDTH = 8 };
  const tn_int4_weights *w = &p->weights;
  double weights[TILE_DEPTH][WIDTH], pairs[WIDTH][2];
  for (int64_t j = 0; j < tile->columns; j += WIDTH) {
    int64_t width = tn_min(WIDTH, tile->columns - j);
    for (int64_t start = 0; start < tile->depth && !tn_must_stop(&p->context->stop); start += TILE_DEPTH) {
      int64_t depth = tn_min(TILE_DEPTH, tile->depth - start);
      for (int64_t k = start; k < start + depth; k++) {
        if (k % w->group_size == 0) {
          tn_matrix given = tn_matrix_from(w->pairs, k / w->group_size, 2 * (column + j));
          tn_copy_matrix(tn_dense_matrix(pairs, TN_FLOAT64, 0), given, 1, 2 * width);
        }
        for (int64_t n = 0; n < width; n++) {
          uint8_t byte = (uint8_t)*tn_matrix_from(w->bytes, column + j + n, k / 2).data;
          weights[k - start][n] = ((k % 2 ? byte & 0xF : byte >> 4) - 8) * pairs[n][0] + pairs[n][1];
        }
      }
      tn_gemm(p->context,
              &(tn_product){tn_matrix_from(tile->c, 0, j), tn_matrix_from(tile->a, 0, start),
                            tn_dense_matrix(weights, TN_FLOAT64, WIDTH), tile->rows, width, depth, start > 0});
    }
  }
}

static int64_t sums_bytes(const plan *p) { return p->tile_rows * p->tile_columns * tn_dtype_size(p->x.dtype); }

static void run_tile(void *job, int64_t task, int worker) {
  const plan *p = job;
  int64_t row = task % p->row_tiles * p->tile_rows, column = task / p->row_tiles * p->tile_columns;
  char *sums = p->scratch + worker * p->scratch_bytes, *scratch = sums + sums_bytes(p);
  tn_matrix result = tn_matrix_from(p->result, row, column);
  tn_product tile = {
      .a = tn_matrix_from(p->x, row, 0),
      .rows = tn_min(p->tile_rows, p->rows - row),
      .columns = tn_min(p->tile_columns, p->weights.rows - column),
      .depth = p->weights.depth,
  };
  bool is_staged = result.dtype != p->x.dtype || tile.columns % p->weights.panel_rows != 0 || p->method == BY_EXPANDING;
  tile.c = is_staged ? tn_dense_matrix(sums, p->x.dtype, p->tile_columns) : result;
  switch (p->method) {
  case PLAINLY: multiply_plainly(p, &tile, column); break;
  case BY_VECTORS: multiply_vectors(p, &tile, column, scratch); break;
  case BY_EXPANDING: multiply_expanded(p, &tile, column, scratch); break;
  case BY_ROUNDING: multiply_rounded(p, &tile, row, column, scratch); break;
  }
  if (is_staged) tn_copy_matrix(result, tile.c, tile.rows, tile.columns);
}

static int64_t block_count(const plan *p) { return p->rows * p->weights.depth / TN_INT8_BLOCK; }

static void round_blocks(void *job, int64_t task, int worker) {
  const plan *p = job;
  int64_t first = task * BLOCKS_IN_TASK, count = tn_min(BLOCKS_IN_TASK, block_count(p) - first);
  TN_ACTIVE_BUILD(tn_int4)->round(p->blocks + first, (const float *)p->x.data + first * TN_INT8_BLOCK, count);
}

/* The room for `x` as the method reads it. */
static int64_t readied_bytes(const plan *p) {
  if (p->method == BY_ROUNDING) return (block_count(p) + TN_SPARE_INT8_BLOCKS) * (int64_t)sizeof(tn_int8_block);
  if (p->method != BY_VECTORS) return 0;
  return p->rows * (p->weights.depth * (int64_t)sizeof(float) + p->weights.groups * (int64_t)sizeof(tn_int4_group));
}

static tn_status ready_x(plan *p, char *memory) {
  const tn_int4_weights *w = &p->weights;
  if (p->method == BY_ROUNDING) {
    p->blocks = (tn_int8_block *)memory;
    return tn_parallel(p->context, p->context->threads, tn_divide_up(block_count(p), BLOCKS_IN_TASK), round_blocks, p);
  }
  if (p->method == BY_VECTORS) {
    p->factors = (float *)memory;
    p->summaries = (tn_int4_group *)(p->factors + p->rows * w->depth);
    TN_ACTIVE_BUILD(tn_int4)->prepare(p->factors, p->summaries, (const float *)p->x.data, w->group_size,
                                      p->rows * w->groups);
  }
  return TN_OK;
}

static tn_status multiply(tn_context *context, plan *p) {
  enum { TASKS_PER_THREAD = 4 }; /* so that the threads end together */
  const tn_int4_weights *w = &p->weights;
  int threads = (double)p->rows * (double)w->rows * (double)w->depth >= SHARED_WORK ? context->threads : 1;
  p->row_tiles = tn_divide_up(p->rows, TILE_ROWS);
  p->tile_rows = tn_min(TILE_ROWS, tn_round_up(tn_divide_up(p->rows, p->row_tiles), 6));
  p->row_tiles = tn_divide_up(p->rows, p->tile_rows);
  int64_t panels = p->row_tiles * tn_divide_up(w->rows, p->weights.panel_rows);
  p->tile_columns =
      p->weights.panel_rows * tn_clamp(threads > 1 ? panels / TASKS_PER_THREAD / threads : panels, 1, TILE_PANELS);
  int64_t tasks = p->row_tiles * tn_divide_up(w->rows, p->tile_columns);
  threads = (int)tn_min(threads, tasks);

  int64_t panels_at_once = p->method == PLAINLY        ? 0
                           : p->method == BY_EXPANDING ? p->tile_columns / p->weights.panel_rows
                                                       : 1;
  p->scratch_bytes = sums_bytes(p) + panels_at_once * tn_int4_scratch_bytes(w);
  TN_TRY(tn_workspace(context, threads * p->scratch_bytes + readied_bytes(p), &p->scratch));
  TN_TRY(ready_x(p, p->scratch + threads * p->scratch_bytes));
  return tn_parallel(context, threads, tasks, run_tile, p);
}

static tn_status run_int4_matmul(const tn_call *call, const tn_tensor *result) {
  tn_context *context = call->context;
  const tn_tensor *x = call->args[0].tensor, *weight = call->args[1].tensor, *pairs = call->args[3].tensor;
  if (tn_numel(result) == 0 || tn_numel(x) == 0) return tn_fill(context, result, &(tn_value){.kind = TN_VALUE_INTEGER});
  int64_t group_size = call->args[2].integer;
  bool is_rounded = !tn_is_none(&call->args[4]);
  tn_dtype dtype = is_rounded ? TN_FLOAT32 : tn_compute_dtype(x->dtype);
  plan p = {.context = context, .rows = tn_numel(result) / weight->shape[0]};
  if (is_rounded) p.method = BY_ROUNDING;
  else if (dtype != TN_FLOAT32 || group_size % TN_CODES_IN_WORD != 0) p.method = PLAINLY;
  else p.method = p.rows <= FEW_ROWS ? BY_VECTORS : BY_EXPANDING;

  unsigned parts_to_keep = p.method == PLAINLY ? 0 : 1u << TN_INT4_PAIRS | !reads_codes_in_place(&p) << TN_INT4_CODES;
  tn_tensor dense = {0};
  tn_status status = tn_int4_weights_open(context, weight, pairs, group_size, parts_to_keep, &p.weights);
  if (status == TN_OK) status = tn_contiguous(context, x, dtype, &dense);
  if (status == TN_OK) {
    p.result = tn_dense_matrix(result->data, result->dtype, p.weights.rows);
    p.x = tn_dense_matrix(dense.data, dtype, p.weights.depth);
    status = multiply(context, &p);
  }
  tn_release(&dense);
  tn_int4_weights_close(&p.weights);
  return status;
}

static tn_status check_activation_dtype(const tn_call *call) {
  const tn_value *given = &call->args[4];
  int64_t group_size = call->args[2].integer;
  if (tn_is_none(given)) return TN_OK;
  if (given->dtype != TN_INT8)
    return tn_refuse(call, "activation_dtype must be int8 or None, not %s", tn_dtype_name(given->dtype));
  if (group_size % TN_INT8_BLOCK == 0) return TN_OK;
  return tn_refuse(call, "int8 activations need a group size that is a multiple of %d, not %lld", TN_INT8_BLOCK,
                   (long long)group_size);
}

static tn_status infer_int4_matmul(const tn_call *call, tn_tensor *result) {
  const tn_tensor *x = call->args[0].tensor, *weight = call->args[1].tensor, *pairs = call->args[3].tensor;
  int64_t group_size = call->args[2].integer;
  if (tn_dtype_kind(x->dtype) != TN_KIND_FLOAT || tn_dtype_kind(pairs->dtype) != TN_KIND_FLOAT) {
    return tn_refuse(call, "x and scales_and_zeros must be floats, not %s and %s", tn_dtype_name(x->dtype),
                     tn_dtype_name(pairs->dtype));
  }
  if (weight->dtype != TN_UINT8 || weight->ndim != 2) {
    return tn_refuse(call, "the weight must be uint8 [N, K / 2], two codes to a byte, not %s %s",
                     tn_dtype_name(weight->dtype), tn_shape_text(weight));
  }
  int64_t depth = 2 * weight->shape[1];
  if (x->ndim == 0 || x->shape[x->ndim - 1] != depth) {
    return tn_refuse(call, "a packed weight of %s needs x to be [..., %lld], not %s", tn_shape_text(weight),
                     (long long)depth, tn_shape_text(x));
  }
  if (group_size <= 0 || depth % group_size != 0) {
    return tn_refuse(call, "the group size must be positive and divide %lld, the length of a row; it is %lld",
                     (long long)depth, (long long)group_size);
  }
  TN_TRY(check_activation_dtype(call));
  tn_tensor expected = {.ndim = 3, .shape = {depth / group_size, weight->shape[0], 2}};
  if (!tn_same_shape(pairs, &expected)) {
    return tn_refuse(call, "scales_and_zeros must be [K / group_size, N, 2], here %s, not %s", tn_shape_text(&expected),
                     tn_shape_text(pairs));
  }
  expected = *x;
  expected.shape[x->ndim - 1] = weight->shape[0];
  return tn_shape(result, x->dtype, expected.shape, expected.ndim, &call->context->error);
}

const tn_primitive tn_int4_primitives[] = {
    {"int4_matmul", "TTiTd?>T", infer_int4_matmul, run_int4_matmul, 0, 0},
    {0},
};
