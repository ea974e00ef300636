/* A host with a BLAS of its own, which must neither clash with Tenon's nor be called by it. */
#include <stdio.h>
#include <stdlib.h>
#include <tenon.h>

void cblas_sgemm(void) { abort(); }
void cblas_dgemm(void) { abort(); }
void dgesv_(void) { abort(); }
void gotoblas_init(void) { abort(); }

static const char *script = "local x = tn.ones(300, 300, { dtype = 'float64' })\n"
                            "local threads = io.open('/proc/self/status'):read('a'):match('Threads:%s*(%d+)')\n"
                            "assert(tn.info().blas_kernel:find('^%a'))\n"
                            "print(('product: %d, threads: %d'):format(x:matmul(x):sum():item(), threads))";

int main(void) {
  tenon_options options = {.size = sizeof options, .threads = 1};
  tenon_vm *vm = NULL;
  bool failed = tenon_open(&options, &vm) || tenon_run(vm, NULL, script, NULL);
  if (failed) puts(tenon_error());
  tenon_close(vm);
  return failed;
}
