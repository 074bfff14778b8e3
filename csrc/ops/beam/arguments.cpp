#include "ops/beam/arguments.h"

#include <utility>

#include "core/discrete.h"
#include "core/rounding.h"

namespace torchops {
namespace {

// One whole number per sequence. Floats round half to even.
std::vector<int64_t> read_rounded(const Checks& check, const char* name, const Tensor& tensor,
                                  int64_t batch) {
  std::vector<int64_t> wholes(batch);
  dispatch_real(check, name, tensor.scalar_type(), [&]<class S>() {
    const S* data = read<S>(tensor);
    for (int64_t b = 0, stride = tensor.stride(0); b < batch; ++b) {
      const Compute<S> value = data[b * stride];
      if constexpr (std::is_integral_v<S>) {
        check(std::in_range<int64_t>(value), name, "[", b, "] must fit in int64, got ", +value);
        wholes[b] = value;
      } else {
        check(-0x1p63 <= value && value < 0x1p63, name, "[", b,
              "] must be finite and fit in int64, got ", value);
        wholes[b] = to_whole<double>(value, Rounding::kNearest);
      }
    }
  });
  return wholes;
}

}  // namespace

WindowArguments::WindowArguments(const Checks& check, const Tensor& start_idxs,
                                 const Tensor& batch_lens, int64_t rows, const View& beam,
                                 bool wrap)
    : check(check),
      start_idxs(start_idxs),
      batch_lens(batch_lens),
      rows(rows),
      width(beam.sizes[0]),
      batch(beam.sizes[1]),
      wrap(wrap) {
  check_shape(check, "start_idxs", start_idxs, {batch});
  check_resolution(check, "start_idxs", start_idxs.scalar_type(), rows);
  check_shape(check, "batch_lens", batch_lens, {batch});
  check_resolution(check, "batch_lens", batch_lens.scalar_type(), rows);
}

std::vector<int64_t> WindowArguments::read_starts() const {
  return read_rounded(check, "start_idxs", start_idxs, batch);
}

std::vector<int64_t> WindowArguments::read_lengths() const {
  std::vector<int64_t> lengths = read_rounded(check, "batch_lens", batch_lens, batch);
  for (int64_t b = 0, shortest = wrap ? 1 : 0; b < batch; ++b) {
    check(shortest <= lengths[b] && lengths[b] <= rows, "batch_lens[", b, "] must be between ",
          shortest, " and ", rows, wrap ? " to wrap around" : "", ", got ", lengths[b]);
  }
  return lengths;
}

}  // namespace torchops
