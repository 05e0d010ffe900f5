// Capturing graphs and replaying them. A replay runs all of a graph's nodes on one stream, in capture order.
#include "queue.h"

namespace standin {

static unsigned long long captures_begun = 0;
static thread_local cudaStreamCaptureMode thread_mode = cudaStreamCaptureModeGlobal;

cudaError_t invalidate(Graph& capture, cudaError_t error) {
  if (capture.status == cudaStreamCaptureStatusActive) capture.status = cudaStreamCaptureStatusInvalidated;
  return fail(error);
}

// The rule that CUDA's header gives at cudaThreadExchangeStreamCaptureMode.
static bool forbids_this_thread(const Graph& capture) {
  if (thread_mode == cudaStreamCaptureModeRelaxed) return false;
  if (capture.capturing_thread == std::this_thread::get_id()) {
    return capture.mode != cudaStreamCaptureModeRelaxed;
  }
  return thread_mode == cudaStreamCaptureModeGlobal && capture.mode == cudaStreamCaptureModeGlobal;
}

cudaError_t refuse_if_unsafe() {
  for (Graph* capture : open_captures) {
    if (forbids_this_thread(*capture)) return invalidate(*capture, cudaErrorStreamCaptureUnsupported);
  }
  return cudaSuccess;
}

static bool is_legacy(const void* handle) { return !handle || handle == cudaStreamLegacy; }

// The rule that CUDA's header gives at cudaStreamIsCapturing. No capture mode lifts it.
static Graph* capture_that_bars(const void* handle) {
  if (open_captures.empty() || !is_legacy(handle)) return nullptr;
  for (Stream* stream : used_streams) {
    if (stream->capture && stream->is_blocking && stream->device == current_device) return stream->capture;
  }
  return nullptr;
}

cudaError_t refuse_if_legacy(const void* handle) {
  Graph* capture = capture_that_bars(handle);
  return capture ? invalidate(*capture, cudaErrorStreamCaptureImplicit) : cudaSuccess;
}

}  // namespace standin

using namespace standin;

extern "C" {

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  std::swap(*mode, thread_mode);
  return cudaSuccess;
}

int cuThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  return cudaThreadExchangeStreamCaptureMode(mode);
}

cudaError_t cudaStreamBeginCapture(cudaStream_t handle, cudaStreamCaptureMode mode) {
  REFUSE_IF_FORKED;
  Lock lock = enter_context();
  if (is_legacy(handle)) return fail(cudaErrorStreamCaptureUnsupported);
  Stream& stream = use_stream(handle);
  if (stream.capture) return fail(cudaErrorIllegalState);
  stream.capture = new Graph{++captures_begun, mode, std::this_thread::get_id()};
  open_captures.insert(stream.capture);
  note(CAPTURE);
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t handle, cudaGraph_t* graph) {
  Lock lock = enter_context();
  Graph* capture = stream_of(handle).capture;
  if (!capture) return fail(cudaErrorIllegalState);
  for (Stream* stream : used_streams) {
    if (stream->capture == capture) stream->capture = nullptr;
  }
  open_captures.erase(capture);
  note(CAPTURED, nullptr, capture);
  bool valid = capture->status == cudaStreamCaptureStatusActive;
  capture->status = cudaStreamCaptureStatusNone;
  *graph = valid ? (cudaGraph_t)capture : nullptr;
  return valid ? cudaSuccess : fail(cudaErrorStreamCaptureInvalidated);
}

// CUDA 12's header adds _v2 to this name, as it does to cudaGetDeviceProperties.
cudaError_t cudaStreamGetCaptureInfo(cudaStream_t handle, cudaStreamCaptureStatus* status,
                                     unsigned long long* id, cudaGraph_t* graph, const cudaGraphNode_t**,
#if CUDART_VERSION >= 13000
                                     const cudaGraphEdgeData**,
#endif
                                     size_t* dependencies) {
  REFUSE_IF_FORKED;
  Lock lock = enter_context();
  if (capture_that_bars(handle)) return fail(cudaErrorStreamCaptureImplicit);  // asking spoils nothing
  Graph* capture = stream_of(handle).capture;
  *status = capture ? capture->status : cudaStreamCaptureStatusNone;
  if (capture && id) *id = capture->id;
  if (capture && graph) *graph = (cudaGraph_t)capture;
  if (dependencies) *dependencies = 0;
  return cudaSuccess;
}

cudaError_t cudaStreamIsCapturing(cudaStream_t handle, cudaStreamCaptureStatus* status) {
  return cudaStreamGetCaptureInfo(handle, status);
}

int cuStreamIsCapturing(cudaStream_t handle, cudaStreamCaptureStatus* status) {
  cudaError_t before = last_error, error = cudaStreamIsCapturing(handle, status);
  last_error = before;  // only the runtime keeps one
  return error;
}

cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t*, size_t* count) {
  *count = ((Graph*)graph)->nodes.size();
  return cudaSuccess;
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* executable, cudaGraph_t graph,
                                          unsigned long long) {
  *executable = (cudaGraphExec_t)graph;
  return cudaSuccess;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* executable, cudaGraph_t graph, unsigned long long flags) {
  return cudaGraphInstantiateWithFlags(executable, graph, flags);
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t handle) {
  Lock lock = enter_context();
  counts.launches++;
  if (cudaError_t error = refuse_if_legacy(handle)) return error;
  Stream& stream = use_stream(handle);
  if (stream.capture) return invalidate(*stream.capture, cudaErrorStreamCaptureUnsupported);
  if (cudaError_t error = admit(lock, stream)) return error;
  note(REPLAY, &stream, executable);
  for (Node& node : ((Graph*)executable)->nodes) submit(stream, node());
  return cudaSuccess;
}

// Graphs are never freed: events and executables point at them.
cudaError_t cudaGraphDestroy(cudaGraph_t) { return cudaSuccess; }
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t) { return cudaSuccess; }
cudaError_t cudaGraphRetainUserObject(cudaGraph_t, cudaUserObject_t, unsigned, unsigned) {
  return cudaSuccess;
}
cudaError_t cudaUserObjectRelease(cudaUserObject_t, unsigned) { return cudaSuccess; }

cudaError_t cudaUserObjectCreate(cudaUserObject_t* object, void*, cudaHostFn_t, unsigned, unsigned) {
  *object = (cudaUserObject_t)&any_handle;
  return cudaSuccess;
}
}
