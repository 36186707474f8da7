// Room for a message that names every place that was tried.
#define SYNCUT_ERROR_ROOM 8192

static void syncut_append(char *text, size_t room, const char *more) {
  size_t used = strlen(text);
  snprintf(text + used, room - used, "%s", more);
}

// Finds the runtime, or else fills `error` with what was tried and what to do. A library that fits stays loaded.
static const struct syncut_runtime *syncut_load(char *error, size_t room) {
  const char *named = getenv("SYNCUT_LIBRARY");
  const char *chosen[] = {named, NULL};
  const char *usual[] = {"$ORIGIN/" SYNCUT_LIBRARY_NAME, SYNCUT_LIBRARY_PATH, SYNCUT_LIBRARY_NAME, NULL};

  snprintf(error, room, "This program needs the runtime of syncut %s or later, and cannot load it:\n", SYNCUT_VERSION);
  for (const char **place = named != NULL && *named != '\0' ? chosen : usual; *place != NULL; place++) {
    void *library = dlopen(*place, RTLD_NOW | RTLD_LOCAL);
    const struct syncut_runtime *runtime = library != NULL ? dlsym(library, "syncut_runtime_1") : NULL;
    const uint64_t *release = runtime != NULL ? dlsym(library, "syncut_runtime_release") : NULL;
    // An older one would lack the fixes that the program was compiled again for.
    if (release != NULL && *release >= SYNCUT_RELEASE) {
      return runtime;
    }
    syncut_append(error, room, "  ");
    if (library == NULL) {
      syncut_append(error, room, dlerror());
    } else {
      syncut_append(error, room, *place);
      syncut_append(error, room, runtime != NULL ? ": it is older than the syncut that compiled the program"
                                                 : ": it does not have version 1 of the runtime's interface");
      dlclose(library);
    }
    syncut_append(error, room, "\n");
  }
  syncut_append(error, room,
                "Install that syncut, and set SYNCUT_LIBRARY to the path that `syncut runtime` prints, or copy that "
                "file beside the program. Or compile the program again with the syncut that you have.");
  return NULL;
}
