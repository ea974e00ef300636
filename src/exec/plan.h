/* A plan is a compiled graph: primitive calls and tile programs whose operands are views in numbered buffers.
   Replaying it infers nothing and allocates nothing. Every step is checked as it is added, so no plan reaches outside
   its buffers. */
#ifndef TN_EXEC_PLAN_H
#define TN_EXEC_PLAN_H

#include "exec/primitive.h"
#include "exec/program.h"

/* Buffer 0 is the arena. The inputs follow, and then the outputs. */
enum { TN_ARENA_BUFFER };

typedef struct {
  tn_tensor tensor; /* its data and storage are set at each replay */
  int buffer;
  int64_t offset; /* in bytes from the buffer's first element */
} tn_buffer_view;

typedef struct tn_step {
  struct tn_step *next;
  int view_count, written_count; /* the written views come first */
  tn_buffer_view *views;
  double seconds; /* of its last timed replay */

  const tn_primitive *primitive;
  tn_value args[TN_MAX_ARGUMENTS];

  tn_program *program; /* in place of a primitive */
  tn_tensor extent;    /* has the shape that the program runs over */
} tn_step;

typedef struct {
  tn_tensor declared;
  const tn_tensor *bound; /* what to use in the next replay */
  const tn_step *first_writer;
  int uses;
} tn_buffer;

/* Starts zeroed. */
typedef struct {
  int input_count, output_count;
  tn_buffer *buffers;
  tn_step *first, *last;
  struct tn_plan_block *blocks;
} tn_plan;

/* The caller then sets each input's and output's `declared`. */
tn_status tn_plan_open(tn_plan *plan, int input_count, int output_count, int64_t arena_bytes, tn_error *error);
void tn_plan_close(tn_plan *plan);

/* Gives zeroed memory that lasts as long as the plan, or NULL. */
void *tn_plan_allocate(tn_plan *plan, size_t bytes);

/* Checks a step whose memory came from tn_plan_allocate, and appends it. */
tn_status tn_plan_append(tn_context *context, tn_plan *plan, tn_step *step);

static inline tn_buffer *tn_plan_output(const tn_plan *plan, int output) {
  return &plan->buffers[1 + plan->input_count + output];
}

/* With the inputs bound: whether `target`, which has the output's shape and dtype, may be bound in its place. */
bool tn_plan_can_fill(tn_plan *plan, int output, const tn_tensor *target);

/* Inputs must be bound to tensors that are laid out as declared. */
tn_status tn_plan_run(tn_context *context, tn_plan *plan, bool timed);

/* Runs a plan that has no outputs only so that its kernels ask for their memory. It advances no generator. If a step
   refuses its values, it goes on with the next, and gives TN_INVALID at the end. */
tn_status tn_plan_warm_up(tn_context *context, tn_plan *plan);

#endif
