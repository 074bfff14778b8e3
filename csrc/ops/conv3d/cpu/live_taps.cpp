#include "ops/conv3d/cpu/live_taps.h"

#include <algorithm>

namespace torchops {
namespace {

// The i < count with low <= i * step <= high.
cpu::Range multiples_within(int64_t low, int64_t high, int64_t step, int64_t count) {
  const int64_t begin = std::min(ceil_div(std::max<int64_t>(low, 0), step), count);
  return {begin, std::clamp(high < 0 ? 0 : high / step + 1, begin, count)};
}

cpu::Range at_least_one(cpu::Range span, int64_t count) {
  const int64_t begin = std::min(span.begin, count - 1);
  return {begin, std::max(span.end, begin + 1)};
}

// Along one axis, with x = o * stride + t * dilation - padding as in Conv3d.
struct Geometry {
  int64_t xs, os, ts, stride, dilation, padding;

  Geometry(const Conv3d& conv, int axis)
      : xs((conv.transposed ? conv.target : conv.source).size[axis]),
        os((conv.transposed ? conv.source : conv.target).size[axis]),
        ts(conv.weight.size[axis]),
        stride(conv.stride[axis]),
        dilation(conv.dilation[axis]),
        padding(conv.padding[axis]) {}

  cpu::Range taps_of(cpu::Range o) const {
    return multiples_within(padding - (o.end - 1) * stride, padding - o.begin * stride + xs - 1,
                            dilation, ts);
  }
  cpu::Range outputs_of(int64_t t) const {
    return multiples_within(padding - t * dilation, padding - t * dilation + xs - 1, stride, os);
  }
};

Conv3d with_taps(Conv3d conv, int axis, cpu::Range taps) {
  taps = at_least_one(taps, conv.weight.size[axis]);
  conv.whole_kernel &= taps.end - taps.begin == conv.weight.size[axis];
  conv.weight.offset += taps.begin * conv.weight.strides[axis];
  conv.weight.size[axis] = taps.end - taps.begin;
  conv.padding[axis] -= taps.begin * conv.dilation[axis];
  return conv;
}

Conv3d with_outputs(Conv3d conv, int axis, cpu::Range outputs) {
  outputs = at_least_one(outputs, conv.target.size[axis]);
  conv.target.offset += outputs.begin * conv.target.strides[axis];
  conv.target.size[axis] = outputs.end - outputs.begin;
  conv.padding[axis] -= outputs.begin * conv.stride[axis];
  return conv;
}

void cut_along(const Conv3d& conv, int axis, std::vector<Conv3d>& pieces) {
  if (axis == 3) return pieces.push_back(conv);
  for (int64_t t = 0; t < conv.weight.size[axis]; ++t) {
    const Conv3d part = with_outputs(conv, axis, live_outputs(conv, axis, t));
    cut_along(with_taps(part, axis, {t, t + 1}), axis + 1, pieces);
  }
}

}  // namespace

Conv3d without_dead_taps(Conv3d conv) {
  for (int axis = 0; axis < 3; ++axis) {
    const Geometry g(conv, axis);
    conv = with_taps(conv, axis, g.taps_of({0, g.os}));
  }
  return conv;
}

cpu::Range live_outputs(const Conv3d& conv, int axis, int64_t tap) {
  return Geometry(conv, axis).outputs_of(tap);
}

double live_share(const Conv3d& conv, int axes) {
  double share = 1;
  for (int axis = 0; axis < axes; ++axis) {
    const Geometry g(conv, axis);
    double live = 0;
    for (int64_t t = 0; t < g.ts; ++t) live += g.outputs_of(t).size();
    share *= live / g.ts / g.os;
  }
  return share;
}

std::vector<Conv3d> live_pieces(const Conv3d& conv) {
  std::vector<Conv3d> pieces;
  cut_along(conv, 0, pieces);
  return pieces;
}

}  // namespace torchops
