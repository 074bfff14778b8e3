// The beam ops' checks and allocations, over either device's Backend. That is made from the
// WindowArguments and the operand that sets the device, and has the four functions called below.
#pragma once

#include "ops/beam/arguments.h"

namespace torchops {

template <class Backend>
class BeamFrontEnd {
 public:
  static void implement(torch::stable::detail::StableLibrary& library) {
    library.impl("multi_batch_beam", boxed<gather>);
    library.impl("multi_batch_beam_add", boxed<added>);
    library.impl("multi_batch_beam_add_", boxed<add>);
    library.impl("multi_batch_beam_pad_sum", boxed<pad_sum>);
  }

 protected:
  static constexpr Checks kBeam{"multi_batch_beam"}, kAdd{"multi_batch_beam_add"};

  static Tensor gather(const Tensor& array, const OptionalTensor& pad_left,
                       const OptionalTensor& pad_right, const Tensor& start_idxs,
                       const Tensor& batch_lens, int64_t width, bool wrap, int64_t idx_dim,
                       int64_t batch_dim) {
    const BeamAxes in_order(kBeam, array.dim(), idx_dim, batch_dim);
    kBeam(width >= 0, "beam_width must not be negative, got ", width);
    std::vector<int64_t> shape = array.sizes().vec();
    shape[idx_dim] = width;
    const Tensor result = empty(kBeam, shape, array.scalar_type(), device_of(array));
    const View beam = in_order(result);
    const auto source = [&](const char* name, const OptionalTensor& pad) -> BeamSource {
      if (pad) check_dtype(kBeam, name, *pad, array.scalar_type());
      if (pad) check_same_device(kBeam, name, *pad, array);
      return {read<char>(pad),
              (pad ? View(*pad) : View({}, {})).broadcast_to(kBeam, name, beam.sizes)};
    };
    const BeamSource left = source("pad_left", pad_left), right = source("pad_right", pad_right);
    Backend backend({kBeam, start_idxs, batch_lens, array.size(idx_dim), beam, wrap}, "array",
                    array);
    if (result.numel() == 0) return result;
    backend.gather(result, beam, {array.const_data_ptr(), in_order(array)}, left, right);
    return result;
  }

  static Backend checked_sum(const BeamSum& sum, const Tensor& start_idxs, const Tensor& batch_lens,
                             bool wrap, int64_t idx_dim) {
    const Tensor &array = sum.array, &beam = sum.beam;
    std::vector<int64_t> shape = array.sizes().vec();
    if (beam.dim() == array.dim()) shape[idx_dim] = beam.size(idx_dim);
    check_operand(kAdd, "beam", beam, shape, array.scalar_type(), array);
    return Backend({kAdd, start_idxs, batch_lens, array.size(idx_dim), sum.in_order(beam), wrap},
                   "array", array);
  }

  static Tensor added(const Tensor& array, const Tensor& beam, const Tensor& start_idxs,
                      const Tensor& batch_lens, bool wrap, int64_t idx_dim, int64_t batch_dim) {
    const BeamSum sum{array, beam, {kAdd, array.dim(), idx_dim, batch_dim}};
    Backend backend = checked_sum(sum, start_idxs, batch_lens, wrap, idx_dim);
    return dispatch_summand(kAdd, "array", array.scalar_type(), [&]<class S>() {
      if (array.numel() == 0 || beam.numel() == 0) return fresh_copy(kAdd, array);
      return backend.template added<S>(sum);
    });
  }

  static void add(const Tensor& array, const Tensor& beam, const Tensor& start_idxs,
                  const Tensor& batch_lens, bool wrap, int64_t idx_dim, int64_t batch_dim) {
    check_no_self_overlap(kAdd, "array", array);
    const Tensor apart = apart_from(kAdd, beam, array);
    const BeamSum sum{array, apart, {kAdd, array.dim(), idx_dim, batch_dim}};
    Backend backend = checked_sum(sum, start_idxs, batch_lens, wrap, idx_dim);
    dispatch_summand(kAdd, "array", array.scalar_type(), [&]<class S>() {
      if (array.numel() > 0 && beam.numel() > 0) backend.template add<S>(sum);
    });
  }

  static Tensor pad_sum(const Tensor& beam, const Tensor& start_idxs, const Tensor& batch_lens,
                        int64_t rows, const std::vector<int64_t>& pad_shape, bool right,
                        int64_t idx_dim, int64_t batch_dim) {
    const ScalarType dtype = beam.scalar_type();
    const int64_t parts = real_parts(dtype);
    const View whole = BeamAxes(kBeam, beam.dim(), idx_dim, batch_dim)(beam);
    const Tensor result = (beam.numel() ? empty : zeros)(kBeam, pad_shape, dtype, device_of(beam));
    const View pad = View(result).broadcast_to(kBeam, "a pad", whole.sizes).split_elements(parts);
    Backend backend({kBeam, start_idxs, batch_lens, rows, whole, /*wrap=*/false}, "beam", beam);
    dispatch_float(kBeam, "beam", real_dtype(dtype), [&]<class S>() {
      if (beam.numel() == 0) return;
      backend.template pad_sum<S>(
          result, pad, {beam.const_data_ptr(), View(whole).split_elements(parts)}, right);
    });
    return result;
  }
};

}  // namespace torchops
