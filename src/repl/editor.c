#include "repl/editor.h"

#if __has_include(<histedit.h>)
#include <errno.h>
#include <histedit.h>
#include <locale.h>
#include <stdlib.h>
#include <string.h>
#include <termios.h>
#include <unistd.h>

#include "core/arithmetic.h"
#include "core/optional.h"
#include "repl/history.h"
#include "repl/keyboard.h"

/* clang-format off */
#define FUNCTIONS(X) \
  X(el_init) X(el_end) X(el_set) X(el_wset) X(el_get) X(el_source) X(el_resize) X(el_gets) X(el_line) \
  X(el_insertstr) X(el_winsertstr) X(history_init) X(history_end) X(history)
/* clang-format on */
TN_OPTIONAL_LIBRARY(libedit, FUNCTIONS, "libedit.so.2 libedit.so.0", "libedit2");

#define MARK_PASTES "\033[?2004h"
#define STOP_MARKING_PASTES "\033[?2004l"
#define CLEAR_BELOW "\033[J"

enum { HISTORY_ENTRIES = 10000, CONTROL_C = 3, ESCAPE = 27 };

struct tn_editor {
  tn_editor_client client;
  EditLine *line;
  History *history;
  locale_t utf8; /* for this thread, and only while libedit runs: the host's locale is never changed */
  const char *prompt;
  bool may_idle, needs_drawing;
};

static const char *const bindings[][2] = {
    {"^I", "tenon-complete"},
    {"\033[200~", "tenon-paste"},
    {"^C", "ed-newline"}, /* which read_character makes of the signal */
    {"^R", "em-inc-search-prev"},
    {"^W", "ed-delete-prev-word"},
    {"\033[1~", "ed-move-to-beg"},
    {"\033[4~", "ed-move-to-end"},
    {"\033[3~", "ed-delete-next-char"},
    {"\033[1;5C", "em-next-word"},
    {"\033[1;5D", "ed-prev-word"},
    {"\033x", "ed-unassigned"}, /* these two would take libedit's own commands */
    {"\033X", "ed-unassigned"},
};

static tn_editor *editor_of(EditLine *line) {
  tn_editor *editor = NULL;
  libedit.el_get(line, EL_CLIENTDATA, &editor);
  return editor;
}

static const char *prompt_of(EditLine *line) { return editor_of(line)->prompt; }

static void send(const char *text) {
  fputs(text, stdout);
  fflush(stdout);
}

void tn_editor_make_room(tn_editor *editor) {
  if (editor->needs_drawing) return;
  const LineInfo *text = libedit.el_line(editor->line);
  send(text->lastchar == text->buffer ? "\r" CLEAR_BELOW : "\n" CLEAR_BELOW);
  editor->needs_drawing = true;
}

void tn_editor_offer(tn_editor *editor, const char *insertion, const char *listing) {
  if (listing) {
    tn_editor_make_room(editor);
    send(listing);
  }
  if (insertion) libedit.el_insertstr(editor->line, insertion);
}

static void draw_if_needed(tn_editor *editor) {
  if (editor->needs_drawing) libedit.el_set(editor->line, EL_REFRESH);
  editor->needs_drawing = false;
}

/* Gives a byte, or TN_INPUT_ENDED or TN_INPUT_INTERRUPTED, and deals with whatever else happens. */
static int next_byte(tn_editor *editor) {
  struct termios modes;
  bool has_modes = tcgetattr(STDIN_FILENO, &modes) == 0;
  for (;;) {
    int byte = tn_read_byte(editor->may_idle);
    if (byte == TN_INPUT_IDLE) {
      editor->client.idle(editor->client.data);
    } else if (byte == TN_INPUT_RESIZED) {
      libedit.el_resize(editor->line);
      send("\r" CLEAR_BELOW);
      editor->needs_drawing = true;
    } else if (byte == TN_INPUT_RESUMED) { /* the shell has had the terminal */
      if (has_modes) tcsetattr(STDIN_FILENO, TCSADRAIN, &modes);
      send(MARK_PASTES "\r" CLEAR_BELOW);
      editor->needs_drawing = true;
    } else {
      return byte;
    }
    draw_if_needed(editor);
  }
}

/* Gives 0 at the end of input. Bytes that are not UTF-8 are dropped. */
static int read_character(EditLine *line, wchar_t *character) {
  mbstate_t state = {0};
  for (;;) {
    int byte = next_byte(editor_of(line));
    if (byte == TN_INPUT_ENDED) return 0;
    if (byte == TN_INPUT_INTERRUPTED) byte = CONTROL_C;
    if (byte <= 0x7F || byte >= 0xC0) state = (mbstate_t){0};
    if (mbrtowc(character, &(char){(char)byte}, 1, &state) <= 1) return 1;
  }
}

static unsigned char complete(EditLine *line, wint_t key) {
  tn_editor *editor = editor_of(line);
  const LineInfo *text = libedit.el_line(line);
  editor->client.complete(editor->client.data, text->buffer, (size_t)(text->cursor - text->buffer));
  draw_if_needed(editor);
  return CC_REFRESH;
}

/* Inserts what the terminal has marked as pasted, so that its tabs complete nothing and its newlines run nothing. */
static unsigned char paste(EditLine *line, wint_t key) {
  static const wchar_t ending[] = L"\033[201~";
  size_t matched = 0;
  wchar_t character = 0;
  for (wchar_t previous = 0; ending[matched] && read_character(line, &character); previous = character) {
    if (tn_is_interrupted()) break;
    if (character == ending[matched]) {
      matched++;
      continue;
    }
    for (size_t i = 0; i < matched; i++) libedit.el_winsertstr(line, (wchar_t[]){ending[i], 0});
    matched = character == ESCAPE;
    if (character == ESCAPE || (character == '\n' && previous == '\r')) continue;
    libedit.el_winsertstr(line, (wchar_t[]){character == '\r' ? '\n' : character, 0});
  }
  return CC_REFRESH;
}

static void add_to_history(void *editor, const char *entry) {
  if (mbstowcs(NULL, entry, 0) == (size_t)-1) return; /* libedit could not show it */
  libedit.history(((tn_editor *)editor)->history, &(HistEvent){0}, H_ENTER, entry);
}

static void configure(tn_editor *editor) {
  EditLine *line = editor->line;
  libedit.el_set(line, EL_CLIENTDATA, editor);
  libedit.el_set(line, EL_EDITOR, "emacs");
  libedit.el_set(line, EL_PROMPT_ESC, prompt_of, *TN_INVISIBLE);
  libedit.el_wset(line, EL_GETCFN, read_character);
  libedit.el_wset(line, EL_ADDFN, L"tenon-complete", L"Complete a name", complete);
  libedit.el_wset(line, EL_ADDFN, L"tenon-paste", L"Insert pasted text", paste);
  for (int i = 0; i < TN_COUNT_OF(bindings); i++) libedit.el_set(line, EL_BIND, bindings[i][0], bindings[i][1], NULL);
  if (!editor->client.is_confined) libedit.el_source(line, NULL);

  libedit.history(editor->history, &(HistEvent){0}, H_SETSIZE, HISTORY_ENTRIES);
  libedit.history(editor->history, &(HistEvent){0}, H_SETUNIQUE, 1);
  libedit.el_set(line, EL_HIST, libedit.history, editor->history);
  if (editor->client.history_path) tn_read_history(editor->client.history_path, add_to_history, editor);
}

tn_status tn_open_editor(const tn_editor_client *client, tn_editor **editor, tn_error *error) {
  TN_TRY(tn_load_optional(&libedit.library, error));
  tn_editor *made = calloc(1, sizeof *made);
  if (!made) return tn_out_of_memory(error);
  made->client = *client;
  made->utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", NULL);
  if (!made->utf8) made->utf8 = newlocale(LC_CTYPE_MASK, "", NULL);
  locale_t hosts_locale = uselocale(made->utf8);
  made->history = libedit.history_init();
  made->line = made->history ? libedit.el_init("tenon", stdin, stdout, stderr) : NULL;
  if (made->line) configure(made);
  uselocale(hosts_locale);
  if (!made->line) {
    tn_close_editor(made);
    return tn_fail(error, "libedit could not start");
  }
  *editor = made;
  return TN_OK;
}

void tn_close_editor(tn_editor *editor) {
  if (!editor) return;
  if (editor->line) libedit.el_end(editor->line);
  if (editor->history) libedit.history_end(editor->history);
  if (editor->utf8) freelocale(editor->utf8);
  free(editor);
}

const char *tn_edit_line(tn_editor *editor, const char *prompt, bool may_idle) {
  editor->prompt = prompt;
  editor->may_idle = may_idle;
  locale_t hosts_locale = uselocale(editor->utf8);
  send(MARK_PASTES);
  libedit.el_set(editor->line, EL_PREP_TERM, 1); /* before the prompt shows, or quick typing would be echoed twice */
  int count;
  const char *text = libedit.el_gets(editor->line, &count);
  libedit.el_set(editor->line, EL_PREP_TERM, 0);
  send(STOP_MARKING_PASTES);
  uselocale(hosts_locale);
  return text;
}

void tn_editor_remember(tn_editor *editor, const char *entry) {
  locale_t hosts_locale = uselocale(editor->utf8);
  add_to_history(editor, entry);
  uselocale(hosts_locale);
  const char *path = editor->client.history_path;
  if (!path || tn_append_history(path, entry)) return;
  fprintf(stderr, "warning: the history will not be saved: %s: %s\n", path, strerror(errno));
  editor->client.history_path = NULL;
}
#else
tn_status tn_open_editor(const tn_editor_client *client, tn_editor **editor, tn_error *error) {
  return tn_fail(error, "Tenon was built without libedit; install libedit-dev and build it again");
}

/* No editor ever opens, so only the first of these is called. */
void tn_close_editor(tn_editor *editor) {}
const char *tn_edit_line(tn_editor *editor, const char *prompt, bool may_idle) { return NULL; }
void tn_editor_offer(tn_editor *editor, const char *insertion, const char *listing) {}
void tn_editor_make_room(tn_editor *editor) {}
void tn_editor_remember(tn_editor *editor, const char *entry) {}
#endif
