/* Every file in this folder is compiled once per instruction set, with TN_ISA set to its name, and exports one table of
   loops. Kernels check nothing: whoever calls them has. */
#ifndef TN_KERNELS_BUILD_H
#define TN_KERNELS_BUILD_H

#include "core/isa.h"

#ifndef TN_ISA
#define TN_ISA baseline
#endif

#define TN_PASTE(a, b) a##_##b
#define TN_JOIN(a, b) TN_PASTE(a, b)

/* The name under which the file being compiled defines its table. */
#define TN_THIS_BUILD(table) TN_JOIN(table, TN_ISA)

#define TN_DECLARE_BUILDS(type, table) extern const type table##_baseline, table##_avx2

/* Points to the table that this process uses. */
#ifdef __x86_64__
#define TN_ACTIVE_BUILD(table) (tn_active_isa == TN_ISA_AVX2 ? &table##_avx2 : &table##_baseline)
#else
#define TN_ACTIVE_BUILD(table) (&table##_baseline)
#endif

/* Stands before a loop whose iterations are independent, though its output may be one of its inputs. */
#define TN_SIMD _Pragma("omp simd")

#endif
