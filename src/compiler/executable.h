/* Memory for machine code. It is never writable and executable at the same time. */
#ifndef TN_COMPILER_EXECUTABLE_H
#define TN_COMPILER_EXECUTABLE_H

#include <stdbool.h>
#include <stddef.h>

/* Starts zeroed. */
typedef struct {
  void *start;
  size_t bytes;
} tn_executable;

/* Copies the code to pages of its own, and then makes them executable. Gives false if the system refuses. */
bool tn_make_executable(const void *code, size_t bytes, tn_executable *executable);

void tn_free_executable(tn_executable *executable);

#endif
