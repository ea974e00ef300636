/* A block processor whose effect can be edited while it runs. It plays a tone through the effect into a level meter,
   until Enter is pressed.

   cc audio.c $(pkg-config --cflags --libs tenon) -lm -pthread && ./a.out echo.lua */
#include <math.h>
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/stat.h>
#include <tenon.h>
#include <time.h>
#include <unistd.h>

enum { RATE = 48000, BLOCK = 256, DELAY = 1024, TONE_PERIOD = 64, METER_MILLISECONDS = 100 };

typedef struct {
  tenon_tensor *block, *line;
  tenon_prepared *effect;
  _Atomic float level; /* the peak of the latest block, until the meter takes it */
  atomic_bool is_stopping;
} player;

/* What a sound card's callback would do. Nothing here allocates, locks or runs Lua. */
static void process_block(player *self) {
  float *input = tenon_tensor_data(self->block);
  for (int i = 0; i < BLOCK; i++) input[i] = 0.25F * sinf(2 * (float)M_PI * i / TONE_PERIOD);
  if (tenon_prepared_run(self->effect) != TENON_OK) return;

  const float *output = tenon_tensor_data(tenon_prepared_result(self->effect, 0));
  float peak = 0;
  for (int i = 0; i < BLOCK; i++) peak = fmaxf(peak, fabsf(output[i]));
  self->level = peak;
}

static void *play(void *data) {
  player *self = data;
  const struct timespec block_time = {.tv_nsec = 1000000000LL * BLOCK / RATE};
  while (!self->is_stopping) {
    process_block(self);
    nanosleep(&block_time, NULL);
  }
  return NULL;
}

static tenon_status prepare(player *self, tenon_vm *vm) {
  tenon_status status = tenon_tensor_new(TENON_FLOAT32, 1, (int64_t[]){BLOCK}, &self->block);
  if (!status) status = tenon_tensor_new(TENON_FLOAT32, 1, (int64_t[]){DELAY}, &self->line);
  if (status) return status;
  tenon_value args[] = {tenon_tensor_value(self->block), tenon_tensor_value(self->line)};
  status = tenon_prepare(vm, "audio::process", args, 2, &self->effect);
  if (status) return status;

  const tenon_tensor *output = tenon_prepared_result(self->effect, 0);
  bool is_block = output && tenon_tensor_dtype(output) == TENON_FLOAT32 && tenon_tensor_numel(output) == BLOCK;
  return is_block ? TENON_OK : tenon_fail("audio::process must give %d float32 samples", BLOCK);
}

/* Whether the file has been written since `seen`, which is brought up to date. */
static bool has_changed(const char *path, struct timespec *seen) {
  struct stat file;
  if (stat(path, &file) != 0) return false;
  bool is_same = file.st_mtim.tv_sec == seen->tv_sec && file.st_mtim.tv_nsec == seen->tv_nsec;
  *seen = file.st_mtim;
  return !is_same;
}

static tenon_status run(player *self, tenon_vm *vm, const char *path) {
  struct timespec seen = {0};
  has_changed(path, &seen);
  tenon_status status = tenon_load_file(vm, path, NULL);
  if (!status) status = prepare(self, vm);
  if (status) return status;

  pthread_t audio_thread;
  if (pthread_create(&audio_thread, NULL, play, self) != 0) return tenon_fail("cannot start the audio thread");
  struct pollfd keyboard = {.fd = STDIN_FILENO, .events = POLLIN};
  while (poll(&keyboard, 1, METER_MILLISECONDS) == 0) {
    printf("level %.2f\n", atomic_exchange(&self->level, 0));
    if (has_changed(path, &seen)) {
      if (tenon_load_file(vm, path, NULL) == TENON_OK) puts("reloaded");
      else printf("kept the old effect: %s\n", tenon_error());
    }
    fflush(stdout);
  }
  self->is_stopping = true;
  pthread_join(audio_thread, NULL);
  return TENON_OK;
}

int main(int count, char **words) {
  player self = {0};
  tenon_vm *vm = NULL;
  tenon_status status = count == 2 ? tenon_open(NULL, &vm) : tenon_fail("usage: %s EFFECT.lua", words[0]);
  if (!status) status = run(&self, vm, words[1]);
  if (status) fprintf(stderr, "%s\n", tenon_error());

  tenon_prepared_free(self.effect);
  tenon_tensor_free(self.block);
  tenon_tensor_free(self.line);
  tenon_close(vm);
  return status != TENON_OK;
}
