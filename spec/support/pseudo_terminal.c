/* Runs a shell command on a pseudo-terminal of its own, for the specs to type into. */
#include <errno.h>
#include <fcntl.h>
#include <lauxlib.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/wait.h>
#include <termios.h>
#include <unistd.h>

#define METATABLE "pseudo_terminal"

typedef struct {
  int master;
  pid_t child; /* 0 once it has been waited for */
} terminal;

static terminal *check_terminal(lua_State *L) { return luaL_checkudata(L, 1, METATABLE); }

/* In a new session, opening the terminal makes it the controlling one. */
static int spawn(terminal *made, const char *command) {
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_addopen(&files, STDIN_FILENO, ptsname(made->master), O_RDWR, 0);
  posix_spawn_file_actions_adddup2(&files, STDIN_FILENO, STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&files, STDIN_FILENO, STDERR_FILENO);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID);
  char *words[] = {"sh", "-c", (char *)command, NULL};
  errno = posix_spawn(&made->child, "/bin/sh", &files, &attributes, words, environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
  return errno;
}

/* open(command) */
static int open_terminal(lua_State *L) {
  const char *command = luaL_checkstring(L, 1);
  terminal *made = lua_newuserdatauv(L, sizeof *made, 0);
  *made = (terminal){.master = posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC)};
  luaL_setmetatable(L, METATABLE);
  if (made->master < 0 || grantpt(made->master) != 0 || unlockpt(made->master) != 0 ||
      ioctl(made->master, TIOCSWINSZ, &(struct winsize){.ws_row = 50, .ws_col = 100}) != 0 || spawn(made, command)) {
    return luaL_fileresult(L, 0, "a pseudo-terminal");
  }
  return 1;
}

static int write_keys(lua_State *L) {
  size_t length;
  const char *keys = luaL_checklstring(L, 2, &length);
  return luaL_fileresult(L, write(check_terminal(L)->master, keys, length) == (ssize_t)length, NULL);
}

/* terminal:read(seconds) gives the next output, or nil if none comes in that time or the command has ended. */
static int read_output(lua_State *L) {
  struct pollfd output = {.fd = check_terminal(L)->master, .events = POLLIN};
  char bytes[4096];
  ssize_t count = poll(&output, 1, (int)(luaL_checknumber(L, 2) * 1000)) > 0 ? read(output.fd, bytes, sizeof bytes) : 0;
  if (count > 0) lua_pushlstring(L, bytes, (size_t)count);
  return count > 0;
}

/* Whether it echoes and reads by lines, as a shell leaves it. */
static int is_cooked(lua_State *L) {
  struct termios modes;
  lua_pushboolean(L,
                  tcgetattr(check_terminal(L)->master, &modes) == 0 && modes.c_lflag & ECHO && modes.c_lflag & ICANON);
  return 1;
}

static int process_id(lua_State *L) {
  lua_pushinteger(L, check_terminal(L)->child);
  return 1;
}

/* Gives the exit status, or the negated signal. A command that has not let go of the terminal is killed. */
static int wait_for_exit(lua_State *L) {
  terminal *self = check_terminal(L);
  int status;
  struct pollfd output = {.fd = self->master};
  if (self->child && poll(&output, 1, 0) == 0) kill(self->child, SIGKILL);
  if (!self->child || waitpid(self->child, &status, 0) < 0) return luaL_error(L, "there is no command to wait for");
  self->child = 0;
  lua_pushinteger(L, WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status));
  return 1;
}

static int close_terminal(lua_State *L) {
  terminal *self = check_terminal(L);
  if (self->child > 0 && kill(self->child, SIGKILL) == 0) waitpid(self->child, NULL, 0);
  if (self->master >= 0) close(self->master);
  *self = (terminal){.master = -1};
  return 0;
}

int luaopen_pseudo_terminal(lua_State *L) {
  static const luaL_Reg methods[] = {
      {"write", write_keys},   {"id", process_id},        {"read", read_output},    {"is_cooked", is_cooked},
      {"wait", wait_for_exit}, {"close", close_terminal}, {"__gc", close_terminal}, {0},
  };
  luaL_newmetatable(L, METATABLE);
  luaL_setfuncs(L, methods, 0);
  lua_pushvalue(L, -1);
  lua_setfield(L, -2, "__index");
  lua_pushcfunction(L, open_terminal);
  return 1;
}
