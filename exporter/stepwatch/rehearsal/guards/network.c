// Lets a program connect only to what its own rehearsal listens on. A tracker or a real job's rendezvous may be
// on this very machine, so loopback is not enough.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <netinet/in.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

static bool is_internet(const struct sockaddr* address) {
  return address->sa_family == AF_INET || address->sa_family == AF_INET6;
}

static void name_port(const struct sockaddr* address, char* mark) {
  int port = ntohs(((struct sockaddr_in*)address)->sin_port);  // which is in the same place for IPv6
  snprintf(mark, PATH_MAX, "%s/ports/%d", getenv("STEPWATCH_GUARDED"), port);
}

static bool is_loopback(const struct sockaddr* address) {
  if (address->sa_family == AF_INET) return ntohl(((struct sockaddr_in*)address)->sin_addr.s_addr) >> 24 == 127;
  struct in6_addr* host = &((struct sockaddr_in6*)address)->sin6_addr;
  return IN6_IS_ADDR_LOOPBACK(host) || (IN6_IS_ADDR_V4MAPPED(host) && host->s6_addr[12] == 127);
}

static bool may_reach(const struct sockaddr* address) {
  const char *folder = getenv("STEPWATCH_GUARDED"), *is_offline = getenv("STEPWATCH_GUARDED_OFFLINE");
  char mark[PATH_MAX];
  if (!address || !folder || !is_offline || !*is_offline) return true;
  if (address->sa_family == AF_UNIX) {  // sssd is how many clusters look up their users
    const char* path = ((struct sockaddr_un*)address)->sun_path;
    return !*path || !strncmp(path, folder, strlen(folder)) || !strncmp(path, "/var/lib/sss/", 13);
  }
  if (!is_internet(address)) return true;
  name_port(address, mark);
  return is_loopback(address) && !syscall(SYS_faccessat, AT_FDCWD, mark, F_OK);
}

static int refuse(void) { return errno = ENETUNREACH, -1; }

int guarded_listen(int socket, int backlog) __asm__("listen");
int guarded_listen(int socket, int backlog) {
  struct sockaddr_storage address;
  socklen_t length = sizeof address;
  char mark[PATH_MAX];
  if (syscall(SYS_listen, socket, backlog)) return -1;
  if (getenv("STEPWATCH_GUARDED") && !syscall(SYS_getsockname, socket, &address, &length)) {
    name_port((struct sockaddr*)&address, mark);
    if (is_internet((struct sockaddr*)&address)) syscall(SYS_mkdirat, AT_FDCWD, mark, 0700);
  }
  return 0;
}

// Connecting a datagram socket sends nothing, and is how libraries ask for their own address. It is refused
// all the same, as its later sends name no address.
int guarded_connect(int socket, const struct sockaddr* address, socklen_t length) __asm__("connect");
int guarded_connect(int socket, const struct sockaddr* address, socklen_t length) {
  return may_reach(address) ? syscall(SYS_connect, socket, address, length) : refuse();
}

ssize_t guarded_sendto(int, const void*, size_t, int, const struct sockaddr*, socklen_t) __asm__("sendto");
ssize_t guarded_sendto(int socket, const void* data, size_t size, int flags, const struct sockaddr* address,
                       socklen_t length) {
  return may_reach(address) ? syscall(SYS_sendto, socket, data, size, flags, address, length) : refuse();
}
