#include "formats/cells.h"

#include <string.h>

#include "core/arithmetic.h"
#include "formats/numeral.h"

bool tn_holds_missing(const tn_cell *cell) {
  static const char *const words[] = {"",     "na",       "n/a",    "#n/a",    "#na",     "<na>",
                                      "null", "none",     "nil",    "missing", "\\n",     "n.a.",
                                      "?",    "#n/a n/a", "1.#ind", "-1.#ind", "1.#qnan", "-1.#qnan"};
  for (int i = 0; i < TN_COUNT_OF(words); i++) {
    if (tn_spells(cell->start, cell->end, words[i])) return true;
  }
  return false;
}

bool tn_holds_number(const tn_cell *cell) {
  tn_numeral unused;
  return tn_parse_numeral(cell->start, cell->end, '.', &unused);
}

/* Such as #N/A, #DIV/0! and #NAME?, in any language. */
static bool is_failed_formula(const tn_cell *cell) {
  for (const char *at = cell->start; at < cell->end; at++) {
    if (*at == ' ' || (*at >= 'a' && *at <= 'z')) return tn_holds_missing(cell);
  }
  return cell->end[-1] == '!' || cell->end[-1] == '?' || tn_holds_missing(cell);
}

bool tn_may_be_comment(const tn_cursor *cursor, const tn_cell *first) {
  if (cursor->comments != TN_COMMENTS_UNLESS_ROWS || first->is_quoted || *first->start != '#') return false;
  return first->end - first->start > 1 && !is_failed_formula(first);
}

/* A line that starts with # is a row if the # is a cell of its own, or begins a word and a value follows. */
static bool starts_comment(tn_cursor cursor) {
  if (*cursor.at != '#' || cursor.comments == TN_COMMENTS_NEVER) return false;
  char next = cursor.at[1];
  tn_cell cell = tn_take_cell(&cursor);
  if (is_failed_formula(&cell)) return false;
  if (cursor.comments == TN_COMMENTS_ALWAYS || tn_is_padding(&cursor, next)) return true;
  if (next == cursor.separator) return false;
  while (!cell.is_last) {
    cell = tn_take_cell(&cursor);
    if (tn_holds_number(&cell) || tn_holds_missing(&cell)) return false;
  }
  return true;
}

bool tn_find_row(tn_cursor *cursor) {
  for (; cursor->at < cursor->end; cursor->at++, cursor->line++) {
    tn_skip_padding(cursor);
    if (starts_comment(*cursor)) cursor->at = memchr(cursor->at, '\n', (size_t)(cursor->end - cursor->at));
    if (*cursor->at != '\n') return true;
  }
  return false;
}
