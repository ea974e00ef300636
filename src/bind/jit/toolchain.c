/* What the native backend needs: a plan's programs to read, a compiler to run, and its output to load. */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "bind/jit/listing.h"
#include "bind/jit/plan.h"
#include "exec/elementwise.h"

enum { MAX_WORDS = 64 };

/* programs_of(plan) gives a table for each program, which has its instructions by register, from 0, and their `count`.
 */
static int programs_of(lua_State *L) {
  const tn_plan *plan = &tn_check_plan(L, 1)->plan;
  lua_newtable(L);
  lua_Integer count = 0;
  for (const tn_step *step = plan->first; step; step = step->following) {
    if (!step->program) continue;
    tn_push_program(L, step->program);
    lua_rawseti(L, -2, ++count);
  }
  return 1;
}

/* The table on top of the stack is the set of registers that the function keeps to itself. */
static void attach(lua_State *L, tn_plan *plan, tn_program *program, tn_tile_function function) {
  tn_loop *loops = tn_plan_allocate(plan, (size_t)program->count * sizeof *loops);
  if (!loops) tn_raise_out_of_memory(L);
  for (int i = 0; i < program->count; i++) {
    loops[i] = program->code[i].loop;
    program->code[i].slot = lua_rawgeti(L, -1, i) == LUA_TNIL ? TN_OWN_TILE : TN_NO_TILE;
    lua_pop(L, 1);
  }
  program->loops = loops;
  program->generated = function;
}

/* load_generated(plan, path, private_registers) gives true, or nil and why not. Program n gets the function `tile_n`
   if private_registers[n] is there. */
static int load_generated(lua_State *L) {
  tn_plan_box *box = tn_check_plan(L, 1);
  luaL_argcheck(L, !box->library, 1, "it has generated code already");
  box->library = dlopen(luaL_checkstring(L, 2), RTLD_NOW | RTLD_LOCAL);
  if (!box->library) {
    lua_pushnil(L);
    lua_pushstring(L, dlerror());
    return 2;
  }
  int count = 0;
  for (tn_step *step = box->plan.first; step; step = step->following) {
    if (!step->program) continue;
    char name[32];
    snprintf(name, sizeof name, "tile_%d", ++count);
    void *function = dlsym(box->library, name);
    if (lua_geti(L, 3, count) == LUA_TTABLE && function)
      attach(L, &box->plan, step->program, (tn_tile_function)function);
    lua_pop(L, 1);
  }
  lua_pushboolean(L, true);
  return 1;
}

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
      {"programs_of", programs_of},
      {"load_generated", load_generated},
      {"run_program", run_program},
      {"private_folder", private_folder},
      {0},
  };
  tn_set_functions(L, vm, functions);
}
