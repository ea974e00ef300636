/* A LADSPA plug-in whose effect is the Lua file that TENON_EFFECT names. It follows edits to that file while it plays.

   cc -shared -fPIC plugin.c $(pkg-config --cflags --libs tenon) -pthread -o tenon_filter.so
   TENON_EFFECT=filter.lua sox in.wav out.wav ladspa ./tenon_filter.so 800 2 */
#include <ladspa.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <tenon.h>
#include <time.h>

enum { CUTOFF, RESONANCE, INPUT, OUTPUT, PORT_COUNT };

/* The tensors that effect::process takes. */
enum { BLOCK, CUTOFF_ARG, RESONANCE_ARG, STATE, TENSOR_COUNT };

enum { LONGEST_BLOCK = 64, STATE_SIZE = 16, WATCH_MILLISECONDS = 100, LOAD_SECONDS = 30 };

typedef struct {
  LADSPA_Data *ports[PORT_COUNT];
  char *path;
  struct stat loaded; /* the file, as it was when it was last read */
  tenon_vm *vm;
  tenon_tensor *tensors[TENSOR_COUNT];
  tenon_prepared *effect;
  pthread_t watcher;
  bool is_watching;
  atomic_bool is_stopping;
  atomic_bool has_failed; /* the audio thread may not print, so it leaves its first error for the watcher */
  char failure[256];
} plugin;

/* ---- The audio thread. Nothing here allocates, locks or runs Lua. ---- */

static void connect_port(LADSPA_Handle handle, unsigned long port, LADSPA_Data *data) {
  plugin *self = handle;
  if (port < PORT_COUNT) self->ports[port] = data;
}

static void activate(LADSPA_Handle handle) {
  plugin *self = handle;
  memset(tenon_tensor_data(self->tensors[STATE]), 0, STATE_SIZE * sizeof(double));
}

static void run(LADSPA_Handle handle, unsigned long count) {
  plugin *self = handle;
  for (unsigned long done = 0; done < count; done += LONGEST_BLOCK) {
    size_t length = count - done < LONGEST_BLOCK ? count - done : LONGEST_BLOCK;
    LADSPA_Data *input = self->ports[INPUT] + done, *output = self->ports[OUTPUT] + done;
    /* The state and the sample rate are those that were prepared. */
    void *buffers[] = {input, self->ports[CUTOFF], self->ports[RESONANCE], NULL, NULL, output};
    if (tenon_prepared_run_on(self->effect, buffers, sizeof buffers / sizeof *buffers, (int64_t)length) != TENON_OK) {
      memset(output, 0, length * sizeof *output);
      if (self->has_failed) continue;
      strncpy(self->failure, tenon_error(), sizeof self->failure - 1);
      self->has_failed = true;
    }
  }
}

/* ---- The watcher's thread ---- */

static bool has_changed(plugin *self) {
  struct stat now, before = self->loaded;
  if (stat(self->path, &now) != 0) return false;
  self->loaded = now;
  return now.st_mtim.tv_sec != before.st_mtim.tv_sec || now.st_mtim.tv_nsec != before.st_mtim.tv_nsec ||
         now.st_size != before.st_size || now.st_ino != before.st_ino;
}

static void *watch(void *handle) {
  plugin *self = handle;
  bool has_reported = false;
  while (!self->is_stopping) {
    nanosleep(&(struct timespec){.tv_nsec = WATCH_MILLISECONDS * 1000000L}, NULL);
    if (self->has_failed && !has_reported) {
      fprintf(stderr, "tenon_filter: silenced a block: %s\n", self->failure);
      has_reported = true;
    }
    if (self->is_stopping || !has_changed(self)) continue;
    if (tenon_load_file(self->vm, self->path, NULL) != TENON_OK) {
      fprintf(stderr, "tenon_filter: kept the old effect: %s\n", tenon_error());
      continue;
    }
    if (has_reported) self->has_failed = has_reported = false;
    fprintf(stderr, "tenon_filter: reloaded %s\n", self->path);
  }
  return NULL;
}

/* ---- The host's main thread ---- */

static tenon_status prepare(plugin *self, double rate) {
  tenon_tensor **tensors = self->tensors;
  tenon_status status = tenon_tensor_new(TENON_FLOAT32, 1, (int64_t[]){LONGEST_BLOCK}, &tensors[BLOCK]);
  if (!status) status = tenon_tensor_new(TENON_FLOAT32, 0, NULL, &tensors[CUTOFF_ARG]);
  if (!status) status = tenon_tensor_new(TENON_FLOAT32, 0, NULL, &tensors[RESONANCE_ARG]);
  if (!status) status = tenon_tensor_new(TENON_FLOAT64, 1, (int64_t[]){STATE_SIZE}, &tensors[STATE]);
  if (status) return status;

  tenon_value args[TENSOR_COUNT + 1] = {[TENSOR_COUNT] = tenon_number(rate)};
  for (int i = 0; i < TENSOR_COUNT; i++) args[i] = tenon_tensor_value(tensors[i]);
  const int dims[] = {0, TENON_FIXED, TENON_FIXED, TENON_FIXED, TENON_FIXED};
  status = tenon_prepare_blocks(self->vm, "effect::process", args, TENSOR_COUNT + 1, dims, &self->effect);
  if (status) return status;

  /* The host's buffer takes the result's place, so they must be alike. A reload cannot change the result's form. */
  const tenon_tensor *result = tenon_prepared_result(self->effect, 0);
  bool is_block = result && tenon_tensor_dtype(result) == TENON_FLOAT32 && tenon_tensor_ndim(result) == 1 &&
                  tenon_tensor_numel(result) == LONGEST_BLOCK;
  return is_block ? TENON_OK : tenon_fail("effect::process must give a float32 block as long as its input");
}

static tenon_status start(plugin *self, double rate) {
  const char *path = getenv("TENON_EFFECT");
  if (!path) return tenon_fail("set TENON_EFFECT to the effect's Lua file");
  self->path = strdup(path);
  if (!self->path) return tenon_fail("out of memory");
  has_changed(self);

  /* With the time limit, an edit that never returns is only one more edit that fails. */
  tenon_options options = {.size = sizeof options, .threads = 1, .time_limit = LOAD_SECONDS};
  tenon_status status = tenon_open(&options, &self->vm);
  if (!status) status = tenon_load_file(self->vm, self->path, NULL);
  if (!status) status = prepare(self, rate);
  if (status) return status;
  self->is_watching = pthread_create(&self->watcher, NULL, watch, self) == 0;
  return self->is_watching ? TENON_OK : tenon_fail("cannot start a thread to watch %s", path);
}

static void cleanup(LADSPA_Handle handle) {
  plugin *self = handle;
  if (self->is_watching) {
    self->is_stopping = true;
    tenon_cancel(self->vm);
    pthread_join(self->watcher, NULL);
  }
  tenon_prepared_free(self->effect);
  for (int i = 0; i < TENSOR_COUNT; i++) tenon_tensor_free(self->tensors[i]);
  tenon_close(self->vm);
  free(self->path);
  free(self);
}

static LADSPA_Handle instantiate(const LADSPA_Descriptor *descriptor, unsigned long rate) {
  plugin *self = calloc(1, sizeof *self);
  if (!self || start(self, (double)rate) == TENON_OK) return self;
  fprintf(stderr, "tenon_filter: %s\n", tenon_error());
  cleanup(self);
  return NULL;
}

enum { LOGARITHMIC_RANGE = LADSPA_HINT_BOUNDED_BELOW | LADSPA_HINT_BOUNDED_ABOVE | LADSPA_HINT_LOGARITHMIC };

static const LADSPA_Descriptor descriptor = {
    .UniqueID = 900, /* a plug-in that is published needs a number of its own */
    .Label = "tenon_filter",
    .Properties = LADSPA_PROPERTY_HARD_RT_CAPABLE,
    .Name = "Resonant low-pass filter in Lua",
    .Maker = "Tenon",
    .Copyright = "See Tenon's LICENSE",
    .PortCount = PORT_COUNT,
    .PortDescriptors =
        (const LADSPA_PortDescriptor[]){
            [CUTOFF] = LADSPA_PORT_INPUT | LADSPA_PORT_CONTROL,
            [RESONANCE] = LADSPA_PORT_INPUT | LADSPA_PORT_CONTROL,
            [INPUT] = LADSPA_PORT_INPUT | LADSPA_PORT_AUDIO,
            [OUTPUT] = LADSPA_PORT_OUTPUT | LADSPA_PORT_AUDIO,
        },
    .PortNames = (const char *const[]){"Cutoff (Hz)", "Resonance", "Input", "Output"},
    .PortRangeHints =
        (const LADSPA_PortRangeHint[PORT_COUNT]){
            [CUTOFF] = {LOGARITHMIC_RANGE | LADSPA_HINT_DEFAULT_440, 20, 20000},
            [RESONANCE] = {LOGARITHMIC_RANGE | LADSPA_HINT_DEFAULT_1, 0.1F, 20},
        },
    .instantiate = instantiate,
    .connect_port = connect_port,
    .activate = activate,
    .run = run,
    .cleanup = cleanup,
};

const LADSPA_Descriptor *ladspa_descriptor(unsigned long index) { return index == 0 ? &descriptor : NULL; }
