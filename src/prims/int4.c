/* int4_matmul(x, weight, group_size, scales_and_zeros): x times the transpose of weights that stay packed. */
#include "kernels/int4.h"

#include <string.h>

#include "core/pool.h"
#include "prims/blas.h"
#include "prims/copy.h"
#include "prims/primitive.h"

enum {
  PANEL = TN_INT4_PANEL_ROWS,
  TILE_PANELS = 4,
  TILE_COLUMNS = TILE_PANELS * PANEL,
  TILE_ROWS = 192,
  TILE_DEPTH = 256,
  FEW_ROWS = 3,         /* up to here, reading the codes once a row beats expanding them once */
  SHARED_WORK = 1 << 19 /* multiplications that are worth a second thread */
};

typedef struct {
  tn_matrix result, x, bytes; /* `x` is dense, of the compute dtype */
  tn_matrix pairs;            /* a dense row for each group */
  int64_t rows, columns, depth, group_size, groups, tile_rows, row_tiles;
  bool is_interleaved;  /* whether the vector loops apply */
  const uint32_t *kept; /* the interleaved panels of frozen weights */
  float *factors, *sums;
  char *scratch;
  int64_t scratch_bytes;
  tn_context *context;
} plan;

static int64_t panel_words(const plan *p) { return p->depth / TN_CODES_IN_WORD * PANEL; }

static void interleave(const plan *p, int64_t column, uint32_t *words) {
  int64_t count = tn_min(PANEL, p->columns - column), row_words = p->depth / TN_CODES_IN_WORD;
  if (count < PANEL) memset(words, 0, (size_t)panel_words(p) * sizeof *words);
  tn_matrix rows = tn_dense_matrix(tn_matrix_from(p->bytes, column, 0).data, TN_UINT32, row_words);
  tn_copy_matrix(tn_dense_matrix(words, TN_UINT32, PANEL), tn_matrix_transposed(rows), row_words, count);
}

/* `scratch` has room for a panel's words and then its pairs. */
static tn_int4_panel panel_at(const plan *p, int64_t column, uint32_t *scratch) {
  tn_int4_panel panel = {scratch, tn_matrix_from(p->pairs, 0, 2 * column), p->group_size, p->groups};
  if (p->kept) panel.words = p->kept + column / PANEL * panel_words(p);
  else interleave(p, column, scratch);
  tn_dtype dtype = panel.pairs.dtype;
  if (column + PANEL > p->columns || (dtype != TN_FLOAT32 && dtype != TN_FLOAT16 && dtype != TN_BFLOAT16)) {
    tn_matrix copy = tn_dense_matrix(scratch + panel_words(p), TN_FLOAT32, 2 * PANEL);
    memset(copy.data, 0, (size_t)p->groups * 2 * PANEL * sizeof(float));
    tn_copy_matrix(copy, panel.pairs, p->groups, 2 * tn_min(PANEL, p->columns - column));
    panel.pairs = copy;
  }
  return panel;
}

static int64_t panel_scratch_words(const plan *p) { return panel_words(p) + p->groups * 2 * PANEL; }

static void multiply_vectors(const plan *p, const tn_product *tile, int64_t column, uint32_t *scratch) {
  for (int64_t j = 0; j < tile->columns; j += PANEL) {
    tn_int4_panel panel = panel_at(p, column + j, scratch);
    for (int64_t i = 0; i < tile->rows; i++) {
      float *out = (float *)tn_matrix_from(tile->c, i, j).data;
      TN_ACTIVE_BUILD(tn_int4)->multiply(out, &panel, p->factors + i * p->depth, p->sums + i * p->groups);
    }
  }
}

static void multiply_expanded(const plan *p, const tn_product *tile, int64_t column, uint32_t *scratch) {
  enum { STRIP = TN_INT4_STRIP_ROWS };
  _Alignas(64) float strips[TILE_DEPTH * PANEL];
  tn_int4_panel panels[TILE_PANELS];
  int64_t count = tn_divide_up(tile->columns, PANEL);
  for (int64_t i = 0; i < count; i++) panels[i] = panel_at(p, column + i * PANEL, scratch + i * panel_scratch_words(p));
  for (int64_t k = 0; k < p->depth && !tn_must_stop(&p->context->stop); k += TILE_DEPTH) {
    int64_t depth = tn_min(TILE_DEPTH, p->depth - k);
    for (int64_t j = 0; j < count * PANEL; j += STRIP) {
      if (j % PANEL == 0) TN_ACTIVE_BUILD(tn_int4)->expand(strips, &panels[j / PANEL], k, depth);
      tn_matrix strip = tn_dense_matrix(strips + j % PANEL * depth, TN_FLOAT32, STRIP);
      tn_gemm(p->context, &(tn_product){tn_matrix_from(tile->c, 0, j), tn_matrix_from(tile->a, 0, k), strip, tile->rows,
                                        STRIP, depth, k > 0});
    }
  }
}

/* For float64, and for groups that share words. */
static void multiply_plainly(const plan *p, const tn_product *tile, int64_t column) {
  enum { WIDTH = 8 };
  double weights[TILE_DEPTH][WIDTH], pairs[WIDTH][2];
  for (int64_t j = 0; j < tile->columns; j += WIDTH) {
    int64_t width = tn_min(WIDTH, tile->columns - j);
    for (int64_t start = 0; start < p->depth && !tn_must_stop(&p->context->stop); start += TILE_DEPTH) {
      int64_t depth = tn_min(TILE_DEPTH, p->depth - start);
      for (int64_t k = start; k < start + depth; k++) {
        if (k % p->group_size == 0) {
          tn_matrix given = tn_matrix_from(p->pairs, k / p->group_size, 2 * (column + j));
          tn_copy_matrix(tn_dense_matrix(pairs, TN_FLOAT64, 0), given, 1, 2 * width);
        }
        for (int64_t n = 0; n < width; n++) {
          uint8_t byte = (uint8_t)*tn_matrix_from(p->bytes, column + j + n, k / 2).data;
          weights[k - start][n] = ((k % 2 ? byte & 0xF : byte >> 4) - 8) * pairs[n][0] + pairs[n][1];
        }
      }
      tn_gemm(p->context,
              &(tn_product){tn_matrix_from(tile->c, 0, j), tn_matrix_from(tile->a, 0, start),
                            tn_dense_matrix(weights, TN_FLOAT64, WIDTH), tile->rows, width, depth, start > 0});
    }
  }
}

static int64_t sums_bytes(const plan *p) { return p->tile_rows * TILE_COLUMNS * tn_dtype_size(p->x.dtype); }

static void run_tile(void *job, int64_t task, int worker) {
  const plan *p = job;
  int64_t row = task % p->row_tiles * p->tile_rows, column = task / p->row_tiles * TILE_COLUMNS;
  char *sums = p->scratch + worker * p->scratch_bytes;
  tn_product tile = {
      .c = tn_dense_matrix(sums, p->x.dtype, TILE_COLUMNS),
      .a = tn_matrix_from(p->x, row, 0),
      .rows = tn_min(p->tile_rows, p->rows - row),
      .columns = tn_min(TILE_COLUMNS, p->columns - column),
  };
  uint32_t *scratch = (uint32_t *)(sums + sums_bytes(p));
  if (!p->is_interleaved) multiply_plainly(p, &tile, column);
  else if (p->rows <= FEW_ROWS) multiply_vectors(p, &tile, column, scratch);
  else multiply_expanded(p, &tile, column, scratch);
  tn_copy_matrix(tn_matrix_from(p->result, row, column), tile.c, tile.rows, tile.columns);
}

static void keep_panel(void *job, int64_t panel, int worker) {
  const plan *p = job;
  interleave(p, panel * PANEL, (uint32_t *)p->kept + panel * panel_words(p));
}

/* Finds the interleaved layout of frozen weights, or makes it. Without the memory for one, each call interleaves. */
static tn_status keep_interleaved(tn_context *context, plan *p, const tn_tensor *weight) {
  if (!weight->storage || !weight->storage->frozen) return TN_OK;
  tn_packing packing = tn_packing_of(weight, keep_interleaved, 0);
  const tn_storage *found = tn_storage_find_packed(weight->storage, packing);
  if (found) {
    p->kept = (const uint32_t *)found->data;
    return TN_OK;
  }
  tn_storage *packed;
  tn_error ignored;
  int64_t panels = tn_divide_up(p->columns, PANEL);
  if (p->columns < PANEL || tn_storage_allocate(context->heap, panels * panel_words(p) * 4, &packed, &ignored) != TN_OK)
    return TN_OK;
  p->kept = (const uint32_t *)packed->data;
  tn_status status = tn_parallel(context, context->threads, panels, keep_panel, p);
  if (status == TN_OK) tn_storage_keep_packed(weight->storage, packing, packed);
  else tn_storage_release(packed);
  return status;
}

static tn_status multiply(tn_context *context, plan *p) {
  p->row_tiles = tn_divide_up(p->rows, TILE_ROWS);
  p->tile_rows = tn_min(TILE_ROWS, tn_round_up(tn_divide_up(p->rows, p->row_tiles), 6));
  p->row_tiles = tn_divide_up(p->rows, p->tile_rows);
  int64_t tasks = p->row_tiles * tn_divide_up(p->columns, TILE_COLUMNS);
  bool is_shared = (double)p->rows * (double)p->columns * (double)p->depth >= SHARED_WORK;
  int threads = is_shared ? (int)tn_min(context->threads, tasks) : 1;
  int64_t vectors = p->is_interleaved && p->rows <= FEW_ROWS ? p->rows : 0;
  int64_t panels = !p->is_interleaved ? 0 : vectors ? 1 : TILE_PANELS;
  p->scratch_bytes = sums_bytes(p) + panels * panel_scratch_words(p) * 4;
  int64_t all_scratch = threads * p->scratch_bytes;
  TN_TRY(tn_workspace(context, all_scratch + vectors * (p->depth + p->groups) * 4, &p->scratch));
  p->factors = (float *)(p->scratch + all_scratch);
  p->sums = p->factors + vectors * p->depth;
  TN_ACTIVE_BUILD(tn_int4)->prepare(p->factors, p->sums, (const float *)p->x.data, p->group_size, vectors * p->groups);
  return tn_parallel(context, threads, tasks, run_tile, p);
}

static tn_status run_int4_matmul(const tn_call *call, const tn_tensor *result) {
  tn_context *context = call->context;
  const tn_tensor *x = call->args[0].tensor, *weight = call->args[1].tensor, *pairs = call->args[3].tensor;
  if (tn_numel(result) == 0 || tn_numel(x) == 0) return tn_fill(context, result, &(tn_value){.kind = TN_VALUE_INTEGER});
  plan p = {.columns = weight->shape[0], .depth = 2 * weight->shape[1], .group_size = call->args[2].integer};
  p.context = context;
  p.rows = tn_numel(result) / p.columns;
  p.groups = p.depth / p.group_size;
  tn_dtype dtype = tn_compute_dtype(x->dtype);
  p.is_interleaved = dtype == TN_FLOAT32 && p.group_size % TN_CODES_IN_WORD == 0;

  tn_tensor dense[3] = {0};
  tn_status status = tn_contiguous(context, x, dtype, &dense[0]);
  if (status == TN_OK) status = tn_contiguous(context, weight, TN_UINT8, &dense[1]);
  if (status == TN_OK) status = tn_contiguous(context, pairs, pairs->dtype, &dense[2]);
  if (status == TN_OK) {
    p.result = tn_dense_matrix(result->data, result->dtype, p.columns);
    p.x = tn_dense_matrix(dense[0].data, dtype, p.depth);
    p.bytes = tn_dense_matrix(dense[1].data, TN_UINT8, p.depth / 2);
    p.pairs = tn_dense_matrix(dense[2].data, pairs->dtype, 2 * p.columns);
    if (p.is_interleaved) status = keep_interleaved(context, &p, weight);
    if (status == TN_OK) status = multiply(context, &p);
  }
  for (int i = 0; i < TN_COUNT_OF(dense); i++) tn_release(&dense[i]);
  return status;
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
    {"int4_matmul", "TTiT>T", infer_int4_matmul, run_int4_matmul, 0, 0},
    {0},
};
