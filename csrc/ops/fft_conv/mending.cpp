// The op that mends a pass of fft_conv: its checks, and the part that each tensor plays in it.
#include "ops/fft_conv/mending.h"

#include "ops/fft_conv/front_end.h"

namespace torchops {
namespace {

using tiling::check;
using tiling::Numbers;

enum Pass : int64_t { kOutput, kInputGradient, kWeightGradient };

// A signal's channels are those of all groups, and so are the first axis of a weight and its tiles.
template <class T>
Grouped<T> grouped(T* data, const Tiling& tiling, int64_t first_size, int64_t groups,
                   bool is_weight) {
  Grouped<T> array{
      data, 0, first_size, tiling.batch_stride, tiling.channels, tiling.channel_stride};
  array.group_stride = is_weight ? (array.items /= groups) * array.item_stride
                                 : (array.channels /= groups) * array.channel_stride;
  for (int axis = 0; axis < 3; ++axis) {
    array.size[axis] = tiling.axes[axis].length, array.strides[axis] = tiling.axes[axis].stride;
  }
  return array;
}

// The input, the weight or the output, or the gradient of one.
struct Side {
  const Tensor& tensor;
  Tiling tiling;
  int64_t groups;
  bool is_weight;

  template <class T>
  Grouped<const T> values() const {
    return grouped(read<T>(tensor), tiling, tensor.size(0), groups, is_weight);
  }
  template <class T>
  Grouped<T> results() const {
    return grouped(write<T>(tensor), tiling, tensor.size(0), groups, is_weight);
  }

  // As cut_spectra left them.
  template <class T>
  Grouped<const T> loudness(const Tensor& table) const {
    Tiling tiles = tiling;
    tiles.channel_stride = 1, tiles.batch_stride = tiling.channels;
    for (int axis = 2; axis >= 0; --axis) {
      TileAxis& along = tiles.axes[axis];
      along.length = along.tiles;
      along.stride = std::exchange(tiles.batch_stride, tiles.batch_stride * along.tiles);
    }
    tiling::check_loudness(table, tensor, tensor.size(0) * tiles.batch_stride);
    return grouped(read<T>(table), tiles, tensor.size(0), groups, is_weight);
  }
};

MendingAxis axis_of(Pass pass, const TileAxis& input, const TileAxis& weight,
                    const TileAxis& output) {
  const int64_t stride = std::max<int64_t>(input.step / std::max<int64_t>(output.step, 1), 1);
  const int64_t dilation = weight.spacing, before = input.offset;
  const int64_t reach = (weight.length - 1) * dilation + 1;
  if (pass == kOutput) {
    return {stride,      1, dilation,     before,
            output.step, 0, output.count, std::min(output.count, output.length)};
  }
  if (pass == kWeightGradient) return {dilation, 1, stride, before, 0, 0, 0, weight.length};
  const int64_t box =
      input.tiles == 1 ? input.length : std::min(std::max(input.step, reach), input.length);
  return {1, stride, dilation, reach - 1 - before, input.step, before, input.size, box};
}

// One of the three tensors is the result of `pass`, and the loudness are those of the other two, in
// their order. `grids` holds the three grids. Returns the cancellation in the weight's gradient.
double mend(const Tensor& input, const Tensor& weight, const Tensor& output,
            const OptionalTensor& bias, const Tensor& first_loudness, const Tensor& second_loudness,
            Numbers grids, int64_t pass) {
  check(kOutput <= pass && pass <= kWeightGradient, "there is no pass ", pass);
  check(input.dim() >= 3 && weight.dim() == input.dim() && output.dim() == input.dim() &&
            weight.numel() > 0 && input.numel() > 0 && output.numel() > 0,
        "cannot mend tensors that are empty or differ in rank");
  const int64_t groups = input.size(1) / weight.size(1), fields = std::ssize(grids) / 3;
  check(groups * weight.size(1) == input.size(1) && weight.size(0) % groups == 0 &&
            output.size(0) == input.size(0) && output.size(1) == weight.size(0),
        "weight ", ShowSizes{weight.sizes()}, " does not suit input ", ShowSizes{input.sizes()},
        " and output ", ShowSizes{output.sizes()});
  const auto side = [&](const char* name, const Tensor& tensor, int64_t place) {
    check_dtype(check, name, tensor, input.scalar_type());
    check_same_device(check, name, tensor, input);
    const Numbers grid(grids.begin() + place * fields, grids.begin() + (place + 1) * fields);
    return Side{tensor, tiling::checked_tiling(tensor, grid, 0, 0), groups, place == 1};
  };
  const Side x = side("input", input, 0), w = side("weight", weight, 1),
             y = side("output", output, 2);
  check(pass != kWeightGradient || weight.is_contiguous(),
        "the weight's gradient must be contiguous");
  check(pass == kOutput || !bias, "only the output has a bias");
  tiling::check_bias(bias, output);

  std::array<MendingAxis, 3> axes;
  for (int64_t axis = 0, room = 1; axis < 3; ++axis) {
    const TileAxis &in = x.tiling.axes[axis], &taps = w.tiling.axes[axis],
                   &out = y.tiling.axes[axis];
    check(taps.count == taps.length &&
              out.length <= checked_product(check, {out.tiles, out.count}) &&
              (out.step == out.count || out.length == 1) && out.tiles == in.tiles,
          "the grids ", ShowSizes{grids}, " do not suit the tensors");
    // No window is larger.
    const int64_t span = out.length > 1 ? checked_product(check, {in.tiles, in.step}) : 0;
    room = checked_product(check, {room, 4, std::max({in.length, taps.size, span})});
    axes[axis] = axis_of(Pass{pass}, in, taps, out);
  }
  return dispatch_wide_float(check, "input", input.scalar_type(), [&]<class T>() {
    Mending<T> p{groups, {}, {}, {}, {}, {}, read<T>(bias), axes, pass != kWeightGradient};
    if (pass == kOutput) {
      p.source = x.values<T>(), p.source_loudness = x.loudness<T>(first_loudness);
      p.filters = w.values<T>(), p.filter_loudness = w.loudness<T>(second_loudness);
      p.target = y.results<T>();
    } else if (pass == kInputGradient) {
      p.source = y.values<T>(), p.source_loudness = y.loudness<T>(second_loudness);
      p.filters = w.values<T>().swapped().mirrored(),
      p.filter_loudness = w.loudness<T>(first_loudness).swapped();
      p.target = x.results<T>();
    } else {
      p.source = x.values<T>().swapped(),
      p.source_loudness = x.loudness<T>(first_loudness).swapped();
      p.filters = y.values<T>().swapped(),
      p.filter_loudness = y.loudness<T>(second_loudness).swapped();
      p.target = w.results<T>().swapped();
    }
    TORCHOPS_ON_CPU(mend<T>)(p);
    return pass == kWeightGradient ? TORCHOPS_ON_CPU(cancellation<T>)(p) : 0.0;
  });
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(torchops, library) {
  library.def(
      "_mend(Tensor(a!) input, Tensor(b!) weight, Tensor(c!) output, Tensor? bias, "
      "Tensor first_loudness, Tensor second_loudness, int[] grids, int which) -> float");
}

STABLE_TORCH_LIBRARY_IMPL(torchops, CPU, library) { library.impl("_mend", boxed<mend>); }

}  // namespace torchops
