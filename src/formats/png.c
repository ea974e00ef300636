/* PNG images, by libpng. */
#include "formats/codec.h"

#if __has_include(<png.h>)
#include <png.h>
#include <setjmp.h>
#include <string.h>

#include "core/optional.h"

/* clang-format off */
#define FUNCTIONS(X) \
  X(png_create_read_struct) X(png_create_write_struct) X(png_create_info_struct) X(png_destroy_read_struct) \
  X(png_destroy_write_struct) X(png_get_error_ptr) X(png_set_read_fn) X(png_set_write_fn) X(png_set_user_limits) \
  X(png_set_keep_unknown_chunks) X(png_read_info) X(png_get_IHDR) X(png_get_channels) X(png_get_valid) \
  X(png_get_eXIf_1) X(png_set_expand) X(png_set_swap) X(png_set_interlace_handling) X(png_read_update_info) \
  X(png_get_rowbytes) X(png_read_row) X(png_set_IHDR) X(png_write_info) X(png_write_row) X(png_write_end)
/* clang-format on */
TN_OPTIONAL_LIBRARY(lib, FUNCTIONS, "libpng16.so.16", "libpng16-16");

enum { BEST_DEFLATE_RATIO = 1032, ROW_BUFFERS = 4 };

typedef struct {
  tn_context *context;
  FILE *file;
  png_structp png;
  png_infop info;
  int64_t reserved;
  tn_status status;
  jmp_buf failure;
} png_job;

static void check(png_job *job, tn_status status) {
  job->status = status;
  if (status != TN_OK) longjmp(job->failure, 1);
}

static void on_error(png_structp png, png_const_charp message) {
  png_job *job = lib.png_get_error_ptr(png);
  check(job, tn_fail(&job->context->error, "the PNG data is not valid: %s", message));
}

static void on_warning(png_structp png, png_const_charp message) {}
static void on_flush(png_structp png) {}

static void on_read(png_structp png, png_bytep bytes, size_t count) {
  png_job *job = lib.png_get_error_ptr(png);
  check(job, tn_read_bytes(job->context, job->file, bytes, (int64_t)count));
}

static void on_write(png_structp png, png_bytep bytes, size_t count) {
  png_job *job = lib.png_get_error_ptr(png);
  check(job, tn_write_bytes(job->context, job->file, bytes, (int64_t)count));
}

static void start(png_job *job, png_structp png) {
  job->png = png;
  job->info = png ? lib.png_create_info_struct(png) : NULL;
  if (!job->info) check(job, tn_out_of_memory(&job->context->error));
  lib.png_set_user_limits(png, PNG_UINT_31_MAX, PNG_UINT_31_MAX);
}

static int64_t row_bytes(const tn_tensor *pixels) { return tn_byte_count(pixels) / pixels->shape[0]; }

static void reserve_rows(png_job *job, const tn_tensor *pixels) {
  check(job, tn_reserve(job->context, ROW_BUFFERS * row_bytes(pixels)));
  job->reserved = ROW_BUFFERS * row_bytes(pixels);
}

static void read_header(png_job *job, tn_image_header *header) {
  start(job, lib.png_create_read_struct(PNG_LIBPNG_VER_STRING, job, on_error, on_warning));
  png_structp png = job->png;
  lib.png_set_read_fn(png, job, on_read);
  /* Text and colour profiles are compressed too, and nothing here needs them. */
  lib.png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_NEVER, NULL, -1);
  lib.png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_AS_DEFAULT, (png_const_bytep) "eXIf", 1);
  lib.png_read_info(png, job->info);

  png_uint_32 width, height, exif_length;
  int depth, colour;
  lib.png_get_IHDR(png, job->info, &width, &height, &depth, &colour, NULL, NULL, NULL);
  bool has_alpha = colour & PNG_COLOR_MASK_ALPHA || lib.png_get_valid(png, job->info, PNG_INFO_tRNS);
  header->shape[0] = height;
  header->shape[1] = width;
  header->shape[2] = (colour & PNG_COLOR_MASK_COLOR ? 3 : 1) + has_alpha;
  header->dtype = depth == 16 ? TN_UINT16 : TN_UINT8;
  header->least_bytes = (double)height * width * lib.png_get_channels(png, job->info) * depth / 8 / BEST_DEFLATE_RATIO;
  png_bytep exif;
  if (lib.png_get_eXIf_1(png, job->info, &exif_length, &exif)) {
    header->exif_length = (size_t)tn_min(exif_length, sizeof header->exif);
    memcpy(header->exif, exif, header->exif_length);
  }
}

static void read_pixels(png_job *job, const tn_image_header *header, const tn_tensor *pixels) {
  png_structp png = job->png;
  check(job, tn_check_image_fits(header, pixels, &job->context->error));
  reserve_rows(job, pixels);
  lib.png_set_expand(png);
  lib.png_set_swap(png);
  int passes = lib.png_set_interlace_handling(png);
  lib.png_read_update_info(png, job->info);
  int64_t stride = row_bytes(pixels);
  if ((int64_t)lib.png_get_rowbytes(png, job->info) != stride)
    on_error(png, "its transparency does not suit its colours");
  for (int pass = 0; pass < passes; pass++) {
    for (int64_t row = 0; row < pixels->shape[0]; row++) {
      check(job, tn_poll(job->context));
      lib.png_read_row(png, (png_bytep)pixels->data + row * stride, NULL);
    }
  }
}

/* The job is the caller's, so that its fields are still good after the jump. */
static void try_decoding(png_job *job, tn_image_header *header, const tn_tensor *pixels) {
  if (setjmp(job->failure)) return;
  read_header(job, header);
  if (pixels) read_pixels(job, header, pixels);
}

static tn_status decode(tn_context *context, FILE *file, tn_image_header *header, const tn_tensor *pixels) {
  TN_TRY(tn_load_optional(&lib.library, &context->error));
  png_job job = {.context = context, .file = file};
  try_decoding(&job, header, pixels);
  lib.png_destroy_read_struct(&job.png, &job.info, NULL);
  tn_reserve(context, -job.reserved);
  return job.status;
}

static void try_encoding(png_job *job, const tn_tensor *pixels) {
  static const int colours[] = {PNG_COLOR_TYPE_GRAY, PNG_COLOR_TYPE_GA, PNG_COLOR_TYPE_RGB, PNG_COLOR_TYPE_RGBA};
  if (setjmp(job->failure)) return;
  reserve_rows(job, pixels);
  start(job, lib.png_create_write_struct(PNG_LIBPNG_VER_STRING, job, on_error, on_warning));
  png_structp png = job->png;
  lib.png_set_write_fn(png, job, on_write, on_flush);
  lib.png_set_IHDR(png, job->info, (png_uint_32)pixels->shape[1], (png_uint_32)pixels->shape[0],
                   8 * (int)tn_dtype_size(pixels->dtype), colours[pixels->shape[2] - 1], PNG_INTERLACE_NONE,
                   PNG_COMPRESSION_TYPE_DEFAULT, PNG_FILTER_TYPE_DEFAULT);
  lib.png_write_info(png, job->info);
  lib.png_set_swap(png);
  for (int64_t row = 0, stride = row_bytes(pixels); row < pixels->shape[0]; row++) {
    check(job, tn_poll(job->context));
    lib.png_write_row(png, (png_const_bytep)pixels->data + row * stride);
  }
  lib.png_write_end(png, NULL);
}

static tn_status encode(tn_context *context, FILE *file, const tn_tensor *pixels, void *settings) {
  TN_TRY(tn_load_optional(&lib.library, &context->error));
  png_job job = {.context = context, .file = file};
  try_encoding(&job, pixels);
  lib.png_destroy_write_struct(&job.png, &job.info);
  tn_reserve(context, -job.reserved);
  return job.status;
}

static int read_png(lua_State *L) { return tn_decode_image(L, decode); }

/* write_png(file, pixels), for uint8 or uint16 [height, width, 1 to 4]. */
static int write_png(lua_State *L) { return tn_encode(L, encode, NULL); }
#else
TN_NOT_BUILT(read_png, "libpng-dev")
TN_NOT_BUILT(write_png, "libpng-dev")
#endif

void tn_open_png(lua_State *L, tn_vm *vm) {
  tn_set_functions(L, vm, (luaL_Reg[]){{"read_png", read_png}, {"write_png", write_png}, {0}});
}
