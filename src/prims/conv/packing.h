/* A convolution's weight as float32 panels: [group, panel, tap or point, channel, TN_PANEL], with zeros to fill the
   last panel of each group. `tile` is Winograd's, or 1 for plain taps. */
#ifndef TN_PRIMS_CONV_PACKING_H
#define TN_PRIMS_CONV_PACKING_H

#include "prims/conv/conv3d.h"

static inline bool tn_can_keep_panels(const tn_tensor *weight) { return weight->storage && weight->storage->frozen; }

static inline int tn_winograd_points(int tile) { return (tile + 2) * (tile + 2); }

/* The rows of one panel. */
int64_t tn_panel_depth(const tn_tensor *weight, int tile);

int64_t tn_panels_bytes(const tn_tensor *weight, int tile);

/* Packs plain taps into memory of the caller's. */
tn_status tn_pack_panels(tn_context *context, const tn_tensor *weight, float *panels);

/* Gives the panels that a frozen weight keeps, after packing them if this is the first time. */
tn_status tn_kept_panels(tn_context *context, const tn_tensor *weight, int tile, const float **panels);

#endif
