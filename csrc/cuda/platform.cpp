#define USE_CUDA  // declares the CUDA part of PyTorch's C interface

#include "cuda/platform.h"

#include <cuda_runtime_api.h>
#include <torch/csrc/stable/accelerator.h>

namespace torchops::cuda {

DeviceScope::DeviceScope(Device device) {
  const auto index = static_cast<int32_t>(device);
  guard_ = std::make_shared<torch::stable::accelerator::DeviceGuard>(index);
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_current_cuda_stream(index, &stream_));
}

bool is_capturing(Device device) {
  const DeviceScope scope(device);
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  // Asking the default stream fails while another one captures, and then so would the caller.
  return cudaStreamIsCapturing(static_cast<cudaStream_t>(scope.stream()), &status) != cudaSuccess ||
         status != cudaStreamCaptureStatusNone;
}

bool kernels_can_read(Device device) { return device != Device::kCpu; }
bool host_can_read(Device device) { return device == Device::kCpu; }

}  // namespace torchops::cuda
