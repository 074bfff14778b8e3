#pragma once

#include <cstdint>

namespace torchops {

// Where a tensor lives: the index of a GPU, or the CPU.
enum class Device : int32_t { kCpu = -1 };

}  // namespace torchops
