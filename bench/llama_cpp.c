/* llama.cpp, through its library, doing what bench/llama.lua does.
   usage: llama-cpp MODEL THREADS plain|flash prompt|decode LENGTH ID... */
#include <llama.h>

#include "commands.h"

enum { MAX_TOKENS = 256, FIRST_ID = 6 };

static struct llama_context *context;
static llama_token ids[MAX_TOKENS];
static int id_count, length, decoded, vocabulary;
static bool decodes;

static void run(int start, llama_token *tokens, int count) {
  llama_memory_seq_rm(llama_get_memory(context), 0, start, -1);
  if (llama_decode(context, llama_batch_get_one(tokens, count)) != 0) exit(EXIT_FAILURE);
  llama_synchronize(context);
}

static void repeat(long calls) {
  for (long call = 0; call < calls; call++, decoded++) {
    if (decodes) run(id_count + decoded % length, &ids[decoded % length], 1);
    else run(0, ids, id_count);
  }
}

static void save_logits(const char *path) {
  repeat(1);
  FILE *file = fopen(path, "wb");
  if (!file) exit(EXIT_FAILURE);
  fwrite(llama_get_logits_ith(context, -1), sizeof(float), (size_t)vocabulary, file);
  fclose(file);
}

static void log_errors(enum ggml_log_level level, const char *text, void *unused) {
  if (level == GGML_LOG_LEVEL_ERROR) fputs(text, stderr);
}

int main(int count, char **words) {
  id_count = count - FIRST_ID;
  if (id_count < 1 || id_count > MAX_TOKENS) return EXIT_FAILURE;
  for (int i = 0; i < id_count; i++) ids[i] = (llama_token)strtol(words[FIRST_ID + i], NULL, 10);
  decodes = strcmp(words[4], "decode") == 0;
  length = (int)strtol(words[5], NULL, 10);

  llama_log_set(log_errors, NULL);
  llama_backend_init();
  struct llama_model_params loading = llama_model_default_params();
  loading.n_gpu_layers = 0;
  struct llama_model *model = llama_model_load_from_file(words[1], loading);
  if (!model) return EXIT_FAILURE;
  vocabulary = llama_vocab_n_tokens(llama_model_get_vocab(model));
  struct llama_context_params settings = llama_context_default_params();
  settings.n_ctx = MAX_TOKENS;
  settings.n_threads = settings.n_threads_batch = (int)strtol(words[2], NULL, 10);
  settings.flash_attn_type =
      strcmp(words[3], "flash") == 0 ? LLAMA_FLASH_ATTN_TYPE_ENABLED : LLAMA_FLASH_ATTN_TYPE_DISABLED;
  context = llama_init_from_model(model, settings);
  if (!context) return EXIT_FAILURE;
  run(0, ids, id_count);
  return serve(repeat, save_logits);
}
