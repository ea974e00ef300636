/* Cuts CSV text into rows and cells. */
#ifndef TN_FORMATS_CELLS_H
#define TN_FORMATS_CELLS_H

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include "core/arithmetic.h"

/* The text has "\n" for every line end, and ends with one. So no loop within a line needs to look for its end. */
typedef struct {
  const char *at, *end;
  int64_t line;
  char separator; /* a space stands for any run of spaces and tabs */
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

/* A spreadsheet's mark for a failed formula starts like a comment, but its row must not vanish. */
static inline bool tn_starts_comment(const char *text) {
  static const char *const failures[] = {"#N/A", "#DIV/0!", "#VALUE!", "#NUM!", "#REF!", "#NAME?", "#NULL!"};
  if (*text != '#') return false;
  for (int i = 0; i < TN_COUNT_OF(failures); i++) {
    if (strncmp(text, failures[i], strlen(failures[i])) == 0) return false;
  }
  return true;
}

/* Passes blank lines and comments. False at the end of the text. */
static inline bool tn_find_row(tn_cursor *cursor) {
  for (; cursor->at < cursor->end; cursor->at++, cursor->line++) {
    tn_skip_padding(cursor);
    if (tn_starts_comment(cursor->at)) cursor->at = memchr(cursor->at, '\n', (size_t)(cursor->end - cursor->at));
    if (*cursor->at != '\n') return true;
  }
  return false;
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

#endif
