/* Runs the portable form. Each instruction jumps straight to the next one's handler, which predicts better than a
   switch. */
#include <string.h>

#include "compiler/portable/instructions.h"

#define WORD(offset) (*(tn_word *)(frame + (offset)))
#define RESULT WORD(at->result)
#define A WORD(at->a)
#define B WORD(at->b)
#define ADDRESS ((void *)(A.integer + (int64_t)((uint64_t)B.integer << at->shift) + at->offset))

#define GO_TO(instruction) goto *handlers[(at = (instruction))->op]
#define NEXT GO_TO(at + 1)

/* X(number, condition, whether it is on floats) */
#define ON_CONDITIONS(X) \
  X(0, TN_EQUAL, false) \
  X(1, TN_NOT_EQUAL, false) \
  X(2, TN_LESS, false) \
  X(3, TN_NOT_LESS, false) X(4, TN_AT_MOST, false) X(5, TN_NOT_AT_MOST, false) X(6, TN_BELOW, false) \
      X(7, TN_NOT_BELOW, false) X(8, TN_EQUAL, true) X(9, TN_NOT_EQUAL, true) X(10, TN_LESS, true) \
          X(11, TN_NOT_LESS, true) X(12, TN_AT_MOST, true) X(13, TN_NOT_AT_MOST, true)

#define SPEND_FUEL \
  if (__builtin_expect((fuel -= at->result) < 0, false)) { \
    worker->fuel = fuel; \
    tn_serve_poll(worker, NULL, NULL); \
    if (worker->status != TN_OK) return; \
    fuel = worker->fuel; \
  }

__attribute__((noinline)) static tn_word serve_two(tn_worker *worker, const tn_site *site, tn_word a, tn_word b) {
  return site->serve(worker, site, (tn_word[]){a, b});
}

/* NOLINTBEGIN(performance-no-int-to-ptr): addresses are integers in lowered code */
static void run(tn_worker *worker, const tn_vm_instruction *at, char *frame) {
  // clang-format off
  static const void *const handlers[TN_VM_OP_COUNT] = {
#define OPERATION(name, result, operands, expression) [TN_NODE_##name] = &&do_##name,
#include "compiler/operations.def"
#undef OPERATION
#define CONDITION(number, ...) [TN_VM_COMPARE + number] = &&compare_##number, [TN_VM_BRANCH + number] = &&branch_##number,
    ON_CONDITIONS(CONDITION)
#undef CONDITION
#define ACCESS(dtype, ...) [TN_VM_LOAD + dtype] = &&load_##dtype, [TN_VM_STORE + dtype] = &&store_##dtype,
    TN_ON_STORED_TYPES(ACCESS)
#undef ACCESS
    [TN_VM_SELECT] = &&select, [TN_VM_CALL_UNARY] = &&call_unary, [TN_VM_CALL_BINARY] = &&call_binary,
    [TN_VM_CALL_ON_INTEGERS] = &&call_on_integers, [TN_VM_WORKER] = &&get_worker, [TN_VM_MOVE] = &&move,
    [TN_VM_CHECK_INDEX] = &&check_index, [TN_VM_CHECK_STACK] = &&check_stack, [TN_VM_STACK_ROOM] = &&stack_room,
    [TN_VM_SERVICE] = &&service, [TN_VM_POLL] = &&poll, [TN_VM_REPEAT] = &&repeat, [TN_VM_COUNT] = &&count,
    [TN_VM_JUMP] = &&jump, [TN_VM_RETURN] = &&finish,
  };
  int64_t fuel = worker->fuel;
  GO_TO(at);

#define OPERATION(name, result, operands, expression) \
  do_##name: { \
    __attribute__((unused)) const tn_word a = A, b = B; \
    RESULT.result = (expression); \
    NEXT; \
  }
#include "compiler/operations.def"
#undef OPERATION

#define CONDITION(number, condition, are_floats) \
  compare_##number: \
    RESULT.integer = tn_meets(condition, are_floats, A, B); \
    NEXT; \
  branch_##number: \
    if (tn_meets(condition, are_floats, A, B)) GO_TO(at->target); \
    NEXT;
  ON_CONDITIONS(CONDITION)

#define ACCESS(dtype, Type, member) \
  load_##dtype: { \
    Type element; \
    memcpy(&element, ADDRESS, sizeof element); \
    RESULT.member = element; \
    NEXT; \
  } \
  store_##dtype: { \
    Type element = (Type)RESULT.member; \
    memcpy(ADDRESS, &element, sizeof element); \
    NEXT; \
  }
  TN_ON_STORED_TYPES(ACCESS)

select:
  RESULT = WORD(WORD(TN_VM_TRUTH_WORD).integer ? at->a : at->b);
  NEXT;
call_unary:
  RESULT.real = ((double (*)(double))at->function)(A.real);
  NEXT;
call_binary:
  RESULT.real = ((double (*)(double, double))at->function)(A.real, B.real);
  NEXT;
call_on_integers:
  RESULT.integer = ((int64_t (*)(int64_t, int64_t))at->function)(A.integer, B.integer);
  NEXT;
get_worker:
  RESULT.pointer = worker;
  NEXT;
move:
  RESULT = A;
  NEXT;
check_index: {
  int64_t index = A.integer < 0 ? A.integer + B.integer : A.integer;
  if ((uint64_t)index >= (uint64_t)B.integer) goto failure;
  RESULT.integer = index;
  NEXT;
}
check_stack:
  if (A.integer - at->result < (intptr_t)((const tn_kept_buffer *)B.pointer)->data) goto failure;
  NEXT;
stack_room:
  if (A.integer < ((const tn_kept_buffer *)B.pointer)->limit) RESULT = A;
  else RESULT = serve_two(worker, at->site, A, B);
  if (worker->status != TN_OK) return;
  NEXT;
service:
  worker->fuel = fuel;
  RESULT = at->site->serve(worker, at->site, (const tn_word *)frame + TN_VM_FIRST_OPERAND_WORD);
  if (worker->status != TN_OK) return;
  fuel = worker->fuel;
  NEXT;
poll:
  SPEND_FUEL
  NEXT;
repeat:
  SPEND_FUEL
  GO_TO(at->target);
count:
  SPEND_FUEL
  if (++A.integer < B.integer) GO_TO(at->target);
  NEXT;
jump:
  GO_TO(at->target);
failure:
  serve_two(worker, at->site, A, B);
finish:
  worker->fuel = fuel;
  // clang-format on
}
/* NOLINTEND(performance-no-int-to-ptr) */

void tn_run_portable(tn_worker *worker, const tn_function *function) {
  const tn_vm_function *self = function->data;
  tn_kept_buffer *frame = &worker->buffers[self->frame_buffer];
  size_t constant_bytes = (size_t)self->constant_count * sizeof(tn_word);
  int64_t value_bytes = self->first_constant * (int64_t)sizeof(tn_word);
  if (!tn_reserve_buffer(worker, frame, value_bytes + (int64_t)constant_bytes, 0)) return;
  memcpy(frame->data + value_bytes, self->constants, constant_bytes);
  run(worker, self->instructions, frame->data);
}
