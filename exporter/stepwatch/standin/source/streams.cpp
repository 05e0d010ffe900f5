// Making streams, and asking or waiting for them.
#include "queue.h"

using namespace standin;

static cudaError_t refuse_to_inspect(cudaStream_t handle) {
  if (fatal_error) return fail(fatal_error);
  if (cudaError_t error = refuse_if_legacy(handle)) return error;
  Stream& stream = stream_of(handle);
  return stream.capture ? invalidate(*stream.capture, cudaErrorStreamCaptureUnsupported) : refuse_if_unsafe();
}

extern "C" {

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  REFUSE_IF_FORKED;
  Lock lock = enter_context();
  *stream = (cudaStream_t) new Stream{current_device, !(flags & cudaStreamNonBlocking)};
  return cudaSuccess;
}

cudaError_t cudaStreamCreate(cudaStream_t* stream) { return cudaStreamCreateWithFlags(stream, cudaStreamDefault); }

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int) {
  return cudaStreamCreateWithFlags(stream, flags);
}

cudaError_t cudaStreamDestroy(cudaStream_t) {
  REFUSE_IF_FORKED;
  return cudaSuccess;  // its work may still be queued
}

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  *least = 0;
  *greatest = -5;
  return cudaSuccess;
}

cudaError_t cudaStreamGetPriority(cudaStream_t, int* priority) {
  *priority = 0;
  return cudaSuccess;
}

cudaError_t cudaStreamQuery(cudaStream_t handle) {
  Lock lock = enter_context();
  Stream& stream = stream_of(handle);
  if (cudaError_t error = refuse_to_inspect(handle)) return error;
  advance();
  return has_passed(stream.idle_at()) ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t cudaStreamSynchronize(cudaStream_t handle) {
  Lock lock = enter_context();
  counts.synchronisations++;
  Stream& stream = stream_of(handle);
  if (cudaError_t error = refuse_to_inspect(handle)) return error;
  note(SYNC_STREAM, &stream);
  return wait_until(lock, [&] { return stream.idle_at(); });
}
}
