#include "cudart_calls.h"

// Windows keeps a chain of handlers, so a library cannot replace Go's.
void cudart_save_signals(void) {}

void cudart_restore_signals(void) {}
