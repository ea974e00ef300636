#include "compiler/executable.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "core/arithmetic.h"

bool tn_make_executable(const void *code, size_t bytes, tn_executable *executable) {
  size_t mapped = (size_t)tn_round_up((int64_t)bytes, sysconf(_SC_PAGESIZE));
  char *start = mmap(NULL, mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) return false;
  *executable = (tn_executable){start, mapped};
  memcpy(start, code, bytes);
  __builtin___clear_cache(start, start + bytes);
  if (mprotect(start, mapped, PROT_READ | PROT_EXEC) == 0) return true;
  tn_free_executable(executable);
  return false;
}

void tn_free_executable(tn_executable *executable) {
  if (executable->start) munmap(executable->start, executable->bytes);
  *executable = (tn_executable){0};
}
