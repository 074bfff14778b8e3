// The right operand of the LSTM's products, as panels of kPanelVectors vectors' worth of columns.
#pragma once

#include <span>

#include "cpu/gemm.h"
#include "ops/lstm/lstm.h"

namespace torchops::TORCHOPS_TARGET {

enum class Form {
  kInPlace,  // products with a weight's own rows, where packing would not pay
  kPacked,   // the panels of gemm.h
  kPaired,   // the same, with two steps of the depth in each float, rounded to bfloat16
};

// kPaired if the problem allows it and the CPU multiplies pairs faster than floats.
template <class T>
Form packed_form(const LstmSizes& sizes);

// Which rows of a weight are the columns of a panel. Vector v of panel p starts at row
// p * panel_step + v * vector_step.
struct PanelRows {
  int64_t panel_step, vector_step;
  int64_t count;  // of the columns, or with `is_gated` of each gate's
  bool is_gated;  // each vector has a gate of the same units

  int64_t first(int64_t panel, int vector) const {
    return panel * panel_step + vector * vector_step;
  }
  int64_t left(int64_t panel, int vector) const {
    return count - first(panel, is_gated ? 0 : vector);
  }
};

template <class T>
class Weight {
  static constexpr int64_t kWidth = kPanelWidth<T>, kRowsPerProduct = 48;

 public:
  // The transpose of a matrix that has `depth` contiguous elements in each row. If it is used only
  // `once`, each panel is packed just before its product, and never leaves the cache.
  Weight(Form form, StoredWeight matrix, int64_t depth, PanelRows rows, bool once);
  // A depth x columns matrix of T, which cannot be read in place.
  Weight(Form form, MatrixView<const T> matrix, int64_t depth, int64_t columns);

  int64_t panel_count() const { return ceil_div(columns_, kWidth); }
  void pack(cpu::Range panels);

  // Gives weights their room before they are packed; some may be null. Freeing several blocks,
  // malloc would hand them back to the system, and faulting them in again takes longer than
  // packing.
  static cpu::Buffer<T> allocate(std::span<Weight* const> weights);

  // target_of(panel) = a panel + addend, for a range of panels. done(panel, rows) follows each part
  // of the product, while that is in L1. Odd turns go through the panels backwards, and so begin
  // with those still in cache.
  template <class Target, class Done>
  void multiply(int64_t rows, MatrixView<const T> a, cpu::Range panels, int64_t turn,
                Target target_of, Done done) const {
    const int64_t height = (packs_late_ ? 6 : 1) * kRowsPerProduct, way = turn % 2 ? -1 : 1;
    const cpu::Buffer<T> room(room_for_left(std::min(rows, height)));
    const cpu::Buffer<T> late(packs_late_ ? packed_depth_ * kWidth : 0);
    for (int64_t first = 0; first < rows; first += height) {
      const int64_t count = std::min(height, rows - first);
      const MatrixView<const T> left = left_operand(a.from(first, 0), count, room.data());
      int64_t index = way > 0 ? panels.begin : panels.end - 1;
      for (int64_t remaining = panels.size(); remaining > 0; --remaining, index += way) {
        const ProductTarget<T> target = target_of(index).from(first, 0);
        if (form_ == Form::kInPlace) {
          multiply_in_place(count, left, room.data(), index, target);
        } else if (packs_late_) {
          pack_one(index, late.data());
          multiply_packed(count, left, index, late.data(), nullptr, target);
        } else {
          multiply_packed(count, left, index, panel(index),
                          remaining > 1 ? panel(index + way) : nullptr, target);
        }
        done(index, cpu::Range{first, first + count});
      }
    }
  }

  // `target` starts at column 0, whatever the panels.
  void multiply(int64_t rows, MatrixView<const T> a, cpu::Range panels, int64_t turn,
                ProductTarget<T> target) const;

  // target (height x columns) = a^T this + addend for each of `products`, where `a` is depth x
  // height. The weights have the same form and depth, so that `a` is packed once for all of them.
  struct Product {
    const Weight& weight;
    ProductTarget<T> target;
  };
  static void multiply_transposed(MatrixView<const T> a, int64_t height,
                                  std::span<const Product> products);

 private:
  T* panel(int64_t index) const { return packed_ + index * packed_depth_ * kWidth; }
  // Pairs the rows in `room`, or packs them there if they go into lanes.
  MatrixView<const T> left_operand(MatrixView<const T> a, int64_t rows, T* room) const;
  bool goes_into_lanes(int64_t rows) const;
  int64_t room_for_left(int64_t rows) const;
  int64_t columns_in(int64_t index) const { return std::min(kWidth, columns_ - index * kWidth); }
  bool keeps_panels() const { return form_ != Form::kInPlace && !packs_late_; }
  void pack_one(int64_t index, T* panel) const;
  void multiply_packed(int64_t rows, MatrixView<const T> left, int64_t index, const T* panel,
                       const T* next, ProductTarget<T> target) const;
  void multiply_in_place(int64_t rows, MatrixView<const T> left, const T* lanes, int64_t index,
                         ProductTarget<T> target) const;

  Form form_;
  bool packs_late_ = false;
  StoredWeight stored_{};  // with `rows_`; or else `plain_`
  PanelRows rows_{};
  MatrixView<const T> plain_{};
  int64_t depth_, columns_, packed_depth_;
  T* packed_ = nullptr;
};

}  // namespace torchops::TORCHOPS_TARGET
