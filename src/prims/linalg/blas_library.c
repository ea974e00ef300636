#include "prims/linalg/blas_library.h"

#include <cblas.h>
#include <strings.h>

#include "core/arithmetic.h"
#include "core/isa.h"

/* OpenBLAS starts its threads as it loads, and asks this function how many. The linker's --wrap sends it here. */
int __wrap_openblas_num_threads_env(void) { return 1; } // NOLINT(bugprone-reserved-identifier)

const char *tn_blas_version(void) { return openblas_get_config(); }

const char *tn_blas_kernel(void) { return openblas_get_corename(); }

bool tn_blas_fell_back(void) {
  static const char *const old_kernels[] = {"Unknown", "Katmai",  "Prescott",  "Core2",  "Penryn", "Dunnington",
                                            "Nehalem", "Opteron", "Barcelona", "Bobcat", "Atom",   "Sandybridge"};
  for (int i = 0; tn_best_isa() == TN_ISA_AVX2 && i < TN_COUNT_OF(old_kernels); i++) {
    if (strcasecmp(tn_blas_kernel(), old_kernels[i]) == 0) return true;
  }
  return false;
}
