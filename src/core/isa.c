#include "core/isa.h"

#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The small build has no kernels for AVX-512. */
#ifdef TN_SMALL_BUILD
#undef TN_SUPPORTS_avx512
#define TN_SUPPORTS_avx512 0
#endif

tn_isa tn_active_isa;
static bool setting_is_valid;

static const struct {
  const char *name, *flags;
} sets[] = {
#define ENTRY(name, isa, ...) [isa] = {#name, TN_FLAGS_##name},
    TN_EACH_ISA(ENTRY, )};

const char *tn_isa_name(tn_isa isa) { return sets[isa].name; }
const char *tn_isa_flags(tn_isa isa) { return sets[isa].flags; }

tn_isa tn_best_isa(void) {
  tn_isa best = TN_ISA_BASELINE;
#define PREFER(name, isa, ...) best = TN_SUPPORTS_##name ? (isa) : best;
  TN_EACH_ISA(PREFER, )
  return best;
}

static void choose(void) {
  const char *setting = getenv("TENON_ISA");
  tn_isa best = tn_active_isa = tn_best_isa();
  setting_is_valid = !setting || !*setting;
  for (tn_isa isa = TN_ISA_BASELINE; isa <= best && !setting_is_valid; isa++) {
    setting_is_valid = sets[isa].name && strcmp(setting, sets[isa].name) == 0;
    if (setting_is_valid) tn_active_isa = isa;
  }
}

tn_status tn_choose_isa(tn_error *error) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, choose);
  if (setting_is_valid) return TN_OK;
  char names[128] = "'baseline'";
  for (tn_isa isa = TN_ISA_BASELINE + 1, best = tn_best_isa(); isa <= best; isa++) {
    if (!sets[isa].name) continue; /* it is another architecture's */
    size_t used = strlen(names);
    snprintf(names + used, sizeof names - used, "%s'%s'", isa == best ? " or " : ", ", sets[isa].name);
  }
  return tn_fail(error, "TENON_ISA must be %s with this processor and build", names);
}
