//go:build unix

#include <signal.h>

#include "cudart_calls.h"

static struct sigaction saved[NSIG];

void cudart_save_signals(void) {
  for (int number = 1; number < NSIG; number++) sigaction(number, NULL, &saved[number]);
}

static bool is_handled(const struct sigaction* action) { return action->sa_handler != SIG_DFL && action->sa_handler != SIG_IGN; }

// Go's handlers always have SA_ONSTACK, and Go dies on a signal whose handler lacks it.
// Such a handler is therefore foreign, and what package os/signal did is never undone.
void cudart_restore_signals(void) {
  for (int number = 1; number < NSIG; number++) {
    struct sigaction now;
    if (sigaction(number, NULL, &now) != 0 || !is_handled(&now) || now.sa_flags & SA_ONSTACK) continue;
    if (is_handled(&saved[number])) now = saved[number];
    now.sa_flags |= SA_ONSTACK;
    sigaction(number, &now, NULL);
  }
}
