// What cuDNN's handles point at.
#pragma once

#include "queue.h"

namespace standin {

struct CudnnHandle {
  void* stream = nullptr;
};

struct CudnnTensor {
  int type;
  std::vector<int> shape;
};

constexpr int CUDNN_EXECUTION_FAILED = 5000;

}  // namespace standin

#define CUDNN_LAUNCHES(name) \
  int name(CudnnHandle* handle) { return launch_kernel(handle->stream) ? CUDNN_EXECUTION_FAILED : 0; }
