#include "core/isa.h"

#include <pthread.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

tn_isa tn_active_isa;
static bool setting_is_valid;

const char *tn_isa_name(tn_isa isa) { return isa == TN_ISA_AVX2 ? "avx2" : "baseline"; }

tn_isa tn_best_isa(void) {
#ifdef __x86_64__
  /* Every processor with both has F16C too. */
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) return TN_ISA_AVX2;
#endif
  return TN_ISA_BASELINE;
}

static void choose(void) {
  const char *setting = getenv("TENON_ISA");
  tn_isa best = tn_best_isa();
  bool wants_baseline = setting && strcmp(setting, tn_isa_name(TN_ISA_BASELINE)) == 0;
  setting_is_valid = !setting || !*setting || wants_baseline || strcmp(setting, tn_isa_name(best)) == 0;
  tn_active_isa = wants_baseline ? TN_ISA_BASELINE : best;
}

tn_status tn_choose_isa(tn_error *error) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, choose);
  if (setting_is_valid) return TN_OK;
  return tn_fail(error, "TENON_ISA must be 'baseline'%s on this processor",
                 tn_best_isa() == TN_ISA_AVX2 ? " or 'avx2'" : "");
}
