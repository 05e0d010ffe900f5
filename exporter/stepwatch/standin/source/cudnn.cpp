// cuDNN's convolutions, attention and batch norm. PyTorch allocates their tensors, and asks only how much
// workspace they want. That depends on the algorithm that the real library would pick, so here it is none.
#include "cudnn_handles.h"

#include "notices.h"

using namespace standin;

namespace {

// Values of cudnnBackendAttributeName_t, cudnnBackendAttributeType_t and cudnnBackendDescriptorType_t.
constexpr int HEURISTIC_RESULTS = 202, ENGINE_OF_CONFIGURATION = 300, CONFIGURATION_WORKSPACE = 303,
              SHARED_MEMORY_USED = 304, PLAN_WORKSPACE = 402, ENGINE_COUNT = 802, ENGINE_INDEX = 1301;
constexpr int INT64 = 3;
constexpr int CONVOLUTION_FORWARD = 10, CONVOLUTION_BACKWARD_DATA = 12, MATRIX_PRODUCT = 19,
              ATTENTION_FORWARD = 41;

}  // namespace

#define NEEDS_NO_SPACE(name, ...)        \
  int name(__VA_ARGS__, size_t* bytes) { \
    *bytes = 0;                          \
    return 0;                            \
  }

extern "C" {

int cudnnCreate(CudnnHandle** handle) {
  *handle = new CudnnHandle;
  return 0;
}

int cudnnSetStream(CudnnHandle* handle, void* stream) {
  handle->stream = stream;
  return 0;
}

int cudnnGetStream(CudnnHandle* handle, void** stream) {
  *stream = handle->stream;
  return 0;
}

SUCCEEDS(cudnnDestroy)

// The graph interface. Every graph has one engine, with no knobs and no notes.
SUCCEEDS(cudnnBackendSetAttribute)
SUCCEEDS(cudnnBackendFinalize)
SUCCEEDS(cudnnBackendDestroyDescriptor)
CUDNN_LAUNCHES(cudnnBackendExecute)

int cudnnBackendCreateDescriptor(int type, void** descriptor) {
  if (type >= CONVOLUTION_FORWARD && type <= CONVOLUTION_BACKWARD_DATA) substituted("convolution");
  if (type == MATRIX_PRODUCT || type == ATTENTION_FORWARD) substituted("cudnn_attention");
  *descriptor = &any_handle;
  return 0;
}

int cudnnBackendGetAttribute(void*, int attribute, int type, int64_t wanted, int64_t* count, void* values) {
  bool is_number = attribute == CONFIGURATION_WORKSPACE || attribute == SHARED_MEMORY_USED ||
                   attribute == PLAN_WORKSPACE || attribute == ENGINE_COUNT || attribute == ENGINE_INDEX;
  if (count) *count = is_number || attribute == HEURISTIC_RESULTS || attribute == ENGINE_OF_CONFIGURATION;
  if (is_number && wanted && type == INT64) *(int64_t*)values = attribute == ENGINE_COUNT;
  if (is_number && wanted && type != INT64) *(int32_t*)values = 0;
  return 0;
}

NEEDS_NO_SPACE(cudnnGetBatchNormalizationForwardTrainingExWorkspaceSize, void*, int, int, void*, void*, void*,
               void*, void*)
NEEDS_NO_SPACE(cudnnGetBatchNormalizationBackwardExWorkspaceSize, void*, int, int, void*, void*, void*, void*,
               void*, void*, void*)
NEEDS_NO_SPACE(cudnnGetBatchNormalizationTrainingExReserveSpaceSize, void*, int, int, void*, void*)
CUDNN_LAUNCHES(cudnnBatchNormalizationForwardTrainingEx)
CUDNN_LAUNCHES(cudnnBatchNormalizationForwardInference)
CUDNN_LAUNCHES(cudnnBatchNormalizationBackwardEx)

// grid_sample and affine_grid.
GIVES_HANDLE(cudnnCreateSpatialTransformerDescriptor)
SUCCEEDS(cudnnSetSpatialTransformerNdDescriptor)
SUCCEEDS(cudnnDestroySpatialTransformerDescriptor)
CUDNN_LAUNCHES(cudnnSpatialTfGridGeneratorForward)
CUDNN_LAUNCHES(cudnnSpatialTfGridGeneratorBackward)
CUDNN_LAUNCHES(cudnnSpatialTfSamplerForward)
CUDNN_LAUNCHES(cudnnSpatialTfSamplerBackward)

int cudnnCreateTensorDescriptor(CudnnTensor** tensor) {
  *tensor = new CudnnTensor;
  return 0;
}

int cudnnDestroyTensorDescriptor(CudnnTensor* tensor) {
  delete tensor;
  return 0;
}

int cudnnSetTensorNdDescriptor(CudnnTensor* tensor, int type, int axes, const int* shape) {
  *tensor = {type, {shape, shape + axes}};
  return 0;
}

int cudnnGetTensorNdDescriptor(CudnnTensor* tensor, int wanted, int* type, int* axes, int* shape, int* strides) {
  *type = tensor->type;
  *axes = tensor->shape.size();
  for (int axis = *axes - 1, stride = 1; axis >= 0; stride *= tensor->shape[axis--]) {
    if (axis < wanted) shape[axis] = tensor->shape[axis], strides[axis] = stride;
  }
  return 0;
}
}
