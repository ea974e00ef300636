/* A draft is a Lua file that will take another's place. Until then it has no name, so that neither a kill nor a power
   cut can leave it behind. On a file system that cannot do that it has a temporary name, which closing it removes. */
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/system.h"
#include "formats/codec.h"

enum { ALL_RIGHTS = 0777, USUAL_RIGHTS = 0666, PRIVATE_RIGHTS = 0600 };

typedef struct {
  luaL_Stream stream;
  int descriptor;
  bool is_named; /* by `temporary` */
  char temporary[];
} draft;

static void release(draft *file) {
  int cause = errno;
  close(file->descriptor);
  if (file->is_named) unlink(file->temporary);
  errno = cause;
}

static int close_draft(lua_State *L) {
  draft *file = lua_touserdata(L, 1);
  bool is_flushed = fclose(file->stream.f) == 0;
  release(file);
  return luaL_fileresult(L, is_flushed, NULL);
}

static draft *check_draft(lua_State *L) {
  draft *file = luaL_checkudata(L, 1, LUA_FILEHANDLE);
  luaL_argcheck(L, file->stream.closef == close_draft, 1, "not an open draft");
  return file;
}

static bool create(draft *file, const char *folder, mode_t mode) {
  file->descriptor = tn_create_nameless_file(folder, mode);
  if (file->descriptor >= 0) return true;
  file->descriptor = open(file->temporary, O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, mode);
  file->is_named = file->descriptor >= 0;
  return file->is_named;
}

/* As far as the file system has permissions, and the process may set them. Only root can give a file away. */
static bool copy_permissions(int descriptor, const char *model_path, const struct stat *model) {
  mode_t mode = model->st_mode & ALL_RIGHTS;
  bool keeps_group = fchown(descriptor, (uid_t)-1, model->st_gid) == 0;
  bool keeps_list = tn_copy_access_list(descriptor, model_path, keeps_group);
  /* The group's rights must not pass to people who had only everybody's. */
  if (!keeps_group || !keeps_list) mode &= ~S_IRWXG | (mode & S_IRWXO) << 3;
  fchmod(descriptor, mode);
  return fchown(descriptor, model->st_uid, (gid_t)-1) == 0;
}

/* open_draft(folder, temporary, target) gives a file with the permissions of `target`, if that exists. */
static int open_draft(lua_State *L) {
  size_t length;
  const char *folder = luaL_checkstring(L, 1), *temporary = luaL_checklstring(L, 2, &length);
  const char *target = luaL_checkstring(L, 3);
  draft *file = lua_newuserdatauv(L, sizeof *file + length + 1, 0);
  memset(file, 0, sizeof *file);
  memcpy(file->temporary, temporary, length + 1);
  luaL_setmetatable(L, LUA_FILEHANDLE);

  struct stat model;
  bool has_model = stat(target, &model) == 0;
  if (!create(file, folder, has_model ? PRIVATE_RIGHTS : USUAL_RIGHTS)) return luaL_fileresult(L, false, NULL);
  if (has_model) copy_permissions(file->descriptor, target, &model);
  file->stream.f = tn_open_output(&file->descriptor);
  if (!file->stream.f) {
    release(file);
    return luaL_fileresult(L, false, NULL);
  }
  file->stream.closef = close_draft;
  return 1;
}

/* sync_draft(draft) gets its bytes onto the disk. */
static int sync_draft(lua_State *L) {
  const draft *file = check_draft(L);
  return luaL_fileresult(L, fflush(file->stream.f) == 0 && fsync(file->descriptor) == 0, NULL);
}

/* publish_draft(draft, target) puts it in the target's place in one step. Only a rename can replace a file. */
static int publish_draft(lua_State *L) {
  draft *file = check_draft(L);
  const char *target = luaL_checkstring(L, 2);
  if (!file->is_named) file->is_named = tn_name_file(file->descriptor, file->temporary);
  bool is_published = file->is_named && rename(file->temporary, target) == 0;
  if (is_published) file->is_named = false;
  return luaL_fileresult(L, is_published, NULL);
}

/* sync_folder(folder) gets its names onto the disk, unless it may not be read or its file system has no such step. */
static int sync_folder(lua_State *L) {
  int folder = open(luaL_checkstring(L, 1), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  int cause = folder >= 0 && fsync(folder) == 0 ? 0 : errno;
  if (folder >= 0) close(folder);
  errno = cause;
  return luaL_fileresult(L, cause == 0 || cause == EACCES || cause == EINVAL, NULL);
}

void tn_open_drafts(lua_State *L, tn_vm *vm) {
  static const luaL_Reg functions[] = {
      {"open_draft", open_draft},
      {"sync_draft", sync_draft},
      {"publish_draft", publish_draft},
      {"sync_folder", sync_folder},
      {0},
  };
  tn_set_functions(L, vm, functions);
}
