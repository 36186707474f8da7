// Uses every part of Futhark's C API on fixtures/interface/api.fut. With -DNEWER, the API is that of 0.27.
#define _POSIX_C_SOURCE 200809L
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "api.h"

#define CHECK(condition)                                                 \
  do {                                                                   \
    if (!(condition)) {                                                  \
      fprintf(stderr, "line %d: %s is false\n", __LINE__, #condition);   \
      exit(1);                                                           \
    }                                                                    \
  } while (0)
#define OK(call) CHECK((call) == FUTHARK_SUCCESS)

typedef struct futhark_context Context;

static void expect_error(Context *ctx, const char *cause) {
  char *error = futhark_context_get_error(ctx);
  CHECK(error != NULL);
  if (strstr(error, cause) == NULL) {
    fprintf(stderr, "expected `%s` in: %s\n", cause, error);
    exit(1);
  }
  free(error);
  CHECK(futhark_context_get_error(ctx) == NULL);
}

static int64_t element(Context *ctx, struct futhark_i64_1d *xs, int64_t i) {
  int64_t x;
  OK(futhark_index_i64_1d(ctx, &x, xs, i));
  OK(futhark_context_sync(ctx));
  return x;
}

static void scalars(Context *ctx) {
  int8_t a;
  uint16_t b, c;
  double d;
  bool e;
  const uint16_t half_one = 0x3c00, half_two = 0x4000;
#ifdef NEWER
  struct futhark_opaque_tup5_i8_u16_f16_f64_bool *all;
  OK(futhark_entry_scalars(ctx, &all, -7, 65534, half_one, 5, false));
  OK(futhark_project_opaque_tup5_i8_u16_f16_f64_bool_0(ctx, &a, all));
  OK(futhark_project_opaque_tup5_i8_u16_f16_f64_bool_1(ctx, &b, all));
  OK(futhark_project_opaque_tup5_i8_u16_f16_f64_bool_2(ctx, &c, all));
  OK(futhark_project_opaque_tup5_i8_u16_f16_f64_bool_3(ctx, &d, all));
  OK(futhark_project_opaque_tup5_i8_u16_f16_f64_bool_4(ctx, &e, all));
  OK(futhark_free_opaque_tup5_i8_u16_f16_f64_bool(ctx, all));
#else
  OK(futhark_entry_scalars(ctx, &a, &b, &c, &d, &e, -7, 65534, half_one, 5, false));
#endif
  OK(futhark_context_sync(ctx));
  CHECK(a == -8 && b == 65535 && c == half_two && d == 2.5 && e);
}

static void arrays(Context *ctx) {
  int32_t cells[] = {1, 2, 3, 4, 5, 6}, sums[2], cell;
  struct futhark_i32_2d *xss = futhark_new_i32_2d(ctx, cells, 2, 3), *empty = futhark_new_i32_2d(ctx, NULL, 0, 3);
  struct futhark_i32_1d *ys;
  CHECK(futhark_shape_i32_2d(ctx, xss)[1] == 3 && futhark_shape_i32_2d(ctx, empty)[1] == 3);
  OK(futhark_index_i32_2d(ctx, &cell, xss, 1, 0));
  OK(futhark_settle_row_sums(ctx, xss));
  OK(futhark_entry_row_sums(ctx, &ys, xss));
  OK(futhark_values_i32_1d(ctx, ys, sums));
  OK(futhark_values_i32_2d(ctx, empty, NULL));
  OK(futhark_context_sync(ctx));
  CHECK(cell == 4 && sums[0] == 6 && sums[1] == 15);
  OK(futhark_free_i32_1d(ctx, ys));

  // The same memory, in another shape.
  struct futhark_i32_2d *view = futhark_new_raw_i32_2d(ctx, futhark_values_raw_i32_2d(ctx, xss), 3, 2);
  OK(futhark_entry_row_sums(ctx, &ys, view));
  OK(futhark_index_i32_1d(ctx, &cell, ys, 2));
  OK(futhark_context_sync(ctx));
  CHECK(cell == 11);
  OK(futhark_free_i32_1d(ctx, ys) | futhark_free_i32_2d(ctx, view));
  OK(futhark_free_i32_2d(ctx, xss) | futhark_free_i32_2d(ctx, empty));

  bool truths[] = {true, false};
  struct futhark_bool_1d *given = futhark_new_bool_1d(ctx, truths, 2), *negated;
  OK(futhark_entry_negate(ctx, &negated, given));
  OK(futhark_values_bool_1d(ctx, negated, truths));
  OK(futhark_context_sync(ctx));
  CHECK(!truths[0] && truths[1]);
  OK(futhark_free_bool_1d(ctx, given) | futhark_free_bool_1d(ctx, negated));
}

static void consumption(Context *ctx) {
  struct futhark_i64_1d *xs, *ys, *constant;
  OK(futhark_entry_count(ctx, &xs, 100));
  CUdeviceptr place = futhark_values_raw_i64_1d(ctx, xs);
  OK(futhark_entry_poke(ctx, &ys, xs, 7));
  OK(futhark_free_i64_1d(ctx, xs));
  CHECK(element(ctx, ys, 7) == -1 && element(ctx, ys, 8) == 8);
  CHECK(place != 0 && futhark_values_raw_i64_1d(ctx, ys) == place);
  OK(futhark_entry_table(ctx, &constant));
  CHECK(element(ctx, constant, 7) == 49);
  OK(futhark_free_i64_1d(ctx, ys) | futhark_free_i64_1d(ctx, constant));
}

static void records_and_storage(Context *ctx) {
  const uint8_t marks[] = {200, 50};
  struct futhark_u8_1d *marks_there = futhark_new_u8_1d(ctx, marks, 2);
  struct futhark_opaque_point *start, *projected;
  struct futhark_opaque_track *track;
  OK(futhark_new_opaque_point(ctx, &start, 1, 2));
  OK(futhark_new_opaque_track(ctx, &track, marks_there, start));
  OK(futhark_free_u8_1d(ctx, marks_there) | futhark_free_opaque_point(ctx, start));

  size_t size, again;
  void *allocated = NULL;
  OK(futhark_store_opaque_track(ctx, track, NULL, &size));
  void *own = malloc(size);
  OK(futhark_store_opaque_track(ctx, track, &own, &again));
  OK(futhark_store_opaque_track(ctx, track, &allocated, &again));
  OK(futhark_context_sync(ctx));
  CHECK(size == 39 && again == size && memcmp(own, allocated, size) == 0);
  OK(futhark_free_opaque_track(ctx, track));

  float length, y;
  track = futhark_restore_opaque_track(ctx, own);
  OK(futhark_entry_length_of(ctx, &length, track));
  OK(futhark_project_opaque_track_start(ctx, &projected, track));
  OK(futhark_free_opaque_track(ctx, track));
  OK(futhark_project_opaque_point_y(ctx, &y, projected));
  OK(futhark_context_sync(ctx));
  CHECK(length == 253 && y == 2);
  OK(futhark_free_opaque_point(ctx, projected));
  free(own);
  free(allocated);

#ifdef NEWER
  struct futhark_opaque_unit *nothing;
  OK(futhark_entry_nothing(ctx, &nothing, 0));
  OK(futhark_store_opaque_unit(ctx, nothing, NULL, &size));
  CHECK(size == 8);
  OK(futhark_free_opaque_unit(ctx, nothing));
#endif
}

static void sums(Context *ctx) {
  const int64_t terms[] = {10, 20};
  struct futhark_i64_1d *xs = futhark_new_i64_1d(ctx, terms, 2), *ys;
  struct futhark_opaque_point *point, *same;
  struct futhark_opaque_reading *readings[3];
  OK(futhark_new_opaque_point(ctx, &point, 3, 4));
  OK(futhark_new_opaque_reading_absent(ctx, &readings[0]));
  OK(futhark_new_opaque_reading_level(ctx, &readings[1], 5));
  OK(futhark_new_opaque_reading_series(ctx, &readings[2], xs, point));
  OK(futhark_destruct_opaque_reading_series(ctx, &ys, &same, readings[2]));
  CHECK(element(ctx, ys, 1) == 20);
  const int64_t worths[] = {-1, 5, 33};
  for (int i = 0; i < 3; i++) {
    int64_t worth;
    OK(futhark_entry_worth(ctx, &worth, readings[i]));
    OK(futhark_context_sync(ctx));
    CHECK(worth == worths[i] && futhark_variant_opaque_reading(ctx, readings[i]) == i);
    OK(futhark_free_opaque_reading(ctx, readings[i]));
  }
  OK(futhark_free_i64_1d(ctx, xs) | futhark_free_i64_1d(ctx, ys));
  OK(futhark_free_opaque_point(ctx, point) | futhark_free_opaque_point(ctx, same));
}

static void arrays_of_opaque_values(Context *ctx) {
  struct futhark_opaque_arr1d_point *points, *swapped;
  struct futhark_f32_1d *xs, *ys;
  struct futhark_opaque_point *point;
  float y;
  OK(futhark_entry_points(ctx, &points, 5));
  OK(futhark_project_opaque_arr1d_point_x(ctx, &xs, points));
  OK(futhark_project_opaque_arr1d_point_y(ctx, &ys, points));
  OK(futhark_zip_opaque_arr1d_point(ctx, &swapped, ys, xs));
  OK(futhark_index_opaque_arr1d_point(ctx, &point, swapped, 3));
  OK(futhark_project_opaque_point_y(ctx, &y, point));
  CHECK(y == 3 && futhark_shape_opaque_arr1d_point(ctx, swapped)[0] == 5);
  OK(futhark_free_opaque_point(ctx, point) | futhark_free_f32_1d(ctx, xs) | futhark_free_f32_1d(ctx, ys));
  OK(futhark_free_opaque_arr1d_point(ctx, points) | futhark_free_opaque_arr1d_point(ctx, swapped));

  struct futhark_opaque_arr1d_flag *flags;
  struct futhark_opaque_flag *flag;
  double level;
  OK(futhark_entry_flags(ctx, &flags, 3));
  OK(futhark_index_opaque_arr1d_flag(ctx, &flag, flags, 2));
  OK(futhark_destruct_opaque_flag_on(ctx, &level, flag));
  CHECK(level == 2);
  OK(futhark_free_opaque_flag(ctx, flag) | futhark_free_opaque_arr1d_flag(ctx, flags));

  struct futhark_opaque_arr1d_row *rows;
  struct futhark_opaque_row *row;
  struct futhark_i32_1d *cells;
  int32_t pair[2];
  OK(futhark_entry_rows(ctx, &rows, 4));
  OK(futhark_index_opaque_arr1d_row(ctx, &row, rows, 2));
#ifdef NEWER
  // The row goes through an array that is made of other rows, and into which it is then written.
  struct futhark_opaque_row *first;
  struct futhark_opaque_arr1d_row *made;
  OK(futhark_index_opaque_arr1d_row(ctx, &first, rows, 0));
  OK(futhark_new_opaque_arr1d_row(ctx, &made, (struct futhark_opaque_row *[]){first, first, first}, 3));
  OK(futhark_set_opaque_arr1d_row(ctx, made, row, 1));
  OK(futhark_free_opaque_row(ctx, row) | futhark_free_opaque_row(ctx, first));
  OK(futhark_index_opaque_arr1d_row(ctx, &row, made, 1));
  OK(futhark_free_opaque_arr1d_row(ctx, made));
#endif
  OK(futhark_free_opaque_arr1d_row(ctx, rows));
  OK(futhark_project_opaque_row_cells(ctx, &cells, row));
  OK(futhark_values_i32_1d(ctx, cells, pair));
  OK(futhark_context_sync(ctx));
  CHECK(pair[0] == 2 && pair[1] == 7);
  OK(futhark_free_i32_1d(ctx, cells) | futhark_free_opaque_row(ctx, row));
}

static void *all_that_succeeds(void *ctx) {
  for (int round = 0; round < 3; round++) {
    scalars(ctx);
    arrays(ctx);
    consumption(ctx);
    records_and_storage(ctx);
    sums(ctx);
    arrays_of_opaque_values(ctx);
  }
  return NULL;
}

static void errors(Context *ctx) {
  int32_t ratio = 42;
  CHECK(futhark_entry_ratio(ctx, &ratio, 1, 0) == FUTHARK_PROGRAM_ERROR && ratio == 42);
  expect_error(ctx, "division by zero");

  // A kernel's failure comes with the next sync, even if a copy has come upon it first.
  const int64_t far[] = {9};
  int64_t picked_here;
  struct futhark_i64_1d *xs = futhark_new_i64_1d(ctx, far, 1), *picked, *huge;
  for (int copies = 0; copies < 2; copies++) {
    OK(futhark_entry_pick(ctx, &picked, xs, xs));
    if (copies) {
      futhark_values_i64_1d(ctx, picked, &picked_here);
    }
    CHECK(futhark_context_sync(ctx) == FUTHARK_PROGRAM_ERROR);
    expect_error(ctx, "Index [9] out of bounds");
    OK(futhark_context_sync(ctx) | futhark_free_i64_1d(ctx, picked));
  }
  CHECK(element(ctx, xs, 0) == 9);

  CHECK(futhark_entry_count(ctx, &huge, (int64_t)1 << 50) == FUTHARK_OUT_OF_MEMORY);
  expect_error(ctx, "memory");
  CHECK(futhark_index_i64_1d(ctx, &picked_here, xs, -1) != 0);
  expect_error(ctx, "out of bounds");
  CHECK(futhark_new_i64_1d(ctx, far, -1) == NULL);
  expect_error(ctx, "shape [-1]");
  CHECK(futhark_entry_poke(ctx, &picked, NULL, 0) != 0);
  expect_error(ctx, "NULL");
  CHECK(futhark_restore_opaque_point(ctx, "not a point") == NULL);
  expect_error(ctx, "stored value of type point");
  OK(futhark_free_i64_1d(ctx, xs));

  const float two[] = {1, 2};
  struct futhark_f32_1d *shorter = futhark_new_f32_1d(ctx, two, 1), *longer = futhark_new_f32_1d(ctx, two, 2);
  struct futhark_opaque_arr1d_point *zipped;
  CHECK(futhark_zip_opaque_arr1d_point(ctx, &zipped, shorter, longer) != 0);
  expect_error(ctx, "[1] and [2]");
  OK(futhark_free_f32_1d(ctx, shorter) | futhark_free_f32_1d(ctx, longer));

  struct futhark_opaque_reading *absent;
  OK(futhark_new_opaque_reading_absent(ctx, &absent));
  CHECK(futhark_destruct_opaque_reading_level(ctx, &ratio, absent) != 0);
  expect_error(ctx, "variant `level`");
  OK(futhark_free_opaque_reading(ctx, absent));
}

static bool report_has(Context *ctx, const char *text) {
  char *report = futhark_context_report(ctx);
  CHECK(report != NULL);
  bool has = strstr(report, text) != NULL;
  free(report);
  return has;
}

static bool file_has(FILE *file, const char *text) {
  static char all[1 << 16];
  rewind(file);
  all[fread(all, 1, sizeof all - 1, file)] = '\0';
  return strstr(all, text) != NULL;
}

static void configuration(void) {
  struct futhark_context_config *cfg = futhark_context_config_new();
  const char *threshold = NULL;
  for (int i = 0; i < futhark_get_tuning_param_count(); i++) {
    if (strncmp(futhark_get_tuning_param_class(i), "threshold", 9) == 0 && threshold == NULL) {
      threshold = futhark_get_tuning_param_name(i);
    }
  }
  CHECK(threshold != NULL && futhark_context_config_set_tuning_param(cfg, "no such size", 1) != 0);
  CHECK(strstr(futhark_context_config_get_program(cfg), "__global__") != NULL);
  futhark_context_config_set_default_thread_block_size(cfg, 64);
  futhark_context_config_set_default_threshold(cfg, 1000);
  futhark_context_config_set_unified_memory(cfg, 0);
  futhark_context_config_set_device(cfg, "#7");
  futhark_context_config_set_device(cfg, NULL);
  futhark_context_config_set_cache_file(cfg, NULL);
  futhark_context_config_set_cache_folder(cfg, "chosen cache");
  futhark_context_config_set_repeatable(cfg, 1);
  futhark_context_config_set_debugging(cfg, 0);
  futhark_context_config_set_profiling(cfg, 1);
  futhark_context_config_set_logging(cfg, 1);
  Context *ctx = futhark_context_new(cfg);
  CHECK(futhark_context_get_error(ctx) == NULL);
  FILE *log = tmpfile();
  futhark_context_set_logging_file(ctx, log);

  arrays(ctx);
  CHECK(report_has(ctx, "\"duration\":"));
  futhark_context_pause_profiling(ctx);
  arrays(ctx);
  CHECK(report_has(ctx, "\"events\":[]"));
  futhark_context_unpause_profiling(ctx);

  // Values outlive a change of sizes, and the emptying of caches.
  const int64_t terms[] = {10, 20};
  struct futhark_i64_1d *xs = futhark_new_i64_1d(ctx, terms, 2);
  CHECK(report_has(ctx, "\"bytes_to_device\":16,"));
  OK(futhark_context_config_set_tuning_param(cfg, threshold, 1));
  OK(futhark_context_clear_caches(ctx));
  arrays(ctx);
  CHECK(element(ctx, xs, 1) == 20);
  OK(futhark_free_i64_1d(ctx, xs));

  int32_t traced;
  OK(futhark_entry_traced(ctx, &traced, 77) | futhark_context_sync(ctx));
  CHECK(file_has(log, "seen: 77") && file_has(log, "Compared row_sums."));
  futhark_context_free(ctx);
  fclose(log);

  futhark_context_config_set_logging(cfg, 0);
  futhark_context_config_set_device(cfg, "a card that nobody makes");
  ctx = futhark_context_new(cfg);
  expect_error(ctx, "CUDA");
  CHECK(futhark_context_sync(ctx) != 0 && futhark_new_i64_1d(ctx, terms, 2) == NULL);
  futhark_context_free(ctx);
  futhark_context_config_load_ptx_from(cfg, "kernels.ptx");
  ctx = futhark_context_new(cfg);
  expect_error(ctx, "load_ptx_from");
  futhark_context_free(ctx);
  futhark_context_config_free(cfg);
}

int main(void) {
  enum { CONTEXTS = 2, THREADS = 4 };
  struct futhark_context_config *configs[CONTEXTS];
  Context *contexts[CONTEXTS];
  for (int i = 0; i < CONTEXTS; i++) {
    contexts[i] = futhark_context_new(configs[i] = futhark_context_config_new());
    char *error = futhark_context_get_error(contexts[i]);
    if (error != NULL) {
      fprintf(stderr, "%s\n", error);
      exit(1);
    }
  }
  errors(contexts[0]);
  pthread_t threads[THREADS];
  for (int i = 0; i < THREADS; i++) {
    OK(pthread_create(&threads[i], NULL, all_that_succeeds, contexts[i % CONTEXTS]));
  }
  for (int i = 0; i < THREADS; i++) {
    OK(pthread_join(threads[i], NULL));
  }
  for (int i = 0; i < CONTEXTS; i++) {
    futhark_context_free(contexts[i]);
    futhark_context_config_free(configs[i]);
  }
  configuration();
  puts("all is right");
}
