/* Preloaded into the program, this makes the system look like another. The environment says how:

   SPEC_TRACE       print each sync and rename
   SPEC_NAMED_ONLY  refuse files that have no name, as NFS does
   SPEC_ROOT        read /proc and /sys from this folder, on a machine of 64 processors */
#undef _FORTIFY_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define REAL(name) ((__typeof__(&(name)))dlsym(RTLD_NEXT, #name))

int fsync(int descriptor) {
  struct stat status;
  if (getenv("SPEC_TRACE") && fstat(descriptor, &status) == 0) printf(S_ISDIR(status.st_mode) ? "folder " : "file ");
  return REAL(fsync)(descriptor);
}

int rename(const char *from, const char *to) {
  if (getenv("SPEC_TRACE")) printf("rename ");
  return REAL(rename)(from, to);
}

int open(const char *path, int flags, ...) {
  bool is_nameless = (flags & O_TMPFILE) == O_TMPFILE;
  va_list rest;
  va_start(rest, flags);
  mode_t mode = is_nameless || flags & O_CREAT ? va_arg(rest, mode_t) : 0;
  va_end(rest);
  if (!is_nameless || !getenv("SPEC_NAMED_ONLY")) return openat(AT_FDCWD, path, flags, mode);
  errno = EOPNOTSUPP;
  return -1;
}

FILE *fopen(const char *path, const char *mode) {
  const char *root = getenv("SPEC_ROOT");
  char moved[PATH_MAX];
  bool is_moved = root && (strncmp(path, "/proc/", 6) == 0 || strncmp(path, "/sys/", 5) == 0);
  snprintf(moved, sizeof moved, "%s%s", is_moved ? root : "", path);
  return REAL(fopen)(moved, mode);
}

int sched_getaffinity(pid_t process, size_t size, cpu_set_t *allowed) {
  if (!getenv("SPEC_ROOT")) return REAL(sched_getaffinity)(process, size, allowed);
  CPU_ZERO_S(size, allowed);
  for (int i = 0; i < 64; i++) CPU_SET_S(i, size, allowed);
  return 0;
}
