/* What the native backend needs: a compiler to run, and a folder for its output. */
#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "bind/vm.h"

enum { MAX_WORDS = 64 };

/* run_program(log_path, ...) runs the words as a command, with no shell. Gives its exit status, or nil and why not. */
static int run_program(lua_State *L) {
  int count = lua_gettop(L) - 1;
  luaL_argcheck(L, count >= 1 && count < MAX_WORDS, 2, "a command has 1 to 63 words");
  const char *log_path = luaL_checkstring(L, 1);
  char *words[MAX_WORDS] = {0};
  for (int i = 0; i < count; i++) words[i] = (char *)luaL_checkstring(L, 2 + i);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, log_path, O_WRONLY | O_CREAT | O_TRUNC, S_IRUSR | S_IWUSR);
  posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
  pid_t child;
  errno =
      posix_spawnp(&child, words[0], &actions, NULL, words, environ); // NOLINT(clang-analyzer-core.NonNullParamChecker)
  int cause = errno, status = 0;
  posix_spawn_file_actions_destroy(&actions);
  errno = cause;
  if (cause != 0) return luaL_fileresult(L, false, words[0]);
  /* If the host ignores SIGCHLD there is no status, and the missing output tells of any failure. */
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) continue;
  lua_pushinteger(L, WIFEXITED(status) ? WEXITSTATUS(status) : -1);
  return 1;
}

/* private_folder(path) makes it if need be. Gives whether only this user can write to it, or nil and an error. */
static int private_folder(lua_State *L) {
  const char *path = luaL_checkstring(L, 1);
  struct stat status;
  if ((mkdir(path, S_IRWXU) != 0 && errno != EEXIST) || stat(path, &status) != 0)
    return luaL_fileresult(L, false, path);
  lua_pushboolean(L, S_ISDIR(status.st_mode) && status.st_uid == geteuid() && !(status.st_mode & (S_IWGRP | S_IWOTH)));
  return 1;
}

void tn_open_toolchain(lua_State *L, tn_vm *vm) {
  static const luaL_Reg functions[] = {
      {"run_program", run_program},
      {"private_folder", private_folder},
      {0},
  };
  tn_set_functions(L, vm, functions);
}
