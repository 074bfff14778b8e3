#include "ops/subtensor/arguments.h"

#include <cmath>

#include "core/discrete.h"
#include "ops/subtensor/row.h"

namespace torchops {

IndexArguments::IndexArguments(const Checks& check, const Tensor& tensor, int64_t row_count,
                               int64_t rounding)
    : check(check), tensor(tensor), row_count(row_count), rounding(Rounding{rounding}) {
  check(0 <= rounding && rounding <= static_cast<int64_t>(Rounding::kNearest),
        "rounding must be 0, 1, 2 or 3, got ", rounding);
  check_resolution(check, "indices", tensor.scalar_type(), row_count);
}

void IndexArguments::check_values(int64_t position) const {
  const Tensor dense = contiguous(check, tensor);
  const DiscreteInput named(check, "indices", dense);
  dispatch_real(check, "indices", tensor.scalar_type(), [&]<class S>() {
    const S* indices = read<S>(dense);
    for (const int64_t count = dense.numel(); position < count; ++position) {
      const Compute<S> value = indices[position];
      if (row_of(value, row_count, rounding) >= 0) continue;
      const auto place = named.place(position);
      check(std::isfinite(value), place, " must be finite, got ", +value);
      check(!std::isnan(to_whole<double>(value, rounding)), place,
            " must be a whole number with rounding='exact', got ", +value);
      check.index(false, place, " is out of range for an axis of size ", row_count, ", got ",
                  +value);
    }
  });
}

}  // namespace torchops
