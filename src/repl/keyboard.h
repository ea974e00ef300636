/* The terminal's keys and signals, while the prompt has them. */
#ifndef TN_REPL_KEYBOARD_H
#define TN_REPL_KEYBOARD_H

#include "include/tenon.h"

/* Takes over the signals until tn_release_terminal gives them back. False if another prompt has them. */
bool tn_claim_terminal(void);
void tn_release_terminal(void);

/* From now on Ctrl-C cancels the call that this thread is running in `vm`, or no call for NULL. */
void tn_aim_interrupts(tenon_vm *vm);

/* Whether Ctrl-C has been pressed since it was last forgotten. */
bool tn_is_interrupted(void);
void tn_forget_interrupt(void);

/* What tn_read_byte gives in place of a byte. */
enum {
  TN_INPUT_ENDED = -1,
  TN_INPUT_INTERRUPTED = -2,
  TN_INPUT_IDLE = -3,
  TN_INPUT_RESIZED = -4,
  TN_INPUT_RESUMED = -5
};

/* Reads from standard input, which is a terminal. With `may_idle`, it gives up after a fraction of a second. */
int tn_read_byte(bool may_idle);

#endif
