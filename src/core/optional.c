#include "core/optional.h"

#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

static void *open_any(const char *files) {
  while (*files) {
    char file[NAME_MAX + 1];
    size_t length = strcspn(files, " ");
    snprintf(file, sizeof file, "%.*s", (int)length, files);
    void *handle = dlopen(file, RTLD_NOW | RTLD_LOCAL);
    if (handle) return handle;
    files += length + (files[length] == ' ');
  }
  return NULL;
}

static tn_status load(tn_optional *library, tn_error *error) {
  void *handle = open_any(library->files), **pointers = (void **)(library + 1);
  if (!handle) return tn_fail(error, "this needs the package %s: %s", library->package, dlerror());
  for (int i = 0; library->symbols[i]; i++) {
    pointers[i] = dlsym(handle, library->symbols[i]);
    if (pointers[i]) continue;
    dlclose(handle);
    return tn_fail(error, "this needs a version of the package %s that has %s", library->package, library->symbols[i]);
  }
  library->is_loaded = true;
  return TN_OK;
}

tn_status tn_load_optional(tn_optional *library, tn_error *error) {
  static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
  pthread_mutex_lock(&lock);
  tn_status status = library->is_loaded ? TN_OK : load(library, error);
  pthread_mutex_unlock(&lock);
  return status;
}
