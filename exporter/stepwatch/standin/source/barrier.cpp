// Keeps a real GPU out of reach. A library can load NVIDIA's driver or NVML by its full path, past the
// stand-in, but neither can do anything without the GPU's device files.
#include <dlfcn.h>
#include <sys/types.h>

#include <cerrno>
#include <cstring>

static bool is_gpu(const char* path) {
  return path && (!strncmp(path, "/dev/nvidia", strlen("/dev/nvidia")) || !strcmp(path, "/dev/dxg"));
}

// The C names are given to the assembler, as the C library's headers declare these with other types.
#define GUARDS(name, parameters, arguments)                            \
  extern "C" int guarded_##name parameters __asm__(#name);             \
  int guarded_##name parameters {                                      \
    static auto real = (int(*) parameters)dlsym(RTLD_NEXT, #name);     \
    return is_gpu(path) ? (errno = EPERM, -1) : real arguments;        \
  }

GUARDS(open, (const char* path, int flags, mode_t mode), (path, flags, mode))
GUARDS(open64, (const char* path, int flags, mode_t mode), (path, flags, mode))
GUARDS(openat, (int folder, const char* path, int flags, mode_t mode), (folder, path, flags, mode))
GUARDS(openat64, (int folder, const char* path, int flags, mode_t mode), (folder, path, flags, mode))
GUARDS(__open_2, (const char* path, int flags), (path, flags))
GUARDS(__open64_2, (const char* path, int flags), (path, flags))
