// Gives a program a copy-on-write view of the file system. What it writes goes under FOLDER/copies, and what
// it deletes gets a mark in FOLDER/deleted. FOLDER itself, /dev, /proc and /sys are left as they are.
//
// It is C with no heap, as it is loaded into every program, and allocators open files while they start.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { MOST_LINKS = 40, PATH_BYTES = 2 * PATH_MAX };

// What a call is about to do with a path.
enum Use {
  READ,
  CHANGE,   // part of a file, or its attributes, so it is copied first
  REPLACE,  // all of a file, which may be new
  CREATE,   // a name that must be new
};

typedef struct {
  char real[PATH_MAX], copy[PATH_BYTES];
  bool is_deleted;  // it, or a folder above it, so the real one is out of sight
  bool is_free;     // it needs no guard
} Place;

static const char* folder(void) {
  static const char* known;
  return known ? known : (known = getenv("STEPWATCH_GUARDED"));
}

static bool is_within(const char* path, const char* top) {
  size_t length = strlen(top);
  return !strncmp(path, top, length) && (path[length] == '/' || !path[length]);
}

static bool is_system(const char* path) {
  return is_within(path, "/dev") || is_within(path, "/proc") || is_within(path, "/sys");
}

// 0 where nothing is.
static mode_t mode_of(const char* path) {
  struct stat status;
  return syscall(SYS_newfstatat, AT_FDCWD, path, &status, AT_SYMLINK_NOFOLLOW) ? 0 : status.st_mode;
}

static void name_mark(const Place* place, char* mark) {
  unsigned long hash = 14695981039346656037ul;
  for (const char* at = place->real; *at; at++) hash = (hash ^ (unsigned char)*at) * 1099511628211ul;
  snprintf(mark, PATH_MAX, "%s/deleted/%lx", folder(), hash);
}

static mode_t real_mode(const Place* place) { return place->is_deleted ? 0 : mode_of(place->real); }

// A folder that is real stays so, although a copy of it holds its changed files.
static const char* in_sight(const Place* place) {
  if (place->is_free) return place->real;
  mode_t copied = mode_of(place->copy);
  if (place->is_deleted) return place->copy;
  return copied && !(S_ISDIR(copied) && mode_of(place->real)) ? place->copy : place->real;
}

static void step_into(Place* place, const char* name, size_t length) {
  char mark[PATH_MAX];
  size_t end = strlen(place->real);
  snprintf(place->real + end, PATH_MAX - end, "/%.*s", (int)length, name);
  snprintf(place->copy, PATH_BYTES, "%s/copies", folder());
  if (!strcmp(place->real, place->copy)) place->real[0] = 0;  // a working folder or descriptor in a copy
  strcat(place->copy, place->real);
  place->is_free = is_within(place->real, folder()) || is_system(place->real);
  name_mark(place, mark);
  place->is_deleted = !place->is_free && (place->is_deleted || mode_of(mark));
}

// Follows the path as the kernel would, through the view. False if it needs no guard.
static bool find(Place* place, int from, const char* path, bool follows_last_link) {
  char rest[PATH_BYTES], next[PATH_BYTES];
  if (!folder() || !path || !*path || is_system(path)) return false;
  long length = 0;
  if (*path != '/') {
    snprintf(next, sizeof next, from == AT_FDCWD ? "/proc/self/cwd" : "/proc/self/fd/%d", from);
    if ((length = syscall(SYS_readlinkat, AT_FDCWD, next, rest, PATH_MAX)) < 0) return false;
  }
  snprintf(rest + length, sizeof rest - length, "/%s", path);
  int links = 0;
again:
  place->real[0] = 0, place->is_deleted = false, place->is_free = true;
  for (const char* at = rest + strspn(rest, "/"); *at; at += strspn(at, "/")) {
    const char* name = at;
    at += length = strcspn(at, "/");
    if (length == 1 && *name == '.') continue;
    char target[PATH_MAX] = "";
    if (length != 2 || strncmp(name, "..", 2)) {
      step_into(place, name, length);
      if (is_system(place->real)) return false;
      if (!*at && !follows_last_link) break;
      long size = syscall(SYS_readlinkat, AT_FDCWD, in_sight(place), target, PATH_MAX - 1);
      if (size <= 0 || ++links > MOST_LINKS) continue;
    }
    char* slash = strrchr(place->real, '/');
    if (slash) *slash = 0;
    if (snprintf(next, sizeof next, "%s/%s%s", *target == '/' ? "" : place->real, target, at) < 0) return false;
    strcpy(rest, next);
    goto again;
  }
  return place->real[0];
}

// False if the view has no such folder either.
static bool make_room(const Place* place) {
  Place parent;
  char path[PATH_BYTES];
  strcpy(path, place->real);
  *strrchr(path, '/') = 0;
  if (find(&parent, AT_FDCWD, path, true) && !mode_of(in_sight(&parent))) return false;
  strcpy(path, place->copy);
  for (char* slash = path + strlen(folder()); (slash = strchr(slash + 1, '/')); *slash = '/') {
    *slash = 0;
    syscall(SYS_mkdirat, AT_FDCWD, path, 0700);
  }
  return true;
}

static void copy_file(const Place* place, mode_t mode, bool with_contents) {
  int to = syscall(SYS_openat, AT_FDCWD, place->copy, O_WRONLY | O_CREAT | O_EXCL, (mode & 0777) | 0600);
  int from = with_contents && to >= 0 ? syscall(SYS_openat, AT_FDCWD, place->real, O_RDONLY) : -1;
  while (from >= 0 && sendfile(to, from, NULL, 1 << 30) > 0) continue;
  if (from >= 0) close(from);
  if (to >= 0) close(to);
}

// The path that the C library's own function is to be given.
static const char* redirect(Place* place, int from, const char* path, bool follows_last_link, enum Use use) {
  int error = errno;
  if (find(place, from, path, follows_last_link)) {
    mode_t real = real_mode(place);
    if (use == READ || place->is_free) {
      const char* seen = in_sight(place);
      // Most calls end here, and keep their own spelling, which matters to a few.
      if (seen != place->real || !mode_of(path) || *path != '/') path = seen;
    } else if (real && (use == CREATE || S_ISFIFO(real) || S_ISCHR(real))) {
      path = place->real;  // it fails, as the name is taken, or it stores nothing
    } else {
      if (make_room(place) && S_ISREG(real)) copy_file(place, real, use == CHANGE);
      if (S_ISDIR(real)) syscall(SYS_mkdirat, AT_FDCWD, place->copy, 0700);
      path = place->copy;
    }
  }
  errno = error;
  return path;
}

static void mark_deleted(const Place* place) {
  char mark[PATH_MAX];
  name_mark(place, mark);
  if (!place->is_free && real_mode(place)) syscall(SYS_mkdirat, AT_FDCWD, mark, 0700);
}

static enum Use use_of_flags(int flags) {
  if ((flags & O_CREAT) && (flags & O_EXCL)) return CREATE;
  if (flags & O_TRUNC) return REPLACE;
  return (flags & O_ACCMODE) != O_RDONLY || (flags & O_CREAT) ? CHANGE : READ;
}

static enum Use use_of_mode(const char* mode) {
  if (strchr(mode, 'x')) return CREATE;
  return *mode == 'w' ? REPLACE : *mode == 'a' || strchr(mode, '+') ? CHANGE : READ;
}

// A label, so that the headers' own declarations of these names do not matter.
#define REPLACES(type, name, ...)                  \
  type guarded_##name(__VA_ARGS__) __asm__(#name); \
  type guarded_##name(__VA_ARGS__)

#define ORIGINAL(name)                              \
  ({                                                \
    static void* known;                             \
    if (!known) known = dlsym(RTLD_NEXT, #name);    \
    (__typeof__(guarded_##name)*)known;             \
  })

// The other arguments are all words, and are passed on unread.
#define WITH_PATH(name, follows, use)                                                  \
  REPLACES(long, name, const char* path, long b, long c, long d, long e) {             \
    Place place;                                                                       \
    return ORIGINAL(name)(redirect(&place, AT_FDCWD, path, follows, use), b, c, d, e); \
  }
#define WITH_SECOND_PATH(name, from, follows, use)                                 \
  REPLACES(long, name, long a, const char* path, long c, long d, long e) {         \
    Place place;                                                                   \
    return ORIGINAL(name)(a, redirect(&place, from, path, follows, use), c, d, e); \
  }
#define AT_PATH(name, follows, use) WITH_SECOND_PATH(name, (int)a, follows, use)
#define AND_64(define, name, ...) define(name, __VA_ARGS__) define(name##64, __VA_ARGS__)

AND_64(WITH_PATH, open, !(b & O_NOFOLLOW), use_of_flags(b))
AND_64(AT_PATH, openat, !(c & O_NOFOLLOW), use_of_flags(c))
WITH_PATH(__open_2, true, use_of_flags(b))
WITH_PATH(__open64_2, true, use_of_flags(b))
AT_PATH(__openat_2, true, use_of_flags(c))
AT_PATH(__openat64_2, true, use_of_flags(c))
AND_64(WITH_PATH, fopen, true, use_of_mode((char*)b))
AND_64(WITH_PATH, freopen, true, use_of_mode((char*)b))
AND_64(WITH_PATH, creat, true, REPLACE)
AND_64(WITH_PATH, truncate, true, CHANGE)

AND_64(WITH_PATH, stat, true, READ)
AND_64(WITH_PATH, lstat, false, READ)
AND_64(AT_PATH, fstatat, !(d & AT_SYMLINK_NOFOLLOW), READ)
AND_64(WITH_SECOND_PATH, __xstat, AT_FDCWD, true, READ)  // before glibc 2.33
AND_64(WITH_SECOND_PATH, __lxstat, AT_FDCWD, false, READ)
AT_PATH(statx, !(c & AT_SYMLINK_NOFOLLOW), READ)
AND_64(WITH_PATH, statvfs, true, READ)
WITH_PATH(access, true, READ)
AT_PATH(faccessat, true, READ)
WITH_PATH(readlink, false, READ)
AT_PATH(readlinkat, false, READ)
WITH_PATH(opendir, true, READ)
WITH_PATH(chdir, true, READ)
WITH_PATH(execve, true, READ)
WITH_PATH(listxattr, true, READ)

WITH_PATH(mkdir, false, CREATE)
AT_PATH(mkdirat, false, CREATE)
WITH_SECOND_PATH(symlink, AT_FDCWD, false, CREATE)
WITH_PATH(chmod, true, CHANGE)
AT_PATH(fchmodat, true, CHANGE)
WITH_PATH(chown, true, CHANGE)
AT_PATH(fchownat, true, CHANGE)
WITH_PATH(utime, true, CHANGE)
WITH_PATH(utimes, true, CHANGE)
AT_PATH(utimensat, true, CHANGE)
WITH_PATH(setxattr, true, CHANGE)

// Null unless the library is one that the program has built, as PyTorch's extensions are.
__attribute__((noinline)) static char* copy_of_library(const char* path) {
  Place place;
  bool is_found = path && strchr(path, '/') && find(&place, AT_FDCWD, path, true);
  return is_found && in_sight(&place) == place.copy ? strdup(place.copy) : NULL;
}

// It ends in a jump, not a call, because the loader searches the folders of whoever called it.
REPLACES(void*, dlopen, const char* path, int flags) {
  return ORIGINAL(dlopen)(copy_of_library(path) ?: path, flags);
}

REPLACES(int, symlinkat, const char* target, int from, const char* path) {
  Place place;
  return syscall(SYS_symlinkat, target, from, redirect(&place, from, path, false, CREATE));
}

// A second name for a real file would be a way to write to it, so it is a copy's.
REPLACES(int, linkat, int from, const char* path, int to, const char* new_path, int flags) {
  Place source, target;
  path = redirect(&source, from, path, flags & AT_SYMLINK_FOLLOW, CHANGE);
  return syscall(SYS_linkat, from, path, to, redirect(&target, to, new_path, false, CREATE), flags);
}

REPLACES(int, unlinkat, int from, const char* path, int flags) {
  Place place;
  if (!find(&place, from, path, false)) return syscall(SYS_unlinkat, from, path, flags);
  if (place.is_free) return syscall(SYS_unlinkat, AT_FDCWD, place.real, flags);
  mode_t real = real_mode(&place);
  if (real && S_ISDIR(real) != !!(flags & AT_REMOVEDIR)) return errno = S_ISDIR(real) ? EISDIR : ENOTDIR, -1;
  if (syscall(SYS_unlinkat, AT_FDCWD, place.copy, flags) && !real) return -1;
  mark_deleted(&place);
  return 0;
}

// A real file is copied first. A real folder arrives with only the files that were written in it.
REPLACES(int, renameat2, int from, const char* path, int to, const char* new_path, unsigned flags) {
  Place source, target;
  bool is_guarded = find(&source, from, path, false) && !source.is_free;
  if (find(&target, to, new_path, false)) {
    if (!target.is_free && !make_room(&target)) return errno = ENOENT, -1;
    new_path = target.is_free ? target.real : target.copy;
  } else {
    target.is_free = true;
  }
  mode_t real = is_guarded ? real_mode(&source) : 0;
  if (S_ISREG(real) && make_room(&source)) copy_file(&source, real, true);
  if (S_ISDIR(real) && make_room(&source)) syscall(SYS_mkdirat, AT_FDCWD, source.copy, 0700);
  if (syscall(SYS_renameat2, from, is_guarded ? source.copy : path, to, new_path, flags)) return -1;
  if (is_guarded) mark_deleted(&source);
  mark_deleted(&target);
  return 0;
}

REPLACES(int, link, const char* path, const char* new_path) {
  return guarded_linkat(AT_FDCWD, path, AT_FDCWD, new_path, 0);
}
REPLACES(int, unlink, const char* path) { return guarded_unlinkat(AT_FDCWD, path, 0); }
REPLACES(int, rmdir, const char* path) { return guarded_unlinkat(AT_FDCWD, path, AT_REMOVEDIR); }
REPLACES(int, remove, const char* path) { return guarded_unlink(path) && guarded_rmdir(path) ? -1 : 0; }
REPLACES(int, renameat, int from, const char* path, int to, const char* new_path) {
  return guarded_renameat2(from, path, to, new_path, 0);
}
REPLACES(int, rename, const char* path, const char* new_path) {
  return guarded_renameat2(AT_FDCWD, path, AT_FDCWD, new_path, 0);
}
