// The subtensor ops' indices, as both devices' back ends get them.
#pragma once

#include "core/operands.h"
#include "core/rounding.h"

namespace torchops {

// Making one checks all that can be checked without reading the tensor.
struct IndexArguments {
  IndexArguments(const Checks& check, const Tensor& tensor, int64_t row_count, int64_t rounding);

  // Reads the indices on the host, from `position` on, and says what is wrong with the first bad
  // one.
  void check_values(int64_t position = 0) const;

  Checks check;
  const Tensor& tensor;
  int64_t row_count;
  Rounding rounding;
};

// A move of one slice per index between x and a dense side: the result of take, or the values.
// Nothing is empty, and the target overlaps neither itself nor an input.
struct SliceMove {
  const Tensor &target, &source;
  View x, dense;
  int64_t dim;

  int64_t index_rank() const { return dense.rank() - x.rank() + 1; }
};

}  // namespace torchops
