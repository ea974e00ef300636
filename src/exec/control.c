#include "exec/control.h"

#include "exec/plan_walk.h"

static bool is_sequence(const tn_control *control, int view) {
  return view >= control->first_sequence && view - control->first_sequence < control->sequence_count;
}

/* The view that is input `input`, counted from 1, of one of the step's plans. */
static int view_for(const tn_step *step, int plan, int input) {
  int shared_count = ((const tn_control *)step->state)->shared_count;
  return plan == 0 || input <= shared_count ? input : input + step->plans[0]->input_count - shared_count;
}

static bool input_fits(const tn_step *step, int view, const tn_buffer *buffer) {
  if (view >= step->view_count || (buffer->first_writer && view >= step->written_count)) return false;
  const tn_control *control = step->state;
  const tn_tensor *given = &step->views[view].tensor, *declared = &buffer->declared;
  int skipped = is_sequence(control, view);
  if (given->dtype != declared->dtype || given->ndim != declared->ndim + skipped) return false;
  if (skipped && given->shape[0] != control->length) return false;
  for (int d = 0; d < declared->ndim; d++) {
    if (given->shape[d + skipped] != declared->shape[d]) return false;
    if (declared->shape[d] > 1 && tn_numel(given) > 0 && given->strides[d + skipped] != declared->strides[d]) {
      return false;
    }
  }
  return true;
}

static bool plans_fit(const tn_step *step, int plan_count) {
  const tn_control *control = step->state;
  if (step->plan_count != plan_count || step->written_count < 1 || control->shared_count < 0) return false;
  const tn_buffer_view *arena = &step->views[0];
  bool fits = arena->buffer == TN_ARENA_BUFFER && arena->offset % TN_CACHE_LINE == 0;
  for (int p = 0; fits && p < plan_count; p++) {
    const tn_plan *plan = step->plans[p];
    fits = plan->output_count == 0 && plan->input_count >= control->shared_count &&
           plan->buffers[TN_ARENA_BUFFER].declared.shape[0] <= tn_span_of(&arena->tensor).high;
    for (int i = 1; fits && i <= plan->input_count; i++)
      fits = input_fits(step, view_for(step, p, i), &plan->buffers[i]);
  }
  return fits;
}

static bool decision_fits(tn_context *context, const tn_step *step) {
  const tn_control *control = step->state;
  if (control->sequence_count != 0 || control->predicate < 1 || control->predicate >= step->view_count) return false;
  const tn_tensor *predicate = &step->views[control->predicate].tensor;
  return predicate->dtype == TN_BOOL && predicate->ndim == 0 && plans_fit(step, 2);
}

static bool scan_fits(tn_context *context, const tn_step *step) {
  const tn_control *control = step->state;
  return control->length >= 0 && control->first_sequence >= 1 && control->sequence_count >= 0 &&
         control->sequence_count <= (int64_t)control->shared_count + 1 - control->first_sequence && plans_fit(step, 1);
}

static void bind_plans(tn_step *step) {
  for (int p = 0; p < step->plan_count; p++) {
    for (int i = 0; i <= step->plans[p]->input_count; i++) {
      step->plans[p]->buffers[i].bound = &step->views[view_for(step, p, i)].tensor;
    }
  }
}

static bool holds(const tn_step *step) {
  return *step->views[((const tn_control *)step->state)->predicate].tensor.data != 0;
}

static tn_status warm_up_both(tn_context *context, const tn_step *step) {
  tn_status first = tn_plan_run_nested(context, step->plans[0], TN_WARM_UP);
  if (first != TN_OK && first != TN_INVALID) return first;
  return tn_plan_run_nested(context, step->plans[1], TN_WARM_UP) ?: first;
}

static tn_status run_cond(tn_context *context, tn_step *step, tn_run_mode mode) {
  bind_plans(step);
  if (mode == TN_WARM_UP) return warm_up_both(context, step);
  return tn_plan_run_nested(context, step->plans[holds(step) ? 0 : 1], mode);
}

static tn_status run_while(tn_context *context, tn_step *step, tn_run_mode mode) {
  bind_plans(step);
  if (mode == TN_WARM_UP) return warm_up_both(context, step);
  for (;;) {
    TN_TRY(tn_poll(context));
    TN_TRY(tn_plan_run_nested(context, step->plans[0], mode));
    if (!holds(step)) return TN_OK;
    TN_TRY(tn_plan_run_nested(context, step->plans[1], mode));
  }
}

static void advance_sequences(tn_step *step, int64_t rows) {
  const tn_control *control = step->state;
  for (int i = 0; i < control->sequence_count; i++) {
    tn_tensor *sequence = &step->views[control->first_sequence + i].tensor;
    tn_advance(sequence, rows * sequence->strides[0]);
  }
}

static tn_status run_scan(tn_context *context, tn_step *step, tn_run_mode mode) {
  const tn_control *control = step->state;
  int64_t length = mode == TN_WARM_UP ? tn_min(control->length, 1) : control->length;
  bind_plans(step);
  for (int64_t done = 0; done < length; done++) {
    if (done > 0) advance_sequences(step, control->is_reversed ? -1 : 1);
    else if (control->is_reversed) advance_sequences(step, control->length - 1);
    TN_TRY(tn_poll(context));
    TN_TRY(tn_plan_run_nested(context, step->plans[0], mode));
  }
  return TN_OK;
}

static void walk(tn_step *step, tn_plan_walker *walker) {
  tn_control *control = step->state;
  tn_walk_structure(walker, control->shared_count);
  tn_walk_structure(walker, control->predicate);
  tn_walk_structure(walker, control->first_sequence);
  tn_walk_structure(walker, control->sequence_count);
  tn_walk_structure(walker, control->is_reversed);
  walker->words(walker, &control->length, 1);
}

const tn_step_kind tn_cond_step = {decision_fits, run_cond, walk};
const tn_step_kind tn_while_step = {decision_fits, run_while, walk};
const tn_step_kind tn_scan_step = {scan_fits, run_scan, walk};
