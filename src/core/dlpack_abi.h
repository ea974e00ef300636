/* The system's DLPack header, with what version 1 added where that header is older. */
#ifndef TN_CORE_DLPACK_ABI_H
#define TN_CORE_DLPACK_ABI_H

#include <dlpack/dlpack.h>

#ifndef DLPACK_MAJOR_VERSION
typedef struct {
  uint32_t major, minor;
} DLPackVersion;

struct DLManagedTensorVersioned {
  DLPackVersion version;
  void *manager_ctx;
  void (*deleter)(struct DLManagedTensorVersioned *self);
  uint64_t flags;
  DLTensor dl_tensor;
};
#endif

/* Versions 1.0 and 1.1 declare only the struct. C allows the repetition with later ones. */
typedef struct DLManagedTensorVersioned DLManagedTensorVersioned;

/* Under names of our own, because headers gained these one release at a time and as enumerators. */
enum { TN_DL_MAJOR = 1, TN_DL_MINOR = 1 };
enum { TN_DL_READ_ONLY = 1, TN_DL_COPIED = 2, TN_DL_SUB_BYTE_PADDED = 4 };
enum { TN_DL_CUDA_HOST = 3, TN_DL_ROCM_HOST = 11 }; /* pinned memory of the CPU */
enum { TN_DL_CUDA_MANAGED = 13 };
enum { TN_DL_BOOL = 6, TN_DL_E4M3FN = 10, TN_DL_E4M3FNUZ = 11, TN_DL_E5M2 = 12, TN_DL_E5M2FNUZ = 13 };

#endif
