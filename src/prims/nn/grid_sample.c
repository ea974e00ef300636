/* grid_sample(input, grid, interpolation, padding, align_corners) */
#include "kernels/nn/grid_sample.h"

#include "core/pool.h"
#include "exec/copy.h"
#include "exec/primitive.h"

enum { LONGEST_SIDE = 1 << 30, BATCHES_IN_TASK = 8, CHANNELS_IN_TASK = 512 };

static tn_status infer_grid_sample(const tn_call *call, tn_tensor *result) {
  const tn_tensor *input = call->args[0].tensor, *grid = call->args[1].tensor;
  int64_t interpolation = call->args[2].integer, padding = call->args[3].integer;
  if (input->ndim != 4 || grid->ndim != 4 || grid->shape[0] != input->shape[0] || grid->shape[3] != 2) {
    return tn_refuse(call, "the input must be [N, C, H, W] and the grid [N, rows, columns, 2], not %s and %s",
                     tn_shape_text(input), tn_shape_text(grid));
  }
  if (tn_min(input->shape[2], input->shape[3]) < 1 || tn_max(input->shape[2], input->shape[3]) > LONGEST_SIDE) {
    return tn_refuse(call, "the height and width of %s must be from 1 to 2^30", tn_shape_text(input));
  }
  if (tn_dtype_kind(input->dtype) != TN_KIND_FLOAT || grid->dtype != input->dtype) {
    return tn_refuse(call, "the input and the grid must have one float dtype, not %s and %s",
                     tn_dtype_name(input->dtype), tn_dtype_name(grid->dtype));
  }
  if (interpolation < TN_GRID_BILINEAR || interpolation > TN_GRID_BICUBIC) {
    return tn_refuse(call, "interpolation_mode must be 0 (bilinear), 1 (nearest) or 2 (bicubic), not %lld",
                     (long long)interpolation);
  }
  if (padding < TN_GRID_ZEROS || padding > TN_GRID_REFLECTION) {
    return tn_refuse(call, "padding_mode must be 0 (zeros), 1 (border) or 2 (reflection), not %lld",
                     (long long)padding);
  }
  int64_t shape[] = {input->shape[0], input->shape[1], grid->shape[1], grid->shape[2]};
  return tn_shape(result, input->dtype, shape, 4, &call->context->error);
}

typedef struct {
  tn_grid_settings settings;
  tn_tensor input, grid, result; /* dense, and of the compute type */
  int64_t tasks_per_image, channel_parts;
} sampling_job;

static void run_task(void *data, int64_t task, int worker) {
  const sampling_job *job = data;
  tn_grid_loop loop = tn_grid_loop_for(job->input.dtype);
  int64_t channel = task % job->channel_parts * CHANNELS_IN_TASK;
  task /= job->channel_parts;
  tn_grid_settings settings = job->settings;
  settings.channels = tn_min(CHANNELS_IN_TASK, settings.channels - channel);
  int64_t image = task / job->tasks_per_image, size = tn_dtype_size(job->input.dtype);
  int64_t first = task % job->tasks_per_image * BATCHES_IN_TASK * TN_GRID_POINTS;
  int64_t stop = tn_min(first + BATCHES_IN_TASK * TN_GRID_POINTS, job->settings.result_stride);
  for (; first < stop; first += TN_GRID_POINTS) {
    loop(job->result.data + (image * job->result.strides[0] + channel * settings.result_stride + first) * size,
         job->input.data + (image * job->input.strides[0] + channel * settings.height * settings.width) * size,
         job->grid.data + (image * job->grid.strides[0] + 2 * first) * size, (int)tn_min(TN_GRID_POINTS, stop - first),
         &settings);
  }
}

static tn_status run_grid_sample(const tn_call *call, const tn_tensor *result) {
  if (tn_numel(result) == 0) return TN_OK;
  tn_context *context = call->context;
  const tn_value *args = call->args;
  const int64_t *shape = args[0].tensor->shape, points = result->shape[2] * result->shape[3];
  sampling_job job = {
      {(tn_grid_interpolation)args[2].integer, (tn_grid_padding)args[3].integer, args[4].integer, shape[1], shape[2],
       shape[3], points},
      .tasks_per_image = tn_divide_up(points, BATCHES_IN_TASK * TN_GRID_POINTS),
      .channel_parts = tn_divide_up(shape[1], CHANNELS_IN_TASK),
  };
  tn_dtype compute = tn_compute_dtype(result->dtype);
  tn_status status = tn_contiguous(context, args[0].tensor, compute, &job.input);
  if (status == TN_OK) status = tn_contiguous(context, args[1].tensor, compute, &job.grid);
  if (status == TN_OK) {
    status = compute == result->dtype ? tn_contiguous(context, result, compute, &job.result)
                                      : tn_empty(context, compute, result->shape, 4, &job.result);
  }
  int64_t tasks = shape[0] * job.tasks_per_image * job.channel_parts;
  if (status == TN_OK) status = tn_parallel(context, context->threads, tasks, run_task, &job);
  if (status == TN_OK) status = tn_copy(context, result, &job.result);
  tn_release(&job.input);
  tn_release(&job.grid);
  tn_release(&job.result);
  return status;
}

const tn_primitive tn_grid_sample_primitives[] = {
    {"grid_sample", "TTiib>T", infer_grid_sample, run_grid_sample, 0, 0},
    {0},
};
