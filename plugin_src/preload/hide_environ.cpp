// Preloaded into nsys, which would otherwise copy /proc/PID/environ of every process that it may
// read, the user's shell among them, into its report. With this, each of those files is empty.
#undef _FORTIFY_SOURCE  // its inline wrappers have the names that are defined here

#include <dlfcn.h>
#include <fcntl.h>

#include <cstdarg>
#include <cstdio>
#include <cstring>

namespace {

char const* hidden(char const* path) {
  char const* const slash = path ? std::strrchr(path, '/') : nullptr;
  bool const is_environ =
      slash && !std::strcmp(slash, "/environ") && !std::strncmp(path, "/proc/", 6);
  return is_environ ? "/dev/null" : path;
}

template <typename Function>
Function* next(char const* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
}

}  // namespace

#define HIDE_FROM_FOPEN(name)                                                                \
  extern "C" [[gnu::visibility("default")]] FILE* name(char const* path, char const* mode) { \
    return next<FILE*(char const*, char const*)>(#name)(hidden(path), mode);                 \
  }

#define HIDE_FROM_OPEN(name)                                                             \
  extern "C" [[gnu::visibility("default")]] int name(char const* path, int flags, ...) { \
    va_list rest;                                                                        \
    va_start(rest, flags);                                                               \
    bool const has_mode = (flags & O_CREAT) || (flags & O_TMPFILE) == O_TMPFILE;         \
    mode_t const mode = has_mode ? va_arg(rest, mode_t) : 0;                             \
    va_end(rest);                                                                        \
    return next<int(char const*, int, ...)>(#name)(hidden(path), flags, mode);           \
  }

HIDE_FROM_FOPEN(fopen)
HIDE_FROM_FOPEN(fopen64)
HIDE_FROM_OPEN(open)
HIDE_FROM_OPEN(open64)
