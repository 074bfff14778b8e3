// The schemas of a fused network's own passes, and their checks.
#include "ops/fused_passes/fused_passes.h"

#include <tuple>

#include "volume/dense.h"
#include "volume/seam_arguments.h"

namespace torchops {
namespace {

using List = std::vector<int64_t>;

Tensor fused_sum(const Tensors& source_pieces, const List& source_steps,
                 const Tensors& target_piece, int64_t activation, const Tensors& residual,
                 const List& residual_steps, bool measures) {
  constexpr Checks check("_fused_sum");
  const Source source(check, "source", source_pieces, source_steps);
  Target target(check, target_piece, activation, residual, residual_steps, measures);
  const ScalarType dtype = source.first().scalar_type();
  check_operand(check, "target", target.tensor(), source.shape(), dtype, source.first());
  source.note_work(), target.note_work();
  dispatch_wide_float(check, "source", dtype, [&]<class T>() {
    TORCHOPS_ON_CPU(copy_volume<T>)(source.volume(), target.volume());
  });
  return target.moments();
}

template <bool Averages>
Tensor fused_pool(const Tensors& source_pieces, const List& source_steps, const List& taps,
                  const List& stride, const List& padding, const Tensors& target_piece,
                  int64_t activation, const Tensors& residual, const List& residual_steps,
                  bool measures) {
  constexpr Checks check(Averages ? "_fused_avg_pool3d" : "_fused_max_pool3d");
  constexpr int64_t kLargest = 1 << 20;
  const Source source(check, "source", source_pieces, source_steps);
  Target target(check, target_piece, activation, residual, residual_steps, measures);
  const Volume &from = source.volume(), &to = target.volume();
  check(from.batch == to.batch && from.channels == to.channels && from.element == to.element,
        "source and target must have the same planes and dtype");
  check(taps.size() == 3 && stride.size() == 3 && padding.size() == 3, "a window has three axes");
  PoolWindow window{{}, {}, {}, Averages};
  for (int axis = 0; axis < 3; ++axis) {
    check(0 <= padding[axis] && padding[axis] < taps[axis] && taps[axis] <= kLargest &&
              0 < stride[axis] && stride[axis] <= kLargest &&
              (to.size[axis] - 1) * stride[axis] - padding[axis] < from.size[axis],
          "every window must meet the source");
    window.taps[axis] = taps[axis], window.stride[axis] = stride[axis],
    window.padding[axis] = padding[axis];
  }
  source.note_work(), target.note_work();
  dispatch_wide_float(check, "source", source.first().scalar_type(),
                      [&]<class T>() { TORCHOPS_ON_CPU(pool_volume<T>)(from, window, to); });
  return target.moments();
}

std::tuple<Tensor, Tensor> fused_activation_backward(const Tensor& grad,
                                                     const Tensors& source_pieces,
                                                     const List& source_steps) {
  constexpr Checks check("_fused_activation_backward");
  const Source source(check, "source", source_pieces, source_steps);
  const Tensor& x = source.first();
  const ScalarType dtype = x.scalar_type();
  check_shape(check, "the first piece", x, source.shape());
  check_operand(check, "grad", grad, x.sizes(), dtype, x);
  const Tensor result = empty_volume(check, x.sizes(), dtype, !source.is_planar());
  const Tensor sums = empty(check, {3, x.size(0), x.size(1)}, ScalarType::Double);
  source.note_work();
  dispatch_wide_float(check, "source", dtype, [&]<class T>() {
    TORCHOPS_ON_CPU(activation_gradient<T>)(
        {volume_from(grad), volume_from(result), source.seam().pieces[0], write<double>(sums)});
  });
  return {result, sums};
}

}  // namespace

#define WINDOW "int[] kernel_size, int[] stride, int[] padding"

// All but the last return the target's moments. The sum's target may be its source's one volume.
STABLE_TORCH_LIBRARY_FRAGMENT(torchops, library) {
  library.def("_fused_sum(" TORCHOPS_SOURCE ", " TORCHOPS_TARGET_AND_RESULT);
  library.def("_fused_max_pool3d(" TORCHOPS_SOURCE ", " WINDOW ", " TORCHOPS_TARGET_AND_RESULT);
  library.def("_fused_avg_pool3d(" TORCHOPS_SOURCE ", " WINDOW ", " TORCHOPS_TARGET_AND_RESULT);
  library.def("_fused_activation_backward(Tensor grad, " TORCHOPS_SOURCE
              ") -> (Tensor result, Tensor sums)");
}

STABLE_TORCH_LIBRARY_IMPL(torchops, CPU, library) {
  library.impl("_fused_sum", boxed<fused_sum>);
  library.impl("_fused_max_pool3d", boxed<fused_pool<false>>);
  library.impl("_fused_avg_pool3d", boxed<fused_pool<true>>);
  library.impl("_fused_activation_backward", boxed<fused_activation_backward>);
}

}  // namespace torchops
