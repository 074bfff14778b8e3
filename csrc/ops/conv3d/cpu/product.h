// The product that every convolution here comes down to. Its left operand is implicit:
//   a(i, k) = a[rows[i] + steps[k]].
// With voxels as rows and taps as steps that is the unfolded volume, with the two exchanged it is
// its transpose, and neither is ever built.
#pragma once

#include <algorithm>
#include <vector>

#include "ops/conv3d/conv3d.h"
#include "volume/cpu/lookahead.h"

namespace torchops::TORCHOPS_TARGET {

using Offsets = std::vector<int64_t>;

// 0, step, 2 step, ...
inline Offsets multiples(int64_t count, int64_t step) {
  Offsets offsets(count);
  for (int64_t i = 0; i < count; ++i) offsets[i] = i * step;
  return offsets;
}

// The most columns that one product may have. With targets in the lanes it may always have three,
// since a lone column takes a load for every multiplication.
inline constexpr int kMaxColumns = kVectorRegisters == 32 ? 4 : 2;
inline constexpr int kMaxTargetColumns = std::max(kMaxColumns, 3);

// The products that so many columns of targets are shared between.
constexpr int64_t panels_for(int64_t columns) {
  return kMaxColumns == 2 && columns > 1 ? columns / 2 : ceil_div(columns, kMaxColumns);
}

// c(i, j) = start + sum over k of a(i, k) b(k, j), summed in order of k, where by `lanes`
//   kTargets: a(i, k) is a scalar; b(k, j) and c(i, j) are vectors.
//   kGroups: all three are vectors, and there is one column.
//   kSources: a(i, k) and b(k, j) are vectors, and the scalar c(i, j) sums their lanes too.
template <class T>
struct Product {
  Lanes lanes = Lanes::kTargets;
  int64_t row_count, columns, depth;
  const T* a;
  const int64_t *rows, *steps;
  const T* b;  // b(k, j) is at k * b_step + j * b_column
  int64_t b_step, b_column = kLanes<T>;
  T* c;  // row i is at c_rows[i]
  const int64_t* c_rows;
  // The start is what c holds if `accumulate`, else the row `bias` if there is one, else zero.
  bool accumulate = false;
  const T* bias = nullptr;
  Lookahead* lookahead = nullptr;
};

// Calls body(part) on each run of `run` steps. All but the first add to c.
template <class T, class Body>
TORCHOPS_INLINE void for_each_run(const Product<T>& product, int64_t run, Body body) {
  if (product.depth <= run) return body(product);
  Product<T> part = product;
  for (int64_t k = 0; k < product.depth; k += run) {
    part.depth = std::min(run, product.depth - k);
    part.steps = product.steps + k;
    part.b = product.b + k * product.b_step;
    body(part);
    part.accumulate = true;
  }
}

// The steps of a run whose part of b stays in the first cache while the rows pass by it.
constexpr int64_t run_for(int64_t columns) {
  constexpr int64_t kRunBytes = 32 << 10, kLongestRun = 256;
  return columns * kLongestRun * kVectorBytes > kRunBytes ? kLongestRun / 2 : kLongestRun;
}

// Sums in runs of `run` steps, by default run_for(columns). Runs also keep rounding errors small.
template <class T>
void multiply(const Product<T>& product, int64_t run = 0);

}  // namespace torchops::TORCHOPS_TARGET
