/* Reads the numbers of a CSV text, once formats/csv.lua has worked out how it is laid out. */
#include <iconv.h>
#include <math.h>

#include "bind/values/values.h"
#include "core/meter.h"
#include "formats/cells.h"
#include "formats/codec.h"
#include "formats/numeral.h"

enum { SHOWN_BYTES = 40 };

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
  char mark;              /* 0 unless the caller has named it */
  bool has_dtype, has_missing;
  tn_value missing;
  const char *empty_rows;

  tn_tensor *tensor;
  int64_t used_width;   /* up to the last column that holds anything */
  place first_marks[2]; /* the first number with a point, and the first with a comma */
  bool is_mark_certain; /* some number's mark cannot separate thousands */
} reader;

/* Reads (text, position, line, separator) from the first stack slots. */
static tn_cursor check_cursor(lua_State *L) {
  size_t length;
  const char *text = luaL_checklstring(L, 1, &length);
  lua_Integer position = luaL_checkinteger(L, 2);
  luaL_argcheck(L, length > 0 && text[length - 1] == '\n', 1, "the text must end a line");
  luaL_argcheck(L, position >= 1 && (size_t)position <= length + 1, 2, "outside the text");
  return (tn_cursor){text + position - 1, text + length, luaL_checkinteger(L, 3), *luaL_checkstring(L, 4)};
}

static bool is_missing(const tn_cell *cell) {
  static const char *const words[] = {"", "NA", "N/A", "n/a", "#N/A", "NULL", "null", "None"};
  size_t length = (size_t)(cell->end - cell->start);
  for (int i = 0; i < TN_COUNT_OF(words); i++) {
    if (length == strlen(words[i]) && memcmp(cell->start, words[i], length) == 0) return true;
  }
  return false;
}

static bool is_number(const tn_cell *cell, char mark) {
  tn_numeral unused;
  return tn_parse_numeral(cell->start, cell->end, mark, &unused);
}

static tn_text shown(const place *where) {
  tn_text text;
  const tn_cell *cell = &where->cell;
  int64_t length = 0, whole = cell->end - cell->start;
  while (length < tn_min(whole, SHOWN_BYTES) && (unsigned char)cell->start[length] >= ' ') length++;
  snprintf(text.text, sizeof text.text, "line %ld, cell %ld: '%.*s%s'", where->line, where->column + 1, (int)length,
           cell->start, length < whole ? "..." : "");
  return text;
}

static tn_status refuse(const reader *job, const place *where, const char *reason) {
  return tn_fail(&job->context->error, "%s %s", shown(where).text, reason);
}

static tn_status store_missing(const reader *job, const place *where, char *element) {
  if (!is_missing(&where->cell)) {
    bool has_groups = is_number(&where->cell, '.') || is_number(&where->cell, ',');
    if (has_groups && job->mark) return refuse(job, where, "does not fit the decimal mark that was given");
    if (has_groups) return refuse(job, where, "separates thousands; give {decimal = \".\"} or {decimal = \",\"}");
    return refuse(job, where, "is not a number; to leave its column out, list the others in {columns = ...}");
  }
  if (!job->has_missing && tn_dtype_kind(job->tensor->dtype) < TN_KIND_FLOAT) {
    return refuse(job, where, "is a missing value, and integers have no NaN; give {missing = NUMBER}");
  }
  tn_store_number(&job->missing, job->tensor->dtype, element);
  return TN_OK;
}

static tn_status store_integer(const reader *job, const place *where, const tn_numeral *numeral, char *element) {
  tn_dtype dtype = job->tensor->dtype;
  double size = fabs(numeral->value);
  if (!numeral->is_integer && size != floor(size)) return refuse(job, where, "is not a whole number");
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
    return store_missing(job, where, element);
  }
  if (numeral.mark) {
    place *first = &job->first_marks[numeral.mark == ','];
    if (!first->line) *first = *where;
    job->is_mark_certain |= !numeral.may_be_groups;
  }
  tn_dtype dtype = job->tensor->dtype;
  if (tn_dtype_kind(dtype) < TN_KIND_FLOAT) return store_integer(job, where, &numeral, element);
  double size = fabs(numeral.value);
  if (!job->has_dtype && numeral.is_integer && size >= 0x1p53 &&
      (size == 0x1p64 || (uint64_t)size != numeral.magnitude)) {
    return refuse(job, where, "would be rounded; give {dtype = \"int64\"}, or {dtype = \"float64\"} to allow that");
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

/* Passes the row if it has nothing but separators, as spreadsheets write an empty one. */
static bool skips_empty_row(tn_cursor *cursor) {
  if (*cursor->at != cursor->separator && *cursor->at != '"') return false;
  tn_cursor ahead = *cursor;
  for (tn_cell cell = {0}; !cell.is_last;) {
    cell = tn_take_cell(&ahead);
    if (cell.start < cell.end) return false;
  }
  *cursor = ahead;
  return true;
}

static tn_status check_marks(const reader *job) {
  const place *point = &job->first_marks[0], *comma = &job->first_marks[1];
  if (point->line && comma->line) {
    return tn_fail(&job->context->error,
                   "%s has a point but %s a comma; if one separates thousands, name the other in "
                   "{decimal = ...}",
                   shown(point).text, shown(comma).text);
  }
  /* Semicolons are the custom where a point separates thousands. */
  const place *doubtful = comma->line ? comma : job->cursor.separator == ';' && point->line ? point : NULL;
  if (job->mark || job->is_mark_certain || !doubtful) return TN_OK;
  return refuse(job, doubtful, "may hold a fraction or thousands; give {decimal = \".\"} or {decimal = \",\"}");
}

static tn_status read_rows(reader *job) {
  tn_tensor *tensor = job->tensor;
  tn_meter meter = {&job->context->stop, 0};
  int64_t count = 0, empty_line = 0, row_bytes = tensor->shape[1] * tn_dtype_size(tensor->dtype);
  bool keeps_empty = strcmp(job->empty_rows, "keep") == 0, skips_empty = strcmp(job->empty_rows, "skip") == 0;
  while (tn_find_row(&job->cursor)) {
    if (tn_stops_after(&meter, job->width)) TN_TRY(tn_poll(job->context));
    int64_t line = job->cursor.line;
    if (!keeps_empty && skips_empty_row(&job->cursor)) {
      if (!skips_empty && !empty_line) empty_line = line;
      continue;
    }
    if (empty_line) {
      return tn_fail(&job->context->error,
                     "line %ld has only empty cells; give {empty_rows = \"skip\"}, or \"keep\" for "
                     "a row of missing values",
                     empty_line);
    }
    TN_TRY(read_row(job, tensor->data + count++ * row_bytes));
  }
  tensor->shape[0] = count;
  return check_marks(job);
}

/* A whole row takes a line, and a byte for each cell. The first that is not whole is the last to be read. */
static int64_t most_rows(const reader *job) {
  const char *at = job->cursor.at, *end = job->cursor.end;
  int64_t lines = 0, by_size = (end - at) / job->width + 1;
  for (; lines < by_size && (at = memchr(at, '\n', (size_t)(end - at))); at++) lines++;
  return lines;
}

/* read_csv(text, position, line, separator, targets, columns, options) gives the
   tensor, and how many of the file's columns are in use. */
static int read_csv(lua_State *L) {
  enum { TARGETS = 5, COLUMNS, OPTIONS, DTYPE, DECIMAL, MISSING, EMPTY_ROWS };
  tn_vm *vm = tn_vm_of(L);
  static const char *const options[] = {"dtype", "decimal", "missing", "empty_rows"};
  lua_settop(L, OPTIONS);
  for (int i = 0; i < TN_COUNT_OF(options); i++) lua_getfield(L, OPTIONS, options[i]);
  reader job = {.context = &vm->context, .cursor = check_cursor(L), .width = luaL_len(L, TARGETS)};
  luaL_argcheck(L, job.width > 0, TARGETS, "there are no columns");
  job.mark = *luaL_optstring(L, DECIMAL, "");
  job.empty_rows = luaL_optstring(L, EMPTY_ROWS, "");
  job.has_dtype = !lua_isnil(L, DTYPE);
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
  tn_status status = read_rows(&job);
  lua_pushinteger(L, job.used_width);
  return tn_codec_results(L, vm, status, 2);
}

/* csv_row(text, position, line, separator) gives the next row, or nothing at the end: its cells, a letter for each (n
   for a number, m for a missing value, t for text), its position and line, and those after it. */
static int csv_row(lua_State *L) {
  tn_cursor cursor = check_cursor(L);
  if (!tn_find_row(&cursor)) return 0;
  const char *text = lua_tostring(L, 1);
  tn_cursor start = cursor;
  lua_newtable(L);
  int cells = lua_gettop(L);
  luaL_Buffer kinds;
  luaL_buffinit(L, &kinds);
  for (tn_cell cell = {0}; !cell.is_last;) {
    cell = tn_take_cell(&cursor);
    luaL_addchar(&kinds, is_number(&cell, '.') || is_number(&cell, ',') ? 'n' : is_missing(&cell) ? 'm' : 't');
    const char *content = lua_pushlstring(L, cell.start, (size_t)(cell.end - cell.start));
    if (cell.is_quoted) {
      luaL_gsub(L, content, "\"\"", "\"");
      lua_replace(L, -2);
    }
    lua_rawseti(L, cells, (lua_Integer)luaL_bufflen(&kinds));
  }
  luaL_pushresult(&kinds);
  lua_pushinteger(L, start.at - text + 1);
  lua_pushinteger(L, start.line);
  lua_pushinteger(L, cursor.at - text + 1);
  lua_pushinteger(L, cursor.line);
  return 6;
}

/* end_lines(text) gives it with "\n" at the end of every line, in place of "\r\n", "\r" or nothing. */
static int end_lines(lua_State *L) {
  size_t length;
  const char *at = luaL_checklstring(L, 1, &length), *end = at + length;
  if (length > 0 && end[-1] == '\n' && !memchr(at, '\r', length)) return 1;
  luaL_Buffer buffer;
  char *start = luaL_buffinitsize(L, &buffer, length + 1), *out = start;
  for (const char *found; (found = memchr(at, '\r', (size_t)(end - at)));) {
    out = mempcpy(out, at, (size_t)(found - at));
    *out++ = '\n';
    at = found + 1 + (found[1] == '\n');
  }
  out = mempcpy(out, at, (size_t)(end - at));
  if (out == start || out[-1] != '\n') *out++ = '\n';
  luaL_pushresultsize(&buffer, (size_t)(out - start));
  return 1;
}

/* to_utf8(text, encoding) gives nil for text that is not in the encoding. */
static int to_utf8(lua_State *L) {
  size_t length;
  char *text = (char *)luaL_checklstring(L, 1, &length);
  const char *encoding = luaL_checkstring(L, 2);
  size_t capacity = 3 * length, room = capacity;
  luaL_Buffer buffer;
  char *out = luaL_buffinitsize(L, &buffer, capacity);
  iconv_t converter = iconv_open("UTF-8", encoding);
  if ((intptr_t)converter == -1) return 0;
  bool is_valid = iconv(converter, &text, &length, &out, &room) != (size_t)-1;
  iconv_close(converter);
  luaL_pushresultsize(&buffer, capacity - room);
  return is_valid;
}

void tn_open_csv_reading(lua_State *L, tn_vm *vm) {
  static const luaL_Reg functions[] = {
      {"read_csv", read_csv}, {"csv_row", csv_row}, {"end_lines", end_lines}, {"to_utf8", to_utf8}, {0},
  };
  tn_set_functions(L, vm, functions);
}
