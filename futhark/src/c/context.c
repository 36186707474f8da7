// A configuration is a list of the options that an executable takes. It needs no runtime, so that a missing one is
// reported as any other failure of `futhark_context_new` is.
struct futhark_context_config {
  char **options;
  int option_count;
  const char *refusal;
  char *cuda_source;
  struct futhark_context *context;
};

struct futhark_context {
  struct futhark_context_config *config;
  // If the runtime was not reached, these two are NULL and `error` says why.
  const struct syncut_runtime *runtime;
  void *inner;
  char *error;
  FILE *log;
};

// Calls a function of the runtime that takes a context, or fails if there is none.
#define SYNCUT(ctx, function, ...) ((ctx)->runtime != NULL ? (ctx)->runtime->function((ctx)->inner, __VA_ARGS__) : 1)

static char *syncut_joined(const char *first, const char *second) {
  size_t room = strlen(first) + strlen(second) + 1;
  char *text = malloc(room);
  if (text != NULL) {
    snprintf(text, room, "%s%s", first, second);
  }
  return text;
}

// Removes the options that start with `start`, and adds one that goes on with `rest`, unless that is NULL.
static void syncut_set_option(struct futhark_context_config *cfg, const char *start, const char *rest) {
  int kept = 0;
  for (int i = 0; i < cfg->option_count; i++) {
    if (strncmp(cfg->options[i], start, strlen(start)) == 0) {
      free(cfg->options[i]);
    } else {
      cfg->options[kept++] = cfg->options[i];
    }
  }
  cfg->option_count = kept;
  if (rest == NULL) {
    return;
  }
  char *option = syncut_joined(start, rest);
  char **options = option != NULL ? realloc(cfg->options, ((size_t)kept + 1) * sizeof *options) : NULL;
  if (options == NULL) {
    free(option);
    cfg->refusal = "The host had no room for the configuration.";
    return;
  }
  options[cfg->option_count++] = option;
  cfg->options = options;
}

struct futhark_context_config *futhark_context_config_new(void) {
  return calloc(1, sizeof(struct futhark_context_config));
}

void futhark_context_config_free(struct futhark_context_config *cfg) {
  if (cfg == NULL) {
    return;
  }
  if (cfg->context != NULL) {
    cfg->context->config = NULL;
  }
  syncut_set_option(cfg, "", NULL);
  free(cfg->options);
  free(cfg->cuda_source);
  free(cfg);
}

void futhark_context_config_set_debugging(struct futhark_context_config *cfg, int flag) {
  syncut_set_option(cfg, "--debugging", flag ? "" : NULL);
}

void futhark_context_config_set_profiling(struct futhark_context_config *cfg, int flag) {
  syncut_set_option(cfg, "--profile", flag ? "" : NULL);
}

void futhark_context_config_set_logging(struct futhark_context_config *cfg, int flag) {
  syncut_set_option(cfg, "--log", flag ? "" : NULL);
}

void futhark_context_config_set_device(struct futhark_context_config *cfg, const char *s) {
  syncut_set_option(cfg, "--device=", s);
}

void futhark_context_config_set_cache_file(struct futhark_context_config *cfg, const char *f) {
  syncut_set_option(cfg, "--cache-file=", f);
}

void futhark_context_config_set_cache_folder(struct futhark_context_config *cfg, const char *folder) {
  syncut_set_option(cfg, "--cache-folder=", folder);
}

void futhark_context_config_set_repeatable(struct futhark_context_config *cfg, int flag) {
  syncut_set_option(cfg, "--repeatable=", flag ? "true" : "false");
}

const char *futhark_context_config_get_program(struct futhark_context_config *cfg) {
  char error[SYNCUT_ERROR_ROOM];
  const struct syncut_runtime *runtime = syncut_load(error, sizeof error);
  if (cfg->cuda_source == NULL && runtime != NULL) {
    cfg->cuda_source = runtime->cuda_source(&syncut_program);
  }
  return cfg->cuda_source != NULL ? cfg->cuda_source : "";
}

int futhark_get_tuning_param_count(void) {
  return SYNCUT_SIZE_COUNT;
}

const char *futhark_get_tuning_param_name(int i) {
  return i >= 0 && i < SYNCUT_SIZE_COUNT ? syncut_sizes[i][0] : NULL;
}

const char *futhark_get_tuning_param_class(int i) {
  return i >= 0 && i < SYNCUT_SIZE_COUNT ? syncut_sizes[i][1] : NULL;
}

int futhark_context_config_set_tuning_param(struct futhark_context_config *cfg, const char *param_name, size_t new_value) {
  // After the program's own sizes, the table has the names that stand for a whole class.
  size_t i = 0, count = sizeof syncut_sizes / sizeof syncut_sizes[0];
  while (i < count && strcmp(syncut_sizes[i][0], param_name) != 0) {
    i++;
  }
  if (i == count) {
    // Futhark's tuning files also name the sizes of its own kernels.
    return strncmp(param_name, "builtin#", strlen("builtin#")) != 0;
  }
  if (cfg->context != NULL && SYNCUT(cfg->context, set_size, param_name, (int64_t)new_value) != 0) {
    return 1;
  }
  char start[SYNCUT_LONGEST_SIZE + sizeof "--param=="], value[24];
  snprintf(start, sizeof start, "--param=%s=", param_name);
  snprintf(value, sizeof value, "%lld", (long long)new_value);
  syncut_set_option(cfg, start, value);
  return 0;
}

#define SYNCUT_DEFAULT(class)                                                                        \
  void futhark_context_config_set_default_##class(struct futhark_context_config *cfg, int size) {    \
    futhark_context_config_set_tuning_param(cfg, "default_" #class, (size_t)size);                   \
  }
SYNCUT_DEFAULT(thread_block_size)
SYNCUT_DEFAULT(group_size)
SYNCUT_DEFAULT(grid_size)
SYNCUT_DEFAULT(num_groups)
SYNCUT_DEFAULT(tile_size)
SYNCUT_DEFAULT(reg_tile_size)
SYNCUT_DEFAULT(registers)
SYNCUT_DEFAULT(cache)
SYNCUT_DEFAULT(threshold)

void futhark_context_config_set_unified_memory(struct futhark_context_config *cfg, int flag) {
  syncut_set_option(cfg, "--unified-memory=", flag == 1 ? "1" : NULL);
}

void futhark_context_config_add_nvrtc_option(struct futhark_context_config *cfg, const char *opt) {
  (void)cfg, (void)opt;
}

#define SYNCUT_REFUSED(function)                                                                     \
  void function(struct futhark_context_config *cfg, const char *s) {                                 \
    if (s != NULL) {                                                                                 \
      cfg->refusal = "syncut's runtime makes its own kernels, so it does not support " #function "."; \
    }                                                                                                \
  }
SYNCUT_REFUSED(futhark_context_config_set_program)
SYNCUT_REFUSED(futhark_context_config_dump_ptx_to)
SYNCUT_REFUSED(futhark_context_config_load_ptx_from)

static void syncut_log(void *context, const char *line) {
  fprintf(((struct futhark_context *)context)->log, "%s\n", line);
}

struct futhark_context *futhark_context_new(struct futhark_context_config *cfg) {
  char error[SYNCUT_ERROR_ROOM];
  struct futhark_context *ctx = calloc(1, sizeof *ctx);
  if (ctx == NULL) {
    return NULL;
  }
  ctx->log = stderr;
  ctx->runtime = cfg->refusal == NULL ? syncut_load(error, sizeof error) : NULL;
  if (ctx->runtime == NULL) {
    ctx->error = syncut_joined(cfg->refusal != NULL ? cfg->refusal : error, "");
    return ctx;
  }
  ctx->inner = ctx->runtime->open(&syncut_program, cfg->option_count, cfg->options, syncut_log, ctx);
  if (cfg->context == NULL) {
    cfg->context = ctx;
    ctx->config = cfg;
  }
  return ctx;
}

void futhark_context_free(struct futhark_context *ctx) {
  if (ctx == NULL) {
    return;
  }
  if (ctx->config != NULL) {
    ctx->config->context = NULL;
  }
  if (ctx->runtime != NULL) {
    ctx->runtime->close(ctx->inner);
  }
  free(ctx->error);
  free(ctx);
}

int futhark_context_sync(struct futhark_context *ctx) {
  return ctx->runtime != NULL ? ctx->runtime->sync(ctx->inner) : 1;
}

int futhark_context_clear_caches(struct futhark_context *ctx) {
  return ctx->runtime != NULL ? ctx->runtime->clear_caches(ctx->inner) : 1;
}

char *futhark_context_get_error(struct futhark_context *ctx) {
  if (ctx->runtime != NULL) {
    return ctx->runtime->take_error(ctx->inner);
  }
  char *error = ctx->error;
  ctx->error = NULL;
  return error;
}

void futhark_context_set_logging_file(struct futhark_context *ctx, FILE *f) {
  ctx->log = f;
}

void futhark_context_pause_profiling(struct futhark_context *ctx) {
  (void)SYNCUT(ctx, pause_profiling, 1);
}

void futhark_context_unpause_profiling(struct futhark_context *ctx) {
  (void)SYNCUT(ctx, pause_profiling, 0);
}

char *futhark_context_report(struct futhark_context *ctx) {
  char *report = NULL;
  (void)SYNCUT(ctx, report, &report);
  return report;
}
