#include "prims/linalg/blas_library.h"

#include <cblas.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "core/arithmetic.h"
#include "core/isa.h"

static bool has_fallen_back;
static const char *wanted_kernel;

const char *tn_blas_version(void) { return openblas_get_config(); }

const char *tn_blas_kernel(void) { return openblas_get_corename(); }

bool tn_blas_fell_back(void) { return has_fallen_back; }

static bool has_old_kernel(void) {
  static const char *const old_kernels[] = {"Unknown", "Katmai",  "Prescott",  "Core2",  "Penryn", "Dunnington",
                                            "Nehalem", "Opteron", "Barcelona", "Bobcat", "Atom",   "Sandybridge"};
  bool has_avx2 = tn_best_isa() == TN_ISA_AVX2 || tn_best_isa() == TN_ISA_AVX512;
  for (int i = 0; has_avx2 && i < TN_COUNT_OF(old_kernels); i++) {
    if (strcasecmp(tn_blas_kernel(), old_kernels[i]) == 0) return true;
  }
  return false;
}

/* NOLINTBEGIN(bugprone-reserved-identifier) */

/* A build for one processor lacks these. */
__attribute__((weak)) void __real_gotoblas_dynamic_init(void), gotoblas_dynamic_quit(void);
char *__real_getenv(const char *name);

/* The variable is the only way to choose a kernel, and the real environment belongs to the host. */
char *__wrap_getenv(const char *name) {
  return wanted_kernel && strcmp(name, "OPENBLAS_CORETYPE") == 0 ? (char *)wanted_kernel : __real_getenv(name);
}

/* OpenBLAS chooses its kernels as it loads, by the processor's model, and takes its oldest for one that it does not
   know. It then chooses again, by the processor's features. */
void __wrap_gotoblas_dynamic_init(void) {
  __real_gotoblas_dynamic_init();
#ifdef __x86_64__
  __builtin_cpu_init(); /* this may run before the compiler's own constructor */
  const char *asked = __real_getenv("OPENBLAS_CORETYPE");
  if (has_old_kernel() && !(asked && strcasecmp(asked, tn_blas_kernel()) == 0)) {
    wanted_kernel = __builtin_cpu_supports("avx512vl") ? "SkylakeX" : "Haswell";
    gotoblas_dynamic_quit();
    __real_gotoblas_dynamic_init();
    wanted_kernel = NULL;
  }
#endif
  has_fallen_back = has_old_kernel();
}

/* As it loads, it also asks how many threads to use, and would start them or map memory for each. */
int __wrap_openblas_num_threads_env(void) { return 1; }
int __wrap_blas_thread_init(void) { return 0; }

/* NOLINTEND(bugprone-reserved-identifier) */

/* OpenMP's runtime with one thread, for a build that uses it. These are hidden, so a host's own is not disturbed. */
int omp_get_max_threads(void) { return 1; }
int omp_get_num_threads(void) { return 1; }
int omp_get_num_places(void) { return 1; }
int omp_get_thread_num(void) { return 0; }
int omp_in_parallel(void) { return 0; }
void omp_set_num_threads(int count) {}
void GOMP_parallel(void (*region)(void *), void *data, unsigned threads, unsigned flags) { region(data); }
