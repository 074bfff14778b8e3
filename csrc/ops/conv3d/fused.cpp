// The convolution and its weight gradient with the work of their neighbours: see volume/seam.h.
#include "ops/conv3d/cpu/back_end.h"
#include "ops/conv3d/front_end.h"
#include "volume/seam_arguments.h"

namespace torchops::convolution {
namespace {

constexpr auto kAuto = Conv3dAlgorithm::kAuto;

Tensor fused_conv3d(const Tensors& source_pieces, const List& source_steps, const Tensor& weight,
                    const OptionalTensor& bias, const List& stride, const List& padding,
                    const List& dilation, int64_t groups, bool transposed,
                    const Tensors& target_piece, int64_t activation, const Tensors& residual,
                    const List& residual_steps, bool measures) {
  constexpr Checks check("_fused_conv3d");
  const Source source(check, "source", source_pieces, source_steps);
  Target target(check, target_piece, activation, residual, residual_steps, measures);
  const Shape written = shape_of(check, "target", target.tensor(), kDataAxes);
  const Layer<CpuBackend> layer(
      check, transposed ? written : source.shape(), shape_of(check, "weight", weight, kWeightAxes),
      stride, padding, dilation, groups, static_cast<int64_t>(kAuto), "source", source.first());
  layer.check_operand("weight", weight);
  layer.check_operand("target", target.tensor());
  check(layer.output_shape() == (transposed ? source.shape() : written), "source ",
        show(source.shape()), " does not fit target ", show(written));
  const Conv3d conv = layer.problem(source.volume(), weight, bias, target.volume(), transposed);
  source.note_work();
  CpuBackend(conv, Conv3dResult::kTarget, kAuto).run(check, target.tensor());
  target.note_work();
  return target.moments();
}

Tensor fused_conv3d_weight(const Tensors& source_pieces, const List& source_steps,
                           const Tensor& grad_output, const List& weight_size, const List& stride,
                           const List& padding, const List& dilation, int64_t groups,
                           bool channels_last) {
  constexpr Checks check("_fused_conv3d_weight");
  const Source source(check, "source", source_pieces, source_steps);
  const Shape shape = shape_of(check, "weight_size", weight_size);
  const Layer<CpuBackend> layer(check, source.shape(), shape, stride, padding, dilation, groups,
                                static_cast<int64_t>(kAuto), "source", source.first());
  layer.check_operand("grad_output", grad_output);
  check_shape(check, "grad_output", grad_output, show(layer.output_shape()).sizes);
  const Tensor result = layer.allocate(shape, channels_last);
  if (result.numel() == 0) return result;
  const Conv3d conv = layer.problem(source.volume(), result, volume_from(grad_output));
  source.note_work();
  CpuBackend(conv, Conv3dResult::kWeight, kAuto).run(check, result);
  return result;
}

}  // namespace

// The first returns the target's moments.
STABLE_TORCH_LIBRARY_FRAGMENT(torchops, library) {
  library.def("_fused_conv3d(" TORCHOPS_SOURCE
              ", Tensor weight, Tensor? bias, int[] stride, int[] padding, "
              "int[] dilation, int groups, bool transposed, " TORCHOPS_TARGET_AND_RESULT);
  library.def(
      "_fused_conv3d_weight(" TORCHOPS_SOURCE
      ", Tensor grad_output, int[] weight_size, "
      "int[] stride, int[] padding, int[] dilation, int groups, bool channels_last) -> Tensor");
}

STABLE_TORCH_LIBRARY_IMPL(torchops, CPU, library) {
  library.impl("_fused_conv3d", boxed<fused_conv3d>);
  library.impl("_fused_conv3d_weight", boxed<fused_conv3d_weight>);
}

}  // namespace torchops::convolution
