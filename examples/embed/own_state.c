/* A host that has a Lua state already. It lends its script each frame of pixels, and takes the frame back afterwards.

   cc own_state.c $(pkg-config --cflags --libs tenon lua5.4) && ./a.out */
#include <lauxlib.h>
#include <lualib.h>
#include <stdio.h>
#include <tenon.h>

static const char *script = "local tn = require('tenon')\n"
                            "function on_frame(frame)\n"
                            "  show(tn.mean(frame:float(), 1))\n"
                            "  frame:bitwise_not_()\n"
                            "  kept = frame\n"
                            "end";

/* show(row), for scripts. */
static int show(lua_State *L) {
  const tenon_tensor *row = tenon_check_tensor(L, 1);
  const float *values = tenon_tensor_data(row);
  bool is_row = values && tenon_tensor_dtype(row) == TENON_FLOAT32 && tenon_tensor_ndim(row) == 1;
  if (!is_row) return luaL_argerror(L, 1, "a row of float32 expected");
  int64_t stride = tenon_tensor_strides(row)[0];
  printf("shown:");
  for (int64_t i = 0; i < tenon_tensor_numel(row); i++) printf(" %g", values[i * stride]);
  printf("\n");
  return 0;
}

/* Runs protected, as tenon_push_tensor may raise an error. */
static int call_on_frame(lua_State *L) {
  lua_getglobal(L, "on_frame");
  tenon_push_tensor(L, lua_touserdata(L, 1));
  lua_call(L, 1, 0);
  return 0;
}

static tenon_status draw_frame(lua_State *L) {
  uint8_t pixels[2][3] = {{0, 10, 20}, {30, 40, 50}};
  tenon_buffer buffer = {
      .size = sizeof buffer,
      .data = pixels,
      .dtype = TENON_UINT8,
      .ndim = 2,
      .shape = (int64_t[]){2, 3},
      .flags = TENON_REVOCABLE,
  };
  tenon_tensor *frame;
  tenon_status status = tenon_wrap(&buffer, &frame);
  if (status) return status;

  lua_pushcfunction(L, call_on_frame);
  lua_pushlightuserdata(L, frame);
  if (lua_pcall(L, 1, 0, 0) == LUA_OK) printf("first pixel: %d\n", pixels[0][0]);
  else status = tenon_fail("%s", lua_tostring(L, -1));
  tenon_revoke(frame); /* the pixels are about to go out of scope */
  tenon_tensor_free(frame);
  return status;
}

int main(void) {
  lua_State *L = luaL_newstate();
  if (!L) return 1;
  luaL_openlibs(L);
  lua_register(L, "show", show);

  tenon_vm *vm = NULL;
  bool failed = tenon_attach(L, &vm) || tenon_run(vm, "script", script, NULL) || draw_frame(L);
  if (failed) fprintf(stderr, "%s\n", tenon_error());
  else if (luaL_dostring(L, "return kept:sum()")) printf("afterwards: %s\n", lua_tostring(L, -1));

  tenon_close(vm);
  lua_close(L);
  return failed;
}
