#include "prims/nn/int4_weights.h"

#include <string.h>

#include "core/pool.h"
#include "exec/copy.h"

static int64_t band_rows(const tn_int4_weights *w) { return w->panel_rows / TN_INT4_BANDS; }

static tn_dtype panel_dtype(const tn_int4_weights *w) {
  return w->pairs.dtype == TN_FLOAT16 || w->pairs.dtype == TN_BFLOAT16 ? w->pairs.dtype : TN_FLOAT32;
}

static int64_t part_bytes(const tn_int4_weights *w, int part) {
  return w->panel_rows * (part == TN_INT4_CODES ? w->depth / 2 : w->groups * 2 * tn_dtype_size(panel_dtype(w)));
}

static int64_t band_words(const tn_int4_weights *w) { return w->depth / TN_CODES_IN_WORD * band_rows(w); }

/* Where codes are kept, each band follows the same band of the panel before. That makes four streams, which memory
   serves half as fast again as one. */
static int64_t band_stride(const tn_int4_weights *w) {
  return band_words(w) * (w->kept[TN_INT4_CODES] ? tn_divide_up(w->rows, w->panel_rows) : 1);
}

static char *kept_part(const tn_int4_weights *w, int part, int64_t panel) {
  return w->kept[part] + panel * (part == TN_INT4_CODES ? band_words(w) * 4 : part_bytes(w, part));
}

static void interleave_codes(const tn_int4_weights *w, int64_t row, int64_t count, char *words) {
  int64_t row_words = w->depth / TN_CODES_IN_WORD;
  for (int64_t first = 0; first < w->panel_rows; first += band_rows(w)) {
    tn_matrix band = tn_dense_matrix(words + first / band_rows(w) * band_stride(w) * 4, TN_UINT32, band_rows(w));
    if (first + band_rows(w) > count) memset(band.data, 0, (size_t)band_words(w) * 4);
    if (first >= count) continue;
    tn_matrix rows = tn_dense_matrix(tn_matrix_from(w->bytes, row + first, 0).data, TN_UINT32, row_words);
    tn_copy_matrix(band, tn_matrix_transposed(rows), row_words, tn_min(band_rows(w), count - first));
  }
}

static void separate_pairs(const tn_int4_weights *w, int64_t row, int64_t count, char *pairs) {
  tn_matrix from = tn_matrix_from(w->pairs, 0, 2 * row), to = tn_dense_matrix(pairs, panel_dtype(w), 2 * w->panel_rows);
  if (count == w->panel_rows && from.dtype == to.dtype) {
    TN_ACTIVE_BUILD(tn_int4)->separate(pairs, &from, w->groups);
    return;
  }
  memset(pairs, 0, (size_t)part_bytes(w, TN_INT4_PAIRS));
  for (int which = 0; which < 2; which++) {
    tn_matrix every_other = tn_matrix_from(from, 0, which);
    every_other.column_stride = 2;
    tn_copy_matrix(tn_matrix_from(to, 0, which * w->panel_rows), every_other, w->groups, count);
  }
}

static void make_part(const tn_int4_weights *w, int part, int64_t row, char *to) {
  (part == TN_INT4_CODES ? interleave_codes : separate_pairs)(w, row, tn_min(w->panel_rows, w->rows - row), to);
}

int64_t tn_int4_scratch_bytes(const tn_int4_weights *w) {
  int64_t bytes = 0;
  for (int part = 0; part < TN_INT4_PARTS; part++) bytes += w->kept[part] ? 0 : part_bytes(w, part);
  return bytes;
}

static const char *part_at(const tn_int4_weights *w, int part, int64_t row, char *scratch) {
  if (w->kept[part]) return kept_part(w, part, row / w->panel_rows);
  make_part(w, part, row, scratch);
  return scratch;
}

tn_int4_panel tn_int4_pairs_at(const tn_int4_weights *w, int64_t row, char *scratch) {
  const char *pairs = part_at(w, TN_INT4_PAIRS, row, scratch);
  return (tn_int4_panel){NULL, band_stride(w), pairs, panel_dtype(w), w->group_size, w->groups};
}

tn_int4_panel tn_int4_panel_at(const tn_int4_weights *w, int64_t row, char *scratch) {
  tn_int4_panel panel = tn_int4_pairs_at(w, row, scratch);
  if (!w->kept[TN_INT4_PAIRS]) scratch += part_bytes(w, TN_INT4_PAIRS);
  panel.words = (const uint32_t *)part_at(w, TN_INT4_CODES, row, scratch);
  return panel;
}

typedef struct {
  const tn_int4_weights *weights;
  int part;
} keeping;

static void keep_panel(void *job, int64_t panel, int worker) {
  const keeping *k = job;
  make_part(k->weights, k->part, panel * k->weights->panel_rows, kept_part(k->weights, k->part, panel));
}

/* Finds a part's kept layout, or makes it. Without the memory for one, each call makes its own panels. */
static tn_status open_part(tn_context *context, tn_int4_weights *w, int part, const tn_tensor *given,
                           unsigned parts_to_keep) {
  bool may_keep = (parts_to_keep >> part & 1) && w->rows >= w->panel_rows && given->storage && given->storage->frozen;
  tn_packing packing = tn_packing_of(given, open_part, (uint64_t)part);
  const tn_storage *found = may_keep ? tn_storage_find_packed(given->storage, packing) : NULL;
  if (found) {
    w->kept[part] = found->data;
    return TN_OK;
  }
  TN_TRY(tn_contiguous(context, given, given->dtype, &w->dense[part]));
  (part == TN_INT4_CODES ? &w->bytes : &w->pairs)->data = w->dense[part].data;

  tn_storage *packed;
  tn_error ignored;
  int64_t panels = tn_divide_up(w->rows, w->panel_rows);
  if (!may_keep || tn_storage_allocate(context->heap, panels * part_bytes(w, part), &packed, &ignored) != TN_OK)
    return TN_OK;
  w->kept[part] = packed->data;
  tn_status status = tn_parallel(context, context->threads, panels, keep_panel, &(keeping){w, part});
  tn_evict(given);
  if (status == TN_OK) tn_storage_keep_packed(given->storage, packing, packed);
  else tn_storage_release(packed);
  return status;
}

tn_status tn_int4_weights_open(tn_context *context, const tn_tensor *codes, const tn_tensor *pairs, int64_t group_size,
                               unsigned parts_to_keep, tn_int4_weights *weights) {
  *weights = (tn_int4_weights){
      .rows = codes->shape[0],
      .depth = 2 * codes->shape[1],
      .group_size = group_size,
      .groups = pairs->shape[0],
      .panel_rows = TN_ACTIVE_BUILD(tn_int4)->panel_rows,
      .bytes = tn_dense_matrix(NULL, TN_UINT8, codes->shape[1]),
      .pairs = tn_dense_matrix(NULL, pairs->dtype, 2 * codes->shape[0]),
  };
  TN_TRY(open_part(context, weights, TN_INT4_CODES, codes, parts_to_keep));
  return open_part(context, weights, TN_INT4_PAIRS, pairs, parts_to_keep);
}

void tn_int4_weights_close(tn_int4_weights *weights) {
  for (int part = 0; part < TN_INT4_PARTS; part++) tn_release(&weights->dense[part]);
}
