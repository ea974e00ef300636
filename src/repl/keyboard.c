#include "repl/keyboard.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <sys/select.h>
#include <unistd.h>

#include "api/handle.h"
#include "bind/limits.h"

enum { IDLE_NANOSECONDS = 200000000 };

static const int signals[] = {SIGINT, SIGWINCH, SIGCONT};

static struct {
  atomic_bool is_claimed, is_interrupted, is_resized, is_resumed;
  _Atomic(tenon_vm *) target;
  pthread_t thread;
  sigset_t caught, hosts_mask;
  struct sigaction hosts_actions[TN_COUNT_OF(signals)];
} terminal;

static void on_signal(int number) {
  if (!pthread_equal(pthread_self(), terminal.thread)) {
    pthread_kill(terminal.thread, number);
  } else if (number == SIGWINCH) {
    terminal.is_resized = true;
  } else if (number == SIGCONT) {
    terminal.is_resumed = true;
  } else {
    terminal.is_interrupted = true;
    tenon_vm *vm = terminal.target;
    tenon_cancel(vm);
    if (vm) tn_watch_closely(vm->L); /* timing may have taken the hook away, and a script may be about to wait again */
  }
}

bool tn_claim_terminal(void) {
  if (atomic_exchange(&terminal.is_claimed, true)) return false;
  terminal.thread = pthread_self();
  terminal.is_interrupted = false;
  sigemptyset(&terminal.caught);
  for (int i = 0; i < TN_COUNT_OF(signals); i++) {
    /* Only Ctrl-C ends a script's wait for input. */
    struct sigaction action = {.sa_handler = on_signal, .sa_flags = signals[i] == SIGINT ? 0 : SA_RESTART};
    sigaction(signals[i], &action, &terminal.hosts_actions[i]);
    sigaddset(&terminal.caught, signals[i]);
  }
  pthread_sigmask(SIG_UNBLOCK, &terminal.caught, &terminal.hosts_mask);
  return true;
}

void tn_release_terminal(void) {
  pthread_sigmask(SIG_SETMASK, &terminal.hosts_mask, NULL);
  for (int i = 0; i < TN_COUNT_OF(signals); i++) sigaction(signals[i], &terminal.hosts_actions[i], NULL);
  terminal.is_claimed = false;
}

void tn_aim_interrupts(tenon_vm *vm) {
  terminal.target = vm;
  if (terminal.is_interrupted) tenon_cancel(vm);
}

bool tn_is_interrupted(void) { return terminal.is_interrupted; }
void tn_forget_interrupt(void) { terminal.is_interrupted = false; }

/* Gives 0 once there is input. The signals are blocked except while it sleeps, so that none comes unnoticed. */
static int wait_for_input(bool may_idle, const sigset_t *sleeping_mask) {
  for (;;) {
    if (terminal.is_interrupted) return TN_INPUT_INTERRUPTED;
    if (atomic_exchange(&terminal.is_resumed, false)) return TN_INPUT_RESUMED;
    if (atomic_exchange(&terminal.is_resized, false)) return TN_INPUT_RESIZED;
    fd_set input;
    FD_ZERO(&input);
    FD_SET(STDIN_FILENO, &input);
    struct timespec idle = {.tv_nsec = IDLE_NANOSECONDS};
    int ready = pselect(STDIN_FILENO + 1, &input, NULL, NULL, may_idle ? &idle : NULL, sleeping_mask);
    if (ready >= 0) return ready > 0 ? 0 : TN_INPUT_IDLE;
    if (errno != EINTR) return TN_INPUT_ENDED;
  }
}

int tn_read_byte(bool may_idle) {
  for (;;) {
    sigset_t mask;
    pthread_sigmask(SIG_BLOCK, &terminal.caught, &mask);
    int event = wait_for_input(may_idle, &mask);
    pthread_sigmask(SIG_SETMASK, &mask, NULL);
    if (event != 0) return event;
    if (terminal.is_interrupted) return TN_INPUT_INTERRUPTED; /* what was typed after Ctrl-C is for the next line */
    unsigned char byte;
    ssize_t count = read(STDIN_FILENO, &byte, 1);
    if (count == 1) return byte;
    if (count == 0 || (errno != EINTR && errno != EAGAIN)) return TN_INPUT_ENDED;
  }
}
