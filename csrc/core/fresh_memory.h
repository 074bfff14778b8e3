// The treatment that all fresh host memory gets, in tensors and in scratch.
#pragma once

#include <cstdint>

namespace torchops {

// Under a large range: first touches otherwise cost more than most kernels.
void ask_for_huge_pages(void* data, int64_t bytes);
// That, and the poison if it is on.
void prepare_fresh_memory(void* data, int64_t bytes);

// For tests: fresh memory is filled with NaN, so that reading or leaving an unwritten element
// shows.
void set_poison(bool enabled);

}  // namespace torchops
