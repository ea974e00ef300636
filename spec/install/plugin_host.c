/* A host that runs the plug-in example. */
#include <stdio.h>
#include <tenon.h>

int main(void) {
  tenon_vm *vm = NULL;
  bool failed = tenon_open(NULL, &vm) || tenon_run(vm, NULL, "arg = {} dofile('plugin.lua')", NULL);
  if (failed) puts(tenon_error());
  tenon_close(vm);
  return failed;
}
