// Taking, adding to and overwriting indexed slices: the problem as the kernels see it.
#pragma once

#include "core/rounding.h"
#include "core/strided.h"
#include "cpu/isa.h"

namespace torchops {

// The indices as the caller stored them. A position is a place in their row-major order, and a row
// is a place on the indexed axis.
struct Indices {
  const void* data;
  Axes axes;  // `from` strides
  int64_t row_count;
  Rounding rounding;
  // read_rows for their type
  bool (*read)(const Indices& indices, int64_t begin, int64_t count, int64_t* rows);

  static constexpr int64_t kBlock = 512;  // the most that is read at once
  static constexpr int64_t kNoRow = -1;
  int64_t count() const { return axes.count(); }
};

// Moves one slice per position between x and a dense side: the result of take, or the values.
// The indices are valid, nothing is empty, and the target overlaps neither itself nor an input.
struct Subtensor {
  const Indices& indices;
  int64_t row_stride;  // in x
  Axes positions;      // `from` strides in the dense side
  Slice slice;         // `to` strides in the target, `from` strides in the source
  void* target;
  const void* source;
  int64_t element_bytes;
};

// clang-format off
TORCHOPS_CPU_KERNELS(
  // Turns up to kBlock indices into rows, or into kNoRow. Returns whether all were valid.
  template <class S> bool read_rows(const Indices& indices, int64_t begin, int64_t count, int64_t* rows);

  // x is the source. `take_last` writes only the positions whose row does not come up again. It
  // zeroes those rows in `emptied`, which is x or null.
  void subtensor_take(const Subtensor& problem);
  void subtensor_take_last(const Subtensor& problem, void* emptied);

  // x is the target.
  void subtensor_set(const Subtensor& problem);
  template <class S> void subtensor_inc(const Subtensor& problem);
)
// clang-format on

}  // namespace torchops
