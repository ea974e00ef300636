/* The `tenon` program: a VM that runs its command line. What the arguments mean is in main.lua. */
#include <limits.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "api/handle.h"
#include "bind/limits.h"
#include "bind/sources.h"
#include "repl/system.h"

extern const tn_source tn_cli_sources[];

typedef struct {
  char **words;
  int status;
} command;

static tenon_vm *main_vm;
static volatile sig_atomic_t is_interactive;

/* The first Ctrl-C raises an error, so that files are closed. A second ends the program, unless a prompt follows. */
static void on_interrupt(int number) {
  if (!is_interactive) signal(number, SIG_DFL);
  /* NOLINTBEGIN(bugprone-signal-handler): both are safe here */
  tenon_cancel(main_vm);
  tn_watch(main_vm->L);
  /* NOLINTEND(bugprone-signal-handler) */
}

/* With a handler, a write past the limit on file size fails instead of killing the program. Were the signal ignored,
   the programs that a script starts would ignore it too. */
static void on_file_too_large(int number) {}

/* load_repl(is_interactive) gives the prompt's module. Coroutines that a script makes before the prompt opens must be
   watched from their start, or Ctrl-C could not stop them later. */
static int load_repl(lua_State *L) {
  if (lua_toboolean(L, 1)) {
    is_interactive = true;
    main_vm->state->stops_once = false;
    tn_watch(L);
  }
  tn_push_repl(L, main_vm->state);
  return 1;
}

static int load_definitions(lua_State *L) {
  tn_push_module(L, main_vm->state, "tenon.host.definitions");
  return 1;
}

static void run(lua_State *L, tenon_vm *vm, void *data) {
  command *line = data;
  if (luaL_loadbufferx(L, tn_cli_sources->code, tn_cli_sources->size, "main", "b") != LUA_OK) lua_error(L);
  lua_newtable(L);
  for (int i = 0; line->words[i]; i++) {
    lua_pushstring(L, line->words[i]);
    lua_rawseti(L, -2, i);
  }
  lua_pushboolean(L, isatty(STDIN_FILENO));
  lua_pushcfunction(L, load_repl);
  lua_pushcfunction(L, load_definitions);
  vm->state->stops_once = true;
  signal(SIGINT, on_interrupt);
  tn_call_script(L, vm, 4);
  line->status = (int)lua_tointeger(L, -1);
}

/* Gives NULL if there is to be none. */
static const char *history_path(void) {
  static char path[PATH_MAX];
  const char *chosen = getenv("TENON_HISTORY"), *state = getenv("XDG_STATE_HOME"), *home = getenv("HOME");
  if (chosen) return *chosen ? chosen : NULL;
  if (state && *state == '/') snprintf(path, sizeof path, "%s/tenon/history", state);
  else if (home && *home) snprintf(path, sizeof path, "%s/.local/state/tenon/history", home);
  return *path ? path : NULL;
}

int main(int count, char **words) {
  command line = {words, EXIT_FAILURE};
  signal(SIGXFSZ, on_file_too_large);
  /* Scripts run at full speed: a signal sets the hook when it is needed. */
  tenon_status status = tenon_open(&(tenon_options){sizeof(tenon_options), .flags = TENON_UNWATCHED}, &main_vm);
  if (status == TENON_OK) status = tn_enter(main_vm, run, &line);
  if (status != TENON_OK) fprintf(stderr, "tenon: %s\n", tenon_error());
  if (is_interactive) {
    status = tenon_repl(main_vm, &(tenon_repl_options){sizeof(tenon_repl_options), .history = history_path()});
    if (status != TENON_OK && status != TENON_CANCELLED) fprintf(stderr, "tenon: %s\n", tenon_error());
    if (status != TENON_OK) line.status = EXIT_FAILURE;
  }
  signal(SIGINT, SIG_DFL);
  tenon_close(main_vm);
  return line.status;
}
