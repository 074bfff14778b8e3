#include "ops/conv3d/transform.h"

#include <array>

namespace torchops::TORCHOPS_TARGET {
namespace {

struct Matrix {
  int rows, columns;
  double at[6][6] = {};

  constexpr Matrix transposed() const {
    Matrix result{columns, rows};
    for (int i = 0; i < rows; ++i) {
      for (int j = 0; j < columns; ++j) result.at[j][i] = at[i][j];
    }
    return result;
  }
};

// The finite points that polynomials are evaluated at; the last point is infinity. The textbook's
// 0, ±1, ±2 lose too many bits in three dimensions. These lie near the best, and their powers and
// products are exact in float32.
constexpr std::array<double, 5> finite_points(int tile) {
  if (tile == 2) return {0, 1, -1};
  return {0, 0.625, -0.625, 1.5, -1.5};
}

// Row p evaluates a polynomial with `terms` coefficients at point p.
constexpr Matrix evaluation(int tile, int terms) {
  Matrix result{tile + 2, terms};
  for (int p = 0; p <= tile; ++p) {
    double power = 1;
    for (int j = 0; j < terms; ++j, power *= finite_points(tile)[p]) result.at[p][j] = power;
  }
  result.at[tile + 1][terms - 1] = 1;
  return result;
}

// Row p is the monic polynomial that vanishes at every finite point but p.
constexpr Matrix interpolation(int tile) {
  Matrix result{tile + 2, tile + 2};
  for (int p = 0; p < tile + 2; ++p) {
    double* row = result.at[p];
    row[0] = 1;
    for (int q = 0; q <= tile; ++q) {
      if (q == p) continue;
      for (int j = tile + 1; j >= 0; --j) {
        row[j] = (j > 0 ? row[j - 1] : 0) - finite_points(tile)[q] * row[j];
      }
    }
  }
  return result;
}

// Lagrange's denominators go to the weights, which are transformed least often.
constexpr Matrix scaled_evaluation(int tile) {
  Matrix result = evaluation(tile, 3);
  const auto points = finite_points(tile);
  for (int p = 0; p <= tile; ++p) {
    for (int q = 0; q <= tile; ++q) {
      for (int j = 0; j < 3 && q != p; ++j) result.at[p][j] /= points[p] - points[q];
    }
  }
  return result;
}

constexpr Matrix matrix_of(Transform kind, int tile) {
  if (tile == 1) return {1, 1, {{1}}};
  if (kind == Transform::kSource) return interpolation(tile);
  const bool of_weight = kind == Transform::kWeight || kind == Transform::kBackToWeight;
  const Matrix matrix = of_weight ? scaled_evaluation(tile) : evaluation(tile, tile);
  return kind == Transform::kWeight || kind == Transform::kTarget ? matrix : matrix.transposed();
}

// Row i of the matrix times `values`. Unrolled, it costs nothing for a 0 or for a leading 1.
template <class T, int Count>
TORCHOPS_INLINE Vec<T> combine(const Matrix& matrix, int i, const Vec<T> (&values)[Count]) {
  int lead = -1;
#pragma GCC unroll 6
  for (int j = 0; j < Count; ++j) {
    if (matrix.at[i][j] == 1 || (lead < 0 && matrix.at[i][j] != 0)) lead = j;
  }
  Vec<T> sum = values[lead] * static_cast<T>(matrix.at[i][lead]);
#pragma GCC unroll 6
  for (int j = 0; j < Count; ++j) {
    const auto factor = static_cast<T>(matrix.at[i][j]);
    if (j == lead || factor == 0) continue;
    sum = factor == 1    ? sum + values[j]
          : factor == -1 ? sum - values[j]
                         : fma(broadcast(factor), values[j], sum);
  }
  return sum;
}

template <class T, Transform Kind, int Tile, bool Add>
void apply(const LineCounts counts, const Lines<T> from, const Lines<T> to, const Lines<T> addend) {
  static constexpr Matrix kMatrix = matrix_of(Kind, Tile);
  for (int64_t i = 0; i < counts.outer; ++i) {
    for (int64_t j = 0; j < counts.inner; ++j) {
      const T* in = from.data + i * from.outer + j * from.inner;
      const T* extra = addend.data + i * addend.outer + j * addend.inner;
      T* out = to.data + i * to.outer + j * to.inner;
      for (int64_t k = 0; k < counts.length; k += kLanes<T>) {
        Vec<T> values[kMatrix.columns];
#pragma GCC unroll 6
        for (int p = 0; p < kMatrix.columns; ++p) values[p] = load(in + p * from.point + k);
#pragma GCC unroll 6
        for (int p = 0; p < kMatrix.rows; ++p) {
          Vec<T> sum = combine<T>(kMatrix, p, values);
          if constexpr (Add) sum += load(extra + p * addend.point + k);
          store(out + p * to.point + k, sum);
        }
      }
    }
  }
}

template <class T, Transform Kind, bool Add = false>
constexpr auto with_tile(int64_t tile) {
  return tile == 4   ? &apply<T, Kind, 4, Add>
         : tile == 2 ? &apply<T, Kind, 2, Add>
                     : &apply<T, Transform::kSource, 1, Add>;
}

}  // namespace

template <class T>
void transform(Transform matrix, int64_t tile, const LineCounts& counts, const Lines<T>& from,
               const Lines<T>& to, const Lines<T>& addend) {
  using enum Transform;
  const auto kernel = [&] {
    if (matrix == kSource) return with_tile<T, kSource>(tile);
    if (matrix == kWeight) return with_tile<T, kWeight>(tile);
    if (matrix == kTarget) return with_tile<T, kTarget>(tile);
    if (matrix == kBackToTarget) {
      return addend.data ? with_tile<T, kBackToTarget, true>(tile)
                         : with_tile<T, kBackToTarget>(tile);
    }
    return addend.data ? with_tile<T, kBackToWeight, true>(tile)
                       : with_tile<T, kBackToWeight>(tile);
  }();
  kernel(counts, from, to, addend);
}

template void transform(Transform, int64_t, const LineCounts&, const Lines<float>&,
                        const Lines<float>&, const Lines<float>&);
template void transform(Transform, int64_t, const LineCounts&, const Lines<double>&,
                        const Lines<double>&, const Lines<double>&);

}  // namespace torchops::TORCHOPS_TARGET
