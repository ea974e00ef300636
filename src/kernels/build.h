/* Every file in this folder is compiled once per instruction set, with TN_ISA set to its name, and exports one table of
   loops. Kernels check nothing, so their callers must. */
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

#define TN_DECLARE_BUILD(name, isa, type, table) extern const type table##_##name;
#define TN_DECLARE_BUILDS(type, table) TN_EACH_ISA(TN_DECLARE_BUILD, type, table) extern const type table##_baseline

/* Points to the table that this process uses. */
#define TN_BUILD_IF_ACTIVE(name, isa, table) (isa) != TN_ISA_BASELINE &&tn_active_isa == (isa) ? &table##_##name:
#define TN_ACTIVE_BUILD(table) (TN_EACH_ISA(TN_BUILD_IF_ACTIVE, table)(&table##_baseline))

/* Stands before a loop whose iterations are independent, though its output may be one of its inputs. */
#define TN_SIMD _Pragma("omp simd")

#endif
