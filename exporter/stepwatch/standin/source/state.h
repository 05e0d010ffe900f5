// What every part of the stand-in shares: settings, counts, errors and the one lock.
#pragma once

#include <cuda_runtime_api.h>
#include <pthread.h>

#include <atomic>
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <set>

namespace standin {

inline double setting(const char* name, double otherwise) {
  const char* text = getenv(name);
  return text ? atof(text) : otherwise;
}

inline const int GPUS = setting("STANDIN_GPUS", 8);
inline const size_t CAPACITY = setting("STANDIN_BYTES", 85520809984);
inline const double PACE = setting("STANDIN_PACE", 1);
inline const bool ALONE = setting("STANDIN_ALONE", 0);
inline const bool OVERDRAFT = setting("STANDIN_OVERDRAFT", 0);

constexpr double KERNEL_SECONDS = 5e-6;
constexpr size_t SMALL_BYTES = 64 << 10;  // copies and messages up to this size move their real bytes
constexpr size_t BATCH_BYTES = 1 << 20;   // and up to this size, those to and from the host

// The clock is the same in every process of a machine, so ranks can compare times.
inline double now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

// Containers are made with `new` and never freed, because threads call in while the process exits.
using Lock = std::unique_lock<std::mutex>;
inline std::mutex state_mutex;

struct Counts {
  long synchronisations, streams_used, allocations, host_allocations, launches, copies, overdraft_bytes;
  long communicators, peers;
};
inline Counts counts;

inline size_t outside_bytes = 780 << 20;  // of each card, held by the context and libraries
inline std::atomic<double> slowness = 1;
inline std::atomic<cudaError_t> fatal_error = cudaSuccess;  // once set, the device does no more work
inline thread_local cudaError_t last_error = cudaSuccess;

inline cudaError_t fail(cudaError_t error) { return last_error = error; }

// Set when an allocation is refused under OVERDRAFT, and cleared when the thread has plainly been served.
inline thread_local bool overdraft_due = false;

inline thread_local int current_device = 0;
inline auto& contexts = *new std::set<int>;

// As in CUDA, nearly any call makes a context on its thread's device, which is 0 in a new thread.
inline Lock enter_context() {
  Lock lock(state_mutex);
  contexts.insert(current_device);
  return lock;
}

// CUDA does not survive a fork: the child of a process with a context can make no call, not even to free.
inline bool is_forked = false;
inline const int fork_handlers = pthread_atfork([] { state_mutex.lock(); }, [] { state_mutex.unlock(); }, [] {
  is_forked = !contexts.empty();
  if (is_forked) fatal_error = cudaErrorInitializationError;
  state_mutex.unlock();
});

inline char any_handle;  // what handles with no content point at

}  // namespace standin

// For the calls that a fatal error does not already stop.
#define REFUSE_IF_FORKED \
  if (standin::is_forked) return standin::fail(cudaErrorInitializationError)

#define SUCCEEDS(name) \
  int name() { return 0; }

#define GIVES_HANDLE(name)            \
  int name(void** handle) {           \
    *handle = &standin::any_handle;   \
    return 0;                         \
  }
