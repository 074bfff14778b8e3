// The product of thin matrices, as in a depthwise layer. Few of their elements are used twice, so
// packing them would cost more than it saves: a vector holds neighbouring frequencies as they lie.
#include "ops/fft_product/cpu/blocks.h"

namespace torchops::TORCHOPS_TARGET {
namespace {

constexpr int64_t kRunFrequencies = 512;

// One element of the result, along a run of `reals` adjacent scalars.
template <class S, class T = Compute<S>>
void multiply_run(const ComplexProduct<S>& p, const S* a, const S* b, S* out, int64_t reals) {
  const Expansion<T> expansion(p.conjugate_a, p.conjugate_b);
  const int64_t depth = p.depth.size;
  const ProductStrides stride = p.depth.stride;
  const bool accumulate = p.accumulate;
  // Several vectors at a time, since each sum waits for its last term.
  const auto multiply_lanes = [&]<int Vectors>(int64_t f,
                                               int64_t count) __attribute__((always_inline)) {
    Vec<T> sums[Vectors] = {};
    for (int64_t k = 0; k < depth; ++k) {
#pragma GCC unroll 4
      for (int v = 0; v < Vectors; ++v) {
        const Vec<T> left = load_first(a + k * stride.a + f + v * kLanes<T>, count);
        const Vec<T> right = load_first(b + k * stride.b + f + v * kLanes<T>, count);
        const Vec<T> x = shuffle(left, left, [](int lane) { return lane & ~1; });
        const Vec<T> y = shuffle(left, left, [](int lane) { return lane | 1; });
        sums[v] =
            fma(y, expansion.for_imaginary(right), fma(x, expansion.for_real(right), sums[v]));
      }
    }
#pragma GCC unroll 4
    for (int v = 0; v < Vectors; ++v) {
      S* const place = out + f + v * kLanes<T>;
      store_first(place, accumulate ? sums[v] + load_first(place, count) : sums[v], count);
    }
  };
  int64_t f = 0;
  for (; f + 4 * kLanes<T> <= reals; f += 4 * kLanes<T>)
    multiply_lanes.template operator()<4>(f, kLanes<T>);
  for (; f < reals; f += kLanes<T>) multiply_lanes.template operator()<1>(f, reals - f);
}

}  // namespace

template <class S>
void multiply_thin(const ComplexProduct<S>& p) {
  const ProductViews<S> views(p);
  const int64_t length = p.frequencies.axes.back().size;
  const Blocks runs(length, kRunFrequencies, kLanes<Compute<S>>);
  const int64_t elements = p.rows.size * p.columns.size, threads = threads_for(p);
  const int64_t stretches = p.frequencies.count / length * runs.count;
  const int64_t shares = std::min(elements, ceil_div(4 * threads, stretches));
  cpu::parallel_tasks(stretches * shares, threads, [&](int64_t task) {
    const int64_t stretch = task / shares;
    const cpu::Range run = runs[stretch % runs.count],
                     own = cpu::split(elements, shares, task % shares);
    const ProductStrides at = p.frequencies.locate(stretch / runs.count * length + run.begin);
    for (int64_t element = own.begin; element < own.end; ++element) {
      const int64_t i = element / p.columns.size, j = element % p.columns.size;
      multiply_run(p, views.a.at(i, 0) + at.a, views.b.at(0, j) + at.b, views.out.at(i, j) + at.out,
                   2 * run.size());
    }
  });
}

#define TORCHOPS_INSTANTIATE(S) template void multiply_thin(const ComplexProduct<S>&);
TORCHOPS_FOR_EACH_FLOAT(TORCHOPS_INSTANTIATE)

}  // namespace torchops::TORCHOPS_TARGET
