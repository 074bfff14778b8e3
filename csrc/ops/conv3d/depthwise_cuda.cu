// Convolutions with too few channels per group for a matrix product.
#include "cuda/reduce.cuh"
#include "ops/conv3d/phase.cuh"

namespace torchops::cuda {
namespace {

// The taps j of a phase that fall inside the source, for the voxel that reads `start` at j = 0.
struct Taps {
  int64_t count, source_offset, source_step, weight_offset, weight_step;
};

__device__ Taps taps_at(const Conv3d& conv, int axis, int64_t x) {
  const int64_t remainder = conv.transposed ? x % conv.stride[axis] : 0;
  const Phase phase = phase_of(conv, axis, remainder);
  const int64_t start = phase.origin + (x - remainder) / phase.step * phase.by_voxel;
  const auto outside = [&](int64_t j) {
    return start + j * phase.by_tap < 0 || start + j * phase.by_tap >= conv.source.size[axis];
  };
  int64_t first = 0, last = phase.taps;
  while (first < last && outside(first)) ++first;
  while (first < last && outside(last - 1)) --last;
  if (first == last) return {};
  const int64_t source_stride = conv.source.strides[axis],
                weight_stride = conv.weight.strides[axis];
  return {last - first, (start + first * phase.by_tap) * source_stride,
          phase.by_tap * source_stride, (phase.first_tap + first * phase.tap_step) * weight_stride,
          phase.tap_step * weight_stride};
}

// A thread per element of the target, in the order of its memory.
template <class S>
__global__ void convolve(const Conv3d conv) {
  using T = Compute<S>;
  const Volume& target = conv.target;
  const bool channels_last = target.channel_stride == 1;
  for (int64_t index : each_thread(target.batch * target.channels * volume_of(target.size))) {
    int64_t channel = channels_last ? take_digit(index, target.channels) : 0, offset = 0;
    Taps taps[3];
#pragma unroll
    for (int axis = 2; axis >= 0; --axis) {
      const int64_t x = take_digit(index, target.size[axis]);
      taps[axis] = taps_at(conv, axis, x);
      offset += x * target.strides[axis];
    }
    if (!channels_last) channel = take_digit(index, target.channels);
    const int64_t group = channel / conv.weight.channels;
    const auto& [deep, high, wide] = taps;
    const S* source = elements<S>(conv.source) + index * conv.source.batch_stride +
                      group * conv.weight.batch * conv.source.channel_stride + deep.source_offset +
                      high.source_offset + wide.source_offset;
    const S* weight = elements<S>(conv.weight) + group * conv.group_stride +
                      channel % conv.weight.channels * conv.weight.channel_stride +
                      deep.weight_offset + high.weight_offset + wide.weight_offset;
    T sum = bias_of<S>(conv, channel);
    for (int64_t c = 0; c < conv.weight.batch; ++c) {
      for (int64_t z = 0; z < deep.count; ++z) {
        T plane = 0;
        for (int64_t y = 0; y < high.count; ++y) {
          const S* values =
              source + c * conv.source.channel_stride + z * deep.source_step + y * high.source_step;
          const S* factors =
              weight + c * conv.weight.batch_stride + z * deep.weight_step + y * high.weight_step;
          for (int64_t x = 0; x < wide.count; ++x) {
            plane = fma(T(values[x * wide.source_step]), T(factors[x * wide.weight_step]), plane);
          }
        }
        sum += plane;
      }
    }
    elements<S>(target)[index * target.batch_stride + channel * target.channel_stride + offset] =
        S(sum);
  }
}

// An element of the weight, numbered as in the partial sums.
struct WeightElement {
  int64_t target, group, source, tap[3];

  __device__ WeightElement(const Conv3d& conv, int64_t& index) {
    target = take_digit(index, conv.weight.channels);
    group = take_digit(index, conv.groups);
    source = take_digit(index, conv.weight.batch);
#pragma unroll
    for (int axis = 2; axis >= 0; --axis) tap[axis] = take_digit(index, conv.weight.size[axis]);
  }
};

// A slab is a range of the target's rows. Where channels are neighbours in memory a thread takes
// one partial sum; elsewhere a warp does, with its lanes along the rows.
template <class S>
__global__ void sum_slabs(const Conv3d conv, int64_t slabs, bool by_warp, Compute<S>* partials) {
  using T = Compute<S>;
  const Volume &source = conv.source, &target = conv.target;
  const int64_t count = slabs * window_size(conv) * target.channels;
  const int64_t rows = target.batch * target.size[0] * target.size[1],
                slab_rows = ceil_div(rows, slabs);
  for (const int64_t index : by_warp ? each_warp(count) : each_thread(count)) {
    int64_t slab = index;
    const WeightElement at(conv, slab);
    const auto reads = [&](int axis, int64_t voxel) {
      const int64_t x =
          voxel * conv.stride[axis] + at.tap[axis] * conv.dilation[axis] - conv.padding[axis];
      return x < source.size[axis] ? x : -1;
    };
    T sum = 0;
    for (int64_t row = slab * slab_rows; row < std::min(rows, (slab + 1) * slab_rows); ++row) {
      int64_t item = row;
      const int64_t y = take_digit(item, target.size[1]), z = take_digit(item, target.size[0]);
      if (reads(0, z) < 0 || reads(1, y) < 0) continue;
      const S* values = elements<S>(source) + item * source.batch_stride +
                        (at.group * conv.weight.batch + at.source) * source.channel_stride +
                        reads(0, z) * source.strides[0] + reads(1, y) * source.strides[1];
      const S* grads = elements<S>(target) + item * target.batch_stride +
                       (at.group * conv.weight.channels + at.target) * target.channel_stride +
                       z * target.strides[0] + y * target.strides[1];
      T row_sum = 0;
      for (const int64_t x :
           by_warp ? across_warp(target.size[2]) : Strided{0, target.size[2], 1}) {
        if (reads(2, x) < 0) continue;
        row_sum = fma(T(values[reads(2, x) * source.strides[2]]), T(grads[x * target.strides[2]]),
                      row_sum);
      }
      sum += row_sum;
    }
    if (by_warp) sum = warp_sum(sum);
    if (!by_warp || lane() == 0) partials[index] = sum;
  }
}

template <class S>
__global__ void add_slabs(const Conv3d conv, int64_t slabs, const Compute<S>* partials) {
  const Volume& weight = conv.weight;
  const int64_t count = window_size(conv) * conv.target.channels;
  for (int64_t index : each_thread(count)) {
    Compute<S> sum = 0;
    for (int64_t slab = 0; slab < slabs; ++slab) sum += partials[slab * count + index];
    const WeightElement at(conv, index);
    elements<S>(weight)[at.group * conv.group_stride + at.source * weight.batch_stride +
                        at.target * weight.channel_stride + at.tap[0] * weight.strides[0] +
                        at.tap[1] * weight.strides[1] + at.tap[2] * weight.strides[2]] = S(sum);
  }
}

}  // namespace

ConvPlan plan_conv3d(Device device, const Conv3d& conv, Conv3dResult result, bool depthwise) {
  const bool tiled = !depthwise && conv.targets() >= 4 && window_size(conv) >= 8;
  if (result == Conv3dResult::kTarget) return {device, tiled, 0};
  // Short slabs fill the GPU and keep rounding errors small, until their partial sums grow large.
  constexpr int64_t kVoxelsPerSlab = 1024, kMostSlabs = 4096, kMostPartials = 1 << 24;
  const int64_t voxels = conv.target.batch * volume_of(conv.target.size);
  const int64_t room = kMostPartials / (window_size(conv) * conv.target.channels);
  const int64_t slabs = std::min({ceil_div(voxels, kVoxelsPerSlab), kMostSlabs, room});
  return {device, tiled, std::max<int64_t>(slabs, 1)};
}

template <class S>
void run_conv3d(const Conv3d& conv, const ConvPlan& plan, Compute<S>* partials) {
  const Volume& target = conv.target;
  const int64_t weights = window_size(conv) * target.channels, sums = plan.slabs * weights;
  if (plan.tiled) {
    run_tiled<S>(conv, plan, partials);
  } else if (plan.slabs == 0) {
    launch(plan.device, thread_per_item(target.batch * target.channels * volume_of(target.size)),
           convolve<S>, conv);
  } else {
    const bool by_warp = target.channel_stride != 1 && target.size[2] >= kWarpSize / 2;
    launch(plan.device, by_warp ? warp_per_item(sums) : thread_per_item(sums), sum_slabs<S>, conv,
           plan.slabs, by_warp, partials);
  }
  if (plan.slabs)
    launch(plan.device, thread_per_item(weights), add_slabs<S>, conv, plan.slabs, partials);
}

#define TORCHOPS_INSTANTIATE(S) \
  template void run_conv3d<S>(const Conv3d&, const ConvPlan&, Compute<S>*);
TORCHOPS_FOR_EACH_FLOAT(TORCHOPS_INSTANTIATE)

}  // namespace torchops::cuda
