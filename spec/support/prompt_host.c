/* A host that opens the prompt on a VM of its own, through the public API alone, and then says what it finds. */
#include <lauxlib.h>
#include <locale.h>
#include <signal.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "include/tenon.h"

static void hosts_handler(int number) {}

/* A script that prints has the host try to open a prompt inside the call. */
static void open_within(void *vm, const char *text, size_t length) {
  printf("%s: %s\n", text, tenon_repl(*(tenon_vm **)vm, NULL) == TENON_OK ? "opened" : tenon_error());
}

/* host(is_sandboxed, seconds, bytes) */
static int host(lua_State *L) {
  tenon_vm *vm = NULL;
  tenon_options options = {sizeof options, .flags = lua_toboolean(L, 1) ? TENON_SANDBOX : 0, .print = open_within};
  options.time_limit = luaL_optnumber(L, 2, 0);
  options.memory_limit = (size_t)luaL_optinteger(L, 3, 0);
  options.data = &vm;
  void (*outer_handler)(int) = signal(SIGINT, hosts_handler);
  tenon_value gain = tenon_nil();
  bool failed = tenon_open(&options, &vm) || tenon_run(vm, NULL, "gain = 2", NULL) ||
                tenon_repl(vm, &(tenon_repl_options){sizeof(tenon_repl_options), .name = "synth"}) ||
                tenon_run(vm, NULL, "return gain", &gain);
  bool is_restored = signal(SIGINT, outer_handler) == hosts_handler && strcmp(setlocale(LC_ALL, NULL), "C") == 0 &&
                     uselocale(NULL) == LC_GLOBAL_LOCALE;
  if (failed) printf("failed: %s\n", tenon_error());
  else printf("gain is %lld, and the host is %s\n", (long long)gain.as.integer, is_restored ? "as it was" : "changed");
  tenon_value_free(&gain);
  tenon_close(vm);
  return 0;
}

int luaopen_prompt_host(lua_State *L) {
  lua_pushcfunction(L, host);
  return 1;
}
