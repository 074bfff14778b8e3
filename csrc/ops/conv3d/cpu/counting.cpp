#include "ops/conv3d/cpu/counting.h"

#include <cmath>

namespace torchops {
namespace {

template <class S>
bool counts(const Volume& filter) {
  const auto [depth, height, width] = filter.size;
  bool any = false;
  for (int64_t c = 0; c < filter.batch; ++c) {
    const S* const taps =
        static_cast<const S*>(filter.data) + filter.offset + c * filter.batch_stride;
    for (int64_t row = 0; row < depth * height; ++row) {
      const S* const first =
          taps + row / height * filter.strides[0] + row % height * filter.strides[1];
      for (int64_t w = 0; w < width; ++w) {
        const Compute<S> value = first[w * filter.strides[2]];
        if (value != std::trunc(value)) return false;
        any |= value != 0;
      }
    }
  }
  return any;
}

}  // namespace

bool has_counting_filter(const Conv3d& conv) {
  const Element element = conv.weight.element;
  const auto test = element == Element::kFloat    ? counts<float>
                    : element == Element::kDouble ? counts<double>
                    : element == Element::kHalf   ? counts<Half>
                                                  : counts<BFloat16>;
  for (int64_t group = 0; group < conv.groups; ++group) {
    for (int64_t k = 0; k < conv.targets(); ++k) {
      if (test(conv.weight_of(group).channel_range(k, 1))) return true;
    }
  }
  return false;
}

}  // namespace torchops
