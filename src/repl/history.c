#include "repl/history.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

enum { FULL_BYTES = 256 << 10, MAX_ENTRY_BYTES = 32 << 10 };

static bool name_older(char older[PATH_MAX], const char *path) {
  return snprintf(older, PATH_MAX, "%s.old", path) < PATH_MAX;
}

static void unescape(char *line) {
  char *end = line;
  for (; *line && *line != '\n'; line++) {
    bool is_escape = *line == '\\' && (line[1] == 'n' || line[1] == '\\');
    line += is_escape;
    *end++ = (char)(is_escape && *line == 'n' ? '\n' : *line);
  }
  *end = '\0';
}

static void read_file(const char *path, void (*take)(void *data, const char *entry), void *data) {
  struct stat status;
  FILE *file = stat(path, &status) == 0 && S_ISREG(status.st_mode) ? fopen(path, "re") : NULL;
  if (!file) return;
  char *line = NULL;
  size_t capacity = 0;
  while (getline(&line, &capacity, file) > 0) {
    unescape(line);
    if (*line) take(data, line);
  }
  free(line);
  fclose(file);
}

void tn_read_history(const char *path, void (*take)(void *data, const char *entry), void *data) {
  char older[PATH_MAX];
  if (name_older(older, path)) read_file(older, take, data);
  read_file(path, take, data);
}

static int open_for_appending(const char *path) {
  const int flags = O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC | O_NONBLOCK;
  int file = open(path, flags, S_IRUSR | S_IWUSR);
  if (file >= 0 || errno != ENOENT || !*path) return file;
  for (const char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
    char folder[PATH_MAX];
    snprintf(folder, sizeof folder, "%.*s", (int)(slash - path), path);
    mkdir(folder, S_IRWXU);
  }
  return open(path, flags, S_IRUSR | S_IWUSR);
}

/* Of two prompts that find the file full, only the first may move it. */
static void retire_if_full(int file, const char *path) {
  struct stat held, named;
  char older[PATH_MAX];
  if (fstat(file, &held) != 0 || held.st_size < FULL_BYTES || flock(file, LOCK_EX | LOCK_NB) != 0) return;
  if (stat(path, &named) == 0 && named.st_ino == held.st_ino && name_older(older, path)) rename(path, older);
}

/* One write, so that the entries of two prompts cannot mingle. */
static bool write_escaped(int file, const char *entry) {
  char *line = malloc(2 * strlen(entry) + 1), *end = line;
  if (!line) return false;
  for (; *entry; entry++) {
    if (*entry == '\n' || *entry == '\\') *end++ = '\\';
    *end++ = (char)(*entry == '\n' ? 'n' : *entry);
  }
  *end++ = '\n';
  errno = ENOSPC; /* a short write sets none */
  bool is_written = write(file, line, (size_t)(end - line)) == end - line;
  free(line);
  return is_written;
}

bool tn_append_history(const char *path, const char *entry) {
  if (strlen(entry) > MAX_ENTRY_BYTES) return true;
  int file = open_for_appending(path);
  if (file < 0) return false;
  bool is_written = write_escaped(file, entry);
  if (is_written) retire_if_full(file, path);
  close(file);
  return is_written;
}
