// The product when frequency is the fast axis. A vector holds one matrix element at neighbouring
// frequencies, real and imaginary parts apart, so a complex multiplication is four FMAs and no
// shuffle. A task takes a few vectors of frequencies: it packs a block of the smaller operand, and
// streams the larger one past it in strips of one tile's height.
#include <array>

#include "cpu/memory.h"
#include "cpu/shuffle.h"
#include "ops/fft_product/blocks.h"

namespace torchops::TORCHOPS_TARGET {
namespace {

// A tile's sums, one column of the left operand and one element of the right fill the registers.
constexpr int kRows = kVectorRegisters == 32 ? 3 : 1, kColumns = 4;
constexpr int64_t kBlockDepth = 64, kBlockColumns = 64;
// A task takes as many vectors as keep its scratch within this: longer reads stream better.
constexpr int64_t kScratchBytes = 384 << 10, kMaxVectors = 16;

template <class T>
struct Parts {
  Vec<T> real, imaginary;
};

// Where one vector's frequencies lie in a tensor.
template <class T>
struct Lanes {
  int64_t count;
  bool adjacent;  // they are consecutive complex numbers, and only offsets[0] need be set
  int64_t offsets[kLanes<T>];
};

template <class S>
void find_lanes(const ComplexProduct<S>& p, int64_t ProductStrides::* tensor, cpu::Range vectors,
                Lanes<Compute<S>>* found) {
  constexpr int64_t kWidth = kLanes<Compute<S>>;
  const ProductAxis inner = p.frequencies.axes.back();
  const int64_t stride = inner.stride.*tensor;
  int64_t frequency = vectors.begin * kWidth, offset = 0, left = 0;  // left on the inner axis
  for (int64_t v = 0; v < vectors.size(); ++v) {
    auto& [count, adjacent, offsets] = found[v];
    count = std::min(kWidth, p.frequencies.count - frequency);
    adjacent = p.imaginary.*tensor == 1;
    for (int64_t lane = 0; lane < count;) {
      if (left == 0) {
        offset = p.frequencies.locate(frequency).*tensor;
        left = inner.size - frequency % inner.size;
      }
      offsets[lane] = offset;
      adjacent &= offset == offsets[0] + 2 * lane;
      const int64_t steps = adjacent && stride == 2 && lane == 0 && left >= count ? count : 1;
      lane += steps, frequency += steps, left -= steps, offset += steps * stride;
    }
  }
}

// Scratch for a block of matrices: element (i, j) of vector v is data[v * pitch + i * columns + j].
template <class T>
struct Packed {
  Parts<T>* data;
  int64_t pitch;
};

template <class S, class T = Compute<S>>
TORCHOPS_INLINE void load_parts(const S* source, int64_t imaginary, const Lanes<T>& lanes, T sign,
                                Parts<T>& parts) {
  if (lanes.adjacent) {
    const S* first = source + lanes.offsets[0];
    const int64_t rest = 2 * lanes.count - kLanes<T>;
    const Vec<T> low = load_first(first, 2 * lanes.count);
    const Vec<T> high = rest > 0 ? load_first(first + kLanes<T>, rest) : Vec<T>{};
    parts.real = shuffle(low, high, [](int lane) { return 2 * lane; });
    parts.imaginary = sign * shuffle(low, high, [](int lane) { return 2 * lane + 1; });
    return;
  }
  if (lanes.count < kLanes<T>) parts.real = parts.imaginary = Vec<T>{};
  T *real = reinterpret_cast<T*>(&parts.real), *other = reinterpret_cast<T*>(&parts.imaginary);
  for (int64_t lane = 0; lane < lanes.count; ++lane) {
    real[lane] = source[lanes.offsets[lane]];
    other[lane] = sign * source[lanes.offsets[lane] + imaginary];
  }
}

template <class S, class T = Compute<S>>
TORCHOPS_INLINE void store_parts(S* target, int64_t imaginary, const Lanes<T>& lanes,
                                 const Parts<T>& parts, bool add) {
  if (lanes.adjacent) {
    const auto put = [=](S* where, Vec<T> value, int64_t count) __attribute__((always_inline)) {
      store_first(where, add ? value + load_first(where, count) : value, count);
    };
    constexpr auto kLow = [](int lane) { return lane / 2 + lane % 2 * kLanes<T>; };
    constexpr auto kHigh = [](int lane) { return (kLanes<T> + lane) / 2 + lane % 2 * kLanes<T>; };
    S* first = target + lanes.offsets[0];
    const int64_t rest = 2 * lanes.count - kLanes<T>;
    put(first, shuffle(parts.real, parts.imaginary, kLow), 2 * lanes.count);
    if (rest > 0) put(first + kLanes<T>, shuffle(parts.real, parts.imaginary, kHigh), rest);
    return;
  }
  for (int64_t lane = 0; lane < lanes.count; ++lane) {
    S &real = target[lanes.offsets[lane]], &other = target[lanes.offsets[lane] + imaginary];
    real = S(add ? real + parts.real[lane] : parts.real[lane]);
    other = S(add ? other + parts.imaginary[lane] : parts.imaginary[lane]);
  }
}

template <class S, class T = Compute<S>>
[[gnu::noinline]] void pack(ComplexView<const S> source, int64_t rows, int64_t columns,
                            std::span<const Lanes<T>> vectors, bool conjugate, Packed<T> target) {
  const T sign = conjugate ? -1 : 1;
  for (int64_t i = 0; i < rows; ++i) {
    for (int64_t j = 0; j < columns; ++j) {
      Parts<T>* parts = target.data + i * columns + j;
      for (const Lanes<T>& lanes : vectors) {
        load_parts(source.at(i, j), source.imaginary, lanes, sign, *parts);
        parts += target.pitch;
      }
    }
  }
}

template <class S, class T = Compute<S>>
[[gnu::noinline]] void unpack(Packed<T> source, int64_t rows, int64_t columns,
                              std::span<const Lanes<T>> vectors, bool add, ComplexView<S> target) {
  for (int64_t i = 0; i < rows; ++i) {
    for (int64_t j = 0; j < columns; ++j) {
      const Parts<T>* parts = source.data + i * columns + j;
      for (const Lanes<T>& lanes : vectors) {
        store_parts(target.at(i, j), target.imaginary, lanes, *parts, add);
        parts += source.pitch;
      }
    }
  }
}

// sums (Rows x Columns, rows `stride` apart) = or += left (Rows x depth) right (Columns x depth)^T.
template <class T, int Rows, int Columns>
void multiply_tile(const Parts<T>* left, const Parts<T>* right, int64_t depth, Parts<T>* sums,
                   int64_t stride, bool add) {
  Vec<T> real[Rows][Columns] = {}, imaginary[Rows][Columns] = {};
  for (int64_t k = 0; k < depth; ++k) {
#pragma GCC unroll 4
    for (int j = 0; j < Columns; ++j) {
      const Vec<T> c = right[j * depth + k].real, d = right[j * depth + k].imaginary;
#pragma GCC unroll 4
      for (int i = 0; i < Rows; ++i) {
        const Vec<T> a = left[i * depth + k].real, b = left[i * depth + k].imaginary;
        real[i][j] = fma(-b, d, fma(a, c, real[i][j]));
        imaginary[i][j] = fma(b, c, fma(a, d, imaginary[i][j]));
      }
    }
  }
#pragma GCC unroll 4
  for (int i = 0; i < Rows; ++i) {
#pragma GCC unroll 4
    for (int j = 0; j < Columns; ++j) {
      Parts<T>& sum = sums[i * stride + j];
      sum.real = add ? sum.real + real[i][j] : real[i][j];
      sum.imaginary = add ? sum.imaginary + imaginary[i][j] : imaginary[i][j];
    }
  }
}

template <class T>
constexpr auto kTileKernels = []<int... Shape>(std::integer_sequence<int, Shape...>) {
  return std::array{&multiply_tile<T, Shape / kColumns + 1, Shape % kColumns + 1>...};
}(std::make_integer_sequence<int, kRows * kColumns>{});

template <class T>
void multiply_strip(Packed<T> left, Packed<T> right, int64_t rows, int64_t columns, int64_t depth,
                    int64_t vectors, Packed<T> sums, bool add) {
  for (int64_t v = 0; v < vectors; ++v) {
    for (int64_t j = 0; j < columns; j += kColumns) {
      const int64_t width = std::min<int64_t>(kColumns, columns - j);
      kTileKernels<T>[(rows - 1) * kColumns + width - 1](
          left.data + v* left.pitch, right.data + v* right.pitch + j* depth, depth,
          sums.data + v* sums.pitch + j, columns, add);
    }
  }
}

// The problem, or its transpose out^T = b^T a^T if that makes the right operand the smaller.
template <class S>
struct Sides {
  ProductViews<S> views;
  int64_t rows, columns;
  int64_t ProductStrides::* left = &ProductStrides::a;
  int64_t ProductStrides::* right = &ProductStrides::b;
  bool conjugate_left, conjugate_right;

  explicit Sides(const ComplexProduct<S>& p)
      : views(p),
        rows(p.rows.size),
        columns(p.columns.size),
        conjugate_left(p.conjugate_a),
        conjugate_right(p.conjugate_b) {
    if (rows >= columns) return;
    views.a = std::exchange(views.b, views.a.transposed()).transposed();
    views.out = views.out.transposed();
    std::swap(rows, columns);
    std::swap(left, right);
    std::swap(conjugate_left, conjugate_right);
  }
};

}  // namespace

template <class S>
void multiply_across_frequencies(const ComplexProduct<S>& p) {
  using T = Compute<S>;
  const Sides<S> sides(p);
  const int64_t threads = threads_for(p), vector_count = ceil_div(p.frequencies.count, kLanes<T>);
  const Blocks depths(p.depth.size, kBlockDepth), columns(sides.columns, kBlockColumns);
  const int64_t runs = p.summed.count * depths.count;
  // Over several runs of depth the sums of a whole block stay in scratch, else those of a strip.
  const Blocks rows =
      row_blocks(sides.rows, runs > 1 ? 48 : 384, kRows, vector_count * columns.count, threads);
  // Odd pitches spread the vectors over the cache's sets.
  const int64_t left_pitch = kRows * depths.step | 1, right_pitch = columns.step * depths.step | 1;
  const int64_t sums_pitch = (runs > 1 ? rows.step : kRows) * columns.step | 1;
  const int64_t pitches = left_pitch + right_pitch + sums_pitch;
  const int64_t fitting = kScratchBytes / (pitches * sizeof(Parts<T>));
  const int64_t block_count = rows.count * columns.count;

  // Threads share out the vectors of all blocks evenly, and then group their own.
  cpu::parallel_tasks(threads, threads, [&](int64_t thread) {
    const cpu::Range share = cpu::split(block_count * vector_count, threads, thread);
    const int64_t group = std::min(std::clamp<int64_t>(fitting, 1, kMaxVectors), share.size());
    const cpu::Buffer<Parts<T>> scratch(group * pitches);
    const Packed<T> left{scratch.data(), left_pitch};
    const Packed<T> right{left.data + group * left_pitch, right_pitch};
    Parts<T>* const all_sums = right.data + group * right_pitch;
    Lanes<T> left_lanes[kMaxVectors], right_lanes[kMaxVectors], out_lanes[kMaxVectors];

    for (int64_t next = share.begin; next < share.end;) {
      const int64_t block = next / vector_count, first = next % vector_count;
      const size_t count = std::min({group, vector_count - first, share.end - next});
      const cpu::Range vectors{first, first + static_cast<int64_t>(count)};
      const cpu::Range is = rows[block / columns.count], js = columns[block % columns.count];
      find_lanes(p, sides.left, vectors, left_lanes);
      find_lanes(p, sides.right, vectors, right_lanes);
      find_lanes(p, &ProductStrides::out, vectors, out_lanes);
      for (int64_t run = 0; run < runs; ++run) {
        const ProductStrides at = p.summed.locate(run / depths.count);
        const cpu::Range ks = depths[run % depths.count];
        pack<S>(sides.views.b.from(ks.begin, js.begin, at.*sides.right).transposed(), js.size(),
                ks.size(), {right_lanes, count}, sides.conjugate_right, right);
        for (int64_t i = is.begin; i < is.end; i += kRows) {
          const int64_t height = std::min<int64_t>(kRows, is.end - i);
          const Packed<T> sums{all_sums + (runs > 1 ? (i - is.begin) * js.size() : 0), sums_pitch};
          pack<S>(sides.views.a.from(i, ks.begin, at.*sides.left), height, ks.size(),
                  {left_lanes, count}, sides.conjugate_left, left);
          multiply_strip(left, right, height, js.size(), ks.size(), count, sums, run > 0);
          if (run + 1 < runs) continue;
          unpack<S>(sums, height, js.size(), {out_lanes, count}, p.accumulate,
                    sides.views.out.from(i, js.begin));
        }
      }
      next += count;
    }
  });
}

template void multiply_across_frequencies(const ComplexProduct<float>&);
template void multiply_across_frequencies(const ComplexProduct<double>&);
template void multiply_across_frequencies(const ComplexProduct<BFloat16>&);
template void multiply_across_frequencies(const ComplexProduct<Half>&);

}  // namespace torchops::TORCHOPS_TARGET
