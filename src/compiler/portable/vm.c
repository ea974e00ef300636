/* Runs the portable form. Each handler jumps straight to the next instruction's, which predicts better than a
   switch. */
#include <string.h>

#include "compiler/portable/instructions.h"

#define WORD(offset) (*(tn_word *)(frame + (offset)))
#define RESULT WORD(at->result)
#define A WORD(at->a)
#define B WORD(at->b)
#define BUFFER ((const tn_kept_buffer *)B.pointer)
#define ADDRESS ((tn_word){.integer = A.integer + B.integer * at->scale + at->offset}.pointer)
#define SPEND_FUEL \
  if (__builtin_expect((fuel -= at->result) < 0, false)) goto poll

/* The asm differs at each use, which keeps the compiler from merging the jumps. */
#define GO_TO(instruction) \
  do { \
    at = (instruction); \
    const void *handler = handlers[at->op]; \
    __asm__("" : "+r"(handler) : "i"(__COUNTER__)); \
    goto *handler; \
  } while (0)

static void run(tn_worker *worker, const tn_vm_instruction *at, char *frame) {
  static const void *const handlers[TN_VM_OP_COUNT] = {
#define HANDLER(op, name, ...) [op] = &&do_##name,
#include "compiler/portable/handlers.def"
#undef HANDLER
  };
  int64_t fuel = worker->fuel;
  tn_word result;
  GO_TO(at);

#define HANDLER(op, name, ...) \
  do_##name : { __VA_ARGS__; } \
  GO_TO(at + 1);
#include "compiler/portable/handlers.def"
#undef HANDLER

poll: /* the instruction runs again, and spends its fuel then */
  worker->fuel = fuel + at->result;
  tn_serve_poll(worker, NULL, NULL);
  if (worker->status != TN_OK) return;
  fuel = worker->fuel;
  GO_TO(at);
serve_pair:
  WORD(TN_VM_FIRST_OPERAND_WORD * sizeof(tn_word)) = A;
  WORD((TN_VM_FIRST_OPERAND_WORD + 1) * sizeof(tn_word)) = B;
serve:
  worker->fuel = fuel;
  result = at->site->serve(worker, at->site, (const tn_word *)frame + TN_VM_FIRST_OPERAND_WORD);
  if (worker->status != TN_OK) return;
  RESULT = result;
  fuel = worker->fuel;
  GO_TO(at + 1);
finish:
  worker->fuel = fuel;
}

void tn_run_portable(tn_worker *worker, const tn_function *function) {
  const tn_vm_function *self = function->data;
  tn_kept_buffer *frame = &worker->buffers[self->frame_buffer];
  size_t constant_bytes = (size_t)self->constant_count * sizeof(tn_word);
  int64_t value_bytes = self->first_constant * (int64_t)sizeof(tn_word);
  if (!tn_reserve_buffer(worker, frame, value_bytes + (int64_t)constant_bytes, 0)) return;
  memcpy(frame->data + value_bytes, self->constants, constant_bytes);
  run(worker, self->instructions, frame->data);
}
