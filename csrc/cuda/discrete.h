// A discrete input as kernels get it: contiguous, on the device, and in its own dtype.
#pragma once

#include <cstdint>

namespace torchops::cuda {

struct DiscreteArray {
  enum class Kind : uint8_t { kSigned, kUnsigned, kFloat, kBFloat16 };

  const void* data = nullptr;  // null when the input is absent or empty
  Kind kind = Kind::kSigned;
  uint8_t element_bytes = 0;
};

}  // namespace torchops::cuda
