// Matrix products for float and double, in two layers over the micro-kernel of tile.h: packing,
// and a product with one packed panel. All of it runs on the calling thread, and
// however callers split the rows or columns between threads, each element gets the same bits.
#pragma once

#include "cpu/memory.h"
#include "cpu/threads.h"
#include "cpu/tile.h"

namespace torchops::TORCHOPS_TARGET {

// A panel is depth x kPanelWidth elements of the right operand.
inline constexpr int kPanelVectors = 4;
template <class T>
inline constexpr int64_t kPanelWidth = kPanelVectors * kLanes<T>;

// The rows of a tile as wide as a panel: as many as the registers hold. Without FMA each product
// needs a register of its own.
inline constexpr int kTileRows = kVectorRegisters == 32 ? 6 : kVectorBytes == 32 ? 3 : 2;

// So low a tile would load too much of the panel for each product. Then a panel is cut into two
// strips, under tiles twice as high. It is stored strip after strip, and those row after row.
inline constexpr int kStripVectors = kVectorRegisters == 32 ? 4 : 2;
template <class T>
inline constexpr int64_t kStripWidth = kStripVectors * kLanes<T>;

// The columns of a panel from one of its vectors on, up to the end of that strip.
template <class T>
MatrixView<T> panel_from(T* panel, int64_t depth, int vector) {
  using Element = std::remove_const_t<T>;
  return {panel + (vector / kStripVectors * kStripVectors * depth + vector % kStripVectors) *
                      kLanes<Element>,
          kStripWidth<Element>};
}

// Copies depth x `columns` elements into contiguous rows, with zeros up to a whole vector.
template <class T>
void pack_rows(MatrixView<const T> source, int64_t depth, int64_t columns, MatrixView<T> target);

template <class T>
void pack_panel(MatrixView<const T> source, int64_t depth, int64_t columns, T* panel) {
  for (int64_t j = 0; j < columns; j += kStripWidth<T>) {
    pack_rows(source.from(0, j), depth, std::min(columns - j, kStripWidth<T>),
              panel_from(panel, depth, j / kLanes<T>));
  }
}

// Where a product goes: data = product + addend. The addend may be missing, the target itself, or
// with a stride of 0 a bias.
template <class T>
struct ProductTarget {
  T* data;
  int64_t stride;
  const T* addend = nullptr;
  int64_t addend_stride = 0;

  static ProductTarget accumulating(T* data, int64_t stride) {
    return {data, stride, data, stride};
  }

  ProductTarget from(int64_t row, int64_t column) const {
    return {data + row * stride + column, stride,
            addend ? addend + row * addend_stride + column : nullptr, addend_stride};
  }
};

// target (rows x columns) = a (rows x depth) panel + addend, for 0 < columns <= kPanelWidth.
// Meanwhile the panel that comes `next`, unless that is null, is brought into cache.
template <class T>
void multiply_panel(int64_t rows, int64_t columns, int64_t depth, MatrixView<const T> a,
                    const T* panel, const T* next, ProductTarget<T> target);

}  // namespace torchops::TORCHOPS_TARGET
