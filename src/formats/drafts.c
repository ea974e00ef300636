/* A draft is a Lua file that will take another's place. Until then it has no name, so that neither a kill nor a power
   cut can leave it behind. On a file system that cannot do that it has a temporary name, which closing it removes. */
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "formats/codec.h"

enum { ACCESS_LIST_BYTES = 8192 };

typedef struct {
  luaL_Stream stream;
  int descriptor;
  bool is_named; /* by `temporary` */
  char temporary[];
} draft;

/* A write at the limit on file size would raise SIGXFSZ, which kills a host that has not prepared for it. */
static ssize_t write_part(void *cookie, const char *bytes, size_t count) {
  int descriptor = ((draft *)cookie)->descriptor;
  struct rlimit size = {RLIM_INFINITY, RLIM_INFINITY};
  getrlimit(RLIMIT_FSIZE, &size);
  size_t done = 0;
  while (done < count) {
    if (size.rlim_cur != RLIM_INFINITY && (rlim_t)lseek(descriptor, 0, SEEK_CUR) >= size.rlim_cur) {
      errno = EFBIG;
      break;
    }
    ssize_t written = write(descriptor, bytes + done, count - done);
    if (written < 0 && errno != EINTR) break;
    if (written > 0) done += (size_t)written;
  }
  return (ssize_t)done;
}

static int seek(void *cookie, off64_t *position, int whence) {
  *position = lseek(((draft *)cookie)->descriptor, *position, whence);
  return *position < 0 ? -1 : 0;
}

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

/* The path by which a file with no name can be given one. */
static tn_text path_in_proc(int descriptor) {
  tn_text path;
  snprintf(path.text, sizeof path.text, "/proc/self/fd/%d", descriptor);
  return path;
}

static bool create(draft *file, const char *folder, mode_t mode) {
  file->descriptor = open(folder, O_TMPFILE | O_WRONLY | O_CLOEXEC, mode);
  if (file->descriptor >= 0) {
    if (access(path_in_proc(file->descriptor).text, F_OK) == 0) return true;
    close(file->descriptor);
  }
  file->descriptor = open(file->temporary, O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, mode);
  file->is_named = file->descriptor >= 0;
  return file->is_named;
}

/* As far as the file system has permissions, and the process may set them. Only root can give a file away. */
static bool copy_permissions(int descriptor, const char *model_path, const struct stat *model) {
  static const char access_list[] = "system.posix_acl_access";
  char list[ACCESS_LIST_BYTES];
  ssize_t length = getxattr(model_path, access_list, list, sizeof list);
  mode_t mode = model->st_mode & ACCESSPERMS;
  bool keeps_group = fchown(descriptor, (uid_t)-1, model->st_gid) == 0;
  bool keeps_list = length > 0 && keeps_group && fsetxattr(descriptor, access_list, list, (size_t)length, 0) == 0;
  if (!keeps_list) fremovexattr(descriptor, access_list); /* the folder may have handed one down */
  /* The group's rights must not pass to people who had only everybody's. */
  if (!keeps_group || (length > 0 && !keeps_list)) mode &= ~S_IRWXG | (mode & S_IRWXO) << 3;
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
  if (!create(file, folder, has_model ? S_IRUSR | S_IWUSR : DEFFILEMODE)) return luaL_fileresult(L, false, NULL);
  if (has_model) copy_permissions(file->descriptor, target, &model);
  file->stream.f = fopencookie(file, "w", (cookie_io_functions_t){.write = write_part, .seek = seek});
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
  if (!file->is_named) {
    tn_text source = path_in_proc(file->descriptor);
    file->is_named = linkat(AT_FDCWD, source.text, AT_FDCWD, file->temporary, AT_SYMLINK_FOLLOW) == 0;
  }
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
