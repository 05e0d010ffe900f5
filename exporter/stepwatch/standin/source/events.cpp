// Events: the time at which a stream reached a point.
#include <memory>

#include "queue.h"

using namespace standin;

namespace {

struct Event {
  std::shared_ptr<double> time;  // of its last record; a wait keeps the record that it was given
  Graph* capture = nullptr;      // if it was last recorded inside one
  bool held_by_graph = false;

  double reached_at() const { return time ? *time : 0; }
};

Event& event_of(cudaEvent_t handle) { return *(Event*)handle; }

Operation record(Event& event) {
  event.capture = nullptr;
  event.time = std::make_shared<double>(UNKNOWN);
  return [time = event.time](double start) { return *time = start; };
}

cudaError_t refuse_to_read(Event& event) {
  if (fatal_error) return fail(fatal_error);
  return event.capture ? invalidate(*event.capture, cudaErrorCapturedEvent) : refuse_if_unsafe();
}

}  // namespace

extern "C" {

cudaError_t cudaEventCreate(cudaEvent_t* handle) {
  Lock lock = enter_context();
  if (fatal_error) return fail(fatal_error);
  *handle = (cudaEvent_t) new Event;
  return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* handle, unsigned) { return cudaEventCreate(handle); }

cudaError_t cudaEventDestroy(cudaEvent_t handle) {
  REFUSE_IF_FORKED;
  Lock lock(state_mutex);
  if (!event_of(handle).held_by_graph) delete &event_of(handle);
  return cudaSuccess;
}

cudaError_t cudaEventRecordWithFlags(cudaEvent_t handle, cudaStream_t stream, unsigned flags) {
  Lock lock = enter_context();
  Event* event = &event_of(handle);
  note(RECORD, &stream_of(stream), event);
  if (Graph* capture = use_stream(stream).capture) {
    if (!(flags & cudaEventRecordExternal)) {  // then it only orders the capture's streams
      event->capture = capture;
      return cudaSuccess;
    }
    event->held_by_graph = true;
  }
  return enqueue_node(lock, stream, [event] { return record(*event); });
}

cudaError_t cudaEventRecord(cudaEvent_t handle, cudaStream_t stream) {
  return cudaEventRecordWithFlags(handle, stream, cudaEventRecordDefault);
}

cudaError_t cudaStreamWaitEvent(cudaStream_t handle, cudaEvent_t awaited, unsigned) {
  REFUSE_IF_FORKED;
  Lock lock = enter_context();
  if (cudaError_t error = refuse_if_legacy(handle)) return error;
  Stream& stream = use_stream(handle);
  Event& event = event_of(awaited);
  note(WAIT, &stream, &event);
  if (event.capture && event.capture->status != cudaStreamCaptureStatusNone) stream.capture = event.capture;
  if (event.capture || !event.time) return cudaSuccess;
  return enqueue(lock, handle, [time = event.time](double start) {
    return *time == UNKNOWN ? UNKNOWN : std::max(start, *time);
  });
}

cudaError_t cudaEventQuery(cudaEvent_t handle) {
  Lock lock = enter_context();
  if (cudaError_t error = refuse_to_read(event_of(handle))) return error;
  advance();
  return has_passed(event_of(handle).reached_at()) ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t cudaEventSynchronize(cudaEvent_t handle) {
  Lock lock = enter_context();
  counts.synchronisations++;
  note(SYNC_EVENT, nullptr, handle);
  if (cudaError_t error = refuse_to_read(event_of(handle))) return error;
  return wait_until(lock, [event = event_of(handle)] { return event.reached_at(); });
}

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t first, cudaEvent_t second) {
  Lock lock = enter_context();
  advance();
  for (cudaEvent_t handle : {first, second}) {
    Event& event = event_of(handle);
    if (cudaError_t error = refuse_to_read(event)) return error;
    if (!event.time) return fail(cudaErrorInvalidResourceHandle);
    if (!has_passed(*event.time)) return fail(cudaErrorNotReady);
  }
  *milliseconds = (*event_of(second).time - *event_of(first).time) * 1e3;
  return cudaSuccess;
}
}
