/* system.h for Linux, with glibc or musl. No other source may name what only Linux has. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "core/arithmetic.h"
#include "core/error.h"
#include "core/system.h"

/* Reads the first two numbers of a group's file. Those that are not there, as in "max 100000", are 0. */
static void read_numbers(const char *group, const char *name, int64_t numbers[2]) {
  char path[PATH_MAX + 32], line[64] = "", *rest = line;
  snprintf(path, sizeof path, "%s/%s", group, name);
  FILE *file = fopen(path, "re");
  if (file && !fgets(line, sizeof line, file)) *line = '\0';
  if (file) fclose(file);
  for (int i = 0; i < 2; i++) numbers[i] = strtol(rest, &rest, 10);
}

static int64_t quota_of(const char *group, bool is_version_1) {
  int64_t quota[2], period[2];
  read_numbers(group, is_version_1 ? "cpu.cfs_quota_us" : "cpu.max", quota);
  if (quota[0] <= 0) return INT64_MAX;
  if (is_version_1) read_numbers(group, "cpu.cfs_period_us", period);
  else period[0] = quota[1];
  return period[0] > 0 ? tn_divide_up(quota[0], period[0]) : INT64_MAX;
}

/* A container may have only its own group mounted, at the top, so the walk goes on past folders that do not exist.
   Version 1 mounts each list of controllers under its name, and version 2 has an empty list. */
static int64_t least_quota(const char *controllers, const char *path) {
  char group[PATH_MAX];
  int top = snprintf(group, sizeof group, "/sys/fs/cgroup%s%.100s", *controllers ? "/" : "", controllers);
  snprintf(group + top, sizeof group - (size_t)top, "%s", strcmp(path, "/") == 0 ? "" : path);
  for (int64_t least = INT64_MAX;;) {
    least = tn_min(least, quota_of(group, *controllers != '\0'));
    char *last_step = strrchr(group + top, '/');
    if (!last_step) return least;
    *last_step = '\0';
  }
}

static bool lists_cpu(const char *controllers) {
  char list[128];
  snprintf(list, sizeof list, ",%.100s,", controllers);
  return strstr(list, ",cpu,") != NULL;
}

/* A process may see all of its host's processors but be given the time of only a few, by its control group or by any
   group above that. See cgroups(7). */
static int64_t quota(void) {
  FILE *groups = fopen("/proc/self/cgroup", "re");
  if (!groups) return least_quota("", "/");
  int64_t least = INT64_MAX;
  for (char line[PATH_MAX]; fgets(line, sizeof line, groups);) {
    char *rest = line; /* number:controllers:path */
    strsep(&rest, ":");
    const char *controllers = strsep(&rest, ":"), *path = strsep(&rest, "\n");
    if (!path || (*controllers && !lists_cpu(controllers))) continue;
    least = tn_min(least, least_quota(controllers, path));
    if (*controllers) least = tn_min(least, least_quota("cpu", path)); /* some mount it in another order */
  }
  fclose(groups);
  return least;
}

int64_t tn_usable_processors(void) {
  cpu_set_t allowed;
  return sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? tn_min(CPU_COUNT(&allowed), quota()) : 1;
}

void tn_prefer_huge_pages(void *start, size_t bytes) { madvise(start, bytes, MADV_HUGEPAGE); }

void tn_drop_pages(void *start, size_t bytes) { madvise(start, bytes, MADV_DONTNEED); }

void *tn_map_privately(int descriptor, off_t offset, size_t bytes) {
  return mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE, descriptor, offset);
}

/* The path by which a file with no name can be given one. */
static tn_text path_in_proc(int descriptor) {
  tn_text path;
  snprintf(path.text, sizeof path.text, "/proc/self/fd/%d", descriptor);
  return path;
}

int tn_create_nameless_file(const char *folder, mode_t mode) {
  int descriptor = open(folder, O_TMPFILE | O_WRONLY | O_CLOEXEC, mode);
  if (descriptor < 0 || access(path_in_proc(descriptor).text, F_OK) == 0) return descriptor;
  close(descriptor);
  return -1;
}

bool tn_name_file(int descriptor, const char *path) {
  return linkat(AT_FDCWD, path_in_proc(descriptor).text, AT_FDCWD, path, AT_SYMLINK_FOLLOW) == 0;
}

int tn_create_private_file(off_t bytes) {
  struct rlimit size; /* passing it would raise SIGXFSZ */
  if (getrlimit(RLIMIT_FSIZE, &size) != 0 || (rlim_t)bytes >= size.rlim_cur) return -1;
  const char *folder = secure_getenv("TMPDIR");
  int descriptor = open(folder && *folder ? folder : "/var/tmp", O_TMPFILE | O_EXCL | O_RDWR | O_CLOEXEC, S_IRUSR);
  if (descriptor < 0 || fallocate(descriptor, 0, 0, bytes) == 0) return descriptor;
  close(descriptor);
  return -1;
}

bool tn_copy_access_list(int descriptor, const char *model, bool may_copy) {
  enum { LIST_BYTES = 8192 };
  static const char attribute[] = "system.posix_acl_access";
  char list[LIST_BYTES];
  ssize_t length = getxattr(model, attribute, list, sizeof list);
  if (length > 0 && may_copy && fsetxattr(descriptor, attribute, list, (size_t)length, 0) == 0) return true;
  fremovexattr(descriptor, attribute); /* the folder may have handed one down */
  return length <= 0;
}

static ssize_t write_part(void *cookie, const char *bytes, size_t count) {
  int descriptor = *(const int *)cookie;
  struct rlimit size = {RLIM_INFINITY, RLIM_INFINITY};
  getrlimit(RLIMIT_FSIZE, &size);
  size_t done = 0;
  while (done < count) {
    if (size.rlim_cur != RLIM_INFINITY && (rlim_t)lseek(descriptor, 0, SEEK_CUR) >= size.rlim_cur) {
      errno = EFBIG;
      break;
    }
    ssize_t written = write(descriptor, bytes + done, count - done);
    if (written < 0 && errno != EINTR) break;
    if (written > 0) done += (size_t)written;
  }
#ifndef __GLIBC__
  if (done < count) return -1; /* glibc takes only a short count for a failure, and musl only this */
#endif
  return (ssize_t)done;
}

static int seek(void *cookie, off_t *position, int whence) {
  *position = lseek(*(const int *)cookie, *position, whence);
  return *position < 0 ? -1 : 0;
}

FILE *tn_open_output(int *descriptor) {
  return fopencookie(descriptor, "w", (cookie_io_functions_t){.write = write_part, .seek = seek});
}
