// The product with a few long columns, such as a matrix times a vector. Those would leave most
// lanes idle, so here a vector runs along the depth, and each element is a sum over lanes:
//   (x + iy)(u + iv) = (xu - yv) + i (xv + yu), from (x, y) (u, v) and (x, y) (v, u).
#include "ops/fft_product/cpu/blocks.h"

namespace torchops::TORCHOPS_TARGET {
namespace {

constexpr int kRows = 4;

// The first `Rows` elements of one column of the result.
template <int Rows, class S, class T = Compute<S>>
void multiply_column(const ComplexProduct<S>& p, const S* a, const S* b, ComplexView<S> out) {
  const int64_t reals = 2 * p.depth.size, pitch = p.rows.stride.a;
  Vec<T> straight[Rows] = {}, crossed[Rows] = {};
  const auto add_terms = [&](int64_t k, int64_t count) __attribute__((always_inline)) {
    const Vec<T> right = load_first(b + k, count);
    const Vec<T> swapped = shuffle(right, right, [](int lane) { return lane ^ 1; });
#pragma GCC unroll 4
    for (int i = 0; i < Rows; ++i) {
      const Vec<T> left = load_first(a + i * pitch + k, count);
      straight[i] = fma(left, right, straight[i]);
      crossed[i] = fma(left, swapped, crossed[i]);
    }
  };
  int64_t k = 0;
  for (; k + kLanes<T> <= reals; k += kLanes<T>) add_terms(k, kLanes<T>);
  if (k < reals) add_terms(k, reals - k);

  const T y_sign = p.conjugate_a ? -1 : 1, v_sign = p.conjugate_b ? -1 : 1;
  const auto odd = (lane_indices<T>() & 1) == 1;
  const Vec<T> real_signs = odd ? broadcast(-y_sign * v_sign) : broadcast(T{1});
  const Vec<T> imaginary_signs = odd ? broadcast(y_sign) : broadcast(v_sign);
#pragma GCC unroll 4
  for (int i = 0; i < Rows; ++i) {
    out.at(i, 0)[0] = S(sum_lanes(real_signs * straight[i]));
    out.at(i, 0)[out.imaginary] = S(sum_lanes(imaginary_signs * crossed[i]));
  }
}

}  // namespace

template <class S>
void multiply_dots(const ComplexProduct<S>& p) {
  const ProductViews<S> views(p);
  const int64_t threads = threads_for(p);
  const Blocks blocks = row_blocks(p.rows.size, p.rows.size, kRows, p.frequencies.count, threads);
  cpu::parallel_tasks(p.frequencies.count * blocks.count, threads, [&](int64_t task) {
    const ProductStrides at = p.frequencies.locate(task / blocks.count);
    const auto multiply_rows = [&]<int Rows>(int64_t i) {
      for (int64_t j = 0; j < p.columns.size; ++j) {
        multiply_column<Rows>(p, views.a.at(i, 0) + at.a, views.b.at(0, j) + at.b,
                              views.out.from(i, j, at.out));
      }
    };
    const cpu::Range rows = blocks[task % blocks.count];
    int64_t i = rows.begin;
    for (; i + kRows <= rows.end; i += kRows) multiply_rows.template operator()<kRows>(i);
    for (; i < rows.end; ++i) multiply_rows.template operator()<1>(i);
  });
}

#define TORCHOPS_INSTANTIATE(S) template void multiply_dots(const ComplexProduct<S>&);
TORCHOPS_FOR_EACH_FLOAT(TORCHOPS_INSTANTIATE)

}  // namespace torchops::TORCHOPS_TARGET
