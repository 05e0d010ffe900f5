// cuBLAS and cuBLASLt. A matrix product takes its FLOP at a fixed rate; a batch counts as one product.
#include "queue.h"

using namespace standin;

namespace {

constexpr double FLOP_PER_SECOND = 600e12;
constexpr int EXECUTION_FAILED = 13;
constexpr size_t HEURISTIC_RESULT_BYTES = 96;

struct BlasHandle {
  void* stream = nullptr;
};

struct MatrixLayout {
  uint64_t rows, columns;
};

int multiply(void* stream, double m, double n, double k) {
  return launch_kernel(stream, KERNEL_SECONDS + 2 * m * n * k / FLOP_PER_SECOND) ? EXECUTION_FAILED : 0;
}

}  // namespace

#define MULTIPLIES(name)                                     \
  int name(void* handle, int, int, int m, int n, int k) {    \
    return multiply(((BlasHandle*)handle)->stream, m, n, k); \
  }

extern "C" {

MULTIPLIES(cublasGemmEx)
MULTIPLIES(cublasSgemm_v2)
MULTIPLIES(cublasSgemmEx)
MULTIPLIES(cublasDgemm_v2)
MULTIPLIES(cublasGemmStridedBatchedEx)
MULTIPLIES(cublasSgemmStridedBatched)
MULTIPLIES(cublasDgemmStridedBatched)
MULTIPLIES(cublasCgemm_v2)
MULTIPLIES(cublasCgemmStridedBatched)
MULTIPLIES(cublasZgemm_v2)
MULTIPLIES(cublasZgemmStridedBatched)

SUCCEEDS(cublasDestroy_v2)
SUCCEEDS(cublasSetMathMode)
SUCCEEDS(cublasSetPointerMode_v2)
SUCCEEDS(cublasSetWorkspace_v2)
SUCCEEDS(cublasSetSmCountTarget)
SUCCEEDS(cublasSdot_v2)
SUCCEEDS(cublasDotEx)
SUCCEEDS(cublasDdot_v2)
SUCCEEDS(cublasSgemv_v2)
SUCCEEDS(cublasDgemv_v2)
SUCCEEDS(cublasStrsm_v2)
SUCCEEDS(cublasDtrsm_v2)
SUCCEEDS(cublasStrsmBatched)
SUCCEEDS(cublasDtrsmBatched)
SUCCEEDS(cublasSgetrfBatched)
SUCCEEDS(cublasDgetrfBatched)
SUCCEEDS(cublasLtDestroy)
SUCCEEDS(cublasLtMatmulDescDestroy)
SUCCEEDS(cublasLtMatmulDescSetAttribute)
SUCCEEDS(cublasLtMatmulPreferenceDestroy)
SUCCEEDS(cublasLtMatmulPreferenceSetAttribute)
SUCCEEDS(cublasLtMatrixLayoutSetAttribute)

int cublasCreate_v2(void** handle) {
  *handle = new BlasHandle;
  return 0;
}

int cublasSetStream_v2(void* handle, void* stream) {
  ((BlasHandle*)handle)->stream = stream;
  return 0;
}

int cublasGetMathMode(void*, int* mode) {
  *mode = 0;
  return 0;
}

int cublasGetPointerMode_v2(void*, int* mode) {
  *mode = 0;
  return 0;
}

// These two report on their arguments to the host.
int cublasSgetrsBatched(void*, int, int, int, void*, int, void*, void*, int, int* fault) { return *fault = 0; }
int cublasDgetrsBatched(void*, int, int, int, void*, int, void*, void*, int, int* fault) { return *fault = 0; }

GIVES_HANDLE(cublasLtCreate)
GIVES_HANDLE(cublasLtMatmulDescCreate)
GIVES_HANDLE(cublasLtMatmulPreferenceCreate)

int cublasLtMatrixLayoutCreate(void** layout, int, uint64_t rows, uint64_t columns) {
  *layout = new MatrixLayout{rows, columns};
  return 0;
}

int cublasLtMatrixLayoutDestroy(void* layout) {
  delete (MatrixLayout*)layout;
  return 0;
}

int cublasLtMatmulAlgoGetHeuristic(void*, void*, void*, void*, void*, void*, void*, int, void* results,
                                   int* count) {
  memset(results, 0, HEURISTIC_RESULT_BYTES);
  *count = 1;
  return 0;
}

int cublasLtMatmul(void*, void*, void*, void*, void* left_layout, void*, void*, void*, void*, void*, void*,
                   void* result_layout, void*, void*, size_t, void* stream) {
  auto& left = *(MatrixLayout*)left_layout;
  return multiply(stream, left.rows, left.columns, ((MatrixLayout*)result_layout)->columns);
}
}
