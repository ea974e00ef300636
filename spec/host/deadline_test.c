/* A deadline can be noticed only where the clock is read, so these let it pass at each reading in turn. */
#include "harness.h"
#include "sweep.h"

enum { LIMIT_SECONDS = 1000, MOST_SOURCE_BYTES = 8192 };

static const char *varied_work(void) {
  static char source[MOST_SOURCE_BYTES];
  FILE *file = fopen("spec/support/varied_work.lua", "r");
  CHECK(file && fread(source, 1, sizeof source, file) < sizeof source);
  fclose(file);
  return source;
}

static tenon_vm *open_sandbox(void) {
  tenon_vm *vm;
  OK(tenon_open(&(tenon_options){sizeof(tenon_options), TENON_SANDBOX, .threads = 1, .time_limit = LIMIT_SECONDS},
                &vm));
  return vm;
}

/* The first reading is the one that sets the deadline. */
static bool fork_and_pass_deadline(void) {
  static bool has_deadline;
  if (has_deadline) return fork_at_point();
  has_deadline = true;
  return false;
}

static void time_out_everywhere(tenon_vm *vm, const char *source) {
  hour_passes = fork_and_pass_deadline;
  tenon_status status = tenon_run(vm, NULL, source, NULL);
  hour_passes = NULL;
  CHECK(status == (sweep.is_child ? TENON_TIMED_OUT : TENON_OK));
  OK(tenon_run(vm, NULL, source, NULL));
  end_sweep();
  CHECK(sweep.tried > 20);
  printf("timed out at %ld of %ld readings of the clock in turn\n", sweep.tried, sweep.seen);
}

TEST(the_deadline_may_pass_anywhere_in_a_first_run) {
  tenon_vm *vm = open_sandbox();
  sweep.stride = 11; /* most readings are in long runs of loading, which end alike */
  time_out_everywhere(vm, varied_work());
  tenon_close(vm);
}

TEST(the_deadline_may_pass_anywhere_in_a_later_run) {
  tenon_vm *vm = open_sandbox();
  OK(tenon_run(vm, NULL, varied_work(), NULL));
  time_out_everywhere(vm, varied_work());
  tenon_close(vm);
}
