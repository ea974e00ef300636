/* A process may see all of its host's processors but be given the time of only a few, by its control group or by any
   group above that. See cgroups(7). */
#include "core/processors.h"

#include <limits.h>
#include <sched.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/arithmetic.h"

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
