#include "cpu/memory.h"
#include "cpu/shuffle.h"
#include "ops/fused_passes/fused_passes.h"
#include "volume/cpu/staged_map.h"

namespace torchops::TORCHOPS_TARGET {
namespace {

constexpr int64_t kBoxElements = 1 << 14;

// Cuts a volume into boxes of about `voxels`, whatever the threads.
struct Boxes {
  Triple size, box;
  int64_t per_item = 1, count;

  Boxes(const Volume& volume, int64_t voxels) : size(volume.size) {
    for (int axis = 2; axis >= 0; --axis) {
      const int64_t cuts = ceil_div(size[axis], std::max<int64_t>(voxels, 1));
      box[axis] = ceil_div(size[axis], cuts);
      per_item *= ceil_div(size[axis], box[axis]);
      voxels /= size[axis];
    }
    count = volume.batch * per_item;
  }

  // Calls body(index, item, box, scratch) on each, with `elements` of scratch.
  template <class T, class Body>
  void for_each(int64_t elements, Body body) const {
    cpu::parallel_for(count, 2, [&](int64_t begin, int64_t end) {
      const cpu::Buffer<T> scratch(elements);
      for (int64_t index = begin; index < end; ++index) {
        body(index, index / per_item, box_of_grid(size, box, index % per_item), scratch.data());
      }
    });
  }
};

template <class T>
Staged<T> interleaved(T* data, const Triple& size, int64_t width) {
  return {data, width, dense_pitch(size, width)};
}

// Where a box has a plane for each channel.
template <class T>
Staged<T> planar(T* data, const Triple& size) {
  return {data, 1, dense_pitch(size, 1), staggered<T>(volume_of(size))};
}

template <bool Averages, class T>
void pool_voxel(const T* first, const Triple& taps, const Triple& pitch, T* result) {
  for (int64_t c = 0; c < pitch[2]; c += kLanes<T>) {
    Vec<T> found = Averages ? Vec<T>{} : load(first + c);
    for_each_index(taps, [&](const Triple& tap) __attribute__((always_inline)) {
      const Vec<T> other = load(first + c + dot(tap, pitch));
      if (Averages) found += other;
      if (!Averages) found = ((other > found) | (other != other)) ? other : found;
    });
    store(result + c, Averages ? found / static_cast<T>(volume_of(taps)) : found);
  }
}

// `count` vectors, `step` apart, that share their factors. The result takes the place of `grad`.
template <Activation Kind, class T>
[[gnu::flatten]] void pull_back_vectors(const MapFactors<T> factors, const T* x, T* grad,
                                        int64_t count, int64_t step, Vec<T> (&sums)[3]) {
  using V = Vec<T>;
  V of_result{}, of_moment{}, of_leak{};
  const auto add = [&]<size_t N>() __attribute__((always_inline)) {
    Group<V, N> g, z;
#pragma GCC unroll 4
    for (size_t i = 0; i < N; ++i)
      g[i] = load(grad + i * step), z[i] = factors.affine(load(x + i * step));
    const Group<V, N> results = pull_back<Kind>(g, z, factors.leak);
#pragma GCC unroll 4
    for (size_t i = 0; i < N; ++i, x += step, grad += step) {
      store(grad, results[i]);
      of_result += results[i];
      of_moment = fma(results[i], load(x) - factors.centre, of_moment);
      if (Kind == Activation::kLeaky) of_leak += z[i] > 0 ? V{} : g[i] * z[i];
    }
  };
  for (; count >= kGroup; count -= kGroup) add.template operator()<kGroup>();
  for (; count > 0; --count) add.template operator()<1>();
  sums[0] = of_result, sums[1] = of_moment, sums[2] = of_leak;
}

}  // namespace

template <class T>
void copy_volume(const Volume& source, const Volume& target) {
  const int64_t channels = target.channels;
  const bool by_planes = target.strides[2] == 1 && source.strides[2] == 1;
  const Boxes boxes(target,
                    std::max<int64_t>(kBoxElements / channels, by_planes ? 1024 : kLanes<T>));
  boxes.for_each<T>(channels * staggered<T>(volume_of(boxes.box)),
                    [&](int64_t, int64_t item, const Box& box, T* scratch) {
                      const Volume from = source.items(item, 1), to = target.items(item, 1);
                      const Staged<T> staged = by_planes ? planar(scratch, box.size)
                                                         : interleaved(scratch, box.size, channels);
                      read_box(by_planes ? from.swapped() : from, box, staged);
                      write_box(by_planes ? to.swapped() : to, box, staged);
                    });
}

template <class T>
void pool_volume(const Volume& source, const PoolWindow& window, const Volume& target) {
  const int64_t width = round_up(source.channels, kLanes<T>);
  const auto read_by = [&](const Box& box) {
    Box patch;
    for (int axis = 0; axis < 3; ++axis) {
      const int64_t first = box.first[axis] * window.stride[axis] - window.padding[axis];
      const int64_t end = first + (box.size[axis] - 1) * window.stride[axis] + window.taps[axis];
      patch.first[axis] = std::max<int64_t>(first, 0);
      patch.size[axis] = std::min(end, source.size[axis]) - patch.first[axis];
    }
    return patch;
  };
  const Boxes boxes(target, 2 * kBoxElements / width / volume_of(window.stride));
  int64_t room = width;
  for (int axis = 0; axis < 3; ++axis) {
    room *= std::min((boxes.box[axis] - 1) * window.stride[axis] + window.taps[axis],
                     source.size[axis]);
  }
  boxes.for_each<T>(
      room + volume_of(boxes.box) * width, [&](int64_t, int64_t item, const Box& box, T* scratch) {
        const Box patch = read_by(box);
        const Staged<T> inputs = interleaved(scratch, patch.size, width),
                        outputs = interleaved(scratch + room, box.size, width);
        read_box(source.items(item, 1), patch, inputs);
        for_each_index(box.size, [&](const Triple& i) {
          const Box own =
              read_by({{box.first[0] + i[0], box.first[1] + i[1], box.first[2] + i[2]}, {1, 1, 1}});
          const int64_t offset = dot(own.first, inputs.pitch) - dot(patch.first, inputs.pitch);
          (window.averages ? pool_voxel<true, T>
                           : pool_voxel<false, T>)(inputs.data + offset, own.size, inputs.pitch,
                                                   outputs.data + dot(i, outputs.pitch));
        });
        write_box(target.items(item, 1), box, outputs);
      });
}

template <class T>
void activation_gradient(const ActivationGradient& problem) {
  const Volume& x = problem.piece.stored;
  const int64_t channels = x.channels, width = round_up(channels, kLanes<T>);
  const bool by_planes = x.strides[2] == 1;
  const Boxes boxes(
      x, by_planes ? 4096 : std::clamp<int64_t>(kBoxElements / 4 / width, kLanes<T>, 256));
  const int64_t room =
      width * (by_planes ? staggered<T>(volume_of(boxes.box)) : volume_of(boxes.box));
  std::vector<StagedMap<T>> maps;
  for (int64_t item = 0; item < x.batch; ++item)
    maps.emplace_back(problem.piece.map, SeamPart{.item = item}, channels);
  const cpu::Buffer<T> partial(boxes.count * 3 * width);
  boxes.for_each<T>(2 * room, [&](int64_t index, int64_t item, const Box& box, T* scratch) {
    const auto own = [&](const Volume& whole) {
      return by_planes ? whole.items(item, 1).swapped() : whole.items(item, 1);
    };
    const auto staged = [&](T* data) {
      return by_planes ? planar(data, box.size) : interleaved(data, box.size, width);
    };
    const Staged<T> xs = staged(scratch), grads = staged(scratch + room);
    read_box(own(x), box, xs);
    read_box(own(problem.grad), box, grads);
    const int64_t voxels = volume_of(box.size), whole = round_up(voxels, kLanes<T>);
    T* const found = &partial[index * 3 * width];
    with_activation(problem.piece.map.activation, [&]<Activation Kind>() {
      Vec<T> sums[3];
      for (int64_t c = 0; c < channels && !by_planes; c += kLanes<T>) {
        pull_back_vectors<Kind>(maps[item].of_lanes(c), xs.data + c, grads.data + c, voxels, width,
                                sums);
        for (int k = 0; k < 3; ++k) store(found + k * width + c, sums[k]);
      }
      for (int64_t c = 0; c < channels && by_planes; ++c) {
        T *const plane = xs.data + c * xs.item_pitch, *const grad = grads.data + c * xs.item_pitch;
        std::fill(plane + voxels, plane + whole, plane[0]);
        std::fill(grad + voxels, grad + whole, T{});
        pull_back_vectors<Kind>(maps[item].of_plane(c), plane, grad, whole / kLanes<T>, kLanes<T>,
                                sums);
        for (int k = 0; k < 3; ++k) found[k * width + c] = sum_lanes(sums[k]);
      }
    });
    write_box(own(problem.result), box, grads);
  });
  std::fill_n(problem.sums, 3 * x.batch * channels, 0);
  for (int64_t index = 0; index < boxes.count; ++index) {
    for (int k = 0; k < 3; ++k) {
      double* const sums = problem.sums + (k * x.batch + index / boxes.per_item) * channels;
      for (int64_t c = 0; c < channels; ++c) sums[c] += partial[(index * 3 + k) * width + c];
    }
  }
}

#define TORCHOPS_INSTANTIATE(T)                                                  \
  template void copy_volume<T>(const Volume&, const Volume&);                    \
  template void pool_volume<T>(const Volume&, const PoolWindow&, const Volume&); \
  template void activation_gradient<T>(const ActivationGradient&);
TORCHOPS_INSTANTIATE(float)
TORCHOPS_INSTANTIATE(double)

}  // namespace torchops::TORCHOPS_TARGET
