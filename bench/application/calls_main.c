// Times the calls of calls.fut and transfers of several sizes, and prints a name and a figure on each line.
// Its arguments are the bytes of the state, the bytes of the largest transfer, and the number of calls.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>
#include "calls.h"

enum { SAMPLES = 201, SAMPLES_OF_LARGE = 7, LARGE = 1 << 22 };

static struct futhark_context *context;
static struct futhark_opaque_state *state;

static void check(int failed) {
  if (failed) {
    fprintf(stderr, "%s\n", futhark_context_get_error(context));
    exit(1);
  }
}

static double microseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1e6 + now.tv_nsec / 1e3;
}

static int ascending(const void *a, const void *b) {
  return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median(double *times, int count) {
  qsort(times, count, sizeof *times, ascending);
  return times[count / 2];
}

// One call, with the wait for it and the freeing of the old state.
static double step(int pokes) {
  struct futhark_opaque_state *next;
  double began = microseconds();
  check((pokes ? futhark_entry_poke : futhark_entry_tick)(context, &next, state));
  check(futhark_context_sync(context));
  check(futhark_free_opaque_state(context, state));
  state = next;
  return microseconds() - began;
}

// Calls that allocate and calls that consume, in turn.
static void churn(int calls) {
  for (int i = 0; i < calls; i += 2) {
    struct futhark_opaque_state *made, *changed;
    check(futhark_entry_init(context, &made, 1000 + i % 100) || futhark_entry_poke(context, &changed, made));
    check(futhark_context_sync(context));
    check(futhark_free_opaque_state(context, made) || futhark_free_opaque_state(context, changed));
  }
}

static void transfer(int64_t size) {
  uint8_t *there = malloc(size), *back = malloc(size);
  for (int64_t i = 0; i < size; i++) there[i] = i % 251, back[i] = 255;
  double up[SAMPLES], down[SAMPLES];
  int count = size < LARGE ? SAMPLES : SAMPLES_OF_LARGE;
  for (int i = 0; i < count; i++) {
    double began = microseconds();
    struct futhark_u8_1d *bytes = futhark_new_u8_1d(context, there, size);
    check(bytes == NULL || futhark_context_sync(context));
    double between = microseconds();
    check(futhark_values_u8_1d(context, bytes, back) || futhark_context_sync(context));
    up[i] = between - began, down[i] = microseconds() - between;
    check(futhark_free_u8_1d(context, bytes));
  }
  if (memcmp(there, back, size) != 0) {
    fprintf(stderr, "%lld bytes came back changed\n", (long long)size);
    exit(1);
  }
  printf("upload of %lld bytes, µs\t%.2f\n", (long long)size, median(up, count));
  printf("download of %lld bytes, µs\t%.2f\n", (long long)size, median(down, count));
  free(there), free(back);
}

static long resident_kib(void) {
  long pages = 0;
  FILE *file = fopen("/proc/self/statm", "r");
  check(file == NULL || fscanf(file, "%*d %ld", &pages) != 1);
  fclose(file);
  return pages * (sysconf(_SC_PAGESIZE) / 1024);
}

static long long peak_device_bytes(void) {
  const char *key = "\"space 'device'\":";
  char *report = futhark_context_report(context), *found = strstr(report, key);
  check(found == NULL);
  long long bytes = atoll(found + strlen(key));
  free(report);
  return bytes;
}

int main(int argc, char **argv) {
  if (argc != 4) return 2;
  struct futhark_context_config *config = futhark_context_config_new();
  futhark_context_config_set_unified_memory(config, 0);
  context = futhark_context_new(config);
  check(futhark_context_sync(context));

  // This comes first, while the peak is low enough to show any growth.
  // Code is compiled in the background during the first seconds, which takes memory once.
  churn(1000 + 3 * atoi(argv[3]));
  long long device = peak_device_bytes(), host = resident_kib();
  churn(atoi(argv[3]));
  printf("growth of host memory in %s calls, KiB\t%lld\n", argv[3], resident_kib() - host);
  printf("growth of device memory in %s calls, KiB\t%lld\n", argv[3], (peak_device_bytes() - device) / 1024);

  check(futhark_entry_init(context, &state, atoll(argv[1]) / sizeof(float)));
  for (int pokes = 0; pokes < 2; pokes++) {
    double times[SAMPLES];
    for (int i = 0; i < SAMPLES; i++) times[i] = step(pokes);
    printf("`%s` through the C API, µs\t%.2f\n", pokes ? "poke" : "tick", median(times, SAMPLES));
  }
  check(futhark_free_opaque_state(context, state));

  const int64_t sizes[] = {4, 1 << 12, 1 << 16, 1 << 20, 1 << 23, 1 << 26, 1 << 30};
  for (size_t i = 0; i < sizeof sizes / sizeof *sizes && sizes[i] <= atoll(argv[2]); i++) transfer(sizes[i]);
  futhark_context_free(context);
  futhark_context_config_free(config);
}
