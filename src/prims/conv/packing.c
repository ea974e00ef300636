#include "prims/conv/packing.h"

#include <string.h>

#include "core/pool.h"
#include "kernels/conv/winograd.h"

typedef struct {
  tn_panel_layout layout;
  float *panels;
} packing_job;

static int64_t padded_outputs(const tn_tensor *weight) {
  return tn_round_up(weight->shape[TN_WEIGHT_OUTPUT], TN_PANEL);
}

static int64_t panels_per_group(const tn_panel_layout *layout) {
  return tn_divide_up(layout->weight->shape[TN_WEIGHT_OUTPUT], layout->width);
}

static int64_t panel_count(const tn_panel_layout *layout) {
  return layout->weight->shape[TN_WEIGHT_GROUP] * panels_per_group(layout);
}

int64_t tn_panel_depth(const tn_tensor *weight, int tile) {
  return weight->shape[TN_CHANNEL] * (tile > 1 ? tn_winograd_points(tile) : tn_spatial_size(weight));
}

int64_t tn_panel_start(const tn_panel_layout *layout, int64_t group, int64_t output) {
  return (group * padded_outputs(layout->weight) + output) * tn_panel_depth(layout->weight, layout->tile);
}

static int64_t panels_bytes(const tn_tensor *weight, int tile) {
  /* A weight that repeats its elements may be as large as any tensor, and no such request can be met. */
  int64_t rows = weight->shape[TN_WEIGHT_GROUP] * (padded_outputs(weight) / TN_PANEL) * tn_panel_depth(weight, tile);
  return tn_min(rows, TN_MAX_EXTENT / TN_PANEL) * TN_PANEL * (int64_t)sizeof(float);
}

int64_t tn_panels_scratch_bytes(const tn_tensor *weight) {
  return tn_can_keep_panels(weight) ? 0 : panels_bytes(weight, 1);
}

/* Whether one stride leads from each tap to the next. */
static bool has_even_taps(const tn_tensor *weight) {
  for (int64_t d = TN_WIDTH, taps = 1; d >= TN_DEPTH; taps *= weight->shape[d--]) {
    if (weight->shape[d] > 1 && weight->strides[d] != taps * weight->strides[TN_WIDTH]) return false;
  }
  return true;
}

/* Takes a few outputs and channels at a time, so that the lines read for one tap are still in the cache for the next.
 */
static void pack_columns(const tn_tensor *weight, int64_t group, int64_t output, int64_t width, tn_matrix target) {
  enum { CHANNELS_AT_ONCE = 32 };
  const int64_t *shape = weight->shape, *strides = weight->strides;
  if (shape[TN_CHANNEL] == 1 && has_even_taps(weight)) {
    tn_matrix taps = {weight->data, weight->dtype, strides[TN_WIDTH], strides[TN_WEIGHT_OUTPUT]};
    taps.data += group * strides[TN_WEIGHT_GROUP] * tn_dtype_size(weight->dtype);
    tn_copy_matrix(target, tn_matrix_from(taps, 0, output), tn_spatial_size(weight), width);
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

static void pack_panel(void *shared, int64_t panel, int worker) {
  const packing_job *job = shared;
  const tn_panel_layout *layout = &job->layout;
  int64_t group = panel / panels_per_group(layout), output = panel % panels_per_group(layout) * layout->width;
  int64_t width = tn_min(layout->width, layout->weight->shape[TN_WEIGHT_OUTPUT] - output);
  int64_t stride = tn_round_up(width, TN_PANEL);
  tn_matrix target = tn_dense_matrix(job->panels + tn_panel_start(layout, group, output), TN_FLOAT32, stride);
  if (width < stride) memset(target.data, 0, (size_t)(tn_panel_depth(layout->weight, 1) * stride) * sizeof(float));
  for (int64_t done = 0; done < width; done += TN_PANEL) {
    pack_columns(layout->weight, group, output + done, tn_min(TN_PANEL, width - done), tn_matrix_from(target, 0, done));
  }
}

static tn_status pack_taps(tn_context *context, const tn_panel_layout *layout, char *panels) {
  enum { UNSHARED_WEIGHTS = 16 << 10 };
  int threads = tn_numel(layout->weight) > UNSHARED_WEIGHTS ? context->threads : 1;
  packing_job job = {{layout->weight, layout->width, 1}, (float *)panels};
  return tn_parallel(context, threads, panel_count(layout), pack_panel, &job);
}

static tn_status transform_panels(tn_context *context, const tn_panel_layout *layout, const float *taps,
                                  float *points) {
  const tn_tensor *weight = layout->weight;
  for (int64_t panel = 0; panel < panel_count(layout); panel++) {
    TN_TRY(tn_poll(context));
    int64_t output = panel % panels_per_group(layout) * layout->width;
    int64_t count = weight->shape[TN_CHANNEL] * tn_min(layout->width, padded_outputs(weight) - output);
    TN_ACTIVE_BUILD(tn_winograd)->weights_to_points(layout->tile, taps, count, points);
    taps += count * tn_spatial_size(weight);
    points += count * tn_winograd_points(layout->tile);
  }
  return TN_OK;
}

/* The caller releases *packed, which starts as NULL, whether or not this succeeds. */
static tn_status pack(tn_context *context, const tn_panel_layout *layout, tn_storage **packed) {
  tn_storage *taps;
  TN_TRY(tn_storage_allocate(context->heap, panels_bytes(layout->weight, 1), &taps, &context->error));
  tn_status status = pack_taps(context, layout, taps->data);
  tn_evict(layout->weight);
  if (layout->tile == 1 || status != TN_OK) {
    *packed = taps;
    return status;
  }
  status = tn_storage_allocate(context->heap, panels_bytes(layout->weight, layout->tile), packed, &context->error);
  if (status == TN_OK) status = transform_panels(context, layout, (float *)taps->data, (float *)(*packed)->data);
  tn_storage_release(taps);
  return status;
}

tn_status tn_get_panels(tn_context *context, const tn_panel_layout *layout, char *scratch, const float **panels) {
  static const char packer;
  const tn_tensor *weight = layout->weight;
  *panels = (const float *)scratch;
  if (!tn_can_keep_panels(weight)) return pack_taps(context, layout, scratch);
  tn_packing packing = tn_packing_of(weight, &packer, (uint64_t)(layout->width + layout->tile));
  const tn_storage *kept = tn_storage_find_packed(weight->storage, packing);
  if (!kept) {
    tn_storage *packed = NULL;
    tn_status status = pack(context, layout, &packed);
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
