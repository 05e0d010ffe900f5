#include "queue.h"

namespace standin {

static auto& default_streams = *new std::map<int, Stream>;
static auto& blocked_streams = *new std::vector<Stream*>;

Stream& stream_of(const void* handle) {
  if ((uintptr_t)handle > (uintptr_t)cudaStreamPerThread) return *(Stream*)handle;
  auto found = default_streams.find(current_device);
  if (found == default_streams.end()) {
    found = default_streams.emplace(current_device, Stream{current_device}).first;
  }
  return found->second;
}

Stream& use_stream(const void* handle) {
  Stream& stream = stream_of(handle);
  if (!stream.used) {
    stream.used = true;
    used_streams.push_back(&stream);
    counts.streams_used++;
  }
  return stream;
}

static bool try_to_run(Stream& stream, double queued_at, Operation& operation) {
  double end = operation(std::max(stream.free_at, queued_at));
  if (end == UNKNOWN) return false;
  stream.free_at = end;
  stream.ends.push_back(end);
  return true;
}

void advance() {
  for (bool moved = !fatal_error; moved;) {
    moved = false;
    for (auto it = blocked_streams.begin(); it != blocked_streams.end();) {
      auto& pending = (*it)->pending;
      while (!pending.empty() && try_to_run(**it, pending[0].queued_at, pending[0].operation)) {
        pending.pop_front();
        moved = true;
      }
      it = pending.empty() ? blocked_streams.erase(it) : it + 1;
    }
  }
}

void submit(Stream& stream, Operation operation) {
  double time = now();
  while (!stream.ends.empty() && stream.ends[0] <= time) stream.ends.pop_front();
  if (stream.pending.empty()) {
    if (try_to_run(stream, time, operation)) return;
    blocked_streams.push_back(&stream);
  }
  stream.pending.push_back({time, std::move(operation)});
}

cudaError_t admit(Lock& lock, Stream& stream) {
  if (fatal_error) return fail(fatal_error);
  if (stream.capture) {
    bool valid = stream.capture->status == cudaStreamCaptureStatusActive;
    return valid ? cudaSuccess : fail(cudaErrorStreamCaptureInvalidated);
  }
  auto room_at = [&] {
    size_t queued = stream.ends.size() + stream.pending.size();
    if (queued < QUEUE_LENGTH) return 0.0;
    return stream.pending.size() >= QUEUE_LENGTH ? UNKNOWN : stream.ends[queued - QUEUE_LENGTH];
  };
  return room_at() == 0 ? cudaSuccess : wait_until(lock, room_at);
}

cudaError_t launch_kernel(const void* handle, double seconds) {
  Lock lock = enter_context();
  counts.launches++;
  overdraft_due = false;
  note(LAUNCH, &stream_of(handle));
  return enqueue(lock, handle, [seconds](double start) { return start + seconds * PACE * slowness; });
}

cudaError_t synchronise_device() {
  Lock lock = enter_context();
  counts.synchronisations++;
  note(SYNC_DEVICE);
  for (Stream* stream : used_streams) {
    if (stream->device == current_device && stream->capture) {
      return invalidate(*stream->capture, cudaErrorStreamCaptureUnsupported);
    }
  }
  return wait_until(lock, [] {
    double latest = 0;
    for (Stream* stream : used_streams) {
      if (stream->device != current_device) continue;
      if (stream->idle_at() == UNKNOWN) return UNKNOWN;
      latest = std::max(latest, stream->idle_at());
    }
    return latest;
  });
}

}  // namespace standin
