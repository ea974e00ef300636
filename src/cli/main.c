/* The `tenon` program: a VM that runs its command line. What the arguments mean is in main.lua. */
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "bind/host/handle.h"
#include "bind/limits.h"
#include "bind/sources.h"

extern const tn_source tn_cli_sources[];

typedef struct {
  char **words;
  int status;
} command;

static tenon_vm *main_vm;

/* The first Ctrl-C raises an error, so that files are closed. A second one ends the program. */
static void on_interrupt(int number) {
  signal(number, SIG_DFL);
  /* NOLINTBEGIN(bugprone-signal-handler): both are safe here */
  tenon_cancel(main_vm);
  tn_watch(main_vm->L);
  /* NOLINTEND(bugprone-signal-handler) */
}

static void run(lua_State *L, tenon_vm *vm, void *data) {
  command *line = data;
  if (luaL_loadbufferx(L, tn_cli_sources->bytecode, tn_cli_sources->size, "main", "b") != LUA_OK) lua_error(L);
  lua_newtable(L);
  for (int i = 0; line->words[i]; i++) {
    lua_pushstring(L, line->words[i]);
    lua_rawseti(L, -2, i);
  }
  lua_pushboolean(L, isatty(STDIN_FILENO));
  vm->state->stops_once = true;
  signal(SIGINT, on_interrupt);
  tn_call_script(L, vm, 2);
  line->status = (int)lua_tointeger(L, -1);
}

int main(int count, char **words) {
  command line = {words, EXIT_FAILURE};
  /* Scripts run at full speed: a signal sets the hook when it is needed. */
  tenon_status status = tenon_open(&(tenon_options){sizeof(tenon_options), .flags = TENON_UNWATCHED}, &main_vm);
  if (status == TENON_OK) status = tn_enter(main_vm, run, &line);
  if (status != TENON_OK) fprintf(stderr, "tenon: %s\n", tenon_error());
  signal(SIGINT, SIG_DFL);
  tenon_close(main_vm);
  return line.status;
}
