/* The part of libedit's ABI that the editor uses. The library is loaded at run time, and these declarations let Tenon
   build where its header is missing. */
#ifndef TN_REPL_LIBEDIT_H
#define TN_REPL_LIBEDIT_H

#include <stdio.h>
#include <wchar.h>

typedef struct editline EditLine;
typedef struct history History;

typedef struct {
  const char *buffer, *cursor, *lastchar;
} LineInfo;

typedef struct {
  int num;
  const char *str;
} HistEvent;

enum { CC_NORM = 0, CC_REFRESH = 4 };
enum { H_SETSIZE = 1, H_ENTER = 10, H_SETUNIQUE = 20 };
enum {
  EL_EDITOR = 2,
  EL_BIND = 4,
  EL_ADDFN = 9,
  EL_HIST = 10,
  EL_GETCFN = 13,
  EL_CLIENTDATA = 14,
  EL_PREP_TERM = 16,
  EL_REFRESH = 20,
  EL_PROMPT_ESC = 21,
};

EditLine *el_init(const char *program, FILE *input, FILE *output, FILE *errors);
void el_end(EditLine *line);
int el_set(EditLine *line, int setting, ...);
int el_wset(EditLine *line, int setting, ...);
int el_get(EditLine *line, int setting, ...);
int el_source(EditLine *line, const char *path);
void el_resize(EditLine *line);
const char *el_gets(EditLine *line, int *count);
const LineInfo *el_line(EditLine *line);
int el_insertstr(EditLine *line, const char *text);
int el_winsertstr(EditLine *line, const wchar_t *text);
History *history_init(void);
void history_end(History *entries);
int history(History *entries, HistEvent *event, int operation, ...);

#endif
