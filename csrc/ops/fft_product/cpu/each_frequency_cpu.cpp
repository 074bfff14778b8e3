// The product when the matrices are the fast axes. A row of complex numbers is a row of twice as
// many reals, and (x + iy) b = x b + y (i b). So a panel of the right operand is packed as the rows
// b and i b, conjugations included, and the real micro-kernel reads the left operand in place.
#include <array>
#include <cstdlib>

#include "cpu/gemm.h"
#include "cpu/shuffle.h"
#include "ops/fft_product/cpu/blocks.h"

namespace torchops::TORCHOPS_TARGET {
namespace {

constexpr int64_t kBlockDepth = 64, kBlockRows = 192;  // a run of a panel stays in the L1 cache
// A narrow tile needs more rows to hide the latency of its FMAs.
constexpr int kMaxRows = kVectorRegisters == 32 ? 8 : 4;
constexpr int tile_rows(int64_t vectors) { return vectors <= 2 ? kMaxRows : kTileRows; }

// Transposes a square of complex numbers: `transpose`, without its round for the lowest lane bit.
template <Vector V, int Bit = 2>
TORCHOPS_INLINE void transpose_pairs(V (&rows)[kLanesOf<V> / 2]) {
  constexpr int kCount = kLanesOf<V>;
  if constexpr (Bit < kCount) {
#pragma GCC unroll 8
    for (int row = 0; row < kCount / 2; ++row) {
      if (2 * row & Bit) continue;
      V &upper = rows[row], &lower = rows[row + Bit / 2];
      const V a = upper, b = lower;
      upper = shuffle(a, b, [](int lane) { return lane & Bit ? kCount + lane - Bit : lane; });
      lower = shuffle(a, b, [](int lane) { return lane + (lane & Bit ? kCount : Bit); });
    }
    transpose_pairs<V, 2 * Bit>(rows);
  }
}

// Fills 2 depth rows of `width` reals.
template <class S, class T = Compute<S>>
void pack_expanding(ComplexView<const S> b, int64_t depth, int64_t columns, int64_t width,
                    const Expansion<T>& expand, T* panel) {
  constexpr int kNumbers = kLanes<T> / 2;  // in a vector
  for (int64_t j = 0; j < columns; j += kNumbers) {
    T* const strip = panel + 2 * j;
    const int64_t count = std::min<int64_t>(kNumbers, columns - j);
    if (has_adjacent_columns(b, columns)) {
      for (int64_t k = 0; k < depth; ++k) {
        expand(load_first(b.at(k, j), 2 * count), strip + 2 * k * width, width);
      }
    } else if (has_adjacent_columns(b.transposed(), depth)) {
      for (int64_t k = 0; k < depth; k += kNumbers) {
        Vec<T> square[kNumbers];
#pragma GCC unroll 8
        for (int n = 0; n < kNumbers; ++n) {
          square[n] = n < count ? load_first(b.at(k, j + n), 2 * (depth - k)) : Vec<T>{};
        }
        transpose_pairs(square);
#pragma GCC unroll 8
        for (int n = 0; n < kNumbers; ++n) {
          if (k + n < depth) expand(square[n], strip + 2 * (k + n) * width, width);
        }
      }
    } else {
      for (int64_t k = 0; k < depth; ++k) {
        Vec<T> row{};
        for (int n = 0; n < count; ++n) {
          row[2 * n] = b.at(k, j + n)[0];
          row[2 * n + 1] = b.at(k, j + n)[b.imaginary];
        }
        expand(row, strip + 2 * k * width, width);
      }
    }
  }
}

// target = or += source, converting between storage and compute types.
template <class From, class To>
[[gnu::noinline]] void copy_block(ComplexView<const From> source, int64_t rows, int64_t columns,
                                  ComplexView<To> target, bool add) {
  using T = Compute<To>;
  const bool adjacent =
      has_adjacent_columns(source, columns) && has_adjacent_columns(target, columns);
  for (int64_t i = 0; i < rows; ++i) {
    for (int64_t j = 0; j < columns; j += adjacent ? kLanes<T> / 2 : 1) {
      const From* from = source.at(i, j);
      To* to = target.at(i, j);
      if (adjacent) {
        const int64_t count = 2 * (columns - j);
        const Vec<T> value = load_first(from, count);
        store_first(to, add ? value + load_first(to, count) : value, count);
      } else {
        const T real = from[0], imaginary = from[source.imaginary];
        to[0] = To(add ? to[0] + real : real);
        to[target.imaginary] = To(add ? to[target.imaginary] + imaginary : imaginary);
      }
    }
  }
}

// Small matrices take as long to fetch as to multiply. So that the two overlap, each step of depth
// asks for one cache line of each of a later frequency's three matrices, until they are all there.
struct BlockLookahead {
  const char *a = nullptr, *b = nullptr, *out = nullptr;
  int64_t a_bytes = 0, b_bytes = 0, out_bytes = 0;
  int64_t done = 0;

  TORCHOPS_INLINE void step() {
    if (done < a_bytes) __builtin_prefetch(a + done, 0, 2);
    if (done < b_bytes) __builtin_prefetch(b + done, 0, 2);
    if (done < out_bytes) __builtin_prefetch(out + done, 0, 2);
    done += 64;
  }
};

// The bytes that a matrix spans, or 0 if it has wide gaps or would crowd the cache.
template <class S>
int64_t bytes_to_prefetch(ComplexView<S> view, int64_t rows, int64_t columns) {
  if (rows == 0 || columns == 0) return 0;
  const int64_t span = view.at(rows - 1, columns - 1) + 2 - view.data;
  return span <= std::min<double>(4.0 * rows * columns, 1 << 15) ? span * sizeof(S) : 0;
}

// With 16 registers, a loop over both parts of the left's numbers pushes sums out to memory.
constexpr bool kBothPartsAtOnce = kVectorRegisters == 32;

// Rows of `reals` adjacent scalars.
template <class T>
struct Sums {
  T* data;
  int64_t stride, reals;
  bool add;
};

template <class T, int Rows, int Vectors>
void multiply_tile(const ComplexView<const T>& a, int64_t row, const T* panel, int64_t depth,
                   const Sums<T>& sums, BlockLookahead& lookahead) {
  constexpr int64_t kWidth = Vectors * kLanes<T>;
  Tile<T, Rows, Vectors> tile;
  BlockLookahead ahead = lookahead;  // in registers
  for (int part = 0; part < 2; part += kBothPartsAtOnce ? 2 : 1) {
    const T *column = a.at(row, 0) + part * a.imaginary, *right = panel + part * kWidth;
    for (int64_t k = 0; k < depth; ++k, column += a.column_stride, right += 2 * kWidth) {
      tile.add_outer_product(column, a.row_stride, right);
      if (kBothPartsAtOnce)
        tile.add_outer_product(column + a.imaginary, a.row_stride, right + kWidth);
      if (part == 0) ahead.step();
    }
  }
  lookahead.done = ahead.done;
  tile.for_each([sums, row](int i, int j, Vec<T>& sum) __attribute__((always_inline)) {
    T* target = sums.data + (row + i) * sums.stride + j * kLanes<T>;
    const int64_t count = j + 1 < Vectors ? kLanes<T> : sums.reals - j * kLanes<T>;
    store_first(target, sums.add ? sum + load_first(target, count) : sum, count);
  });
}

// Entry (vectors - 1) * kMaxRows + (rows - 1), up to tile_rows(vectors) rows.
template <class T>
constexpr auto kTileKernels = []<int... Shape>(std::integer_sequence<int, Shape...>) {
  return std::array{
      &multiply_tile<T, std::min(Shape % kMaxRows + 1, tile_rows(Shape / kMaxRows + 1)),
                     Shape / kMaxRows + 1>...};
}(std::make_integer_sequence<int, kMaxRows * kPanelVectors>{});

template <class T>
void multiply_rows(const ComplexView<const T>& a, int64_t rows, const T* panel, int64_t depth,
                   const Sums<T>& sums, BlockLookahead& ahead) {
  const int64_t vectors = ceil_div(sums.reals, kLanes<T>), tallest = tile_rows(vectors);
  for (int64_t row = 0; row < rows;) {
    // The last two tiles share their rows evenly, since a very low tile is slow.
    const int64_t left = rows - row;
    const int64_t height = left <= tallest ? left : std::min(tallest, (left + 1) / 2);
    kTileKernels<T>[(vectors - 1) * kMaxRows + height - 1](a, row, panel, depth, sums, ahead);
    row += height;
  }
}

// Multiplies one block of rows by one panel of columns, over the whole depth.
template <class S, class T = Compute<S>>
class BlockMultiplier {
 public:
  BlockMultiplier(const ComplexProduct<S>& problem, int64_t most_rows)
      : p_(problem),
        views_(problem),
        depths_(problem.depth.size, kBlockDepth),
        expand_(problem.conjugate_a, problem.conjugate_b),
        staged_(kIs16BitFloat<S> || !has_adjacent_columns(views_.out, problem.columns.size)),
        panel_(2 * depths_.step * kPanelWidth<T>),
        widened_(kIs16BitFloat<S> ? 2 * most_rows * depths_.step : 0),
        stage_(staged_ ? most_rows * kPanelWidth<T> : 0) {}

  void operator()(ProductStrides at, cpu::Range is, cpu::Range js, BlockLookahead& ahead) const {
    const ComplexView<S> out = views_.out.from(is.begin, js.begin, at.out);
    Sums<T> sums{stage_.data(), kPanelWidth<T>, 2 * js.size(), false};
    if constexpr (!kIs16BitFloat<S>) {
      if (!staged_) sums = {out.data, out.row_stride, sums.reals, p_.accumulate};
    }
    for (int64_t term = 0; term < p_.summed.count; ++term) {
      const ProductStrides shift = p_.summed.locate(term);
      for (int64_t run = 0; run < depths_.count; ++run) {
        const cpu::Range ks = depths_[run];
        pack_expanding(views_.b.from(ks.begin, js.begin, at.b + shift.b), ks.size(), js.size(),
                       round_up(sums.reals, kLanes<T>), expand_, panel_.data());
        const auto a = views_.a.from(is.begin, ks.begin, at.a + shift.a);
        multiply_rows(widen(a, is.size(), ks.size()), is.size(), panel_.data(), ks.size(), sums,
                      ahead);
        sums.add = true;
      }
    }
    if (!staged_) return;
    copy_block<T, S>({stage_.data(), kPanelWidth<T>, 2, 1}, is.size(), js.size(), out,
                     p_.accumulate);
  }

 private:
  ComplexView<const T> widen(ComplexView<const S> a, int64_t rows, int64_t depth) const {
    if constexpr (!kIs16BitFloat<S>) {
      return a;
    } else if (has_adjacent_columns(a, depth)) {
      copy_block<S, T>(a, rows, depth, {widened_.data(), 2 * depth, 2, 1}, false);
      return {widened_.data(), 2 * depth, 2, 1};
    } else {
      copy_block<S, T>(a.transposed(), depth, rows, {widened_.data(), 2 * rows, 2, 1}, false);
      return {widened_.data(), 2, 2 * rows, 1};
    }
  }

  const ComplexProduct<S>& p_;
  const ProductViews<S> views_;
  const Blocks depths_;
  const Expansion<T> expand_;
  const bool staged_;  // the sums are collected in `stage_`, not in the result
  const cpu::Buffer<T> panel_, widened_, stage_;
};

// Whether neighbouring frequencies of the result share cache lines. Threads must not then share a
// block's frequencies out, or each would keep taking those lines from the others.
template <class S>
bool has_interleaved_result(const ComplexProduct<S>& p) {
  if (p.frequencies.axes.empty() || p.columns.size == 1) return false;
  return p.frequencies.axes.back().stride.out < p.columns.stride.out;
}

}  // namespace

template <class S>
void multiply_each_frequency(const ComplexProduct<S>& p) {
  using T = Compute<S>;
  const int64_t threads = threads_for(p);
  const Blocks columns(p.columns.size, kPanelWidth<T> / 2, kLanes<T> / 2);
  const Blocks rows =
      row_blocks(p.rows.size, kBlockRows, kTileRows, p.frequencies.count * columns.count, threads);
  const ProductViews<S> views(p);
  const BlockLookahead extents{
      .a_bytes = bytes_to_prefetch(views.a, p.rows.size, p.depth.size),
      .b_bytes = bytes_to_prefetch(views.b, p.depth.size, p.columns.size),
      .out_bytes = bytes_to_prefetch(views.out, p.rows.size, p.columns.size)};
  // How many frequencies ahead to look: some kilobytes.
  const int64_t lead = 1 + 8192 / (64 + extents.a_bytes + extents.b_bytes + extents.out_bytes);
  cpu::parallel_tasks(threads, threads, [&](int64_t thread) {
    const cpu::Range share =
        cpu::split(p.frequencies.count * rows.count * columns.count, threads, thread);
    const BlockMultiplier<S> multiply(p, rows.step);
    if (has_interleaved_result(p)) {
      BlockLookahead nothing;
      for (int64_t task = share.begin; task < share.end; ++task) {
        const auto [block, frequency] = std::div(task, p.frequencies.count);
        multiply(p.frequencies.locate(frequency), rows[block / columns.count],
                 columns[block % columns.count], nothing);
      }
      return;
    }
    int64_t column = share.begin % columns.count, row = share.begin / columns.count % rows.count;
    int64_t frequency = share.begin / columns.count / rows.count;
    BlockLookahead ahead = extents;
    for (int64_t task = share.begin; task < share.end; ++task) {
      if (task == share.begin || (row == 0 && column == 0)) {
        const auto at = p.frequencies.locate(std::min(frequency + lead, p.frequencies.count - 1));
        ahead.a = reinterpret_cast<const char*>(p.a + at.a);
        ahead.b = reinterpret_cast<const char*>(p.b + at.b);
        ahead.out = reinterpret_cast<const char*>(p.out + at.out);
        ahead.done = 0;
      }
      multiply(p.frequencies.locate(frequency), rows[row], columns[column], ahead);
      if (++column == columns.count) column = 0, ++row;
      if (row == rows.count) row = 0, ++frequency;
    }
  });
}

template void multiply_each_frequency(const ComplexProduct<float>&);
template void multiply_each_frequency(const ComplexProduct<double>&);
template void multiply_each_frequency(const ComplexProduct<BFloat16>&);
template void multiply_each_frequency(const ComplexProduct<Half>&);

}  // namespace torchops::TORCHOPS_TARGET
