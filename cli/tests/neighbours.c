// An application with threads and children of its own. Its argument names the part to run.
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "calls.h"

#define CHECK(condition) ((condition) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #condition), _exit(1)))

static struct futhark_context *context;
static const int32_t START[4] = {1, 2, 3, 4};

static void expect_error(struct futhark_context *of, const char *cause) {
  char *error = futhark_context_get_error(of);
  CHECK(cause == NULL ? error == NULL : error != NULL && strstr(error, cause) != NULL);
  free(error);
}

static struct futhark_i32_1d *gather(int64_t index) {
  struct futhark_i32_1d *table = futhark_new_i32_1d(context, START, 4), *found;
  struct futhark_i64_1d *indices = futhark_new_i64_1d(context, &index, 1);
  CHECK(futhark_entry_gather(context, &found, table, indices) == 0);
  futhark_free_i32_1d(context, table), futhark_free_i64_1d(context, indices);
  return found;
}

// An update in place outlives the failure of another call.
static void state(void) {
  struct futhark_i32_1d *old = futhark_new_i32_1d(context, START, 4), *lost = gather(9), *next;
  int32_t end[4];
  CHECK(futhark_entry_bump(context, &next, old, 1) == 0 && futhark_context_sync(context) == FUTHARK_PROGRAM_ERROR);
  expect_error(context, "Index [9]");
  CHECK(futhark_values_i32_1d(context, next, end) == 0 && end[0] == 2 && end[1] == 7);
  CHECK(futhark_values_i32_1d(context, lost, end) != 0);
}

static void *gather_often(void *index) {
  for (int round = 0; round < 500; round++) {
    futhark_free_i32_1d(context, gather((intptr_t)index));
    CHECK((futhark_context_sync(context) != 0) == ((intptr_t)index > 3));
    expect_error(context, (intptr_t)index > 3 ? "Index [9]" : NULL);
  }
  return NULL;
}

static void threads(void) {
  pthread_t other;
  pthread_create(&other, NULL, gather_often, (void *)9), gather_often((void *)1), pthread_join(other, NULL);
}

static void halve(void) {
  int32_t steps;
  CHECK(futhark_entry_halvings(context, &steps, 1 << 18) == 0 && steps == 18);
}

static void in_child(void (*work)(void)) {
  int status;
  if (fork() == 0) alarm(20), work(), exit(0);
  CHECK(wait(&status) > 0 && status == 0);
}

static int thread_count(void) {
  int count = 0;
  char line[256];
  for (FILE *status = fopen("/proc/self/status", "r"); fgets(line, sizeof line, status);) sscanf(line, "Threads: %d", &count);
  return count;
}

static int threads_of_parent;

// Work for the parent's threads would pile up for good.
static void halve_on_own_threads(void) { halve(), CHECK(thread_count() == threads_of_parent); }

static void nothing(void) {}

static void start_again(void) {
  expect_error(futhark_context_new(futhark_context_config_new()), "forked after CUDA had started");
}

int main(int argc, char **argv) {
  const char *part = argv[argc - 1];
  struct futhark_context_config *config = futhark_context_config_new();
  futhark_context_config_set_unified_memory(config, !strcmp(part, "unified"));
  context = futhark_context_new(config);
  expect_error(context, !strcmp(part, "unified") ? "has no unified memory" : NULL);

  if (!strcmp(part, "state")) state();
  if (!strcmp(part, "threads")) threads();
  if (!strcmp(part, "forked")) in_child(start_again);
  if (!strcmp(part, "child")) halve(), threads_of_parent = thread_count(), in_child(halve_on_own_threads);
  // The loop's code is compiled in the background meanwhile.
  for (int round = 0; round < 20 && !strcmp(part, "exits"); round++) halve(), in_child(nothing);
  if (!strcmp(part, "pending")) {
    struct futhark_i32_1d *never;
    alarm(20), CHECK(futhark_entry_endless(context, &never, futhark_new_i32_1d(context, START, 4)) == 0);
  }
  puts("all is right"), fflush(stdout), _exit(0);
}
