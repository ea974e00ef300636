/* Gives formats/csv_layout.lua the rows of a CSV text as strings. */
#include "formats/csv_text.h"

#include <iconv.h>
#include <string.h>

#include "formats/codec.h"

tn_cursor tn_check_cursor(lua_State *L) {
  size_t length;
  const char *text = luaL_checklstring(L, 1, &length);
  lua_Integer position = luaL_checkinteger(L, 2);
  luaL_argcheck(L, length > 0 && text[length - 1] == '\n', 1, "the text must end a line");
  luaL_argcheck(L, position >= 1 && (size_t)position <= length + 1, 2, "outside the text");
  tn_comments given = lua_toboolean(L, 5) ? TN_COMMENTS_ALWAYS : TN_COMMENTS_NEVER;
  return (tn_cursor){text + position - 1, text + length, luaL_checkinteger(L, 3), *luaL_checkstring(L, 4),
                     lua_isnoneornil(L, 5) ? TN_COMMENTS_UNLESS_ROWS : given};
}

/* The letters are listed in formats/csv_layout.lua. */
static char kind_of(const tn_cursor *cursor, const tn_cell *cell) {
  if (cell->start == cell->end) return 'e';
  bool is_number = tn_holds_number(cell);
  if (!is_number && !tn_holds_missing(cell)) return 't';
  if (cell->is_quoted && !memchr(cell->start, cursor->separator, (size_t)(cell->end - cell->start))) return 'q';
  return is_number ? 'n' : 'm';
}

/* Spaces within quotes are part of a name. */
static void push_cell(lua_State *L, tn_cell cell) {
  while (cell.is_quoted && cell.start[-1] != '"') cell.start--;
  while (cell.is_quoted && *cell.end != '"') cell.end++;
  const char *content = lua_pushlstring(L, cell.start, (size_t)(cell.end - cell.start));
  if (!cell.is_quoted) return;
  luaL_gsub(L, content, "\"\"", "\"");
  lua_replace(L, -2);
}

/* csv_row(text, position, line, separator, comments) gives the next row, or nothing at the end: its cells, a letter for
   the kind of each, its position and line, and those after it. */
static int csv_row(lua_State *L) {
  tn_cursor cursor = tn_check_cursor(L);
  if (!tn_find_row(&cursor)) return 0;
  const char *text = lua_tostring(L, 1);
  tn_cursor start = cursor;
  lua_newtable(L);
  int cells = lua_gettop(L);
  luaL_Buffer kinds;
  luaL_buffinit(L, &kinds);
  for (tn_cell cell = {0}; !cell.is_last;) {
    cell = tn_take_cell(&cursor);
    luaL_addchar(&kinds, cell.start == start.at && tn_may_be_comment(&cursor, &cell) ? '#' : kind_of(&cursor, &cell));
    push_cell(L, cell);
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
    memcpy(out, at, (size_t)(found - at));
    out += found - at;
    *out++ = '\n';
    at = found + 1 + (found[1] == '\n');
  }
  memcpy(out, at, (size_t)(end - at));
  out += end - at;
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

void tn_open_csv_text(lua_State *L, tn_vm *vm) {
  tn_set_functions(L, vm, (luaL_Reg[]){{"csv_row", csv_row}, {"end_lines", end_lines}, {"to_utf8", to_utf8}, {0}});
}
