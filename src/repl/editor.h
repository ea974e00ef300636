/* Line editing, history and completion at a terminal, by libedit. */
#ifndef TN_REPL_EDITOR_H
#define TN_REPL_EDITOR_H

#include <stdbool.h>
#include <stddef.h>

#include "core/error.h"

typedef struct tn_editor tn_editor;

/* In a prompt, this stands on both sides of an escape sequence. */
#define TN_INVISIBLE "\1"

/* What the editor asks of its owner. */
typedef struct {
  /* On Tab, with the text before the cursor. It answers by tn_editor_offer. */
  void (*complete)(void *data, const char *text, size_t length);
  /* While no key comes. It calls tn_editor_make_room before it prints. */
  void (*idle)(void *data);
  void *data;
  const char *history_path; /* or NULL */
  bool is_confined;         /* the user's settings are ignored, since they can bind a key that runs a program */
} tn_editor_client;

/* Fails if libedit is missing. */
tn_status tn_open_editor(const tn_editor_client *client, tn_editor **editor, tn_error *error);
void tn_close_editor(tn_editor *editor);

/* Gives a line with its newline, or several if they were pasted or recalled. It lasts until the next call. NULL is the
   end of input. After Ctrl-C, the text is to be dropped. */
const char *tn_edit_line(tn_editor *editor, const char *prompt, bool may_idle);

/* Inserts text at the cursor, and shows `listing` below the line. Either may be NULL. */
void tn_editor_offer(tn_editor *editor, const char *insertion, const char *listing);

/* Moves off the line that is being edited, which is drawn again before the next key. */
void tn_editor_make_room(tn_editor *editor);

/* Adds an entry to the history, and to its file. */
void tn_editor_remember(tn_editor *editor, const char *entry);

#endif
