/* tenon_repl: reads entries, and has lua/tenon/repl run each as a call of its own, so that no limit or lock is held
   while it waits for a key. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "api/failure.h"
#include "api/handle.h"
#include "bind/limits.h"
#include "bind/terminal.h"
#include "repl/editor.h"
#include "repl/keyboard.h"
#include "repl/system.h"

enum { MAX_NAME_BYTES = 32, MAX_ENTRY_BYTES = 16 << 20 };

typedef struct {
  tenon_vm *vm;
  tenon_repl_options options;
  tn_editor *editor; /* NULL where lines are read plainly */
  bool is_typed;     /* standard input is a terminal */
  bool is_watching, is_over;
  char *entry; /* the lines so far, ending in a zero byte */
  size_t length, capacity;
} session;

/* A call of a function of `tenon.repl`. It gets the entry so far and, to complete, the line that is being edited. */
typedef struct {
  session *session;
  const char *function;
  const char *more;
  size_t more_length;
  bool answer;
} question;

static void put_question(lua_State *L, tenon_vm *vm, void *data) {
  question *asked = data;
  session *self = asked->session;
  tn_watch(L);
  tn_aim_interrupts(vm);
  tn_push_engine_function(L, vm, "tenon.repl", asked->function);
  lua_pushlstring(L, self->entry, self->length);
  lua_pushlstring(L, asked->more, asked->more_length);
  lua_concat(L, 2);
  tn_call_script(L, vm, 1);
  lua_settop(L, 2);
  asked->answer = lua_toboolean(L, 1);
  if (asked->more) tn_editor_offer(self->editor, lua_tostring(L, 1), lua_tostring(L, 2));
}

static tenon_status ask(question *asked) {
  tenon_status status = tn_enter(asked->session->vm, put_question, asked);
  tn_aim_interrupts(NULL);
  return status;
}

/* Gives false if the call fails. */
static bool is_so(session *self, const char *function) {
  question asked = {self, .function = function};
  return ask(&asked) == TENON_OK && asked.answer;
}

/* A single frame says no more than the message does. */
static void report_failure(const session *self) {
  bool has_color = tn_wants_color(STDERR_FILENO);
  const char *frames = tenon_traceback(), *second = strchr(frames, '\n');
  fflush(stdout);
  if (self->is_typed && tn_is_interrupted()) fputc('\n', stderr); /* after the terminal's ^C */
  fprintf(stderr, has_color ? "\033[1;31merror:\033[0m %s\n" : "error: %s\n", tenon_error());
  if (!second || !second[1]) return;
  for (const char *end; (end = strchr(frames, '\n')) != NULL; frames = end + 1) {
    const char *place_end = end[1] ? NULL : strstr(frames, ": in "); /* the last is the entry, and has no name */
    int length = (int)((place_end ? place_end : end) - frames);
    fprintf(stderr, has_color ? "  \033[2m%.*s\033[0m\n" : "  %.*s\n", length, frames);
  }
}

/* Gives the function's answer, or false after reporting its error. */
static bool run(session *self, const char *function) {
  question asked = {self, .function = function};
  if (ask(&asked) != TENON_OK) report_failure(self);
  clearerr(stdout); /* Ctrl-C may have cut a write short */
  return asked.answer;
}

static void complete(void *self, const char *text, size_t length) {
  ask(&(question){self, "complete", .more = text, .more_length = length});
}

static tenon_status append(session *self, const char *text, size_t length) {
  size_t needed = self->length + length + 1;
  if (needed > MAX_ENTRY_BYTES) return tenon_fail("an entry may be at most %d MB long", MAX_ENTRY_BYTES >> 20);
  if (needed > self->capacity) {
    char *larger = realloc(self->entry, 2 * needed);
    if (!larger) return tn_failure(TENON_NO_MEMORY, "out of memory");
    self->entry = larger;
    self->capacity = 2 * needed;
  }
  memcpy(self->entry + self->length, text, length);
  self->length += length;
  self->entry[self->length] = '\0';
  return TENON_OK;
}

typedef struct {
  char text[MAX_NAME_BYTES + 32];
} prompt;

/* The prompt of a further line is as wide as that of the first. */
static prompt format_prompt(const session *self) {
  bool has_color = self->editor && tn_wants_color(STDOUT_FILENO);
  const char *name = self->options.name;
  int width = 0;
  for (const char *byte = name; *byte; byte++) width += (*byte & 0xC0) != 0x80;
  prompt made;
  snprintf(made.text, sizeof made.text, "%s%*s>%s ", has_color ? TN_INVISIBLE "\033[1;32m" TN_INVISIBLE : "", width,
           self->length == 0 ? name : "...", has_color ? TN_INVISIBLE "\033[0m" TN_INVISIBLE : "");
  return made;
}

static void show_prompt(const session *self) {
  if (self->is_typed) fputs(format_prompt(self).text, stdout);
  fflush(stdout);
}

static void idle(void *data) {
  session *self = data;
  if (!is_so(self, "has_settled_change")) return;
  if (self->editor) tn_editor_make_room(self->editor);
  else putchar('\n');
  run(self, "reload_changed");
  if (!self->editor) show_prompt(self);
}

/* A pipe is read through `stdin`, so that an entry's own io.read gets the lines that follow it. */
static int read_plain_byte(session *self) {
  while (!self->is_typed) {
    int byte = getchar();
    if (byte != EOF) return byte;
    if (feof(stdin) || errno != EINTR || tn_is_interrupted()) return TN_INPUT_ENDED;
    clearerr(stdin);
  }
  for (;;) {
    int byte = tn_read_byte(self->is_watching);
    if (byte == TN_INPUT_IDLE) idle(self);
    else if (byte != TN_INPUT_RESIZED && byte != TN_INPUT_RESUMED) return byte;
  }
}

static tenon_status read_line(session *self) {
  if (self->editor) {
    prompt shown = format_prompt(self);
    const char *line = tn_edit_line(self->editor, shown.text, self->is_watching);
    self->is_over = !line;
    if (!line) putchar('\n');
    return line ? append(self, line, strlen(line)) : TENON_OK;
  }
  show_prompt(self);
  int byte;
  while ((byte = read_plain_byte(self)) >= 0) {
    TENON_TRY(append(self, &(char){(char)byte}, 1));
    if (byte == '\n') return TENON_OK;
  }
  self->is_over = byte == TN_INPUT_ENDED;
  if (self->is_typed) putchar('\n');
  return TENON_OK;
}

/* Leaves the entry empty after Ctrl-C. One that the end of input cuts short is run all the same, for its error. */
static tenon_status read_entry(session *self) {
  self->length = 0;
  do {
    TENON_TRY(read_line(self));
  } while (!self->is_over && !tn_is_interrupted() && is_so(self, "is_unfinished"));
  if (tn_is_interrupted()) self->length = 0;
  while (self->length > 0 && strchr(" \t\r\n", self->entry[self->length - 1])) self->entry[--self->length] = '\0';
  return TENON_OK;
}

static tenon_status converse(session *self) {
  while (!self->is_over) {
    /* Nobody is there to go on after Ctrl-C has stopped a piped entry. */
    if (tn_is_interrupted() && !self->is_typed) break;
    tn_forget_interrupt();
    self->is_watching = is_so(self, "is_watching");
    TENON_TRY(read_entry(self));
    if (self->length == 0) continue;
    if (self->editor) tn_editor_remember(self->editor, self->entry);
    if (self->is_watching) run(self, "reload_changed");
    if (run(self, "evaluate")) break;
  }
  return tn_is_interrupted() && !self->is_typed ? tn_failure(TENON_CANCELLED, "interrupted") : TENON_OK;
}

static void open_editor(session *self) {
  tn_editor_client client = {complete, idle, self, self->options.history, self->vm->options.flags & TENON_SANDBOX};
  tn_error error;
  if (tn_open_editor(&client, &self->editor, &error) == TN_OK) return;
  fprintf(stderr, "No line editing, history or completion: %s\n", error.message);
}

static void prepare(lua_State *L, tenon_vm *vm, void *unused) {
  if (vm->depth > 1) tn_raise(L, "the prompt cannot be opened from inside a call into its VM");
  tn_push_repl(L, vm->state);
}

tenon_status tenon_repl(tenon_vm *vm, const tenon_repl_options *options) {
  session self = {.vm = vm, .is_typed = isatty(STDIN_FILENO)};
  if (options) TENON_TRY(tn_read_options(&self.options, sizeof self.options, options, "tenon_repl_options"));
  if (!self.options.name) self.options.name = "tenon";
  if (strlen(self.options.name) > MAX_NAME_BYTES) {
    return tenon_fail("the name in a prompt may be at most %d bytes long", MAX_NAME_BYTES);
  }
  TENON_TRY(tn_enter(vm, prepare, NULL));
  if (!tn_claim_terminal()) return tn_failure(TENON_BUSY, "another prompt is open in this process");
  if (self.is_typed && tn_is_capable_terminal(STDOUT_FILENO)) open_editor(&self);
  tenon_status status = converse(&self);
  fflush(stdout);
  tn_close_editor(self.editor);
  tn_release_terminal();
  free(self.entry);
  return status;
}
