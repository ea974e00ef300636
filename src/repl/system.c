#include "repl/system.h"

#include <dirent.h>
#include <math.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "api/handle.h"
#include "bind/sources.h"
#include "bind/terminal.h"

static int write_text(lua_State *L) {
  size_t length;
  const char *text = luaL_checklstring(L, 1, &length);
  fwrite(text, 1, length, stdout);
  fflush(stdout);
  return 0;
}

static int terminal_width(lua_State *L) {
  lua_pushinteger(L, tn_size_of_terminal(STDOUT_FILENO).columns);
  return 1;
}

static int raw_metatable(lua_State *L) { return lua_getmetatable(L, 1); }

static void check_lua_function(lua_State *L, int index) {
  luaL_argexpected(L, lua_isfunction(L, index) && !lua_iscfunction(L, index), index, "Lua function");
}

static int share_upvalue(lua_State *L) {
  check_lua_function(L, 1);
  check_lua_function(L, 3);
  const char *wanted = luaL_checkstring(L, 2), *name;
  luaL_argcheck(L, lua_getupvalue(L, 3, 1), 3, "it has no upvalue");
  for (int i = 1; (name = lua_getupvalue(L, 1, i)) != NULL; i++) {
    if (strcmp(name, wanted) == 0) lua_upvaluejoin(L, 1, i, 3, 1);
    lua_pop(L, 1);
  }
  return 0;
}

static int locate(lua_State *L) {
  if (!lua_isfunction(L, 1) || lua_iscfunction(L, 1)) return 0;
  lua_Debug place;
  lua_pushvalue(L, 1);
  lua_getinfo(L, ">Su", &place);
  lua_pushlstring(L, place.source, place.srclen);
  lua_pushinteger(L, place.linedefined);
  lua_pushinteger(L, place.lastlinedefined);
  lua_newtable(L);
  for (int i = 1; i <= place.nparams; i++) {
    lua_pushvalue(L, 1);
    const char *name = lua_getlocal(L, NULL, i);
    lua_pop(L, 1);
    lua_pushstring(L, name ? name : "?");
    lua_rawseti(L, -2, i);
  }
  lua_pushstring(L, place.isvararg ? "..." : NULL);
  lua_rawseti(L, -2, place.nparams + 1);
  return 4;
}

static int bundled_text(lua_State *L) {
  const char *path = luaL_checkstring(L, 1);
  const tn_source_text *source = tn_sources_texts;
  while (source->path && strcmp(source->path, path) != 0) source++;
  size_t size = source->size;
  if (source->text && tn_sources_are_packed) tn_push_unpacked(L, source->text, &size);
  else lua_pushstring(L, source->text);
  return 1;
}

static int seconds_left(lua_State *L) {
  double deadline = tn_vm_of(L)->context.stop.deadline;
  lua_pushnumber(L, deadline > 0 ? deadline - tn_seconds() : HUGE_VAL);
  return 1;
}

static int stop_watching(lua_State *L) {
  tn_vm *vm = tn_vm_of(L);
  if (vm->host->options.flags & TENON_UNWATCHED && vm->context.stop.deadline == 0) lua_sethook(L, NULL, 0, 0);
  tn_check_stop(L, vm);
  return 0;
}

static const char *check_path(lua_State *L) {
  if (tn_vm_of(L)->is_sandboxed) tn_refuse_in_sandbox(L);
  return luaL_checkstring(L, 1);
}

static int library_name(lua_State *L) {
  tn_push_file_name(L, check_path(L));
  return 1;
}

static int file_stamp(lua_State *L) {
  const char *path = check_path(L);
  struct stat status;
  if (stat(path, &status) != 0) return luaL_fileresult(L, false, path);
  if (!S_ISREG(status.st_mode)) {
    lua_pushnil(L);
    lua_pushfstring(L, "%s: it is not a regular file", path);
    return 2;
  }
  lua_pushfstring(L, "%I %I %I.%I", (lua_Integer)status.st_ino, (lua_Integer)status.st_size,
                  (lua_Integer)status.st_ctim.tv_sec, (lua_Integer)status.st_ctim.tv_nsec);
  return 1;
}

static int close_folder(lua_State *L) {
  DIR **folder = lua_touserdata(L, 1);
  if (*folder) closedir(*folder);
  return 0;
}

static int list_folder(lua_State *L) {
  const char *path = check_path(L);
  DIR **folder = lua_newuserdatauv(L, sizeof(DIR *), 0);
  *folder = NULL;
  tn_new_metatable(L, tn_vm_of(L), "tenon.folder", (luaL_Reg[]){{"__close", close_folder}, {0}});
  lua_setmetatable(L, -2);
  lua_toclose(L, -1);
  *folder = opendir(path);
  lua_newtable(L);
  for (const struct dirent *entry; *folder && (entry = readdir(*folder)) != NULL;) {
    struct stat status;
    bool is_folder = fstatat(dirfd(*folder), entry->d_name, &status, 0) == 0 && S_ISDIR(status.st_mode);
    lua_pushfstring(L, "%s%s", entry->d_name, is_folder ? "/" : "");
    lua_pushboolean(L, true);
    lua_rawset(L, -3);
  }
  return 1;
}

static void set_flag(lua_State *L, const char *name, bool value) {
  lua_pushboolean(L, value);
  lua_setfield(L, -2, name);
}

void tn_push_repl(lua_State *L, tn_vm *vm) {
  static const luaL_Reg functions[] = {
      {"write", write_text},
      {"width", terminal_width},
      {"raw_metatable", raw_metatable},
      {"share_upvalue", share_upvalue},
      {"locate", locate},
      {"bundled_text", bundled_text},
      {"seconds_left", seconds_left},
      {"stop_watching", stop_watching},
      {"library_name", library_name},
      {"file_stamp", file_stamp},
      {"list_folder", list_folder},
      {0},
  };
  tn_push_module(L, vm, "tenon.repl.system");
  tn_set_functions(L, vm, functions);
  set_flag(L, "is_typed", isatty(STDIN_FILENO));
  set_flag(L, "is_shown", isatty(STDOUT_FILENO));
  set_flag(L, "has_color", tn_wants_color(STDOUT_FILENO));
  set_flag(L, "is_sandboxed", vm->is_sandboxed);
  lua_pop(L, 1);
  tn_push_module(L, vm, "tenon.repl");
}
