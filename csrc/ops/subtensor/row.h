// One index at a time, for the host's checks and for CUDA kernels.
#pragma once

#include "core/rounding.h"

namespace torchops {

// The row that an index names, counting negative ones from the end, or -1 if it names none. Floats
// end at 2^51, as in the CPU's vectorised reader.
template <class T>
TORCHOPS_HOST_DEVICE int64_t row_of(T index, int64_t row_count, Rounding rounding) {
  if constexpr (std::is_floating_point_v<T>) {
    const double whole = to_whole<double>(index, rounding);
    return whole * whole < 0x1p102 ? row_of(static_cast<int64_t>(whole), row_count, rounding) : -1;
  } else {
    uint64_t row = index;
    if constexpr (std::is_signed_v<T>) row += index < 0 ? row_count : 0;
    return row < static_cast<uint64_t>(row_count) ? static_cast<int64_t>(row) : -1;
  }
}

}  // namespace torchops
