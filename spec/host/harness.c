/* usage: host-tests [TEXT...] runs the tests whose file or name holds one of the texts, each in a process of its own.
 */
#include "harness.h"

#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MAX_TESTS = 256, SECONDS_ALLOWED = 600 };

static struct {
  const char *file, *name;
  void (*run)(void);
} tests[MAX_TESTS];
static int test_count;

void add_test(const char *file, const char *name, void (*test)(void)) {
  tests[test_count].file = file;
  tests[test_count].name = name;
  tests[test_count++].run = test;
}

void fail_test(const char *file, int line, const char *what) {
  fflush(stdout);
  fprintf(stderr, "%s:%d: %s\n  last error: %s\n%s", file, line, what, tenon_error(), tenon_traceback());
  _exit(EXIT_FAILURE);
}

tenon_vm *open_vm(void) {
  tenon_vm *vm;
  OK(tenon_open(NULL, &vm));
  return vm;
}

tenon_tensor *wrap_floats(float *data, int64_t count, uint64_t flags) {
  tenon_tensor *tensor;
  OK(tenon_wrap(&(tenon_buffer){sizeof(tenon_buffer), data, TENON_FLOAT32, 1, &count, .flags = flags}, &tensor));
  return tensor;
}

const float *floats_of(const tenon_value *value) {
  CHECK(value->type == TENON_TYPE_TENSOR && tenon_tensor_dtype(value->as.tensor) == TENON_FLOAT32);
  return tenon_tensor_data(value->as.tensor);
}

double evaluate(tenon_vm *vm, const char *source) {
  tenon_value result;
  OK(tenon_run(vm, NULL, source, &result));
  CHECK(result.type == TENON_TYPE_INTEGER || result.type == TENON_TYPE_NUMBER);
  return result.type == TENON_TYPE_INTEGER ? (double)result.as.integer : result.as.number;
}

static bool passes(int test) {
  fflush(stdout);
  pid_t child = fork();
  if (child == 0) {
    alarm(SECONDS_ALLOWED);
    long blocks = live_blocks;
    tests[test].run();
    CHECK(live_blocks == blocks);
    exit(EXIT_SUCCESS);
  }
  int status;
  return waitpid(child, &status, 0) == child && status == 0;
}

int main(int count, char **words) {
  int passed = 0, failed = 0;
  for (int test = 0; test < test_count; test++) {
    bool is_chosen = count == 1;
    for (int i = 1; i < count; i++)
      is_chosen |= strstr(tests[test].file, words[i]) || strstr(tests[test].name, words[i]);
    if (!is_chosen) continue;
    if (passes(test)) {
      passed++;
    } else {
      printf("FAIL %s: %s\n", tests[test].file, tests[test].name);
      failed++;
    }
  }
  printf("C tests: %d passed, %d failed\n", passed, failed);
  return failed == 0 && passed > 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
