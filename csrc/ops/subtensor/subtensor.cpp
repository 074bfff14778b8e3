#include "ops/subtensor/subtensor.h"

#include <cmath>

#include "core/discrete.h"
#include "core/operands.h"
#include "cpu/threads.h"

namespace torchops {
namespace {

constexpr Checks kTake("advanced_subtensor");
constexpr Checks kInc("advanced_inc_subtensor");
constexpr Checks kSet("advanced_set_subtensor");

constexpr int64_t kIndicesPerThread = 1 << 15;

// Says what is wrong with the index at `position`.
void refuse_index(const Checks& check, const Tensor& tensor, const Indices& indices,
                  int64_t position) {
  const DiscreteInput named(check, "indices", tensor);
  const auto place = named.place(position);
  dispatch_real(check, "indices", tensor.scalar_type(), [&]<class S>() {
    const Compute<S> value = read<S>(tensor)[indices.axes.at(position).from];
    check(std::isfinite(value), place, " must be finite, got ", +value);
    check(!std::isnan(to_whole<double>(value, indices.rounding)), place,
          " must be a whole number with rounding='exact', got ", +value);
    check.index(false, place, " is out of range for an axis of size ", indices.row_count, ", got ",
                +value);
  });
}

// Checks every index, and leaves the rows in `rows` unless that is null.
Indices checked_indices(const Checks& check, const Tensor& tensor, int64_t row_count,
                        int64_t rounding, int64_t* rows = nullptr) {
  check(0 <= rounding && rounding <= static_cast<int64_t>(Rounding::kNearest),
        "rounding must be 0, 1, 2 or 3, got ", rounding);
  check_resolution(check, "indices", tensor.scalar_type(), row_count);
  Indices indices{.data = tensor.const_data_ptr(),
                  .axes = {},
                  .row_count = row_count,
                  .rounding = static_cast<Rounding>(rounding),
                  .read = dispatch_real(check, "indices", tensor.scalar_type(),
                                        []<class S>() { return TORCHOPS_ON_CPU(read_rows<S>); })};
  const Sizes sizes = tensor.sizes(), strides = tensor.strides();
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    indices.axes.append({sizes[axis], 0, strides[axis]});
  }
  std::atomic<int64_t> first_bad{indices.count()};
  cpu::parallel_for(indices.count(), kIndicesPerThread, [&](int64_t begin, int64_t end) {
    alignas(64) int64_t scratch[Indices::kBlock];
    for (; begin < end; begin += Indices::kBlock) {
      const int64_t count = std::min(end - begin, Indices::kBlock);
      int64_t* block = rows ? rows + begin : scratch;
      if (indices.read(indices, begin, count, block)) continue;
      const int64_t bad = begin + (std::find(block, block + count, Indices::kNoRow) - block);
      for (int64_t known = first_bad; bad < known;) first_bad.compare_exchange_weak(known, bad);
      return;
    }
  });
  if (first_bad < indices.count()) refuse_index(check, tensor, indices, first_bad);
  return indices;
}

// x's shape with that of the indices in place of axis `dim`.
std::vector<int64_t> dense_shape(const Checks& check, const Tensor& x, const Tensor& indices,
                                 int64_t dim) {
  check_axis(check, "dim", dim, x.dim());
  std::vector<int64_t> shape = x.sizes().vec();
  const Sizes sizes = indices.sizes();
  shape.insert(shape.erase(shape.begin() + dim), sizes.begin(), sizes.end());
  checked_product(check, shape);
  return shape;
}

enum class Direction { kOutOfRows, kIntoRows };

Subtensor describe(const Indices& indices, const View& x, const View& dense, int64_t dim,
                   Direction direction, const Tensor& target, const Tensor& source) {
  const int64_t index_rank = dense.rank() - x.rank() + 1;
  Axes positions, others;
  for (int64_t axis = dim; axis < dim + index_rank; ++axis) {
    positions.append({dense.sizes[axis], 0, dense.strides[axis]});
  }
  int64_t inner = 1;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (axis == dim) continue;
    if (axis > dim) inner *= x.sizes[axis];
    Axis other{x.sizes[axis], x.strides[axis],
               dense.strides[axis < dim ? axis : axis + index_rank - 1]};
    if (direction == Direction::kOutOfRows) std::swap(other.to, other.from);
    others.append(other);
  }
  // Runs follow memory, unless that would leave too little to do in each piece.
  constexpr int64_t kLeastPerPiece = 32;
  const Axis run = inner * indices.count() < kLeastPerPiece ? others.remove_longest()
                   : inner > 1                              ? others.remove_last()
                                                            : Axis{};
  return {.indices = indices,
          .row_stride = x.strides[dim],
          .positions = std::move(positions),
          .slice = {run, std::move(others)},
          .target = target.mutable_data_ptr(),
          .source = source.const_data_ptr(),
          .element_bytes = static_cast<int64_t>(target.element_size())};
}

Tensor take(const Tensor& x, const Tensor& index_tensor, int64_t dim, int64_t rounding,
            bool last_only, bool sparse_grad) {
  const std::vector<int64_t> shape = dense_shape(kTake, x, index_tensor, dim);
  kTake(!sparse_grad || dim == 0, "sparse_grad needs dim=0, got ", dim);
  kTake(!sparse_grad || !last_only, "sparse_grad cannot go with last_only");
  const Tensor result = (last_only ? zeros : empty)(kTake, shape, x.scalar_type());
  const Indices indices = checked_indices(kTake, index_tensor, x.size(dim), rounding);
  if (result.numel() == 0) return result;
  const auto kernel =
      last_only ? TORCHOPS_ON_CPU(subtensor_take_last) : TORCHOPS_ON_CPU(subtensor_take);
  kernel(describe(indices, View(x), View(result), dim, Direction::kOutOfRows, result, x));
  return result;
}

Tensor rows_of(const Tensor& indices, int64_t row_count, int64_t rounding) {
  kTake(row_count >= 0, "row_count must not be negative, got ", row_count);
  const Tensor rows = empty(kTake, indices.sizes(), ScalarType::Long);
  checked_indices(kTake, indices, row_count, rounding, write<int64_t>(rows));
  return rows;
}

enum class Update { kAdd, kOverwrite };

// `target` shares no memory with the other tensors.
template <Update kUpdate>
void scatter(const Tensor& target, const Tensor& values, const Tensor& index_tensor, int64_t dim,
             int64_t rounding) {
  const Checks& check = kUpdate == Update::kAdd ? kInc : kSet;
  const ScalarType dtype = target.scalar_type();
  const std::vector<int64_t> shape = dense_shape(check, target, index_tensor, dim);
  check_dtype(check, "values", values, dtype);
  const View dense = View(values).broadcast_to(check, "values", shape);
  auto kernel = TORCHOPS_ON_CPU(subtensor_set);
  int64_t parts = 1;
  if constexpr (kUpdate == Update::kAdd) {
    kernel = dispatch_summand(check, "x", dtype,
                              []<class S>() { return TORCHOPS_ON_CPU(subtensor_inc<S>); });
    parts = real_parts(dtype);
  }
  const Indices indices = checked_indices(check, index_tensor, target.size(dim), rounding);
  if (target.numel() == 0 || indices.count() == 0) return;
  kernel(describe(indices, View(target).split_elements(parts), dense.split_elements(parts), dim,
                  Direction::kIntoRows, target, values));
}

template <Update kUpdate>
Tensor updated(const Tensor& x, const Tensor& values, const Tensor& indices, int64_t dim,
               int64_t rounding) {
  const Tensor result = fresh_copy(kUpdate == Update::kAdd ? kInc : kSet, x);
  scatter<kUpdate>(result, values, indices, dim, rounding);
  return result;
}

template <Update kUpdate>
void update(const Tensor& x, const Tensor& values, const Tensor& indices, int64_t dim,
            int64_t rounding) {
  const Checks& check = kUpdate == Update::kAdd ? kInc : kSet;
  check_no_self_overlap(check, "x", x);
  scatter<kUpdate>(x, apart_from(check, values, x), apart_from(check, indices, x), dim, rounding);
}

}  // namespace

#define UPDATE_INPUTS " x, Tensor values, Tensor indices, int dim, int rounding"

STABLE_TORCH_LIBRARY_FRAGMENT(torchops, library) {
  library.def(
      "advanced_subtensor(Tensor x, Tensor indices, int dim, int rounding, bool last_only, "
      "bool sparse_grad) -> Tensor");
  library.def("advanced_subtensor_rows(Tensor indices, SymInt row_count, int rounding) -> Tensor");
  library.def("advanced_inc_subtensor(Tensor" UPDATE_INPUTS ") -> Tensor");
  library.def("advanced_set_subtensor(Tensor" UPDATE_INPUTS ") -> Tensor");
  library.def("advanced_inc_subtensor_(Tensor(a!)" UPDATE_INPUTS ") -> ()");
  library.def("advanced_set_subtensor_(Tensor(a!)" UPDATE_INPUTS ") -> ()");
}

STABLE_TORCH_LIBRARY_IMPL(torchops, CPU, library) {
  library.impl("advanced_subtensor", TORCH_BOX(&take));
  library.impl("advanced_subtensor_rows", TORCH_BOX(&rows_of));
  library.impl("advanced_inc_subtensor", TORCH_BOX(&updated<Update::kAdd>));
  library.impl("advanced_set_subtensor", TORCH_BOX(&updated<Update::kOverwrite>));
  library.impl("advanced_inc_subtensor_", TORCH_BOX(&update<Update::kAdd>));
  library.impl("advanced_set_subtensor_", TORCH_BOX(&update<Update::kOverwrite>));
}

}  // namespace torchops
