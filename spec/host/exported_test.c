#include <math.h>

#include "harness.h"

enum { LENGTH = 4, WIDTH = 16 };

/* The second sentence that the encoder was checked on is this long without its padding. */
static const char *const answer = "local answer = tn.load('spec/formats/exported/encoder.safetensors')\n"
                                  "return answer.input_ids['1:2, :4']:clone(), tn.ones(1, 4):long(),\n"
                                  "  answer.result[1][':4']:clone()";

static void check_close(const float *got, const tenon_value *wanted) {
  for (int i = 0; i < LENGTH * WIDTH; i++) CHECK(fabsf(got[i] - floats_of(wanted)[i]) < 1e-4F);
}

TEST(a_host_loads_and_calls_an_exported_program) {
  tenon_vm *vm = open_vm();
  tenon_value program, given, hidden;
  OK(tenon_call(vm, "tn.load", VALUES(tenon_string("spec/formats/exported/encoder.pt2")), &program));
  OK(tenon_run(vm, NULL, answer, &given));
  tenon_field mask = {"attention_mask", given.as.items[1]};
  OK(tenon_call_object(vm, program.as.object, VALUES(given.as.items[0], tenon_record(&mask, 1)), &hidden));
  check_close(floats_of(&hidden), &given.as.items[2]);
  tenon_value_free(&hidden);
  REFUSED(tenon_call_object(vm, program.as.object, given.as.items, 1, &hidden), "'attention_mask' is missing");
  tenon_value_free(&given);
  tenon_value_free(&program);
  tenon_close(vm);
}

TEST(a_prepared_exported_program_allocates_nothing) {
  tenon_vm *vm = open_vm();
  const char *library = "local encoder = tn.load('spec/formats/exported/encoder.pt2')\n"
                        "tn.Library('models'):op('encode(Tensor ids, Tensor mask) -> Tensor', encoder)";
  tenon_value given;
  tenon_prepared *call;
  OK(tenon_load(vm, "models", library, NULL));
  OK(tenon_run(vm, NULL, answer, &given));
  OK(tenon_prepare(vm, "models::encode", given.as.items, 2, &call));
  long before = allocator_calls;
  OK(tenon_prepared_run(call));
  CHECK(allocator_calls == before);
  check_close(tenon_tensor_data(tenon_prepared_result(call, 0)), &given.as.items[2]);
  tenon_prepared_free(call);
  tenon_value_free(&given);
  tenon_close(vm);
}
