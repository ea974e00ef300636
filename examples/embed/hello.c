/* cc hello.c $(pkg-config --cflags --libs tenon) && ./a.out */
#include <stdio.h>
#include <tenon.h>

static const char *script = "tn.Library('hello'):op('brighten(Tensor x, float by) -> Tensor', function(x, by)\n"
                            "  return (x * by):clamp(0, 1)\n"
                            "end)";

int main(void) {
  float pixels[] = {0.1F, 0.4F, 0.8F};
  int64_t shape[] = {3};
  tenon_buffer buffer = {.size = sizeof buffer, .data = pixels, .dtype = TENON_FLOAT32, .ndim = 1, .shape = shape};
  tenon_vm *vm = NULL;
  tenon_tensor *image = NULL;
  bool failed = tenon_open(NULL, &vm) || tenon_load(vm, "hello", script, NULL) || tenon_wrap(&buffer, &image);

  tenon_value args[] = {tenon_tensor_value(image), tenon_number(2)};
  failed = failed || tenon_call(vm, "hello::brighten_", args, 2, NULL); /* the in-place form comes with the op */
  if (failed) fprintf(stderr, "%s\n", tenon_error());
  else printf("%g %g %g\n", pixels[0], pixels[1], pixels[2]);

  tenon_tensor_free(image);
  tenon_close(vm);
  return failed;
}
