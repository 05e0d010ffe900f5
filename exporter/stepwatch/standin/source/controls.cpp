// What a script calls through ctypes.CDLL("libcuda.so.1") to steer and inspect its own process's GPU.
#include <string>

#include "queue.h"

using namespace standin;

extern "C" {

// Keeps a stream busy for that long, whatever the pace. A null stream is the default one.
void standin_work(void* stream, double seconds) {
  Lock lock = enter_context();
  enqueue(lock, stream, [seconds](double start) { return start + seconds; });
}

// Kernels take that many times as long from now on.
void standin_slow(double factor) { slowness = factor; }

// Every later call fails with that CUDA error, as after an illegal access (700) or an assert (710).
void standin_break(int error) { fatal_error = (cudaError_t)error; }

// How much of each card is held outside PyTorch's allocator from now on.
void standin_set_outside_bytes(long bytes) {
  Lock lock(state_mutex);
  outside_bytes = bytes;
}

// Starts the journal anew. Gives the entries so far, which last until the next call, and their count.
long* standin_take_journal(long* count) {
  static auto& taken = *new std::vector<long>;
  Lock lock(state_mutex);
  taken = std::move(journal);
  journal.clear();
  keeps_journal = true;
  *count = taken.size() / 3;
  return taken.data();
}

// What comes between these two is that operator's.
void standin_enter(void* stream, void* label) {
  Lock lock(state_mutex);
  note(ENTER, &stream_of(stream), label);
}

void standin_leave() {
  Lock lock(state_mutex);
  note(LEAVE);
}

// Gives -1 for a name that it does not know.
long standin_count(const char* what) {
  Lock lock(state_mutex);
  const std::map<std::string, long> known{
      {"synchronisations", counts.synchronisations},  // with blocking copies, and cudaFree
      {"streams_used", counts.streams_used},          // given work, a wait or an event
      {"allocations", counts.allocations},
      {"host_allocations", counts.host_allocations},
      {"launches", counts.launches},  // kernels, collectives and replays of graphs
      {"copies", counts.copies},
      {"overdraft_bytes", counts.overdraft_bytes},  // the most by which a card was ever exceeded
      {"communicators", counts.communicators},      // of several ranks
      {"peers", counts.peers},  // of messages and all-to-alls, for each communicator up to a node's worth
      {"contexts", contexts.size()},
  };
  auto found = known.find(what);
  return found == known.end() ? -1 : found->second;
}
}
