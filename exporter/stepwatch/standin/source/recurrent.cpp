// cuDNN's RNNs. The library lays out their weights, and keeps their activations in a space of its own.
#include "cudnn_handles.h"
#include "notices.h"

using namespace standin;

namespace {

constexpr int LSTM = 2, GRU = 3, TRAINING = 1;

struct Recurrent {
  int cell, directions, type;
  size_t inputs, hidden, outputs, layers;  // `outputs` is less than `hidden` in an LSTM with a projection

  size_t gates() const { return cell == LSTM ? 4 : cell == GRU ? 3 : 1; }
  size_t element_bytes() const { return type == 0 ? 4 : type == 1 ? 8 : 2; }  // as in cudnnDataType_t

  // Each direction of each layer is a pass. It has a matrix a gate for its input, as many for its state, and
  // then any projection. All the matrices come first, then all the biases.
  size_t matrices() const { return 2 * gates() + (outputs < hidden); }
  size_t passes() const { return layers * directions; }
  size_t rows(size_t matrix) const { return matrix < 2 * gates() ? hidden : outputs; }
  size_t columns(size_t pass, size_t matrix) const {
    if (matrix < gates()) return pass < (size_t)directions ? inputs : outputs * directions;
    return matrix < 2 * gates() ? outputs : hidden;
  }
  size_t matrix_offset(size_t pass, size_t matrix) const {
    size_t elements = 0;
    for (size_t index = 0; index < pass * matrices() + matrix; index++) {
      elements += rows(index % matrices()) * columns(index / matrices(), index % matrices());
    }
    return elements * element_bytes();
  }
  size_t bias_offset(size_t pass, size_t matrix) const {
    return matrix_offset(passes(), 0) + (pass * 2 * gates() + matrix) * hidden * element_bytes();
  }
};

}  // namespace

extern "C" {

GIVES_HANDLE(cudnnCreateDropoutDescriptor)
SUCCEEDS(cudnnSetDropoutDescriptor)
SUCCEEDS(cudnnRestoreDropoutDescriptor)
SUCCEEDS(cudnnDestroyDropoutDescriptor)
CUDNN_LAUNCHES(cudnnRNNForward)
CUDNN_LAUNCHES(cudnnRNNBackwardData_v8)
CUDNN_LAUNCHES(cudnnRNNBackwardWeights_v8)

int cudnnDropoutGetStatesSize(void*, size_t* bytes) {
  *bytes = 1;  // PyTorch refuses none
  return 0;
}

int cudnnCreateRNNDescriptor(Recurrent** network) {
  *network = new Recurrent;
  return 0;
}

int cudnnDestroyRNNDescriptor(Recurrent* network) {
  delete network;
  return 0;
}

int cudnnSetRNNDescriptor_v8(Recurrent* network, int, int cell, int, int both_ways, int, int type, int, int,
                             unsigned inputs, unsigned hidden, unsigned projected, unsigned layers) {
  *network = {cell, both_ways + 1, type, inputs, hidden, projected ? projected : hidden, layers};
  return 0;
}

int cudnnCreateRNNDataDescriptor(size_t** tokens) {
  *tokens = new size_t;
  return 0;
}

int cudnnDestroyRNNDataDescriptor(size_t* tokens) {
  delete tokens;
  return 0;
}

int cudnnSetRNNDataDescriptor(size_t* tokens, int, int, int length, int batch) {
  *tokens = (size_t)length * batch;
  return 0;
}

int cudnnGetRNNWeightSpaceSize(void*, Recurrent* network, size_t* bytes) {
  *bytes = network->bias_offset(network->passes(), 0);
  return 0;
}

int cudnnGetRNNWeightParams(void*, Recurrent* network, int pass, size_t, char* weights, int matrix,
                            CudnnTensor* matrix_shape, void** matrix_at, CudnnTensor* bias_shape,
                            void** bias_at) {
  int rows = network->rows(matrix), columns = network->columns(pass, matrix);
  if (matrix_shape) *matrix_shape = {network->type, {1, rows, columns}};
  if (matrix_at) *matrix_at = weights + network->matrix_offset(pass, matrix);
  if (bias_shape) *bias_shape = {network->type, {1, rows, 1}};
  if (bias_at) *bias_at = weights + network->bias_offset(pass, matrix);
  return 0;
}

// What a backward pass cannot do without: each gate, each output, and an LSTM's cell or a GRU's candidate.
int cudnnGetRNNTempSpaceSizes(void*, Recurrent* network, int mode, size_t* tokens, size_t* workspace,
                              size_t* reserve) {
  substituted("recurrent");
  size_t kept = network->gates() + (network->cell >= LSTM ? 2 : 0);
  size_t bytes = kept * network->hidden * network->passes() * *tokens * network->element_bytes();
  if (workspace) *workspace = 0;
  if (reserve) *reserve = mode == TRAINING ? bytes : 0;
  return 0;
}
}
