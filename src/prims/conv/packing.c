#include "prims/conv/packing.h"

#include <string.h>

#include "core/pool.h"
#include "kernels/conv/convolution.h"

typedef struct {
  const tn_tensor *weight;
  float *panels;
} packing_job;

static int64_t panels_per_group(const tn_tensor *weight) {
  return tn_divide_up(weight->shape[TN_WEIGHT_OUTPUT], TN_PANEL);
}

static int64_t panel_count(const tn_tensor *weight) {
  return weight->shape[TN_WEIGHT_GROUP] * panels_per_group(weight);
}

int64_t tn_panel_depth(const tn_tensor *weight, int tile) {
  return weight->shape[TN_CHANNEL] * (tile > 1 ? tn_winograd_points(tile) : tn_spatial_size(weight));
}

int64_t tn_panels_bytes(const tn_tensor *weight, int tile) {
  /* A weight that repeats its elements may be as large as any tensor, and no such request can be met. */
  int64_t rows = tn_min(panel_count(weight) * tn_panel_depth(weight, tile), TN_MAX_EXTENT / TN_PANEL);
  return rows * TN_PANEL * (int64_t)sizeof(float);
}

/* Whether one stride leads from each tap to the next. */
static bool has_even_taps(const tn_tensor *weight) {
  for (int64_t d = TN_WIDTH, taps = 1; d >= TN_DEPTH; taps *= weight->shape[d--]) {
    if (weight->shape[d] > 1 && weight->strides[d] != taps * weight->strides[TN_WIDTH]) return false;
  }
  return true;
}

/* Takes the channels a few at a time, so that the lines read for one tap are still in the cache for the next. */
static void pack_panel(void *shared, int64_t panel, int worker) {
  enum { CHANNELS_AT_ONCE = 32 };
  const packing_job *job = shared;
  const tn_tensor *weight = job->weight;
  const int64_t *shape = weight->shape, *strides = weight->strides;
  int64_t group = panel / panels_per_group(weight), output = panel % panels_per_group(weight) * TN_PANEL;
  int64_t width = tn_min(TN_PANEL, shape[TN_WEIGHT_OUTPUT] - output), depth = tn_panel_depth(weight, 1);
  tn_matrix target = tn_dense_matrix(job->panels + panel * depth * TN_PANEL, TN_FLOAT32, TN_PANEL);
  if (width < TN_PANEL) memset(target.data, 0, (size_t)depth * TN_PANEL * sizeof(float));
  if (shape[TN_CHANNEL] == 1 && has_even_taps(weight)) {
    tn_matrix taps = {weight->data, weight->dtype, strides[TN_WIDTH], strides[TN_WEIGHT_OUTPUT]};
    taps.data += group * strides[TN_WEIGHT_GROUP] * tn_dtype_size(weight->dtype);
    tn_copy_matrix(target, tn_matrix_from(taps, 0, output), depth, width);
    return;
  }
  for (int64_t channel = 0; channel < shape[TN_CHANNEL]; channel += CHANNELS_AT_ONCE) {
    for (int64_t tap = 0; tap < tn_spatial_size(weight); tap++) {
      int64_t offset = group * strides[TN_WEIGHT_GROUP];
      for (int64_t d = TN_WIDTH, rest = tap; d >= TN_DEPTH; rest /= shape[d--]) offset += rest % shape[d] * strides[d];
      char *first = weight->data + offset * tn_dtype_size(weight->dtype);
      tn_matrix source = {first, weight->dtype, strides[TN_CHANNEL], strides[TN_WEIGHT_OUTPUT]};
      tn_copy_matrix(tn_matrix_from(target, tap * shape[TN_CHANNEL] + channel, 0),
                     tn_matrix_from(source, channel, output), tn_min(CHANNELS_AT_ONCE, shape[TN_CHANNEL] - channel),
                     width);
    }
  }
}

tn_status tn_pack_panels(tn_context *context, const tn_tensor *weight, float *panels) {
  enum { UNSHARED_WEIGHTS = 16 << 10 };
  int threads = tn_numel(weight) > UNSHARED_WEIGHTS ? context->threads : 1;
  return tn_parallel(context, threads, panel_count(weight), pack_panel, &(packing_job){weight, panels});
}

static tn_status transform_panels(tn_context *context, const tn_tensor *weight, int tile, const float *taps,
                                  float *points) {
  for (int64_t panel = 0; panel < panel_count(weight); panel++) {
    TN_TRY(tn_poll(context));
    const float *from = taps + panel * tn_panel_depth(weight, 1) * TN_PANEL;
    float *to = points + panel * tn_panel_depth(weight, tile) * TN_PANEL;
    TN_ACTIVE_BUILD(tn_convolution)->weights_to_points(tile, from, weight->shape[TN_CHANNEL], to);
  }
  return TN_OK;
}

/* The caller releases *packed, which starts as NULL, whether or not this succeeds. */
static tn_status pack(tn_context *context, const tn_tensor *weight, int tile, tn_storage **packed) {
  tn_storage *taps;
  TN_TRY(tn_storage_allocate(context->heap, tn_panels_bytes(weight, 1), &taps, &context->error));
  tn_status status = tn_pack_panels(context, weight, (float *)taps->data);
  if (tile == 1 || status != TN_OK) {
    *packed = taps;
    return status;
  }
  status = tn_storage_allocate(context->heap, tn_panels_bytes(weight, tile), packed, &context->error);
  if (status == TN_OK) status = transform_panels(context, weight, tile, (float *)taps->data, (float *)(*packed)->data);
  tn_storage_release(taps);
  return status;
}

tn_status tn_kept_panels(tn_context *context, const tn_tensor *weight, int tile, const float **panels) {
  static const char packer;
  tn_packing packing = tn_packing_of(weight, &packer, (uint64_t)tile);
  const tn_storage *kept = tn_storage_find_packed(weight->storage, packing);
  if (!kept) {
    tn_storage *packed = NULL;
    tn_status status = pack(context, weight, tile, &packed);
    if (status != TN_OK) {
      tn_storage_release(packed);
      return status;
    }
    tn_storage_keep_packed(weight->storage, packing, packed);
    kept = packed;
  }
  *panels = (const float *)kept->data;
  return TN_OK;
}
