/* Copies that involve a device. */
#ifndef TN_EXEC_TRANSFER_H
#define TN_EXEC_TRANSFER_H

#include "exec/value.h"

/* Whether the two lie in memory alike, with no gaps, so that a copy is a copy of bytes. */
bool tn_same_bytes_layout(const tn_tensor *a, const tn_tensor *b);

/* Copies the bytes of `source`'s span to `target`'s, which has as many. They are on one device, or one is on the CPU.
 */
tn_status tn_transfer_span(tn_context *context, const tn_tensor *target, const tn_tensor *source);

#endif
