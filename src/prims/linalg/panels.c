#include "prims/linalg/panels.h"

#include <string.h>

#include "core/pool.h"

enum { FLOAT_BYTES = sizeof(float), KEPT_TASK_BYTES = 1 << 20 };

static void pack_panel(float *panel, tn_matrix b, int64_t depth, int64_t columns) {
  int64_t width = tn_round_up(columns, TN_PACKED_UNIT), done = 0;
  tn_matrix target = tn_dense_matrix(panel, TN_FLOAT32, width);
  if (columns < width) memset(panel, 0, (size_t)(depth * width * FLOAT_BYTES));
  tn_transposing_pack pack = TN_ACTIVE_BUILD(tn_products)->pack_transposed[b.dtype];
  if (pack && b.row_stride == 1 && columns == width) {
    done = depth - depth % TN_TRANSPOSED_DEPTH;
    pack(&target, &b, done, columns);
  }
  tn_copy_matrix(tn_matrix_from(target, done, 0), tn_matrix_from(b, done, 0), depth - done, columns);
}

void tn_pack_columns(float *panels, tn_matrix b, int64_t depth, int64_t columns) {
  for (int64_t column = 0, width = TN_ACTIVE_BUILD(tn_packed)->width; column < columns; column += width)
    pack_panel(panels + column * depth, tn_matrix_from(b, 0, column), depth, tn_min(width, columns - column));
}

typedef struct {
  const tn_tensor *b;
  float *panels;
  int64_t depth, columns, task_columns;
} keeping;

static void keep_columns(void *shared, int64_t task, int worker) {
  const keeping *job = shared;
  int64_t first = task * job->task_columns;
  tn_tensor part = *job->b;
  part.shape[part.ndim - 1] = tn_min(job->task_columns, job->columns - first);
  tn_advance(&part, first * part.strides[part.ndim - 1]);
  tn_pack_columns(job->panels + first * job->depth, tn_matrix_of(&part), job->depth, part.shape[part.ndim - 1]);
  if (part.strides[part.ndim - 2] == 1) tn_evict(&part);
}

/* Storage that is seen through ever new views would otherwise collect copies without end. */
static bool has_room_for(const tn_storage *storage, int64_t bytes) {
  enum { MOST_COPIES = 3 };
  for (const tn_storage *packed = storage->packed; packed; packed = packed->next) bytes += packed->bytes;
  return bytes / MOST_COPIES <= storage->bytes;
}

/* A byte after the panels says which way they were last read. */
static atomic_bool *direction_of(const float *panels, int64_t depth, int64_t columns) {
  return (atomic_bool *)(panels + depth * tn_round_up(columns, TN_PACKED_UNIT));
}

bool tn_turn_around(const float *panels, int64_t depth, int64_t columns) {
  atomic_bool *direction = direction_of(panels, depth, columns);
  bool backwards = !atomic_load_explicit(direction, memory_order_relaxed);
  atomic_store_explicit(direction, backwards, memory_order_relaxed);
  return backwards;
}

tn_status tn_kept_columns(tn_context *context, const tn_tensor *b, const float **panels) {
  static const char packer;
  *panels = NULL;
  if (!b->storage || !b->storage->frozen) return TN_OK;
  tn_tensor matrix = *b;
  matrix.ndim = 2;
  for (int d = 0; d < 2; d++) {
    matrix.shape[d] = b->shape[b->ndim - 2 + d];
    matrix.strides[d] = b->strides[b->ndim - 2 + d];
  }
  tn_packing packing = tn_packing_of(&matrix, &packer, 0);
  const tn_storage *kept = tn_storage_find_packed(b->storage, packing);
  if (kept) {
    *panels = (const float *)kept->data;
    return TN_OK;
  }

  keeping job = {&matrix, .depth = matrix.shape[0], .columns = matrix.shape[1]};
  int64_t bytes = job.depth * tn_round_up(job.columns, TN_PACKED_UNIT) * FLOAT_BYTES + (int64_t)sizeof(atomic_bool);
  tn_storage *packed;
  tn_error ignored;
  if (!has_room_for(b->storage, bytes) || tn_storage_allocate(context->heap, bytes, &packed, &ignored) != TN_OK)
    return TN_OK;
  job.panels = (float *)packed->data;
  atomic_init(direction_of(job.panels, job.depth, job.columns), false);
  job.task_columns = tn_round_up(tn_divide_up(KEPT_TASK_BYTES / FLOAT_BYTES, job.depth), TN_WIDEST_PACKED);
  tn_status status =
      tn_parallel(context, context->threads, tn_divide_up(job.columns, job.task_columns), keep_columns, &job);
  if (status != TN_OK) {
    tn_storage_release(packed);
    return status;
  }
  tn_evict(&matrix);
  tn_storage_keep_packed(b->storage, packing, packed);
  *panels = job.panels;
  return TN_OK;
}

/* Where a block of a matrix lies, if it is dense along a dim. */
static tn_region region_of(tn_matrix block, int64_t rows, int64_t columns) {
  int64_t size = tn_dtype_size(block.dtype);
  if (block.column_stride == 1) return (tn_region){block.data, columns * size, rows, block.row_stride * size};
  if (block.row_stride == 1) return (tn_region){block.data, rows * size, columns, block.column_stride * size};
  return (tn_region){0};
}

/* The result points to `addend`. */
static tn_finish finish_from(const tn_finish *finish, int64_t column, tn_matrix *addend) {
  if (!finish || !finish->addend) return finish ? *finish : (tn_finish){0};
  *addend = tn_matrix_from(*finish->addend, 0, column);
  return (tn_finish){addend, finish->low, finish->high};
}

/* Packs a few columns at a time, and fetches the next few while it multiplies by them. `part` is `whole` from step `k`.
 */
static void multiply_packing(const tn_product *whole, int64_t k, tn_product part, const tn_finish *finish) {
  _Alignas(TN_CACHE_LINE) float panels[TN_PACKED_RUN * TN_WIDEST_PACKED];
  for (int64_t column = 0; column < whole->columns; column += TN_WIDEST_PACKED) {
    part.c = tn_matrix_from(whole->c, 0, column);
    part.columns = tn_min(TN_WIDEST_PACKED, whole->columns - column);
    tn_matrix addend;
    tn_finish own = finish_from(finish, column, &addend);
    tn_pack_columns(panels, tn_matrix_from(whole->b, k, column), part.depth, part.columns);
    bool is_last = column + part.columns == whole->columns;
    int64_t next_k = is_last ? k + part.depth : k, next_column = is_last ? 0 : column + part.columns;
    tn_region ahead = {0};
    if (next_k < whole->depth) {
      ahead = region_of(tn_matrix_from(whole->b, next_k, next_column), tn_min(TN_PACKED_RUN, whole->depth - next_k),
                        tn_min(TN_WIDEST_PACKED, whole->columns - next_column));
    }
    TN_ACTIVE_BUILD(tn_packed)->multiply(&part, &(tn_packed_side){panels, part.depth, 0}, &own, ahead);
  }
}

/* After some rows of the panels come their next rows, or else the first rows of the panels that the next tile has. */
static tn_region panel_after(const tn_product *part, tn_packed_side packed) {
  int64_t width = TN_ACTIVE_BUILD(tn_packed)->width, step = (packed.first_step + part->depth) % packed.depth;
  const float *next = packed.data + (step > 0 ? step * width : part->columns * packed.depth);
  return (tn_region){(const char *)next, tn_min(TN_PACKED_RUN, packed.depth - step) * width * FLOAT_BYTES, 1, 0};
}

void tn_multiply_by_panels(const tn_product *whole, tn_packed_side packed, const tn_finish *finish) {
  tn_product part = *whole;
  for (int64_t k = 0; k < whole->depth;
       k += TN_PACKED_RUN, packed.first_step += TN_PACKED_RUN, part.accumulate = true) {
    part.a = tn_matrix_from(whole->a, 0, k);
    part.depth = tn_min(TN_PACKED_RUN, whole->depth - k);
    const tn_finish *own = k + part.depth == whole->depth ? finish : NULL;
    if (packed.data) TN_ACTIVE_BUILD(tn_packed)->multiply(&part, &packed, own, panel_after(&part, packed));
    else multiply_packing(whole, k, part, own);
  }
}

void tn_multiply_row_by_panels(const tn_product *whole, tn_packed_side packed, const tn_finish *finish,
                               bool backwards) {
  enum { COLUMNS = 2 * TN_WIDEST_PACKED };
  for (int64_t count = tn_divide_up(whole->columns, COLUMNS), i = 0; i < count; i++) {
    int64_t column = (backwards ? count - 1 - i : i) * COLUMNS;
    tn_product part = *whole;
    part.c = tn_matrix_from(whole->c, 0, column);
    part.columns = tn_min(COLUMNS, whole->columns - column);
    tn_matrix addend;
    tn_finish own = finish_from(finish, column, &addend);
    tn_multiply_by_panels(&part, (tn_packed_side){packed.data + column * packed.depth, packed.depth, packed.first_step},
                          &own);
  }
}
