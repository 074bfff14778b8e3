#include "ops/fft_conv/cpu/transform.h"

#include <cmath>
#include <deque>
#include <numbers>

#include "cpu/shuffle.h"

namespace torchops::TORCHOPS_TARGET {
namespace {

constexpr size_t kKeptTransforms = 16;
// Larger blocks go through the levels one after the other, so that each soon fits the first cache.
constexpr int64_t kCachedBytes = 16 << 10;

// Roots are held as turns: t stands for e^(2 pi i t). Those of the blocks that `turns` split into.
std::vector<double> split_turns(const std::vector<double>& turns, int64_t radix) {
  std::vector<double> parts;
  for (const double turn : turns) {
    for (int64_t j = 0; j < radix; ++j) parts.push_back((turn + j) / radix);
  }
  return parts;
}

std::pair<double, double> root_of(double turn) {
  return {std::cos(2 * std::numbers::pi * turn), std::sin(2 * std::numbers::pi * turn)};
}

// With a Sign of -1 it joins the parts again, times R.
template <int Sign, int R, class T>
void split_blocks(cpu::Range blocks, int64_t part, const T* roots, T* real, T* imaginary) {
  for (int64_t block = blocks.begin; block < blocks.end; ++block) {
    Complex<T> powers[R];
#pragma GCC unroll 4
    for (int k = 1; k < R; ++k) {
      const T* root = roots + 2 * (block * (R - 1) + k - 1);
      powers[k] = {broadcast(root[0]), broadcast(root[1])};
    }
    for (int64_t at = block * R * part, end = at + part; at < end; at += kLanes<T>) {
      Complex<T> a[R];
#pragma GCC unroll 5
      for (int k = 0; k < R; ++k) {
        a[k] = {load(real + at + k * part), load(imaginary + at + k * part)};
        if (Sign > 0 && k > 0) a[k] = a[k] * powers[k];
      }
      small_dft<Sign>(a);
#pragma GCC unroll 5
      for (int k = 0; k < R; ++k) {
        if (Sign < 0 && k > 0) a[k] = a[k] * powers[k].conjugate();
        store(real + at + k * part, a[k].re);
        store(imaginary + at + k * part, a[k].im);
      }
    }
  }
}

template <class T>
struct Square {
  static constexpr int kSide = kLanes<T>;
  Vec<T> re[kSide], im[kSide];

  TORCHOPS_INLINE void transpose_both() { transpose(re), transpose(im); }

  // Every level from that of `Blocks` blocks on, with a coefficient in each row.
  template <int Sign, int Blocks = 1>
  TORCHOPS_INLINE void split(const Complex<T>* roots) {
    constexpr int kPart = kSide / Blocks / 2;
    if constexpr (Sign < 0 && kPart > 1) split<Sign, 2 * Blocks>(roots);
#pragma GCC unroll 8
    for (int pair = 0; pair < kSide / 2; ++pair) {
      const int block = pair / kPart, low = pair + block * kPart, high = low + kPart;
      const Complex<T> root = roots[Blocks - 1 + block], a{re[low], im[low]};
      const Complex<T> given{re[high], im[high]}, b = Sign > 0 ? given * root : given;
      const Complex<T> sum = a + b, rest = Sign > 0 ? a - b : (a - b) * root.conjugate();
      re[low] = sum.re, im[low] = sum.im, re[high] = rest.re, im[high] = rest.im;
    }
    if constexpr (Sign > 0 && kPart > 1) split<Sign, 2 * Blocks>(roots);
  }
};

// Calls body(first, rows) for each square of `half` numbers, with a constant where it is whole.
template <class T, class Body>
TORCHOPS_INLINE void for_each_square(int64_t half, Body body) {
  constexpr int64_t kArea = kLanes<T> * kLanes<T>;
  int64_t first = 0;
  for (; first + kArea <= half; first += kArea) body(first, kLanes<T>);
  if (first < half) body(first, (half - first) / kLanes<T>);
}

// Exchanges the odd lanes of `a` with the even ones of `b`: parts become pairs, and pairs parts.
template <class T>
TORCHOPS_INLINE Complex<T> exchanged(Vec<T> a, Vec<T> b) {
  return {shuffle(a, b, [](int lane) { return lane & 1 ? kLanes<T> + lane - 1 : lane; }),
          shuffle(a, b, [](int lane) { return lane & 1 ? kLanes<T> + lane : lane + 1; })};
}

}  // namespace

template <class T>
std::shared_ptr<const Transform<T>> Transform<T>::of(int64_t length) {
  thread_local std::deque<std::shared_ptr<const Transform>> kept;
  for (const auto& transform : kept) {
    if (2 * transform->half_ == length) return transform;
  }
  if (kept.size() == kKeptTransforms) kept.pop_back();
  return kept.emplace_front(std::make_shared<const Transform>(length));
}

template <class T>
Transform<T>::Transform(int64_t length)
    : half_(length / 2), lane_roots_(ceil_div(half_, kLanes<T> * kLanes<T>) * (kLanes<T> - 1)) {
  std::vector<double> turns{0.25};
  for (int64_t vectors = half_ / kLanes<T>; vectors > 1;) {
    const bool takes_fours = std::countr_zero<uint64_t>(vectors) % 2 == 0;
    const int64_t radix = vectors % 5 == 0 ? 5 : vectors % 3 == 0 ? 3 : takes_fours ? 4 : 2;
    vectors /= radix;
    std::vector<T> roots;
    for (const double turn : turns) {
      for (int64_t k = 1; k < radix; ++k) {
        const auto [re, im] = root_of(turn * k / radix);
        roots.push_back(re), roots.push_back(im);
      }
    }
    levels_.push_back({radix, vectors * kLanes<T>, std::move(roots)});
    turns = split_turns(turns, radix);
  }
  const int64_t vectors = round_up(std::ssize(turns), kLanes<T>);
  turns.resize(vectors);
  for (int64_t blocks = 1; blocks < kLanes<T>; blocks *= 2, turns = split_turns(turns, 2)) {
    for (int64_t index = 0; index < vectors * blocks; ++index) {
      const int64_t vector = index / blocks, square = vector / kLanes<T>;
      Complex<T>& roots = lane_roots_[square * (kLanes<T> - 1) + blocks - 1 + index % blocks];
      const auto [re, im] = root_of(turns[index] / 2);
      roots.re[vector % kLanes<T>] = re, roots.im[vector % kLanes<T>] = im;
    }
  }
}

template <class T>
template <int Sign>
void Transform<T>::run_level(const Level& level, cpu::Range blocks, T* tile) const {
  constexpr decltype(&split_blocks<Sign, 2, T>) kByRadix[] = {
      split_blocks<Sign, 2, T>, split_blocks<Sign, 3, T>, split_blocks<Sign, 4, T>,
      split_blocks<Sign, 5, T>};
  kByRadix[level.radix - 2](blocks, level.part, level.roots.data(), tile, tile + half_);
}

// Takes one block through `level` and all that follow it, or back.
template <class T>
template <int Sign>
void Transform<T>::run_levels(size_t level, int64_t block, T* tile) const {
  if (level == levels_.size()) return;
  const int64_t radix = levels_[level].radix, size = radix * levels_[level].part;
  if (2 * size * int64_t{sizeof(T)} > kCachedBytes) {
    if (Sign > 0) run_level<Sign>(levels_[level], {block, block + 1}, tile);
    for (int64_t j = 0; j < radix; ++j) run_levels<Sign>(level + 1, block * radix + j, tile);
    if (Sign < 0) run_level<Sign>(levels_[level], {block, block + 1}, tile);
    return;
  }
  for (size_t turn = 0; turn < levels_.size() - level; ++turn) {
    const Level& next = levels_[Sign > 0 ? level + turn : levels_.size() - 1 - turn];
    const int64_t blocks = size / (next.radix * next.part);
    run_level<Sign>(next, {block * blocks, (block + 1) * blocks}, tile);
  }
}

// A square that is not whole is transposed twice, which brings its empty lanes together again.
template <class T>
void Transform<T>::forward(T* tile, T* spectrum) const {
  run_levels<1>(0, 0, tile);
  const Complex<T>* roots = lane_roots_.data();
  const T* const imaginary = tile + half_;
  for_each_square<T>(half_, [&](int64_t first, int64_t rows) __attribute__((always_inline)) {
    Square<T> square{};
#pragma GCC unroll 16
    for (int row = 0; row < kLanes<T>; ++row) {
      if (row >= rows) continue;
      square.re[row] = load(tile + first + row * kLanes<T>);
      square.im[row] = load(imaginary + first + row * kLanes<T>);
    }
    square.transpose_both();
    square.template split<1>(std::exchange(roots, roots + kLanes<T> - 1));
    if (rows < kLanes<T>) square.transpose_both();
#pragma GCC unroll 16
    for (int row = 0; row < kLanes<T>; ++row) {
      if (row >= rows) continue;
      const auto [even, odd] = exchanged<T>(square.re[row], square.im[row]);
      store(spectrum + 2 * (first + row * kLanes<T>), even);
      store(spectrum + 2 * (first + row * kLanes<T>)+kLanes<T>, odd);
    }
  });
}

template <class T>
void Transform<T>::inverse(const T* spectrum, T* tile) const {
  const Complex<T>* roots = lane_roots_.data();
  const T scale = 1.0 / half_;
  T* const imaginary = tile + half_;
  for_each_square<T>(half_, [&](int64_t first, int64_t rows) __attribute__((always_inline)) {
    Square<T> square{};
#pragma GCC unroll 16
    for (int row = 0; row < kLanes<T>; ++row) {
      if (row >= rows) continue;
      const T* pairs = spectrum + 2 * (first + row * kLanes<T>);
      const auto [re, im] = exchanged<T>(load(pairs), load(pairs + kLanes<T>)) * scale;
      square.re[row] = re, square.im[row] = im;
    }
    if (rows < kLanes<T>) square.transpose_both();
    square.template split<-1>(std::exchange(roots, roots + kLanes<T> - 1));
    square.transpose_both();
#pragma GCC unroll 16
    for (int row = 0; row < kLanes<T>; ++row) {
      if (row >= rows) continue;
      store(tile + first + row * kLanes<T>, square.re[row]);
      store(imaginary + first + row * kLanes<T>, square.im[row]);
    }
  });
  run_levels<-1>(0, 0, tile);
}

template class Transform<float>;
template class Transform<double>;

}  // namespace torchops::TORCHOPS_TARGET
