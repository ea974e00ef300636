/* What the standard streams can show. The prompt and the drawing functions both ask here. */
#ifndef TN_BIND_TERMINAL_H
#define TN_BIND_TERMINAL_H

#include <stdbool.h>

/* Whether it is a terminal that knows escape sequences. */
bool tn_is_capable_terminal(int descriptor);
bool tn_wants_color(int descriptor);

typedef struct {
  int columns, rows;
} tn_terminal_size;

/* 80 by 24 for what is not a terminal. */
tn_terminal_size tn_size_of_terminal(int descriptor);

#endif
