/* A convolution's epilogue in the form that the float32 loops take. */
#ifndef TN_PRIMS_CONV_EPILOGUE_H
#define TN_PRIMS_CONV_EPILOGUE_H

#include "kernels/conv/panels.h"
#include "prims/conv/conv3d.h"

/* Whether those loops can apply it. */
bool tn_can_finish(const tn_conv3d *problem);

int64_t tn_finishing_bytes(const tn_conv3d *problem);

/* Gives all but the output and the addend. The values for each channel are copied to `memory`, of the size above. */
tn_finishing tn_finishing_of(const tn_conv3d *problem, char *memory);

#endif
