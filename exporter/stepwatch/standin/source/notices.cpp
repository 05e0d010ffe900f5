#include "notices.h"

#include <cstdio>
#include <string>

#include "state.h"

namespace standin {

static std::atomic<void (*)(const char*)> listener;

static bool is_news(const char* name) {
  static std::mutex mutex;
  static auto& told = *new std::set<std::string, std::less<>>;
  Lock lock(mutex);
  return !told.count(name) && told.emplace(name).second;
}

void substituted(const char* what) {
  if (auto tell = listener.load(); tell && is_news(what)) tell(what);
}

}  // namespace standin

extern "C" {

void standin_on_substitute(void (*tell)(const char*)) { standin::listener = tell; }

int standin_lacks(const char* name, int error) {
  if (standin::is_news(name)) {
    fprintf(stderr, "stepwatch: the stand-in GPU lacks %s\n", name);
    const char* folder = getenv("STANDIN_DIR");
    if (FILE* file = folder ? fopen((std::string(folder) + "/lacking").c_str(), "ae") : nullptr) {
      fprintf(file, "%s\n", name);
      fclose(file);
    }
  }
  if (!strncmp(name, "cuda", 4)) standin::fail((cudaError_t)error);
  return error;
}
}
