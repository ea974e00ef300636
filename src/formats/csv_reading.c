/* Reads the numbers of a CSV text, once formats/csv_layout.lua has worked out how it is laid out. */
#include <math.h>
#include <string.h>

#include "bind/values/values.h"
#include "core/meter.h"
#include "formats/codec.h"
#include "formats/csv_text.h"
#include "formats/numeral.h"

enum { SHOWN_BYTES = 40 };

static const char DOUBTFUL[] = "may hold a fraction or thousands; give {decimal = \".\"} or {decimal = \",\"}";

/* Where a cell is, for a message. */
typedef struct {
  tn_cell cell;
  int64_t line, column;
} place;

typedef struct {
  tn_context *context;
  tn_cursor cursor;
  int64_t width;          /* the cells that a row must have */
  const int64_t *targets; /* the tensor's column for each of them, or -1 */
  bool has_mark, has_dtype, has_missing, keeps_empty_rows;
  bool starts_with_numbers; /* its first column, where # therefore starts no label */
  char mark;                /* the decimal mark that was given, or is assumed */
  tn_value missing;

  tn_tensor *tensor;
  int64_t used_width;            /* up to the last column that holds anything */
  place certain[2], doubtful[2]; /* the first numbers that show, or only suggest, a decimal point and a decimal comma */
  bool would_round;
} reader;

static tn_text shown(const place *where) {
  tn_text text;
  int64_t length = where->cell.end - where->cell.start;
  snprintf(text.text, sizeof text.text, "line %ld, cell %ld: '%.*s%s'", where->line, where->column + 1,
           (int)tn_min(length, SHOWN_BYTES), where->cell.start, length > SHOWN_BYTES ? "..." : "");
  return text;
}

static tn_status refuse(const reader *job, const place *where, const char *reason) {
  return tn_fail(&job->context->error, "%s %s", shown(where).text, reason);
}

static tn_status store_missing(const reader *job, const place *where, char *element) {
  if (!job->has_missing && tn_dtype_kind(job->tensor->dtype) < TN_KIND_FLOAT) {
    return refuse(job, where, "is a missing value, and integers have no NaN; give {missing = NUMBER}");
  }
  tn_store_number(&job->missing, job->tensor->dtype, element);
  return TN_OK;
}

static tn_status store_integer(const reader *job, const place *where, const tn_numeral *numeral, char *element) {
  tn_dtype dtype = job->tensor->dtype;
  double size = fabs(numeral->value);
  if (isnan(size)) return store_missing(job, where, element);
  if (!numeral->is_integer && size != floor(size)) {
    bool is_doubtful = numeral->may_be_groups && !job->has_mark;
    return refuse(job, where, is_doubtful ? DOUBTFUL : "is not a whole number");
  }
  if (!numeral->is_integer && size >= 0x1p53) return refuse(job, where, "is too large to be read exactly");
  uint64_t magnitude = numeral->is_integer ? numeral->magnitude : (uint64_t)size;
  tn_value value = tn_integer((int64_t)(numeral->is_negative ? -magnitude : magnitude));
  bool is_below_zero = numeral->is_negative && magnitude > 0;
  bool fits = dtype == TN_UINT64 ? !is_below_zero
                                 : (value.integer < 0) == is_below_zero && tn_dtype_holds(dtype, value.integer);
  if (!fits) return tn_fail(&job->context->error, "%s does not fit in %s", shown(where).text, tn_dtype_name(dtype));
  tn_store_number(&value, dtype, element);
  return TN_OK;
}

static inline tn_status store_cell(reader *job, const place *where, char *element) {
  tn_numeral numeral;
  if (!tn_parse_numeral(where->cell.start, where->cell.end, job->mark, &numeral)) {
    if (tn_holds_missing(&where->cell)) return store_missing(job, where, element);
    return refuse(job, where, "is not a number; to leave its column out, list the others in {columns = ...}");
  }
  if (numeral.mark) {
    place *first = &(numeral.may_be_groups ? job->doubtful : job->certain)[numeral.mark == ','];
    if (!first->line) *first = *where;
  }
  tn_dtype dtype = job->tensor->dtype;
  if (tn_dtype_kind(dtype) < TN_KIND_FLOAT) return store_integer(job, where, &numeral, element);
  double size = fabs(numeral.value);
  if (!job->has_dtype && numeral.is_integer && size >= 0x1p53 &&
      (size == 0x1p64 || (uint64_t)size != numeral.magnitude)) {
    job->would_round = true;
    return refuse(job, where, "would be rounded; give {dtype = \"float64\"} to allow that");
  }
  if (dtype == TN_FLOAT64) memcpy(element, &numeral.value, sizeof numeral.value);
  else if (dtype == TN_FLOAT32) *(float *)element = (float)numeral.value;
  else tn_store_number(&(tn_value){.kind = TN_VALUE_FLOAT, .real = numeral.value}, dtype, element);
  return TN_OK;
}

/* Cells past the width may be there if they are empty, as a separator at the end of a line leaves one. */
static tn_status read_row(reader *job, char *row) {
  place where = {.line = job->cursor.line};
  int64_t size = tn_dtype_size(job->tensor->dtype), filled = 0;
  for (; !where.cell.is_last; where.column++) {
    where.cell = tn_take_cell(&job->cursor);
    if (where.cell.start < where.cell.end) filled = where.column + 1;
    if (where.column >= job->width || job->targets[where.column] < 0) continue;
    TN_TRY(store_cell(job, &where, row + job->targets[where.column] * size));
  }
  job->used_width = tn_max(job->used_width, filled);
  if (where.column >= job->width && filled <= job->width) return TN_OK;
  return tn_fail(&job->context->error, "line %ld has %ld cell%s, but the table has %ld column%s", where.line,
                 where.column, where.column == 1 ? "" : "s", job->width, job->width == 1 ? "" : "s");
}

/* Passes the row if it has nothing but separators, as spreadsheets write a blank line. With one column there are
   none, and pandas writes "" for a missing value. */
static bool skips_empty_row(reader *job) {
  if (job->keeps_empty_rows || (*job->cursor.at != job->cursor.separator && *job->cursor.at != '"')) return false;
  tn_cursor ahead = job->cursor;
  int64_t cells = 0;
  for (tn_cell cell = {0}; !cell.is_last; cells++) {
    cell = tn_take_cell(&ahead);
    if (cell.start < cell.end) return false;
  }
  if (cells == 1 && job->width == 1) return false;
  job->cursor = ahead;
  return true;
}

/* For a line that starts with # and has values. It is a row if its first column holds labels. Among numbers it is a
   comment, unless it has the table's cells and may be a row that its first cell spoils. */
static tn_status skip_if_comment(reader *job, bool *is_skipped) {
  tn_cursor ahead = job->cursor;
  place first = {tn_take_cell(&ahead), job->cursor.line, 0};
  if (!tn_may_be_comment(&ahead, &first.cell)) return TN_OK;
  int64_t cells = 1;
  for (tn_cell cell = first.cell; !cell.is_last; cells++) cell = tn_take_cell(&ahead);
  if (!job->starts_with_numbers && cells >= job->width) return TN_OK;
  tn_cell rest = {.start = first.cell.start + 1, .end = first.cell.end};
  bool is_disabled_row = job->targets[0] >= 0 && tn_holds_number(&rest);
  *is_skipped = job->starts_with_numbers && (ahead.separator == ' ' || cells != job->width || is_disabled_row);
  if (!*is_skipped) return refuse(job, &first, "may start a row or a comment; give {comments = true} or false");
  job->cursor.at = (const char *)memchr(first.cell.start, '\n', (size_t)(ahead.end - first.cell.start)) + 1;
  job->cursor.line++;
  return TN_OK;
}

static tn_status read_rows(reader *job) {
  tn_tensor *tensor = job->tensor;
  tn_meter meter = {&job->context->stop, 0};
  int64_t count = 0, row_bytes = tensor->shape[1] * tn_dtype_size(tensor->dtype);
  while (tn_find_row(&job->cursor)) {
    if (tn_stops_after(&meter, job->width)) TN_TRY(tn_poll(job->context));
    bool is_skipped = skips_empty_row(job);
    if (!is_skipped && *job->cursor.at == '#') TN_TRY(skip_if_comment(job, &is_skipped));
    if (!is_skipped) TN_TRY(read_row(job, tensor->data + count++ * row_bytes));
  }
  tensor->shape[0] = count;
  return TN_OK;
}

/* A file has one decimal mark, and any number that shows it settles the others. */
static tn_status check_marks(const reader *job) {
  const place *point = &job->certain[0], *comma = &job->certain[1], *other = job->mark == '.' ? comma : point;
  if (job->has_mark) return other->line ? refuse(job, other, "does not fit the decimal mark that was given") : TN_OK;
  if (point->line && comma->line) {
    return tn_fail(&job->context->error, "the decimal mark is a point in %s but a comma in %s", shown(point).text,
                   shown(comma).text);
  }
  /* Semicolons are the custom where a point separates thousands. */
  const place *doubtful = &job->doubtful[job->doubtful[1].line || job->cursor.separator != ';'];
  if (point->line || comma->line || !doubtful->line) return TN_OK;
  return refuse(job, doubtful, DOUBTFUL);
}

/* It assumes a decimal point, and reads again if the file turns out to have commas and that changes a number. */
static tn_status read_table(reader *job) {
  tn_cursor start = job->cursor;
  TN_TRY(read_rows(job));
  TN_TRY(check_marks(job));
  if (job->has_mark || !job->certain[1].line || !(job->doubtful[0].line || job->doubtful[1].line)) return TN_OK;
  job->cursor = start;
  job->mark = ',';
  return read_rows(job);
}

/* A whole row takes a line, and a byte for each cell. The first that is not whole is the last to be read. */
static int64_t most_rows(const reader *job) {
  const char *at = job->cursor.at, *end = job->cursor.end;
  int64_t lines = 0, by_size = (end - at) / job->width + 1;
  for (; lines < by_size && (at = memchr(at, '\n', (size_t)(end - at))); at++) lines++;
  return lines;
}

/* read_csv(text, position, line, separator, comments, starts_with_numbers, targets, columns, dtype, options) gives the
   tensor, and how many of the file's columns are in use. After a failure's message comes whether an integer would have
   been rounded for want of a dtype. */
static int read_csv(lua_State *L) {
  enum { STARTS_WITH_NUMBERS = 6, TARGETS, COLUMNS, DTYPE, OPTIONS, DECIMAL, MISSING, EMPTY_ROWS };
  tn_vm *vm = tn_vm_of(L);
  static const char *const options[] = {"decimal", "missing", "empty_rows"};
  lua_settop(L, OPTIONS);
  for (int i = 0; i < TN_COUNT_OF(options); i++) lua_getfield(L, OPTIONS, options[i]);
  reader job = {
      .context = &vm->context,
      .cursor = tn_check_cursor(L),
      .width = luaL_len(L, TARGETS),
      .has_mark = !lua_isnil(L, DECIMAL),
      .has_dtype = !lua_isnil(L, DTYPE),
      .keeps_empty_rows = strcmp(luaL_optstring(L, EMPTY_ROWS, ""), "keep") == 0,
      .starts_with_numbers = lua_toboolean(L, STARTS_WITH_NUMBERS),
      .mark = *luaL_optstring(L, DECIMAL, "."),
  };
  luaL_argcheck(L, job.width > 0, TARGETS, "there are no columns");
  tn_dtype dtype = job.has_dtype ? tn_check_dtype(L, vm, DTYPE) : TN_FLOAT64;
  job.has_missing = tn_to_number(L, MISSING, &job.missing);
  if (job.has_missing) tn_check(L, vm, tn_check_number_fits(&job.missing, dtype, &vm->context.error));
  else job.missing = tn_float(NAN);

  int64_t *targets = lua_newuserdatauv(L, (size_t)job.width * sizeof *targets, 0);
  for (int64_t i = 0; i < job.width; i++) {
    lua_rawgeti(L, TARGETS, i + 1);
    targets[i] = lua_tointeger(L, -1);
    lua_pop(L, 1);
  }
  job.targets = targets;
  tn_tensor shaped;
  int64_t shape[] = {most_rows(&job), luaL_checkinteger(L, COLUMNS)};
  tn_check(L, vm, tn_shape(&shaped, dtype, shape, 2, &vm->context.error));
  job.tensor = tn_push_fresh(L, vm, &shaped);
  tn_status status = read_table(&job);
  lua_pushinteger(L, job.used_width);
  int count = tn_codec_results(L, vm, status, 2);
  lua_pushboolean(L, job.would_round);
  return count + 1;
}

void tn_open_csv_reading(lua_State *L, tn_vm *vm) {
  tn_set_functions(L, vm, (luaL_Reg[]){{"read_csv", read_csv}, {0}});
}
