// The subtensor schemas, and their CPU back end.
#include "ops/subtensor/subtensor.h"

#include "cpu/threads.h"
#include "ops/subtensor/front_end.h"

namespace torchops {
namespace {

constexpr int64_t kIndicesPerThread = 1 << 15;

// Checks every index, and leaves the rows in `rows` unless that is null.
Indices checked_indices(const IndexArguments& in, int64_t* rows = nullptr) {
  const Tensor& tensor = in.tensor;
  Indices indices{.data = tensor.const_data_ptr(),
                  .axes = {},
                  .row_count = in.row_count,
                  .rounding = in.rounding,
                  .read = dispatch_real(in.check, "indices", tensor.scalar_type(),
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
  if (first_bad < indices.count()) in.check_values(first_bad);
  return indices;
}

enum class Direction { kOutOfRows, kIntoRows };

Subtensor describe(const Indices& indices, const SliceMove& move, Direction direction) {
  const auto& [target, source, x, dense, dim] = move;
  const int64_t index_rank = move.index_rank();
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

class CpuBackend {
 public:
  CpuBackend(const IndexArguments& in, const Tensor& /*x*/) : in_(in) {}

  void check_indices() const { checked_indices(in_); }
  void find_rows(int64_t* rows) const { checked_indices(in_, rows); }

  void take(const SliceMove& move, bool last_only) const {
    if (last_only) return take_last(move, nullptr);
    TORCHOPS_ON_CPU(subtensor_take)(describe(checked_indices(in_), move, Direction::kOutOfRows));
  }

  void take_out(const SliceMove& move) const { take_last(move, move.source.mutable_data_ptr()); }

  void set(const SliceMove& move) const {
    TORCHOPS_ON_CPU(subtensor_set)(describe(checked_indices(in_), move, Direction::kIntoRows));
  }

  template <class S>
  void inc(const SliceMove& move) const {
    TORCHOPS_ON_CPU(subtensor_inc<S>)(describe(checked_indices(in_), move, Direction::kIntoRows));
  }

 private:
  void take_last(const SliceMove& move, void* emptied) const {
    clear(move.target);
    TORCHOPS_ON_CPU(subtensor_take_last)(
        describe(checked_indices(in_), move, Direction::kOutOfRows), emptied);
  }

  IndexArguments in_;
};

// Take's gradient in one call, since on a small table the calls are what takes time.
struct TakeGradient : SubtensorFrontEnd<CpuBackend> {
  static Tensor run(const Tensor& grad, const Tensor& indices, const std::vector<int64_t>& shape,
                    int64_t dim, int64_t rounding) {
    const Tensor result = zeros(kTake, shape, grad.scalar_type());
    scatter<Update::kAdd>(result, grad, indices, dim, rounding);
    return result;
  }
};

}  // namespace

#define UPDATE_INPUTS " x, Tensor values, Tensor indices, int dim, int rounding"

STABLE_TORCH_LIBRARY_FRAGMENT(torchops, library) {
  library.def(
      "advanced_subtensor(Tensor x, Tensor indices, int dim, int rounding, bool last_only, "
      "bool sparse_grad) -> Tensor");
  library.def("advanced_subtensor_rows(Tensor indices, SymInt row_count, int rounding) -> Tensor");
  library.def("advanced_inc_subtensor(Tensor" UPDATE_INPUTS ") -> Tensor");
  library.def("advanced_set_subtensor(Tensor" UPDATE_INPUTS ") -> Tensor");
  library.def(
      "advanced_set_subtensor_backward(Tensor grad, Tensor indices, int dim, int rounding) -> "
      "(Tensor, Tensor)");
  library.def(
      "_advanced_subtensor_gradient(Tensor grad, Tensor indices, int[] shape, int dim, int "
      "rounding) -> Tensor");
  library.def("advanced_inc_subtensor_(Tensor(a!)" UPDATE_INPUTS ") -> ()");
  library.def("advanced_set_subtensor_(Tensor(a!)" UPDATE_INPUTS ") -> ()");
}

STABLE_TORCH_LIBRARY_IMPL(torchops, CPU, library) {
  SubtensorFrontEnd<CpuBackend>::implement(library);
  library.impl("_advanced_subtensor_gradient", boxed<TakeGradient::run>);
}

}  // namespace torchops
