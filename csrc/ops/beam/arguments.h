// The beam ops' arguments, as both devices' back ends get them.
#pragma once

#include "core/operands.h"
#include "ops/beam/window.h"

namespace torchops {

// Sees a tensor as (time, batch, the other axes in order), which is how pads are laid out.
class BeamAxes {
 public:
  BeamAxes(const Checks& check, int64_t rank, int64_t idx_dim, int64_t batch_dim)
      : idx_dim_(idx_dim), batch_dim_(batch_dim) {
    check_axis(check, "idx_dim", idx_dim, rank);
    check_axis(check, "batch_dim", batch_dim, rank);
    check(idx_dim != batch_dim, "idx_dim and batch_dim must differ, got ", idx_dim, " for both");
  }

  View operator()(const Tensor& tensor) const {
    return {reordered(tensor.sizes()), reordered(tensor.strides())};
  }

 private:
  std::vector<int64_t> reordered(Sizes values) const {
    std::vector<int64_t> result{values[idx_dim_], values[batch_dim_]};
    for (int64_t axis = 0; axis < std::ssize(values); ++axis) {
      if (axis != idx_dim_ && axis != batch_dim_) result.push_back(values[axis]);
    }
    return result;
  }

  int64_t idx_dim_, batch_dim_;
};

// A tensor as (time, batch, the other axes). An absent pad has no data, and stands for zeros.
struct BeamSource {
  const void* data;
  View view;
};

// Where the windows lie. Making one checks all that can be checked without reading a tensor.
struct WindowArguments {
  WindowArguments(const Checks& check, const Tensor& start_idxs, const Tensor& batch_lens,
                  int64_t rows, const View& beam, bool wrap);

  // These read a tensor on the host, and check its values.
  std::vector<int64_t> read_starts() const;
  std::vector<int64_t> read_lengths() const;

  Checks check;
  const Tensor &start_idxs, &batch_lens;
  int64_t rows, width, batch;
  bool wrap;
};

// The operands of an add, which share no memory.
struct BeamSum {
  const Tensor &array, &beam;
  BeamAxes in_order;

  // With a complex number as two reals.
  View view(const Tensor& tensor) const {
    return in_order(tensor).split_elements(real_parts(tensor.scalar_type()));
  }
};

}  // namespace torchops
