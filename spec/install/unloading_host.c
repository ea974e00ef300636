/* Built with -DPLUGIN, this is a plug-in that holds Tenon. Without, it is a host that loads and unloads that. */
#include <dlfcn.h>
#include <stdio.h>
#include <sys/wait.h>
#include <tenon.h>
#include <unistd.h>

#ifdef PLUGIN
int work(void) {
  tenon_vm *vm = NULL;
  const char *script = "assert(tn.linalg_inv(tn.eye(20):expand(64, 20, 20)):sum():item() == 1280)";
  bool failed =
      tenon_open(&(tenon_options){sizeof(tenon_options), .threads = 4}, &vm) || tenon_run(vm, NULL, script, NULL);
  if (failed) puts(tenon_error());
  tenon_close(vm);
  return failed;
}
#else
static long status_field(const char *format) {
  long value = -1;
  FILE *file = fopen("/proc/self/status", "r");
  for (char line[256]; fgets(line, sizeof line, file);) sscanf(line, format, &value);
  fclose(file);
  return value;
}

int main(void) {
  const char *path = "./holder.so";
  for (int round = 0; round < 5; round++) {
    void *plugin = dlopen(path, RTLD_NOW);
    if (!plugin) return puts(dlerror()), 1;
    if (((int (*)(void))dlsym(plugin, "work"))()) return 1;
    dlclose(plugin);
  }
  /* A thread that has been joined may be listed for a moment longer. */
  for (int i = 0; i < 200 && status_field("Threads: %ld") > 1; i++) usleep(1000);
  int status = 1;
  if (fork() == 0) _exit(0); /* no handler of the plug-in's may be left */
  wait(&status);
  printf("loaded: %d, threads: %ld, child: %d\n", dlopen(path, RTLD_NOW | RTLD_NOLOAD) != NULL,
         status_field("Threads: %ld"), status);
}
#endif
