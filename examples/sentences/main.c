/* Turns sentences into embeddings with a model that PyTorch exported, and no Python. It prints how near each one is to
   the first, then a tab, then the sentence or, with --vectors, its embedding. `make sentences` builds and runs it.

   usage: sentences [--vectors] embed.lua FOLDER SENTENCE... */
#include <stdio.h>
#include <string.h>
#include <tenon.h>

static tenon_status call_with_text(tenon_vm *vm, const tenon_value *function, const char *text, tenon_value *result) {
  tenon_value argument = tenon_string(text);
  return tenon_call_object(vm, function->as.object, &argument, 1, result);
}

static void print_line(const tenon_tensor *first, const tenon_tensor *embedding, const char *sentence) {
  const float *a = tenon_tensor_data(first), *b = tenon_tensor_data(embedding);
  int64_t width = tenon_tensor_numel(embedding);
  double cosine = 0; /* both are unit vectors */
  for (int64_t i = 0; i < width; i++) cosine += (double)a[i] * b[i];
  printf("%6.3f\t%s", cosine, sentence ? sentence : "");
  for (int64_t i = 0; i < width && !sentence; i++) printf("%.9g ", b[i]);
  printf("\n");
}

int main(int argc, char **argv) {
  bool shows_vectors = argc > 1 && strcmp(argv[1], "--vectors") == 0;
  char **words = argv + 1 + shows_vectors;
  if (argc - shows_vectors < 4) {
    fprintf(stderr, "usage: sentences [--vectors] embed.lua FOLDER SENTENCE...\n");
    return 2;
  }

  tenon_vm *vm = NULL;
  tenon_value open = tenon_nil(), embed = tenon_nil(), first = tenon_nil();
  bool failed = tenon_open(NULL, &vm) || tenon_load_file(vm, words[0], &open) ||
                call_with_text(vm, &open, words[1], &embed) || call_with_text(vm, &embed, words[2], &first);
  for (char **sentence = words + 2; *sentence && !failed; sentence++) {
    tenon_value embedding;
    failed = call_with_text(vm, &embed, *sentence, &embedding);
    if (!failed) print_line(first.as.tensor, embedding.as.tensor, shows_vectors ? NULL : *sentence);
    tenon_value_free(&embedding);
  }
  if (failed) fprintf(stderr, "%s\n", tenon_error());

  tenon_value_free(&first);
  tenon_value_free(&embed);
  tenon_value_free(&open);
  tenon_close(vm);
  return failed;
}
