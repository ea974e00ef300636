/* Which tensors share memory. It goes by address, because two imports can alias. */
#ifndef TN_CORE_OVERLAP_H
#define TN_CORE_OVERLAP_H

#include "core/tensor.h"

/* False only if the two certainly share no byte. */
bool tn_may_overlap(const tn_tensor *a, const tn_tensor *b);

/* Whether the two put every element at the same address. */
bool tn_same_elements(const tn_tensor *a, const tn_tensor *b);

/* Whether two indices reach one element. Interleaved dims of over 2^24 elements are assumed to overlap.
 */
bool tn_overlaps_itself(const tn_tensor *tensor);

#endif
