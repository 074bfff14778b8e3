// All that CUDA code needs to ask PyTorch about the GPU. The tests' emulator replaces platform.cpp.
#pragma once

#include <memory>

#include "core/device.h"

namespace torchops::cuda {

// Makes a device current until it goes out of scope.
class DeviceScope {
 public:
  explicit DeviceScope(Device device);

  void* stream() const { return stream_; }  // PyTorch's current cudaStream_t

 private:
  std::shared_ptr<void> guard_;
  void* stream_ = nullptr;
};

// Whether the current stream is being recorded into a CUDA graph.
bool is_capturing(Device device);

bool kernels_can_read(Device device);
bool host_can_read(Device device);

}  // namespace torchops::cuda
