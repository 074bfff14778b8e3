// Winograd's minimal filtering along one axis. F(m, 3) gets m outputs from m + 2 products:
//   y = A^T ((G w) * (B^T x)),   and, as that is linear in w,   dw = G^T ((A dy) * (B^T x)).
// Tiles are m = 2 or 4. A tile of 1 stands for an axis whose kernel has one tap.
#pragma once

#include "cpu/vec.h"

namespace torchops::TORCHOPS_TARGET {

constexpr int64_t points_of(int64_t tile) { return tile == 1 ? 1 : tile + 2; }

enum class Transform {
  kSource,        // B^T
  kWeight,        // G
  kTarget,        // A
  kBackToTarget,  // A^T
  kBackToWeight,  // G^T
};

// Value p of line (i, j) is the array at data + i * outer + j * inner + p * point.
template <class T>
struct Lines {
  T* data;
  int64_t point, inner = 0, outer = 0;
};

struct LineCounts {
  int64_t length;  // elements of each array, in whole vectors
  int64_t inner = 1, outer = 1;
};

// to = matrix from + addend, for every line. All three may be the same array. Only the two
// transforms back take an addend.
template <class T>
void transform(Transform matrix, int64_t tile, const LineCounts& counts, const Lines<T>& from,
               const Lines<T>& to, const Lines<T>& addend = {});

}  // namespace torchops::TORCHOPS_TARGET
