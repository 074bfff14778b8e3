#include "ops/beam/beam.h"

#include <cmath>

#include "core/discrete.h"
#include "core/operands.h"
#include "core/rounding.h"

namespace torchops {
namespace {

constexpr Checks kBeam("multi_batch_beam");
constexpr Checks kAdd("multi_batch_beam_add");

constexpr char kZero[16] = {};  // of any dtype

// Sees a tensor as (time, batch, the other axes in order), which is how pads are laid out.
class BeamAxes {
 public:
  BeamAxes(const Checks& check, int64_t rank, int64_t idx_dim, int64_t batch_dim)
      : idx_dim_(idx_dim), batch_dim_(batch_dim) {
    check_axis(check, "idx_dim", idx_dim, rank);
    check_axis(check, "batch_dim", batch_dim, rank);
    check(idx_dim != batch_dim, "idx_dim and batch_dim must differ, got ", idx_dim, " for both");
  }

  View operator()(const Tensor& tensor) const {
    return {reordered(tensor.sizes()), reordered(tensor.strides())};
  }

 private:
  std::vector<int64_t> reordered(Sizes values) const {
    std::vector<int64_t> result{values[idx_dim_], values[batch_dim_]};
    for (int64_t axis = 0; axis < std::ssize(values); ++axis) {
      if (axis != idx_dim_ && axis != batch_dim_) result.push_back(values[axis]);
    }
    return result;
  }

  int64_t idx_dim_, batch_dim_;
};

// One whole number per sequence, for an axis of `rows`. Floats round half to even.
std::vector<int64_t> read_rounded(const Checks& check, const char* name, const Tensor& tensor,
                                  int64_t batch, int64_t rows) {
  check_shape(check, name, tensor, {batch});
  check_resolution(check, name, tensor.scalar_type(), rows);
  std::vector<int64_t> wholes(batch);
  dispatch_real(check, name, tensor.scalar_type(), [&]<class S>() {
    const S* data = read<S>(tensor);
    for (int64_t b = 0, stride = tensor.stride(0); b < batch; ++b) {
      const Compute<S> value = data[b * stride];
      if constexpr (std::is_integral_v<S>) {
        check(std::in_range<int64_t>(value), name, "[", b, "] must fit in int64, got ", +value);
        wholes[b] = value;
      } else {
        check(-0x1p63 <= value && value < 0x1p63, name, "[", b,
              "] must be finite and fit in int64, got ", value);
        wholes[b] = to_whole<double>(value, Rounding::kNearest);
      }
    }
  });
  return wholes;
}

// Never adds to a start, which may lie at either end of int64.
Window window_of(int64_t start, int64_t length, int64_t width, bool wrap) {
  if (wrap) return {0, width, start % length + (start % length < 0 ? length : 0), length};
  const int64_t left = -std::clamp<int64_t>(start, -width, 0);
  const int64_t first_row = std::clamp<int64_t>(start, 0, length);
  return {left, left + std::min(width - left, length - first_row), first_row, length};
}

std::vector<Window> read_windows(const Checks& check, const Tensor& start_idxs,
                                 const Tensor& batch_lens, int64_t rows, const View& beam,
                                 bool wrap) {
  const int64_t width = beam.sizes[0], batch = beam.sizes[1], shortest = wrap ? 1 : 0;
  const auto starts = read_rounded(check, "start_idxs", start_idxs, batch, rows);
  const auto lengths = read_rounded(check, "batch_lens", batch_lens, batch, rows);
  std::vector<Window> windows(batch);
  for (int64_t b = 0; b < batch; ++b) {
    check(shortest <= lengths[b] && lengths[b] <= rows, "batch_lens[", b, "] must be between ",
          shortest, " and ", rows, wrap ? " to wrap around" : "", ", got ", lengths[b]);
    windows[b] = window_of(starts[b], lengths[b], width, wrap);
  }
  return windows;
}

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

Tensor multi_batch_beam(const Tensor& array, const OptionalTensor& pad_left,
                        const OptionalTensor& pad_right, const Tensor& start_idxs,
                        const Tensor& batch_lens, int64_t width, bool wrap, int64_t idx_dim,
                        int64_t batch_dim) {
  const BeamAxes in_order(kBeam, array.dim(), idx_dim, batch_dim);
  kBeam(width >= 0, "beam_width must not be negative, got ", width);
  std::vector<int64_t> shape = array.sizes().vec();
  shape[idx_dim] = width;
  const Tensor result = empty(kBeam, shape, array.scalar_type());
  const View beam = in_order(result);
  const auto pad_view = [&](const char* name, const OptionalTensor& pad) {
    if (pad) check_dtype(kBeam, name, *pad, array.scalar_type());
    return (pad ? View(*pad) : View({}, {})).broadcast_to(kBeam, name, beam.sizes);
  };
  const View left = pad_view("pad_left", pad_left), right = pad_view("pad_right", pad_right);
  const auto windows = read_windows(kBeam, start_idxs, batch_lens, array.size(idx_dim), beam, wrap);
  if (result.numel() == 0) return result;
  TORCHOPS_ON_CPU(beam_gather)
  ({.beam = {width, beam.sizes[1], windows.data()},
    .array = transfer(result, beam, array.const_data_ptr(), in_order(array)),
    .left = transfer(result, beam, pad_left ? read<char>(pad_left) : kZero, left),
    .right = transfer(result, beam, pad_right ? read<char>(pad_right) : kZero, right),
    .element_bytes = static_cast<int64_t>(array.element_size())});
  return result;
}

// Adding windows that do not wrap to zeros is itself a gather, with beam and array changing places.
void spread_beam(const Tensor& array, const View& to, const Tensor& beam, const View& from,
                 std::vector<Window> windows) {
  for (Window& window : windows) {
    const auto [left, right, first_row, length] = window;
    window = {first_row, first_row + (right - left), left, from.sizes[0]};
  }
  const BeamTransfer zero =
      transfer(array, to, kZero, View({}, {}).broadcast_to(kAdd, "0", to.sizes));
  const int64_t element_bytes = array.element_size() / real_parts(array.scalar_type());
  const BeamGather problem{.beam = {to.sizes[0], to.sizes[1], windows.data()},
                           .array = transfer(array, to, beam.const_data_ptr(), from),
                           .left = zero,
                           .right = zero,
                           .element_bytes = element_bytes};
  TORCHOPS_ON_CPU(beam_gather)(problem);
}

// `array` shares no memory with `beam`. If it is `blank`, it stands for zeros but is still
// unwritten.
void add_beam(const Tensor& array, bool blank, const Tensor& beam, const Tensor& start_idxs,
              const Tensor& batch_lens, bool wrap, int64_t idx_dim, int64_t batch_dim) {
  const BeamAxes in_order(kAdd, array.dim(), idx_dim, batch_dim);
  const ScalarType dtype = array.scalar_type();
  std::vector<int64_t> shape = array.sizes().vec();
  if (beam.dim() == array.dim()) shape[idx_dim] = beam.size(idx_dim);
  check_shape(kAdd, "beam", beam, shape);
  check_dtype(kAdd, "beam", beam, dtype);
  const auto kernel = dispatch_summand(kAdd, "array", dtype,
                                       []<class S>() { return TORCHOPS_ON_CPU(beam_add<S>); });
  const View to = in_order(array).split_elements(real_parts(dtype));
  const View from = in_order(beam).split_elements(real_parts(dtype));
  const auto windows = read_windows(kAdd, start_idxs, batch_lens, to.sizes[0], from, wrap);
  if (beam.numel() == 0 || array.numel() == 0) return;
  if (blank) return spread_beam(array, to, beam, from, windows);
  kernel({from.sizes[0], from.sizes[1], windows.data()},
         transfer(array, to, beam.const_data_ptr(), from));
}

Tensor multi_batch_beam_add(const Tensor& array, const Tensor& beam, const Tensor& start_idxs,
                            const Tensor& batch_lens, bool wrap, int64_t idx_dim,
                            int64_t batch_dim) {
  // Writing each element once beats a memset and an add, unless the windows cover little.
  const bool blank = !wrap && is_expanded_zero(array) && beam.numel() > array.numel() / 8;
  const Tensor result =
      blank ? empty(kAdd, array.sizes(), array.scalar_type()) : fresh_copy(kAdd, array);
  add_beam(result, blank, beam, start_idxs, batch_lens, wrap, idx_dim, batch_dim);
  return result;
}

void multi_batch_beam_add_(const Tensor& array, const Tensor& beam, const Tensor& start_idxs,
                           const Tensor& batch_lens, bool wrap, int64_t idx_dim,
                           int64_t batch_dim) {
  check_no_self_overlap(kAdd, "array", array);
  add_beam(array, /*blank=*/false, apart_from(kAdd, beam, array), start_idxs, batch_lens, wrap,
           idx_dim, batch_dim);
}

Tensor multi_batch_beam_pad_sum(const Tensor& beam, const Tensor& start_idxs,
                                const Tensor& batch_lens, int64_t rows,
                                const std::vector<int64_t>& pad_shape, bool right, int64_t idx_dim,
                                int64_t batch_dim) {
  const ScalarType dtype = real_dtype(beam.scalar_type());
  const int64_t parts = real_parts(beam.scalar_type());
  const View whole = BeamAxes(kBeam, beam.dim(), idx_dim, batch_dim)(beam);
  const Tensor result = zeros(kBeam, pad_shape, beam.scalar_type());
  const View pad = View(result).broadcast_to(kBeam, "a pad", whole.sizes).split_elements(parts);
  const View from = whole.split_elements(parts);
  const auto kernel = dispatch_float(kBeam, "beam", dtype,
                                     []<class S>() { return TORCHOPS_ON_CPU(beam_pad_sum<S>); });
  const auto windows = read_windows(kBeam, start_idxs, batch_lens, rows, from, /*wrap=*/false);
  if (beam.numel() == 0) return result;
  std::vector<int64_t> shape = from.sizes;
  if (pad.strides[0] == 0) shape[0] = 1;
  const Tensor sums = zeros(kBeam, shape, compute_dtype(dtype));
  const View to = View(sums).broadcast_to(kBeam, "sums", from.sizes);
  kernel({.beam = {from.sizes[0], from.sizes[1], windows.data()},
          .right = right,
          .per_sequence = transfer(sums, to, beam.const_data_ptr(), from),
          .rest = slice_from(0, pad, View(sums)),
          .pad_size = result.numel() * parts,
          .pad = result.mutable_data_ptr()});
  return result;
}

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
}

STABLE_TORCH_LIBRARY_IMPL(torchops, CPU, library) {
  library.impl("multi_batch_beam", TORCH_BOX(&multi_batch_beam));
  library.impl("multi_batch_beam_add", TORCH_BOX(&multi_batch_beam_add));
  library.impl("multi_batch_beam_add_", TORCH_BOX(&multi_batch_beam_add_));
  library.impl("multi_batch_beam_pad_sum", TORCH_BOX(&multi_batch_beam_pad_sum));
}

}  // namespace torchops
