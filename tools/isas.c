/* Prints the instruction sets that this processor runs. */
#include <stdio.h>

#include "core/isa_list.h"

#define PRINT_IF_SUPPORTED(name, ...) \
  if (TN_SUPPORTS_##name) puts(#name);

int main(void) { TN_EACH_ISA(PRINT_IF_SUPPORTED, ) }
