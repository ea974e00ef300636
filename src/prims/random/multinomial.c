/* Weighted choice. A row's weights are the leaves of a binary tree of sums, so a draw and a removal each take log n. */
#include <float.h>
#include <math.h>

#include "core/pool.h"
#include "exec/copy.h"
#include "prims/random/random.h"

enum { WORK_PER_TASK = 8192 };

typedef struct {
  const tn_tensor *keys;
  tn_tensor weights; /* contiguous, float32 or float64 */
  int64_t categories, samples, rows, rows_per_key, rows_per_task;
  bool replacement;
  double *trees; /* one for each worker. Node i has the children 2i and 2i + 1, and the root is node 1. */
  int64_t *choices;
  tn_stop *stop;
} choice_job;

/* random_choices(keys [..., 2], weights [..., rows..., categories], samples, replacement) */
static tn_status infer_choices(const tn_call *call, tn_tensor *result) {
  const tn_tensor *keys = call->args[0].tensor, *weights = call->args[1].tensor;
  long long samples = call->args[2].integer;
  TN_TRY(tn_check_keys(call, keys));
  bool matches = weights->ndim >= keys->ndim;
  for (int d = 0; matches && d < keys->ndim - 1; d++) matches = keys->shape[d] == weights->shape[d];
  if (!matches) return tn_refuse(call, "keys %s do not match weights %s", tn_shape_text(keys), tn_shape_text(weights));
  if (tn_dtype_kind(weights->dtype) != TN_KIND_FLOAT) {
    return tn_refuse(call, "probabilities must be floats, not %s", tn_dtype_name(weights->dtype));
  }
  tn_tensor shaped = *weights;
  long long categories = shaped.shape[shaped.ndim - 1];
  if (samples <= 0) return tn_refuse(call, "num_samples must be positive, not %lld", samples);
  if (categories == 0) return tn_refuse(call, "there are no categories to draw from");
  if (samples > categories && !call->args[3].integer) {
    return tn_refuse(call, "cannot draw %lld of %lld categories without replacement", samples, categories);
  }
  shaped.shape[shaped.ndim - 1] = samples;
  return tn_shape(result, TN_INT64, shaped.shape, shaped.ndim, &call->context->error);
}

static inline double weight_at(const choice_job *job, int64_t row, int64_t category) {
  int64_t index = row * job->categories + category;
  const char *data = job->weights.data;
  return job->weights.dtype == TN_FLOAT32 ? ((const float *)data)[index] : ((const double *)data)[index];
}

static tn_status check_row(const tn_call *call, const choice_job *job, int64_t row) {
  long long positive = 0, needed = job->replacement ? 1 : job->samples, shown_row = row % job->rows_per_key;
  TN_FOR_UNTIL_STOPPED(i, 0, job->categories, job->stop) {
    double weight = weight_at(job, row, i);
    if (!(weight >= 0 && weight <= DBL_MAX)) {
      return tn_refuse(call, "probabilities must be finite and at least 0, but row %lld has %g at index %lld",
                       shown_row, weight, (long long)i);
    }
    positive += weight > 0;
  }
  if (tn_has_stopped(job->stop)) return tn_poll(call->context);
  if (positive >= needed) return TN_OK;
  if (positive == 0) return tn_refuse(call, "the probabilities of row %lld are all 0", shown_row);
  return tn_refuse(call,
                   "cannot draw %lld without replacement from row %lld, where only %lld probabilities are above 0",
                   needed, shown_row, positive);
}

static void add_up(const choice_job *job, double *tree) {
  TN_FOR_UNTIL_STOPPED(back, 1, job->categories, job->stop) {
    int64_t node = job->categories - back;
    tree[node] = tree[2 * node] + tree[2 * node + 1];
  }
}

static void build_tree(const choice_job *job, int64_t row, double *tree) {
  double *leaves = tree + job->categories;
  TN_FOR_UNTIL_STOPPED(i, 0, job->categories, job->stop) leaves[i] = weight_at(job, row, i);
  add_up(job, tree);
  if (isfinite(tree[1])) return;
  TN_FOR_UNTIL_STOPPED(i, 0, job->categories, job->stop) {
    leaves[i] = leaves[i] > 0 ? fmax(leaves[i] * 0x1p-64, DBL_TRUE_MIN) : 0;
  }
  add_up(job, tree);
}

/* Never enters a branch of weight 0, however the sums have rounded. */
static int64_t find_leaf(const double *tree, int64_t leaves, double fraction) {
  double rest = fraction * tree[1];
  int64_t node = 1;
  while (node < leaves) {
    double left = tree[2 * node];
    int goes_right = (rest >= left) & (tree[2 * node + 1] > 0);
    rest -= goes_right * left;
    node = 2 * node + goes_right;
  }
  return node;
}

static void remove_leaf(double *tree, int64_t node) {
  tree[node] = 0;
  while ((node /= 2) >= 1) tree[node] = tree[2 * node] + tree[2 * node + 1];
}

static void choose_rows(void *shared, int64_t task, int worker) {
  const choice_job *job = shared;
  double *tree = job->trees + worker * 2 * job->categories;
  for (int64_t row = task * job->rows_per_task; row < tn_min((task + 1) * job->rows_per_task, job->rows); row++) {
    tn_random_reader reader = {.key = tn_key_at(job->keys, row / job->rows_per_key),
                               .position = row % job->rows_per_key * job->samples};
    build_tree(job, row, tree);
    if (tn_has_stopped(job->stop)) return;
    TN_FOR_UNTIL_STOPPED(i, 0, job->samples, job->stop) {
      int64_t leaf = find_leaf(tree, job->categories, (double)(tn_random_word(&reader) >> 11) * 0x1p-53);
      job->choices[row * job->samples + i] = leaf - job->categories;
      if (!job->replacement) remove_leaf(tree, leaf);
    }
  }
}

static tn_status choose(const tn_call *call, choice_job *job) {
  tn_meter meter = {job->stop, 0};
  for (int64_t row = 0; row < job->rows; row++) {
    TN_TRY(check_row(call, job, row));
    if (tn_stops_after(&meter, job->categories)) return tn_poll(call->context);
  }
  int64_t tasks = tn_divide_up(job->rows, job->rows_per_task);
  int threads = (int)tn_min(call->context->threads, tasks);
  TN_TRY(tn_workspace(call->context, threads * 2 * job->categories * (int64_t)sizeof(double), (char **)&job->trees));
  return tn_parallel(call->context, threads, tasks, choose_rows, job);
}

static tn_status run_choices(const tn_call *call, const tn_tensor *result) {
  if (tn_numel(result) == 0) return TN_OK;
  const tn_tensor *weights = call->args[1].tensor;
  choice_job job = {
      .keys = call->args[0].tensor,
      .categories = weights->shape[weights->ndim - 1],
      .samples = call->args[2].integer,
      .rows_per_key = 1,
      .replacement = call->args[3].integer,
      .choices = (int64_t *)result->data,
      .stop = &call->context->stop,
  };
  for (int d = job.keys->ndim - 1; d < weights->ndim - 1; d++) job.rows_per_key *= weights->shape[d];
  job.rows = tn_numel(job.keys) / 2 * job.rows_per_key;
  job.rows_per_task = tn_divide_up(WORK_PER_TASK, job.categories + job.samples);
  tn_status status = tn_contiguous(call->context, weights, tn_compute_dtype(weights->dtype), &job.weights);
  if (status == TN_OK) status = choose(call, &job);
  tn_release(&job.weights);
  return status;
}

const tn_primitive tn_multinomial_primitives[] = {
    {"random_choices", "TTib>T", infer_choices, run_choices, 0, 0},
    {0},
};
