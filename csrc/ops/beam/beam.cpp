// The beam's schemas, and their CPU back end.
#include "ops/beam/beam.h"

#include "ops/beam/front_end.h"

namespace torchops {
namespace {

constexpr char kZero[16] = {};  // of any dtype

Slice slice_from(int64_t first_axis, const View& to, const View& from) {
  Axes axes;
  for (int64_t axis = first_axis; axis < from.rank(); ++axis) {
    axes.append({from.sizes[axis], to.strides[axis], from.strides[axis]});
  }
  return Slice::along_last(std::move(axes));
}

BeamTransfer transfer(const Tensor& target, const View& to, const void* source, const View& from) {
  return {.target = target.mutable_data_ptr(),
          .source = source,
          .step = {to.strides[0], from.strides[0]},
          .sequence = {to.strides[1], from.strides[1]},
          .slice = slice_from(2, to, from)};
}

class CpuBackend {
 public:
  CpuBackend(const WindowArguments& in, const char* /*name*/, const Tensor& /*operand*/)
      : check_(in.check), width_(in.width), wrap_(in.wrap), windows_(in.batch) {
    const auto starts = in.read_starts(), lengths = in.read_lengths();
    for (int64_t b = 0; b < in.batch; ++b)
      windows_[b] = window_of(starts[b], lengths[b], width_, wrap_);
  }

  void gather(const Tensor& result, const View& to, const BeamSource& array, const BeamSource& left,
              const BeamSource& right) const {
    const auto from = [&](const BeamSource& source) {
      return transfer(result, to, source.data ? source.data : kZero, source.view);
    };
    TORCHOPS_ON_CPU(beam_gather)({.beam = beam(),
                                  .array = from(array),
                                  .left = from(left),
                                  .right = from(right),
                                  .element_bytes = static_cast<int64_t>(result.element_size())});
  }

  template <class S>
  void add(const BeamSum& sum) const {
    TORCHOPS_ON_CPU(beam_add<S>)(beam(), transfer(sum.array, sum.view(sum.array),
                                                  sum.beam.const_data_ptr(), sum.view(sum.beam)));
  }

  template <class S>
  Tensor added(const BeamSum& sum) const {
    const Tensor& array = sum.array;
    // Writing each element once beats a memset and an add, unless the windows cover little.
    const bool blank = !wrap_ && is_expanded_zero(array) && sum.beam.numel() > array.numel() / 8;
    const Tensor result =
        blank ? empty(check_, array.sizes(), array.scalar_type()) : fresh_copy(check_, array);
    const BeamSum into{result, sum.beam, sum.in_order};
    blank ? spread(into, sizeof(S)) : add<S>(into);
    return result;
  }

  template <class S>
  void pad_sum(const Tensor& result, const View& pad, const BeamSource& from, bool right) const {
    const ScalarType dtype = result.scalar_type();
    std::vector<int64_t> shape = from.view.sizes;
    if (pad.strides[0] == 0) shape[0] = 1;
    const Tensor sums = zeros(check_, shape, compute_dtype(real_dtype(dtype)));
    const View to = View(sums).broadcast_to(check_, "sums", from.view.sizes);
    TORCHOPS_ON_CPU(beam_pad_sum<S>)({.beam = beam(),
                                      .right = right,
                                      .per_sequence = transfer(sums, to, from.data, from.view),
                                      .rest = slice_from(0, pad, View(sums)),
                                      .pad_size = result.numel() * real_parts(dtype),
                                      .pad = result.mutable_data_ptr()});
  }

 private:
  Beam beam() const { return {width_, std::ssize(windows_), windows_.data()}; }

  // Adding windows that do not wrap to zeros is itself a gather, with beam and array changing
  // places.
  void spread(const BeamSum& sum, int64_t element_bytes) const {
    const View to = sum.view(sum.array);
    std::vector<Window> windows = windows_;
    for (Window& window : windows) {
      const auto [left, right, first_row, length] = window;
      window = {first_row, first_row + (right - left), left, width_};
    }
    const BeamTransfer zero =
        transfer(sum.array, to, kZero, View({}, {}).broadcast_to(check_, "0", to.sizes));
    const BeamGather problem{
        .beam = {to.sizes[0], to.sizes[1], windows.data()},
        .array = transfer(sum.array, to, sum.beam.const_data_ptr(), sum.view(sum.beam)),
        .left = zero,
        .right = zero,
        .element_bytes = element_bytes};
    TORCHOPS_ON_CPU(beam_gather)(problem);
  }

  Checks check_;
  int64_t width_;
  bool wrap_;
  std::vector<Window> windows_;
};

// The beam's whole backward pass in one call, since on a small beam the calls are what takes time.
struct BeamGradients : BeamFrontEnd<CpuBackend> {
  using Shape = std::optional<std::vector<int64_t>>;  // of an operand that wants a gradient

  static std::tuple<OptionalTensor, OptionalTensor, OptionalTensor> run(
      const Tensor& grad, const Tensor& start_idxs, const Tensor& batch_lens, int64_t rows,
      bool for_array, const Shape& left, const Shape& right, bool wrap, int64_t idx_dim,
      int64_t batch_dim) {
    const auto of_pad = [&](const Shape& shape, bool is_right) -> OptionalTensor {
      if (!shape) return std::nullopt;
      return pad_sum(grad, start_idxs, batch_lens, rows, *shape, is_right, idx_dim, batch_dim);
    };
    const OptionalTensor of_left = of_pad(left, false), of_right = of_pad(right, true);
    if (!for_array) return {std::nullopt, of_left, of_right};
    check_axis(kBeam, "idx_dim", idx_dim, grad.dim());
    std::vector<int64_t> shape = grad.sizes().vec();
    shape[idx_dim] = rows;
    const Tensor zero = expanded_zeros(kBeam, shape, grad.scalar_type());
    return {added(zero, grad, start_idxs, batch_lens, wrap, idx_dim, batch_dim), of_left, of_right};
  }
};

}  // namespace

#define WINDOWS "Tensor start_idxs, Tensor batch_lens"
#define AXES "int idx_dim, int batch_dim"
#define ADD_INPUTS " array, Tensor beam, " WINDOWS ", bool wrap, " AXES

STABLE_TORCH_LIBRARY_FRAGMENT(torchops, library) {
  library.def("multi_batch_beam(Tensor array, Tensor? pad_left, Tensor? pad_right, " WINDOWS
              ", SymInt beam_width, bool wrap, " AXES ") -> Tensor");
  library.def("multi_batch_beam_add(Tensor" ADD_INPUTS ") -> Tensor");
  library.def("multi_batch_beam_add_(Tensor(a!)" ADD_INPUTS ") -> ()");
  library.def("multi_batch_beam_pad_sum(Tensor beam, " WINDOWS
              ", SymInt rows, SymInt[] pad_shape, bool right, " AXES ") -> Tensor");
  library.def("_multi_batch_beam_gradients(Tensor grad, " WINDOWS
              ", int rows, bool for_array, int[]? left_shape, int[]? right_shape, bool wrap, " AXES
              ") -> (Tensor?, Tensor?, Tensor?)");
}

STABLE_TORCH_LIBRARY_IMPL(torchops, CPU, library) {
  BeamFrontEnd<CpuBackend>::implement(library);
  library.impl("_multi_batch_beam_gradients", boxed<BeamGradients::run>);
}

}  // namespace torchops
