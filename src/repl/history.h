/* The history file: an entry to a line, with its newlines and backslashes escaped. It is only appended to, so prompts
   can share it. When it is full it becomes PATH.old, in the place of the last one. */
#ifndef TN_REPL_HISTORY_H
#define TN_REPL_HISTORY_H

#include <stdbool.h>

/* Calls `take` with each entry, oldest first. */
void tn_read_history(const char *path, void (*take)(void *data, const char *entry), void *data);

/* Makes the file and its folders if need be, for the user alone. Gives false, with errno set, if it fails. */
bool tn_append_history(const char *path, const char *entry);

#endif
