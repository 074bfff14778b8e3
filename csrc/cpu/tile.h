// The matrix micro-kernel: a tile of a product, held in registers.
#pragma once

#include <concepts>

#include "cpu/vec.h"

namespace torchops::TORCHOPS_TARGET {

// Element (i, j) is data[i * row_stride + j * column_stride].
template <class T>
struct MatrixView {
  T* data;
  int64_t row_stride, column_stride = 1;

  T& operator()(int64_t row, int64_t column) const {
    return data[row * row_stride + column * column_stride];
  }
  MatrixView from(int64_t row, int64_t column) const {
    return {data + row * row_stride + column * column_stride, row_stride, column_stride};
  }
  MatrixView transposed() const { return {data, column_stride, row_stride}; }
};

// sum += a * b, now and in the sum's own register. Clang would start a step with all its loads,
// move sums into operands' registers, and spill some to make room.
template <Vector V>
TORCHOPS_INLINE void add_in_turn(V& sum, V a, V b) {
#if defined(__clang__) && defined(__FMA__)
  if constexpr (kIsFloat<V>) {
    asm volatile("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
  } else {
    asm volatile("vfmadd231pd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
  }
#else
  sum = fma(a, b, sum);
#endif
#if defined(__clang__) && defined(__aarch64__)
  asm volatile("" : "+w"(sum));
#endif
}

template <class T, int Rows, int Vectors>
struct Tile {
  Vec<T> sums[Rows][Vectors] = {};

  // sums += (a column of `Rows` scalars, `a_stride` apart) x (a row of `Vectors` vectors). The
  // shorter of the two stays in registers while the other streams by.
  TORCHOPS_INLINE void add_outer_product(const T* a, int64_t a_stride, const T* b) {
    add_outer_product(a, a_stride, [b](int j) { return b + j * kLanes<T>; });
  }

  // The same, with vector j at b(j).
  template <std::invocable<int> Row>
  TORCHOPS_INLINE void add_outer_product(const T* a, int64_t a_stride, Row b) {
    if constexpr (Rows < Vectors) {
      Vec<T> column[Rows];
#pragma GCC unroll 32
      for (int i = 0; i < Rows; ++i) column[i] = broadcast(a[i * a_stride]);
#pragma GCC unroll 32
      for (int j = 0; j < Vectors; ++j) {
        const Vec<T> right = in_register(load(b(j)));
#pragma GCC unroll 32
        for (int i = 0; i < Rows; ++i) add_in_turn(sums[i][j], column[i], right);
      }
    } else {
      Vec<T> row[Vectors];
#pragma GCC unroll 32
      for (int j = 0; j < Vectors; ++j) row[j] = load(b(j));
#pragma GCC unroll 32
      for (int i = 0; i < Rows; ++i) {
        const Vec<T> left = broadcast(a[i * a_stride]);
#pragma GCC unroll 32
        for (int j = 0; j < Vectors; ++j) add_in_turn(sums[i][j], left, row[j]);
      }
    }
  }

  // sums += a (Rows x depth) b (depth x Vectors vectors, with rows `b_stride` apart). Every element
  // is summed in order of depth, so its bits do not depend on the shape of the tile.
  TORCHOPS_INLINE void add_product(MatrixView<const T> a, const T* b, int64_t b_stride,
                                   int64_t depth) {
    for (int64_t k = 0; k < depth; ++k) {
      add_outer_product(a.data + k * a.column_stride, a.row_stride, b + k * b_stride);
    }
  }

  // Calls visit(row, vector, sum), unrolled so that the sums never leave their registers.
  template <class Visit>
  TORCHOPS_INLINE void for_each(Visit visit) {
#pragma GCC unroll 32
    for (int i = 0; i < Rows; ++i) {
#pragma GCC unroll 32
      for (int j = 0; j < Vectors; ++j) visit(i, j, sums[i][j]);
    }
  }

 private:
  // Stops the compiler from folding one load into each of the FMAs that use it.
  TORCHOPS_INLINE static Vec<T> in_register(Vec<T> value) {
#if defined(__x86_64__)
    asm("" : "+v"(value));
#endif
    return value;
  }
};

}  // namespace torchops::TORCHOPS_TARGET
