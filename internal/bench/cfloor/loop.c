#include "loop.h"

#include <pthread.h>
#include <stdatomic.h>

void* const* cfloor_table;

static void discard(void* unused, OrtLoggingLevel level, const char* category, const char* id, const char* location,
                    const char* message) {}

OrtStatus* cfloor_create_env(OrtEnv** out) {
  enum { FATAL = 4 };
  return ort_CreateEnvWithCustomLogger(discard, NULL, FATAL, "cfloor", out);
}

typedef struct {
  pthread_t thread;
  cfloor_worker* worker;
  _Atomic int64_t* left;
  int threads;
} task;

// Takes a share of the runs that are left. Shares start large, so that threads seldom
// touch the counter, and shrink to one, so that none waits for a slower one at the end.
static int64_t claim(const task* t) {
  int64_t left = atomic_load(t->left);
  while (left > 0) {
    int64_t share = 1 + left / (8 * t->threads);
    if (atomic_compare_exchange_weak(t->left, &left, left - share)) return share;
  }
  return 0;
}

static void* work(void* argument) {
  const task* t = argument;
  cfloor_worker w = *t->worker;  // A copy, because neighbouring workers share a cache line.
  w.status = NULL;
  for (int64_t share; !w.status && (share = claim(t));)
    for (; share > 0 && !(w.status = ort_RunWithBinding(w.session, w.options, w.binding)); share--) w.runs++;
  *t->worker = w;
  return NULL;
}

int cfloor_loop(cfloor_worker* workers, int count, int64_t total) {
  _Atomic int64_t left = total;
  task tasks[count];
  for (int i = 0; i < count; i++) tasks[i] = (task){.worker = &workers[i], .left = &left, .threads = count};
  int started = 1, failure = 0;
  while (started < count && !(failure = pthread_create(&tasks[started].thread, NULL, work, &tasks[started]))) started++;
  work(&tasks[0]);
  for (int i = 1; i < started; i++) pthread_join(tasks[i].thread, NULL);
  return failure;
}
