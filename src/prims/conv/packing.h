/* A convolution's weight as float32 panels: [group, panel, tap or point, channel, the panel's outputs]. The last panel
   of each group may be narrower than the others, and is filled with zeros to a multiple of TN_PANEL. */
#ifndef TN_PRIMS_CONV_PACKING_H
#define TN_PRIMS_CONV_PACKING_H

#include "kernels/conv/panels.h"
#include "prims/conv/conv3d.h"

typedef struct {
  const tn_tensor *weight;
  int64_t width; /* of a whole panel, a multiple of TN_PANEL */
  int tile;      /* Winograd's, or 1 for plain taps */
} tn_panel_layout;

static inline bool tn_can_keep_panels(const tn_tensor *weight) { return weight->storage && weight->storage->frozen; }

static inline int tn_winograd_points(int tile) { return (tile + 2) * (tile + 2); }

/* The rows of one panel. */
int64_t tn_panel_depth(const tn_tensor *weight, int tile);

/* Where the panel that starts with an output lies, in floats. */
int64_t tn_panel_start(const tn_panel_layout *layout, int64_t group, int64_t output);

/* The memory that tn_get_panels needs. */
int64_t tn_panels_scratch_bytes(const tn_tensor *weight);

/* Gives the panels that a frozen weight keeps, after packing them if this is the first time. Any other weight is packed
   into `scratch`, and only as plain taps. */
tn_status tn_get_panels(tn_context *context, const tn_panel_layout *layout, char *scratch, const float **panels);

#endif
