/* JPEG images, by libjpeg-turbo. */
#include "formats/codec.h"

#if __has_include(<jpeglib.h>)
#include <errno.h>
#include <jpeglib.h>
#include <setjmp.h>
#include <string.h>

#include "core/optional.h"

/* It needs the configuration that jpeglib.h has read. */
#include <jerror.h>

/* The structs differ between versions, so only the library that goes with the header will do. */
#if JPEG_LIB_VERSION >= 90
#define LIBRARY "libjpeg.so.9"
#define PACKAGE "libjpeg9"
#elif JPEG_LIB_VERSION >= 80
#define LIBRARY "libjpeg.so.8"
#define PACKAGE "libjpeg-turbo8"
#else
#define LIBRARY "libjpeg.so.62"
#define PACKAGE "libjpeg62-turbo"
#endif

/* clang-format off */
#define FUNCTIONS(X) \
  X(jpeg_std_error) X(jpeg_destroy) X(jpeg_CreateDecompress) X(jpeg_stdio_src) X(jpeg_set_marker_processor) \
  X(jpeg_read_header) X(jpeg_has_multiple_scans) X(jpeg_start_decompress) X(jpeg_read_scanlines) \
  X(jpeg_CreateCompress) X(jpeg_stdio_dest) X(jpeg_set_defaults) X(jpeg_set_quality) X(jpeg_start_compress) \
  X(jpeg_write_scanlines) X(jpeg_finish_compress)
/* clang-format on */
TN_OPTIONAL_LIBRARY(lib, FUNCTIONS, LIBRARY, PACKAGE);

/* Each scan takes a pass over the image, and may be a few bytes long. Encoders write about ten. */
enum { MAX_SCANS = 100 };

typedef struct {
  union {
    struct jpeg_common_struct common;
    struct jpeg_decompress_struct decoder;
    struct jpeg_compress_struct encoder;
  };
  struct jpeg_error_mgr errors;
  struct jpeg_progress_mgr progress;
  tn_context *context;
  tn_image_header *header;
  int64_t reserved;
  tn_status status;
  jmp_buf failure;
} jpeg_job;

static void check(jpeg_job *job, tn_status status) {
  job->status = status;
  if (status != TN_OK) longjmp(job->failure, 1);
}

static void on_error(j_common_ptr common) {
  jpeg_job *job = (jpeg_job *)common;
  tn_error *error = &job->context->error;
  int code = common->err->msg_code;
  if (code == JERR_OUT_OF_MEMORY) check(job, tn_out_of_memory(error));
  if (code == JERR_FILE_WRITE) check(job, tn_fail(error, "%s", strerror(errno)));
  if (code == JWRN_JPEG_EOF) check(job, tn_fail(error, "the file is truncated"));
  char message[JMSG_LENGTH_MAX];
  common->err->format_message(common, message);
  check(job, tn_fail(error, "the JPEG data is damaged or of an unusual kind: %s", message));
}

/* After most warnings the library makes pixels up. The few here are common in good photographs. */
static void on_message(j_common_ptr common, int level) {
  int code = common->err->msg_code;
  bool is_harmless = code == JWRN_EXTRANEOUS_DATA || code == JWRN_JFIF_MAJOR || code == JWRN_ADOBE_XFORM ||
                     code == JWRN_NOT_SEQUENTIAL;
  if (level < 0 && !is_harmless) on_error(common);
}

static void on_progress(j_common_ptr common) {
  jpeg_job *job = (jpeg_job *)common;
  check(job, tn_poll(job->context));
  if (common->is_decompressor && job->decoder.input_scan_number > MAX_SCANS) {
    check(job, tn_fail(&job->context->error, "it has more than %d scans", MAX_SCANS));
  }
}

static tn_status start(jpeg_job *job) {
  TN_TRY(tn_load_optional(&lib.library, &job->context->error));
  job->common.err = lib.jpeg_std_error(&job->errors);
  job->errors.error_exit = on_error;
  job->errors.emit_message = on_message;
  job->progress.progress_monitor = on_progress;
  return TN_OK;
}

static tn_status finish(jpeg_job *job) {
  lib.jpeg_destroy(&job->common);
  tn_reserve(job->context, -job->reserved);
  return job->status;
}

static int next_byte(j_decompress_ptr decoder) {
  if (decoder->src->bytes_in_buffer == 0) decoder->src->fill_input_buffer(decoder);
  decoder->src->bytes_in_buffer--;
  return *decoder->src->next_input_byte++;
}

/* Keeps the first EXIF block. The library would keep every segment of its kind, however many there are. */
static boolean on_application_segment(j_decompress_ptr decoder) {
  static const char signature[6] = "Exif";
  tn_image_header *header = ((jpeg_job *)decoder)->header;
  int length = next_byte(decoder) << 8;
  length += next_byte(decoder) - 2;
  bool is_exif = header->exif_length == 0;
  for (int i = 0; i < length; i++) {
    char byte = (char)next_byte(decoder);
    if (i < (int)sizeof signature) is_exif &= byte == signature[i];
    else if (is_exif) header->exif[header->exif_length++] = byte;
  }
  return TRUE;
}

static void read_header(jpeg_job *job, FILE *file) {
  j_decompress_ptr decoder = &job->decoder;
  lib.jpeg_CreateDecompress(decoder, JPEG_LIB_VERSION, sizeof *decoder);
  decoder->progress = &job->progress;
  lib.jpeg_stdio_src(decoder, file);
  lib.jpeg_set_marker_processor(decoder, JPEG_APP0 + 1, on_application_segment);
  lib.jpeg_read_header(decoder, TRUE);
  if (decoder->out_color_space == JCS_UNKNOWN) {
    check(job, tn_fail(&job->context->error, "its %d channels are not grey, RGB or CMYK", decoder->num_components));
  }
  tn_image_header *header = job->header;
  header->shape[0] = decoder->image_height;
  header->shape[1] = decoder->image_width;
  header->shape[2] = decoder->num_components == 1 ? 1 : 3;
  header->dtype = TN_UINT8;
  /* A Huffman code takes at least a bit for each block. An arithmetic one has no such floor. */
  header->least_bytes = decoder->arith_code ? 0 : (double)decoder->image_height * decoder->image_width / DCTSIZE2 / 8;
}

/* The inks are stored inverted, as Adobe's programs write them. */
static void inks_to_rgb(const JSAMPLE *inks, JSAMPLE *rgb, int64_t width) {
  for (int64_t x = 0; x < width; x++) {
    for (int c = 0; c < 3; c++) rgb[3 * x + c] = (JSAMPLE)((inks[4 * x + c] * inks[4 * x + 3] + 127) / 255);
  }
}

static void read_pixels(jpeg_job *job, const tn_tensor *pixels) {
  j_decompress_ptr decoder = &job->decoder;
  check(job, tn_check_image_fits(job->header, pixels, &job->context->error));
  int64_t width = pixels->shape[1];
  if (lib.jpeg_has_multiple_scans(decoder)) {
    int64_t coefficient_bytes = pixels->shape[0] * width * decoder->num_components * (int64_t)sizeof(JCOEF);
    check(job, tn_reserve(job->context, coefficient_bytes));
    job->reserved = coefficient_bytes;
  }
  lib.jpeg_start_decompress(decoder);
  JSAMPARRAY inks = NULL;
  if (decoder->out_color_space == JCS_CMYK) inks = decoder->mem->alloc_sarray(&job->common, JPOOL_IMAGE, 4 * width, 1);
  while (decoder->output_scanline < decoder->output_height) {
    JSAMPROW row = (JSAMPROW)pixels->data + decoder->output_scanline * width * pixels->shape[2];
    lib.jpeg_read_scanlines(decoder, inks ? inks : &row, 1);
    if (inks) inks_to_rgb(*inks, row, width);
  }
}

/* The job is the caller's, so that its fields are still good after the jump. */
static void try_decoding(jpeg_job *job, FILE *file, const tn_tensor *pixels) {
  if (setjmp(job->failure)) return;
  read_header(job, file);
  if (pixels) read_pixels(job, pixels);
}

static tn_status decode(tn_context *context, FILE *file, tn_image_header *header, const tn_tensor *pixels) {
  jpeg_job job = {.context = context, .header = header};
  TN_TRY(start(&job));
  try_decoding(&job, file, pixels);
  return finish(&job);
}

static void try_encoding(jpeg_job *job, FILE *file, const tn_tensor *pixels, int quality) {
  if (setjmp(job->failure)) return;
  j_compress_ptr encoder = &job->encoder;
  lib.jpeg_CreateCompress(encoder, JPEG_LIB_VERSION, sizeof *encoder);
  encoder->progress = &job->progress;
  lib.jpeg_stdio_dest(encoder, file);
  encoder->image_height = (JDIMENSION)pixels->shape[0];
  encoder->image_width = (JDIMENSION)pixels->shape[1];
  encoder->input_components = (int)pixels->shape[2];
  encoder->in_color_space = pixels->shape[2] == 1 ? JCS_GRAYSCALE : JCS_RGB;
  lib.jpeg_set_defaults(encoder);
  lib.jpeg_set_quality(encoder, quality, TRUE);
  lib.jpeg_start_compress(encoder, TRUE);
  while (encoder->next_scanline < encoder->image_height) {
    JSAMPROW row = (JSAMPROW)pixels->data + encoder->next_scanline * pixels->shape[1] * pixels->shape[2];
    lib.jpeg_write_scanlines(encoder, &row, 1);
  }
  lib.jpeg_finish_compress(encoder);
}

static tn_status encode(tn_context *context, FILE *file, const tn_tensor *pixels, void *quality) {
  jpeg_job job = {.context = context};
  TN_TRY(start(&job));
  try_encoding(&job, file, pixels, *(int *)quality);
  return finish(&job);
}

static int read_jpeg(lua_State *L) { return tn_decode_image(L, decode); }

/* write_jpeg(file, pixels, quality), for uint8 [height, width, 1 or 3]. */
static int write_jpeg(lua_State *L) {
  int quality = (int)luaL_checkinteger(L, 3);
  return tn_encode(L, encode, &quality);
}
#else
TN_NOT_BUILT(read_jpeg, "libjpeg-dev")
TN_NOT_BUILT(write_jpeg, "libjpeg-dev")
#endif

void tn_open_jpeg(lua_State *L, tn_vm *vm) {
  tn_set_functions(L, vm, (luaL_Reg[]){{"read_jpeg", read_jpeg}, {"write_jpeg", write_jpeg}, {0}});
}
