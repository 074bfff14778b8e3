#include "ops/lstm/cpu/weight.h"

#include "ops/lstm/cpu/dots.h"
#include "ops/lstm/cpu/pairs.h"
#include "ops/lstm/cpu/row_lanes.h"

namespace torchops::TORCHOPS_TARGET {
namespace {

template <class T>
constexpr bool kCanPair = kHasPairs && std::is_same_v<T, float>;

// Calls body(pointer), typed as the weight is stored.
template <class T, class Body>
void with_elements(StoredWeight weight, Body body) {
  dispatch_storage<T>(weight.storage, [&]<class S>() { body(static_cast<const S*>(weight.data)); });
}

// `count` rows as T, or as pairs, in `room` unless they are that already.
template <class T, class S>
const T* converted(Form form, const S* rows, int64_t count, int64_t depth, T* room) {
  if constexpr (kCanPair<T>) {
    if (form == Form::kPaired) {
      for (int64_t row = 0; row < count; ++row) {
        pair_row(rows + row * depth, depth, room + row * ceil_div(depth, 2));
      }
      return room;
    }
  }
  if constexpr (std::is_same_v<S, T>) return rows;
  for (int64_t at = 0; at < count * depth; at += kLanes<T>) {
    store(room + at, load_first(rows + at, count * depth - at));
  }
  return room;
}

template <class T>
void pack_columns(Form form, MatrixView<const T> source, int64_t depth, int64_t columns,
                  MatrixView<T> target) {
  if constexpr (kCanPair<T>) {
    if (form == Form::kPaired) return pack_paired_rows(source, depth, columns, target);
  }
  pack_rows(source, depth, columns, target);
}

}  // namespace

template <class T>
Form packed_form(const LstmSizes& sizes) {
  const bool pairs = kCanPair<T> && sizes.bfloat16 && cpu::active_narrow_units().bfloat16_vectors;
  return pairs ? Form::kPaired : Form::kPacked;
}

template <class T>
Weight<T>::Weight(Form form, MatrixView<const T> matrix, int64_t depth, int64_t columns)
    : form_(form),
      plain_(matrix),
      depth_(depth),
      columns_(columns),
      packed_depth_(form == Form::kPaired ? ceil_div(depth, 2) : depth) {}

template <class T>
Weight<T>::Weight(Form form, StoredWeight matrix, int64_t depth, PanelRows rows, bool once)
    : Weight(form, MatrixView<const T>{}, matrix.data ? depth : 0,
             rows.is_gated ? kPanelVectors * round_up(rows.count, kLanes<T>) : rows.count) {
  stored_ = matrix;
  rows_ = rows;
  packs_late_ = once && form != Form::kInPlace;
}

template <class T>
cpu::Buffer<T> Weight<T>::allocate(std::span<Weight* const> weights) {
  const auto size_of = [](const Weight* weight) {
    return weight && weight->keeps_panels() ? weight->panel_count() * weight->packed_depth_ * kWidth
                                            : 0;
  };
  int64_t total = 0;
  for (const Weight* weight : weights) total += size_of(weight);
  cpu::Buffer<T> room(total);
  for (T* next = room.data(); Weight* weight : weights) {
    if (weight) weight->packed_ = next;
    next += size_of(weight);
  }
  return room;
}

template <class T>
void Weight<T>::pack(cpu::Range panels) {
  if (!keeps_panels() || depth_ == 0) return;
  for (int64_t index = panels.begin; index < panels.end; ++index) pack_one(index, panel(index));
}

template <class T>
void Weight<T>::pack_one(int64_t index, T* panel) const {
  if (!stored_.data) {
    for (int64_t j = 0; j < columns_in(index); j += kStripWidth<T>) {
      pack_columns(form_, plain_.from(0, index * kWidth + j), depth_,
                   std::min(columns_in(index) - j, kStripWidth<T>),
                   panel_from(panel, packed_depth_, j / kLanes<T>));
    }
    return;
  }
  const bool converts = form_ == Form::kPaired || stored_.storage != Storage::kWide;
  const cpu::Buffer<T> room(converts ? kLanes<T> * packed_depth_ : 0);
  for (int vector = 0; vector < kPanelVectors && rows_.left(index, vector) > 0; ++vector) {
    const int64_t count = std::min<int64_t>(kLanes<T>, rows_.left(index, vector));
    with_elements<T>(stored_, [&](const auto* elements) {
      const auto* first = elements + rows_.first(index, vector) * depth_;
      pack_rows<T>({converted(form_, first, count, depth_, room.data()), 1, packed_depth_},
                   packed_depth_, count, panel_from(panel, packed_depth_, vector));
    });
  }
}

template <class T>
MatrixView<const T> Weight<T>::left_operand(MatrixView<const T> a, int64_t rows, T* room) const {
  if (goes_into_lanes(rows)) pack_into_lanes(a, rows, depth_, room);
  if (form_ != Form::kPaired) return a;
  for (int64_t row = 0; row < rows; ++row) {
    converted(form_, &a(row, 0), 1, depth_, room + row * packed_depth_);
  }
  return {room, packed_depth_};
}

template <class T>
bool Weight<T>::goes_into_lanes(int64_t rows) const {
  return form_ == Form::kInPlace && stored_.storage == Storage::kWide && suits_lanes(rows, depth_);
}

template <class T>
int64_t Weight<T>::room_for_left(int64_t rows) const {
  if (goes_into_lanes(rows)) return size_in_lanes<T>(rows, depth_);
  return form_ == Form::kPaired ? rows * packed_depth_ : 0;
}

template <class T>
void Weight<T>::multiply_packed(int64_t rows, MatrixView<const T> left, int64_t index,
                                const T* panel, const T* next, ProductTarget<T> target) const {
  auto* product = &multiply_panel<T>;
  if constexpr (kCanPair<T>) product = form_ == Form::kPaired ? &multiply_paired_panel<T> : product;
  product(rows, columns_in(index), packed_depth_, left, panel, next, target);
}

template <class T>
void Weight<T>::multiply_in_place(int64_t rows, MatrixView<const T> left, const T* lanes,
                                  int64_t index, ProductTarget<T> target) const {
  const int64_t columns = columns_in(index);
  alignas(kVectorBytes) T sums[kRowsPerProduct * kWidth];
  with_elements<T>(stored_, [&]<class S>(const S* elements) {
    DotPanel<S> own{{}, {}, depth_, columns_ * depth_ * sizeof(S) > (512 << 10)};
    for (int j = 0; j < kPanelVectors; ++j) {
      own.counts[j] = std::min<int64_t>(kLanes<T>, rows_.left(index, j));
      own.weights[j] = elements + rows_.first(index, own.counts[j] > 0 ? j : 0) * depth_;
    }
    if constexpr (std::is_same_v<S, T>) {
      if (goes_into_lanes(rows)) return lane_panel(rows, lanes, own, sums);
    }
    dot_panel(rows, left, own, sums);
  });
  for (int64_t row = 0; row < rows; ++row) {
    const auto [data, stride, addend, addend_stride] = target.from(row, 0);
    for (int64_t j = 0; j < columns; j += kLanes<T>) {
      const Vec<T> sum = load(sums + row * kWidth + j);
      store_first(data + j, addend ? sum + load_first(addend + j, columns - j) : sum, columns - j);
    }
  }
}

template <class T>
void Weight<T>::multiply(int64_t rows, MatrixView<const T> a, cpu::Range panels, int64_t turn,
                         ProductTarget<T> target) const {
  const auto target_of = [&](int64_t index) { return target.from(0, index * kWidth); };
  multiply(rows, a, panels, turn, target_of, [](int64_t, cpu::Range) {});
}

template <class T>
void Weight<T>::multiply_transposed(MatrixView<const T> a, int64_t height,
                                    std::span<const Product> products) {
  constexpr int64_t kStripRows = 3 * kLanes<T>;  // whole tiles
  if (products.empty()) return;
  const Weight& any = products[0].weight;
  const cpu::Buffer<T> strip(any.packed_depth_ * kStripRows);
  for (int64_t first = 0; first < height; first += kStripRows) {
    const int64_t rows = std::min(kStripRows, height - first);
    pack_columns(any.form_, a.from(0, first), any.depth_, rows, {strip.data(), kStripRows});
    for (const auto& [weight, target] : products) {
      for (int64_t index = 0, count = weight.panel_count(); index < count; ++index) {
        weight.multiply_packed(rows, {strip.data(), 1, kStripRows}, index, weight.panel(index),
                               weight.panel((index + 1) % count),
                               target.from(first, index * kWidth));
      }
    }
  }
}

template Form packed_form<float>(const LstmSizes&);
template Form packed_form<double>(const LstmSizes&);
template class Weight<float>;
template class Weight<double>;

}  // namespace torchops::TORCHOPS_TARGET
