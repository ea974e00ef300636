/* OpenCL's buffers have handles and no addresses, but views and overlap checks need addresses. So each buffer in use
   gets a range of its own, in a part of the address space where the CPU has no memory. Any thread may call these. */
#ifndef TN_DEVICES_OPENCL_ADDRESSES_H
#define TN_DEVICES_OPENCL_ADDRESSES_H

#include "core/device.h"

#define TN_LARGEST_OPENCL_BUFFER ((int64_t)1 << 38)

/* Gives the address of a buffer's first byte, or NULL if out of memory. One that `may_be_known` is looked up first. */
char *tn_assign_address(void *buffer, bool may_be_known);

/* Undoes one call of tn_assign_address, given any address in the buffer. */
void tn_drop_address(const char *address);

tn_location tn_location_of(const char *address);

#endif
