/* Which build of the kernels this process runs. */
#ifndef TN_CORE_ISA_H
#define TN_CORE_ISA_H

#include "core/error.h"
#include "core/isa_list.h"

typedef enum { TN_ISA_BASELINE, TN_ISA_AVX2, TN_ISA_AVX512 } tn_isa;

/* Fixed by the first tn_choose_isa. */
extern tn_isa tn_active_isa;

/* The most capable set that the processor has. */
tn_isa tn_best_isa(void);

/* Picks the best, or what TENON_ISA names. Fails if that is unknown or the processor lacks it. */
tn_status tn_choose_isa(tn_error *error);

const char *tn_isa_name(tn_isa isa);

/* The flags that make a C compiler use the set. */
const char *tn_isa_flags(tn_isa isa);

#endif
