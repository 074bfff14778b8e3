// Lanes run across points. A point is one long chain of divisions and roots, so a group of vectors
// goes through each stage together, and the CPU overlaps them. Groups and the blocks that are
// summed by themselves lie at fixed points, so the threads change no bit.
#include "core/denormals.h"
#include "core/interrupt.h"
#include "cpu/memory.h"
#include "cpu/threads.h"
#include "ops/limb_darkening/cpu/lanes.h"
#include "ops/limb_darkening/occultation.h"

namespace torchops::TORCHOPS_TARGET {
namespace {

using namespace limb_darkening;
using V = Vec<double>;

constexpr int64_t kStep = kLanes<double>, kGroup = 4, kBlock = 1024, kBlocksPerThread = 4;

// The lanes past `count` are 0.
template <class S>
TORCHOPS_INLINE V load_points(const S* source, int64_t count) {
  if constexpr (std::is_same_v<S, double>) {
    return load_first(source, count);
  } else {
    Vec<float, kStep> narrow{};
    count >= kStep ? std::memcpy(&narrow, source, sizeof narrow)
                   : std::memcpy(&narrow, source, count * sizeof(S) % sizeof narrow);
    return __builtin_convertvector(narrow, V);
  }
}

template <class S>
TORCHOPS_INLINE void store_points(S* target, V values, int64_t count) {
  const auto narrow = __builtin_convertvector(values, Vec<S, kStep>);
  count >= kStep ? std::memcpy(target, &narrow, sizeof narrow)
                 : std::memcpy(target, &narrow, count * sizeof(S) % sizeof narrow);
}

// A vector of points, of which some have an edge on the star.
struct Points {
  int64_t first;
  V b, r;
  Placement<V> placement;
  Occultation<PointLanes> occultation;
};

// Calls idle(first, flux) or finish(points) for each vector of a block.
template <class S, class Idle, class Finish>
TORCHOPS_INLINE void for_each_vector(const Inputs<S>& in, const Plan& plan, int64_t block,
                                     Idle idle, Finish finish) {
  const int64_t end = std::min((block + 1) * kBlock, in.points);
  for (int64_t first = block * kBlock; first < end;) {
    if (in.order > kHighestClosedOrder) check_interrupt();  // a block may take seconds
    Points group[kGroup];
    int size = 0;
    for (; size < kGroup && first < end; first += kStep) {
      const auto read = [&](PerPoint<const S*> operand) {
        return operand.shared ? broadcast<double>(operand[0])
                              : load_points(operand.data + first, end - first);
      };
      const V b = read(in.b), r = read(in.r), los = in.los.data ? read(in.los) : broadcast(1.0);
      const Placement<V> placement(b, r, keep_first(los, end - first, 0));
      if (PointLanes::any(placement.idle == 0)) {
        group[size++] = {first, b, r, placement, {plan, placement.b, placement.r}};
      } else {
        idle(first, placement.level);
      }
    }
    for (bool open = plan.order > 0; open;) {
      open = false;
      for (int i = 0; i < size; ++i) open |= group[i].occultation.refine();
    }
    for (int i = 0; i < size; ++i) finish(group[i]);
  }
}

// Transits come in runs, so the blocks are handed out as threads come free.
template <class Worker>
void share_blocks(int64_t blocks, Worker worker) {
  const int64_t workers = cpu::threads_for(blocks, kBlocksPerThread);
  const FlushDenormals flush;
  cpu::TaskQueue queue(blocks);
  cpu::parallel_tasks(workers, workers, [&](int64_t) { worker(queue); });
}

}  // namespace

template <class S>
void light_curve(const Forward<S>& pass) {
  const Inputs<S>& in = pass.in;
  const Plan plan(in.order);
  const cpu::Buffer<Weight> weights(in.order + 1);
  weigh(in, weights.data());
  const auto put = [&](int64_t first, V values) {
    store_points(pass.flux + first, values, in.points - first);
  };
  share_blocks(ceil_div(in.points, kBlock), [&](cpu::TaskQueue& queue) {
    for (int64_t block; queue.pop(block);) {
      for_each_vector(in, plan, block, put, [&](const Points& points) {
        put(points.first, flux(plan, weights.data(), points.placement, points.occultation));
      });
    }
  });
}

template <class S>
void light_curve_gradients(const Backward<S>& pass) {
  const Inputs<S>& in = pass.in;
  const Plan plan(in.order);
  const cpu::Buffer<Weight> weights(in.order + 1);
  weigh(in, weights.data());
  const int64_t blocks = ceil_div(in.points, kBlock), count = pass.sums();
  const cpu::Buffer<double> sums((1 + blocks) * count);  // the total, then each block's
  const auto put = [&](int64_t first, PointGradients<V> found) {
    for (const auto& [target, values] : {std::pair{pass.grad_b, found.b}, {pass.grad_r, found.r}}) {
      if (target.data && !target.shared) store_points(&target[first], values, in.points - first);
    }
  };
  share_blocks(blocks, [&](cpu::TaskQueue& queue) {
    const cpu::Buffer<V> lanes(count);
    for (int64_t block; queue.pop(block);) {
      std::fill_n(lanes.data(), count, V{});
      const auto idle = [&](int64_t first, V) { put(first, PointGradients<V>{}); };
      for_each_vector(in, plan, block, idle, [&](const Points& points) {
        const V grad = load_points(pass.grad_flux + points.first, in.points - points.first);
        const PointGradients<V> found =
            gradients(plan, weights.data(), points.placement, points.occultation, points.b,
                      points.r, grad, [&](int n, V term) { lanes[n] += term; });
        lanes[in.order + 1] += found.b;
        lanes[in.order + 2] += found.r;
        put(points.first, found);
      });
      for (int64_t i = 0; i < count; ++i) sums[(1 + block) * count + i] = sum_lanes(lanes[i]);
    }
  });
  std::fill_n(sums.data(), count, 0);
  for (int64_t i = count; i < (1 + blocks) * count; ++i) sums[i % count] += sums[i];
  finish_sums(pass, weights.data(), sums.data());
}

#define TORCHOPS_INSTANTIATE(S)                 \
  template void light_curve(const Forward<S>&); \
  template void light_curve_gradients(const Backward<S>&);
TORCHOPS_INSTANTIATE(float)
TORCHOPS_INSTANTIATE(double)

}  // namespace torchops::TORCHOPS_TARGET
