/* What the functions that read and write files share.

   Nothing leaks when Lua raises, because each goes in three steps: it makes the Lua values that it needs, runs its
   codec without calling Lua, and only then reports. A fault of the file or the system comes back as nil and a message.
 */
#ifndef TN_FORMATS_CODEC_H
#define TN_FORMATS_CODEC_H

#include <stdio.h>

#include "bind/values/tensor.h"

/* The open file in stack slot 1. Ask after the last allocation, since a finalizer may close it. */
FILE *tn_check_file(lua_State *L);

/* Reads a dtype and a shape from stack slots 2 and 3. */
void tn_check_layout(lua_State *L, tn_vm *vm, tn_tensor *shaped);

/* Pushes a tensor of that layout, to fill. */
tn_tensor *tn_push_target(lua_State *L, tn_vm *vm);

static inline int64_t tn_byte_count(const tn_tensor *tensor) { return tn_numel(tensor) * tn_dtype_size(tensor->dtype); }

/* Writes a row-major tensor. It may not call Lua. */
typedef tn_status (*tn_encoder)(tn_context *context, FILE *file, const tn_tensor *dense, void *settings);

/* The whole of a Lua function that takes (file, tensor, ...). */
int tn_encode(lua_State *L, tn_encoder encoder, void *settings);

/* Gives `count` for success, and pushes nil and the message for TN_INVALID. A limit or an interrupt is raised. */
int tn_codec_results(lua_State *L, tn_vm *vm, tn_status status, int count);

/* Both obey a stop. */
tn_status tn_read_bytes(tn_context *context, FILE *file, void *bytes, int64_t count);
tn_status tn_write_bytes(tn_context *context, FILE *file, const void *bytes, int64_t count);

/* Counts a library's own buffers against the memory limit. Give them back with a negative count. */
tn_status tn_reserve(tn_context *context, int64_t bytes);

/* What an image's header says. */
typedef struct {
  int64_t shape[3]; /* height, width and channels */
  tn_dtype dtype;
  double least_bytes; /* that the pixels could be compressed to */
  size_t exif_length;
  char exif[1 << 16];
} tn_image_header;

/* Fills in *header, and then `pixels` unless that is NULL. It may not call Lua. */
typedef tn_status (*tn_image_decoder)(tn_context *context, FILE *file, tn_image_header *header,
                                      const tn_tensor *pixels);

/* The whole of a Lua function that reads an image from the file's position. For (file) it gives the dtype, shape,
   least bytes and EXIF block; for (file, dtype, shape), the pixels. */
int tn_decode_image(lua_State *L, tn_image_decoder decoder);

/* Fails unless the header describes these pixels, as it did unless the file has changed. */
tn_status tn_check_image_fits(const tn_image_header *header, const tn_tensor *pixels, tn_error *error);

/* Defines a function for a build that lacked a library's header. */
#define TN_NOT_BUILT(name, package) \
  static int name(lua_State *L) { \
    luaL_pushfail(L); \
    lua_pushliteral(L, "Tenon was built without the package " package "; install it and build again"); \
    return 2; \
  }

/* Each adds its functions to the table on top of the stack. */
void tn_open_drafts(lua_State *L, tn_vm *vm);
void tn_open_deflate(lua_State *L, tn_vm *vm);
void tn_open_png(lua_State *L, tn_vm *vm);
void tn_open_jpeg(lua_State *L, tn_vm *vm);
void tn_open_csv_text(lua_State *L, tn_vm *vm);
void tn_open_csv_reading(lua_State *L, tn_vm *vm);
void tn_open_csv_writing(lua_State *L, tn_vm *vm);

#endif
