// The device's side of a stream.
//
// Nothing runs in the background. An operation is told when its stream reaches it and answers when it will
// end, often far ahead of the clock. Only one that depends on another stream or rank has to be asked again.
// Every function here is called with the lock held.
#pragma once

#include <unistd.h>

#include <algorithm>
#include <deque>
#include <functional>
#include <map>
#include <thread>
#include <vector>

#include "journal.h"
#include "state.h"

namespace standin {

constexpr double UNKNOWN = -1;
constexpr size_t QUEUE_LENGTH = 1024;  // the host blocks once this many launches are unfinished

using Operation = std::function<double(double start)>;  // gives its end, or UNKNOWN
using Node = std::function<Operation()>;                // a graph makes its operations anew at each replay

struct Graph {
  unsigned long long id;
  cudaStreamCaptureMode mode;
  std::thread::id capturing_thread;
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusActive;
  std::vector<Node> nodes = {};
};

struct Stream {
  struct Pending {
    double queued_at;
    Operation operation;
  };
  int device;
  bool is_blocking = false;  // made without cudaStreamNonBlocking, so the legacy stream waits for it
  std::deque<Pending> pending = {};  // operations whose ends are unknown
  std::deque<double> ends = {};      // known ends, which the clock may not have reached
  double free_at = 0;
  Graph* capture = nullptr;
  bool used = false;

  double idle_at() const { return pending.empty() ? free_at : UNKNOWN; }
};

inline auto& open_captures = *new std::set<Graph*>;
inline auto& used_streams = *new std::vector<Stream*>;

inline bool has_passed(double time) { return time != UNKNOWN && time <= now(); }

Stream& stream_of(const void* handle);
Stream& use_stream(const void* handle);  // also counts it as used
void advance();                          // asks blocked operations again
void submit(Stream& stream, Operation operation);
cudaError_t admit(Lock& lock, Stream& stream);  // waits for room in the queue

// In graphs.cpp: the errors that a capture gives to calls which it forbids. Each invalidates it.
cudaError_t refuse_if_unsafe();
cudaError_t refuse_if_legacy(const void* handle);
cudaError_t invalidate(Graph& capture, cudaError_t error);

// Lets go of the lock until the time that `ready_at` gives, which may be UNKNOWN at first.
template <class Time>
cudaError_t wait_until(Lock& lock, Time ready_at) {
  while (!fatal_error) {
    advance();
    double time = ready_at();
    double left = time == UNKNOWN ? 250e-6 : time - now();
    if (left <= 0) return cudaSuccess;
    lock.unlock();
    usleep(std::min(left, 0.01) * 1e6 + 1);
    lock.lock();
  }
  return fail(fatal_error);
}

// Queues the operation that `make` gives or, during a capture, adds `make` to the graph.
template <class Make>
cudaError_t enqueue_node(Lock& lock, const void* handle, Make make) {
  if (cudaError_t error = refuse_if_legacy(handle)) return error;
  Stream& stream = use_stream(handle);
  if (cudaError_t error = admit(lock, stream)) return error;
  if (stream.capture) {
    stream.capture->nodes.push_back(make);
  } else {
    submit(stream, make());
  }
  return cudaSuccess;
}

template <class Work>
cudaError_t enqueue(Lock& lock, const void* handle, Work work) {
  return enqueue_node(lock, handle, [work] { return Operation(work); });
}

// These two take the lock themselves.
cudaError_t launch_kernel(const void* handle, double seconds = KERNEL_SECONDS);
cudaError_t synchronise_device();

}  // namespace standin
