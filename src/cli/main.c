/* The `tenon` program: a Lua state with Tenon in it. What the arguments mean is in main.lua. */
#include <lauxlib.h>
#include <lualib.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "bind/sources.h"
#include "cli/allocator.h"
#include "include/tenon.h"

extern const tn_source tn_cli_sources[];

static lua_State *main_state;

static void raise_interrupt(lua_State *L, lua_Debug *unused) {
  lua_sethook(L, NULL, 0, 0);
  luaL_error(L, "interrupted");
}

/* The first Ctrl-C raises an error, so that files are closed. A second one ends the program. */
static void on_interrupt(int number) {
  signal(number, SIG_DFL);
  /* NOLINTNEXTLINE(bugprone-signal-handler): Lua documents this one function as safe here */
  lua_sethook(main_state, raise_interrupt, LUA_MASKCALL | LUA_MASKRET | LUA_MASKCOUNT, 1);
}

/* Warnings are on from the start, and "@off" and "@on" switch them. */
static void print_warning(void *unused, const char *piece, int continues) {
  static int is_off, is_continued;
  if (!is_continued && !continues && *piece == '@') {
    if (piece[1] == 'o') is_off = piece[2] == 'f';
    return;
  }
  if (!is_off) fprintf(stderr, "%s%s%s", is_continued ? "" : "warning: ", piece, continues ? "" : "\n");
  is_continued = continues;
}

/* Runs protected, with the command line as its argument. Gives the exit status. */
static int run(lua_State *L) {
  char **words = lua_touserdata(L, 1);
  luaL_openlibs(L);
  luaL_requiref(L, "tenon", luaopen_tenon, 0);
  lua_setglobal(L, "tn");
  if (luaL_loadbufferx(L, tn_cli_sources->bytecode, tn_cli_sources->size, "main", "b") != LUA_OK) return lua_error(L);
  lua_newtable(L);
  for (int i = 0; words[i]; i++) {
    lua_pushstring(L, words[i]);
    lua_rawseti(L, -2, i);
  }
  lua_pushboolean(L, isatty(STDIN_FILENO));
  lua_gc(L, LUA_GCRESTART);
  lua_gc(L, LUA_GCGEN, 0, 0);
  signal(SIGINT, on_interrupt);
  lua_call(L, 2, 1);
  return 1;
}

int main(int count, char **words) {
  static tn_allocator allocator;
  lua_State *L = main_state = lua_newstate(tn_allocate_block, &allocator);
  if (!L) {
    fputs("tenon: out of memory\n", stderr);
    return EXIT_FAILURE;
  }
  lua_setwarnf(L, print_warning, NULL);
  lua_gc(L, LUA_GCSTOP); /* setting up makes no garbage worth looking for */
  lua_pushcfunction(L, run);
  lua_pushlightuserdata(L, words);
  int status = EXIT_FAILURE;
  if (lua_pcall(L, 1, 1, 0) == LUA_OK) status = (int)lua_tointeger(L, -1);
  else fprintf(stderr, "tenon: %s\n", lua_tostring(L, -1));
  signal(SIGINT, SIG_DFL);
  lua_close(L);
  tn_allocator_close(&allocator);
  return status;
}
