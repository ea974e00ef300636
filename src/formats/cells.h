/* Cuts CSV text into rows and cells. */
#ifndef TN_FORMATS_CELLS_H
#define TN_FORMATS_CELLS_H

#include <stdbool.h>
#include <stdint.h>

/* Which of the lines that start with # are comments. A spreadsheet's mark for a failed formula never is. */
typedef enum { TN_COMMENTS_UNLESS_ROWS, TN_COMMENTS_ALWAYS, TN_COMMENTS_NEVER } tn_comments;

/* The text has "\n" for every line end, and ends with one. So no loop within a line needs to look for its end. */
typedef struct {
  const char *at, *end;
  int64_t line;
  char separator; /* a space stands for any run of spaces and tabs */
  tn_comments comments;
} tn_cursor;

/* Without its quotes and the spaces around it. */
typedef struct {
  const char *start, *end;
  bool is_quoted;
  bool is_last; /* in its row */
} tn_cell;

static inline bool tn_is_padding(const tn_cursor *cursor, char c) {
  return c == ' ' || (c == '\t' && cursor->separator != '\t');
}

static inline void tn_skip_padding(tn_cursor *cursor) {
  while (tn_is_padding(cursor, *cursor->at)) cursor->at++;
}

static inline bool tn_ends_cell(const tn_cursor *cursor, char c) {
  return c == cursor->separator || c == '\n' || (c == '\t' && cursor->separator == ' ');
}

/* Takes a cell that starts with a quote, unless that is not closed just before the cell's end. */
static inline bool tn_take_quoted(tn_cursor *cursor, tn_cell *cell) {
  tn_cursor ahead = *cursor;
  for (ahead.at++; ahead.at < ahead.end && (*ahead.at != '"' || ahead.at[1] == '"'); ahead.at++) {
    ahead.line += *ahead.at == '\n';
    ahead.at += *ahead.at == '"';
  }
  if (ahead.at == ahead.end) return false;
  const char *closing = ahead.at++;
  if (ahead.separator != ' ') tn_skip_padding(&ahead);
  if (!tn_ends_cell(&ahead, *ahead.at)) return false;
  *cell = (tn_cell){cursor->at + 1, closing, .is_quoted = true};
  *cursor = ahead;
  while (cell->start < cell->end && *cell->start == ' ') cell->start++;
  return true;
}

static inline tn_cell tn_take_cell(tn_cursor *cursor) {
  tn_skip_padding(cursor);
  tn_cell cell = {.start = cursor->at};
  if (*cursor->at != '"' || !tn_take_quoted(cursor, &cell)) {
    const char *at = cursor->at;
    while (!tn_ends_cell(cursor, *at)) at++;
    cursor->at = cell.end = at;
  }
  while (cell.end > cell.start && tn_is_padding(cursor, cell.end[-1])) cell.end--;
  if (cursor->separator == ' ') tn_skip_padding(cursor);
  cell.is_last = *cursor->at == '\n';
  cursor->line += cell.is_last;
  cursor->at += cell.is_last || cursor->separator != ' ';
  return cell;
}

/* Whether the cell is empty, or one of the words that programs write for a missing value. */
bool tn_holds_missing(const tn_cell *cell);

bool tn_holds_number(const tn_cell *cell);

/* Whether a row's first cell starts with a # that may as well start a comment. */
bool tn_may_be_comment(const tn_cursor *cursor, const tn_cell *first);

/* Passes blank lines and comments. False at the end of the text. */
bool tn_find_row(tn_cursor *cursor);

#endif
