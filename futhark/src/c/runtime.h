// Version 1 of the interface to syncut's runtime, which exports this table as `syncut_runtime_1`.
// Its `uint64_t syncut_runtime_release` grows with every release.
//
// A value that is passed in is the address of a scalar, or else a handle. One that comes out is written to the
// address of a scalar or of a handle. Types and entry points go by their names in the program. A function that
// returns `int` gives one of Futhark's error codes.

struct syncut_program {
  const char *const *ir;  // Pieces of text, and then NULL.
  const unsigned char *kernels;
  size_t kernels_size;
};

struct syncut_runtime {
  int (*main)(const struct syncut_program *, int is_server, int argc, char **argv);
  char *(*cuda_source)(const struct syncut_program *);
  // The options are those of an executable. If this fails, the context has only its error to give.
  void *(*open)(const struct syncut_program *, int option_count, char **options,
                void (*log)(void *, const char *line), void *log_argument);
  void (*close)(void *context);
  char *(*take_error)(void *context);
  void (*free)(void *value);
  const int64_t *(*shape)(const void *array);

  int (*sync)(void *context);
  int (*clear_caches)(void *context);
  int (*pause_profiling)(void *context, int is_paused);
  int (*report)(void *context, char **out);
  int (*set_size)(void *context, const char *name, int64_t value);
  int (*call)(void *context, const char *entry, void *const *outs, const void *const *arguments);

  int (*upload)(void *context, const char *type, void *out, const void *elements, const int64_t *shape);
  int (*download)(void *context, const void *array, void *elements);
  int (*borrow)(void *context, const char *type, void *out, uint64_t address, const int64_t *shape);
  int (*address)(void *context, const void *array, uint64_t *out);
  int (*array)(void *context, const char *type, void *out, const void *const *elements, const int64_t *shape);
  int (*index)(void *context, void *out, const void *array, const int64_t *indices);
  int (*set)(void *context, void *array, const void *element, const int64_t *indices);

  int (*record)(void *context, const char *type, void *out, const void *const *fields);
  int (*project)(void *context, void *out, const void *record, size_t field);
  int (*sum)(void *context, const char *type, void *out, size_t variant, const void *const *payload);
  int (*destruct)(void *context, void *const *outs, const void *sum, size_t variant);
  int (*variant)(void *context, const void *sum, int *out);
  int (*store)(void *context, const void *value, void **bytes, size_t *size);
  int (*restore)(void *context, const char *type, void *out, const void *bytes);

  int (*settle)(void *context, const char *entry, const void *const *arguments);
};
