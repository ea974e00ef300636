#include "prims/conv/box.h"

#include <string.h>

enum { LAST = TN_BOX_DIMS - 1 };

/* In floats. A patch should leave room in the second-level cache. */
enum { GOOD_PATCH = 72 << 10, LARGEST_PATCH = 2 << 20 };

int64_t tn_volume(tn_extent extent) {
  int64_t volume = 1;
  for (int d = 0; d < TN_BOX_DIMS; d++) {
    if (__builtin_mul_overflow(volume, extent.at[d], &volume)) return TN_MAX_EXTENT;
  }
  return tn_min(volume, TN_MAX_EXTENT);
}

static tn_extent patch_extent(const tn_conv3d *problem, tn_extent box) {
  for (int d = 1; d < TN_BOX_DIMS; d++) box.at[d] = tn_input_reach(problem, tn_dim_of_box(d), box.at[d]);
  return box;
}

/* Images go first, as they share no input. Boxes then stay wider than high, since rows are copied and stored whole.
   Gives -1 if the box is one unit. */
static int dim_to_cut(tn_extent box, tn_extent unit) {
  enum { WIDTH_PER_HEIGHT = 8 };
  if (box.at[0] > 1) return 0;
  int longest = -1;
  for (int d = 1; d < LAST; d++) {
    if (box.at[d] > unit.at[d] && (longest < 0 || box.at[d] > box.at[longest])) longest = d;
  }
  bool is_wide = longest < 0 || box.at[LAST] > WIDTH_PER_HEIGHT * box.at[longest];
  return is_wide && box.at[LAST] > unit.at[LAST] ? LAST : longest;
}

static tn_extent choose_size(const tn_conv3d *problem, const tn_box_limits *limits) {
  tn_extent whole, box;
  for (int d = 0; d < TN_BOX_DIMS; d++) {
    whole.at[d] = box.at[d] = tn_round_up(problem->output.shape[tn_dim_of_box(d)], limits->unit.at[d]);
  }
  while (tn_volume(box) > limits->most || tn_volume(patch_extent(problem, box)) > GOOD_PATCH / limits->channels) {
    int d = dim_to_cut(box, limits->unit);
    if (d < 0) break;
    /* About an eighth less, and then as small as gives no more boxes. */
    int64_t unit = limits->unit.at[d], units = box.at[d] / unit;
    int64_t parts = tn_divide_up(whole.at[d] / unit, units - tn_divide_up(units, 8));
    tn_extent smaller = box;
    smaller.at[d] = tn_divide_up(whole.at[d] / unit, parts) * unit;
    if (tn_volume(smaller) < limits->fewest && tn_volume(box) <= limits->most) break;
    box = smaller;
  }
  return box;
}

bool tn_cut_boxes(const tn_conv3d *problem, const tn_box_limits *limits, tn_boxes *boxes) {
  boxes->size = choose_size(problem, limits);
  boxes->patch = patch_extent(problem, boxes->size);
  for (int d = 0; d < TN_BOX_DIMS; d++) {
    boxes->counts.at[d] = tn_divide_up(problem->output.shape[tn_dim_of_box(d)], boxes->size.at[d]);
  }
  return tn_volume(boxes->patch) <= LARGEST_PATCH / limits->channels;
}

tn_box tn_box_at(const tn_conv3d *problem, const tn_boxes *boxes, int64_t number) {
  tn_box box;
  for (int d = LAST; d >= 0; number /= boxes->counts.at[d--]) {
    box.corner.at[d] = number % boxes->counts.at[d] * boxes->size.at[d];
    box.extent.at[d] = tn_min(boxes->size.at[d], problem->output.shape[tn_dim_of_box(d)] - box.corner.at[d]);
  }
  return box;
}

tn_pixels tn_dense_pixels(float *data, tn_extent extent, int64_t channels) {
  tn_pixels pixels = {.data = (char *)data, .dtype = TN_FLOAT32, .strides[LAST] = channels, .channel_stride = 1};
  for (int d = LAST; d > 0; d--) pixels.strides[d - 1] = pixels.strides[d] * extent.at[d];
  return pixels;
}

tn_pixels tn_pixels_of(const tn_tensor *image, tn_extent corner, int64_t group, int64_t channel) {
  tn_pixels pixels = {.dtype = image->dtype, .channel_stride = image->strides[TN_CHANNEL]};
  int64_t offset = group * image->strides[TN_GROUP] + channel * pixels.channel_stride;
  for (int d = 0; d < TN_BOX_DIMS; d++) {
    pixels.strides[d] = image->strides[tn_dim_of_box(d)];
    offset += corner.at[d] * pixels.strides[d];
  }
  pixels.data = image->data + offset * tn_dtype_size(image->dtype);
  return pixels;
}

tn_matrix tn_line_of(const tn_pixels *pixels, int64_t image, int64_t layer, int64_t row) {
  int64_t offset = image * pixels->strides[0] + layer * pixels->strides[1] + row * pixels->strides[2];
  char *first = pixels->data + offset * tn_dtype_size(pixels->dtype);
  return (tn_matrix){first, pixels->dtype, pixels->strides[LAST], pixels->channel_stride};
}

/* Whether `length` pixels of a line end where the next along `d` starts. */
static bool lines_adjoin(tn_pixels pixels, int d, int64_t length) {
  return pixels.strides[d] == length * pixels.strides[LAST];
}

static bool pixels_adjoin(tn_pixels pixels, int64_t channels) {
  return pixels.channel_stride == 1 && pixels.strides[LAST] == channels;
}

void tn_copy_pixels(tn_pixels to, tn_pixels from, tn_extent extent, int64_t channels) {
  int64_t length = extent.at[LAST];
  for (int d = LAST - 1; d >= 0; d--) {
    if (extent.at[d] > 1 && !(lines_adjoin(to, d, length) && lines_adjoin(from, d, length))) break;
    length *= extent.at[d];
    extent.at[d] = 1;
  }
  if (pixels_adjoin(to, channels) && pixels_adjoin(from, channels)) {
    channels *= length;
    length = 1;
  }
  for (int64_t image = 0; image < extent.at[0]; image++) {
    for (int64_t layer = 0; layer < extent.at[1]; layer++) {
      for (int64_t row = 0; row < extent.at[2]; row++) {
        tn_copy_matrix(tn_line_of(&to, image, layer, row), tn_line_of(&from, image, layer, row), length, channels);
      }
    }
  }
}

void tn_fill_patch(const tn_conv3d *problem, tn_box box, int64_t group, int64_t channel, int64_t channels,
                   tn_pixels patch) {
  tn_extent wanted = patch_extent(problem, box.extent), inside = wanted, first = box.corner;
  int64_t skipped = 0;
  for (int d = 1; d < TN_BOX_DIMS; d++) {
    int dim = tn_dim_of_box(d);
    int64_t start = problem->along[dim].origin + box.corner.at[d] * problem->along[dim].stride;
    first.at[d] = tn_max(start, 0);
    inside.at[d] = tn_max(tn_min(start + wanted.at[d], problem->input.shape[dim]) - first.at[d], 0);
    skipped += (first.at[d] - start) * patch.strides[d];
  }
  if (tn_volume(inside) < tn_volume(wanted) || channels < patch.strides[LAST]) {
    memset(patch.data, 0, (size_t)(wanted.at[0] * patch.strides[0]) * sizeof(float));
  }
  if (tn_volume(inside) == 0) return;
  patch.data += skipped * (int64_t)sizeof(float);
  tn_copy_pixels(patch, tn_pixels_of(&problem->input, first, group, channel), inside, channels);
}

static void list_grid(tn_extent counts, tn_extent steps, int64_t *starts) {
  for (int64_t image = 0; image < counts.at[0]; image++) {
    for (int64_t layer = 0; layer < counts.at[1]; layer++) {
      for (int64_t row = 0; row < counts.at[2]; row++) {
        int64_t start = image * steps.at[0] + layer * steps.at[1] + row * steps.at[2];
        for (int64_t i = 0; i < counts.at[LAST]; i++) *starts++ = start + i * steps.at[LAST];
      }
    }
  }
}

int64_t tn_list_windows(const tn_conv3d *problem, tn_pixels patch, tn_extent box, tn_extent unit, int64_t *starts) {
  tn_extent steps = {{patch.strides[0]}};
  for (int d = 1; d < TN_BOX_DIMS; d++) {
    box.at[d] /= unit.at[d];
    if (box.at[d] > 1) steps.at[d] = patch.strides[d] * problem->along[tn_dim_of_box(d)].stride * unit.at[d];
  }
  list_grid(box, steps, starts);
  return tn_volume(box);
}

void tn_list_pixels(tn_pixels pixels, tn_extent box, int64_t *starts) {
  tn_extent steps;
  memcpy(steps.at, pixels.strides, sizeof steps.at);
  list_grid(box, steps, starts);
}

void tn_list_taps(const tn_conv3d *problem, tn_pixels patch, int64_t *starts) {
  tn_extent counts = {{1}}, steps = {{0}};
  for (int d = 1; d < TN_BOX_DIMS; d++) {
    counts.at[d] = problem->weight.shape[tn_dim_of_box(d)];
    if (counts.at[d] > 1) steps.at[d] = patch.strides[d] * problem->along[tn_dim_of_box(d)].dilation;
  }
  list_grid(counts, steps, starts);
}
