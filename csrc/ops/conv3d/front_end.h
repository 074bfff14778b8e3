// The convolutions' checks and allocations, over either device's Backend. That is made from a
// problem, says whether "auto" should leave it to PyTorch, and otherwise runs it.
#pragma once

#include <algorithm>
#include <vector>

#include "core/tensor.h"
#include "ops/conv3d/stock.h"
#include "volume/dense.h"

namespace torchops::convolution {

using Shape = std::array<int64_t, 5>;
using List = std::vector<int64_t>;

// Of a stride, padding or dilation, and of a length. Within them no coordinate overflows.
constexpr int64_t kLargestStep = INT32_MAX, kLongestAxis = int64_t{1} << 48;

inline ShowSizes show(const Shape& shape) { return {Sizes(shape.data(), shape.size())}; }

inline Shape shape_of(const Checks& check, const char* name, const Tensor& tensor,
                      const char* axes) {
  const Sizes sizes = tensor.sizes();
  check(sizes.size() == 5, name, " must have shape ", axes, ", got ", ShowSizes{sizes});
  return {sizes[0], sizes[1], sizes[2], sizes[3], sizes[4]};
}

inline Shape shape_of(const Checks& check, const char* name, const List& sizes) {
  check(sizes.size() == 5 && std::ranges::min(sizes) >= 0, name,
        " must be 5 sizes that are not negative, got ", ShowSizes{sizes});
  return {sizes[0], sizes[1], sizes[2], sizes[3], sizes[4]};
}

constexpr const char* kDataAxes = "(N, C, D, H, W)";
constexpr const char* kWeightAxes = "(out, in / groups, kD, kH, kW)";

inline Element element_of(const Checks& check, const char* name, ScalarType dtype) {
  return dispatch_float(check, name, dtype, []<class S>() {
    return std::is_same_v<S, float>    ? Element::kFloat
           : std::is_same_v<S, double> ? Element::kDouble
           : std::is_same_v<S, Half>   ? Element::kHalf
                                       : Element::kBFloat16;
  });
}

// The arguments that the three ops share, checked against the shapes of the input and the weight.
template <class Backend>
class Layer {
 public:
  Layer(const Checks& check, const Shape& input, const Shape& weight, const List& stride,
        const List& padding, const List& dilation, int64_t groups, int64_t algorithm,
        const char* first_name, const Tensor& first)
      : check_(check),
        stride_(per_axis("stride", stride)),
        dilation_(per_axis("dilation", dilation)),
        groups_(groups),
        algorithm_(static_cast<Conv3dAlgorithm>(algorithm)),
        first_(first),
        dtype_(first.scalar_type()),
        element_(element_of(check, first_name, dtype_)) {
    const auto small = [](int64_t size) { return -kLargestStep <= size && size <= kLargestStep; };
    check((padding.size() == 3 || padding.size() == 6) && std::ranges::all_of(padding, small),
          "padding must be 3 or 6 numbers under 2^31, got ", ShowSizes{padding});
    check(0 <= algorithm && algorithm <= 3, "algorithm must be from 0 to 3, got ", algorithm);
    check(groups > 0, "groups must be positive, got ", groups);
    check(weight[0] % groups == 0, "the ", weight[0], " filters of weight ", show(weight),
          " do not divide into ", groups, " groups");
    check(input[1] % groups == 0 && input[1] / groups == weight[1], "input ", show(input),
          " must have groups x ", weight[1], " channels for weight ", show(weight),
          " and groups=", groups);
    output_ = {input[0], weight[0]};
    for (int axis = 0; axis < 3; ++axis) {
      const int64_t size = input[2 + axis], taps = weight[2 + axis];
      check(0 < taps && taps <= kLargestStep, "weight ", show(weight), " has an impossible kernel");
      check(size <= kLongestAxis, "input ", show(input), " is too large");
      padding_[axis] = padding[axis];
      const int64_t padded = size + padding[axis] + padding[padding.size() - 3 + axis];
      const int64_t span = (taps - 1) * dilation_[axis] + 1;
      check(span <= padded, "the kernel of weight ", show(weight), " with dilation ",
            ShowSizes{dilation}, " is larger than input ", show(input), " with padding ",
            ShowSizes{padding});
      output_[2 + axis] = (padded - span) / stride_[axis] + 1;
      unread_[axis] = size + 2 * padding_[axis] - span - (output_[2 + axis] - 1) * stride_[axis];
    }
  }

  const Shape& output_shape() const { return output_; }

  void check_operand(const char* name, const Tensor& tensor) const {
    check_dtype(check_, name, tensor, dtype_);
    check_same_device(check_, name, tensor, first_);
  }

  Tensor allocate(const Shape& shape, bool channels_last) const {
    Shape strides;
    int64_t stride = 1;
    for (const int axis : channels_last ? std::array{1, 4, 3, 2, 0} : std::array{4, 3, 2, 1, 0}) {
      strides[axis] = stride;
      stride = checked_product(check_, {stride, std::max<int64_t>(shape[axis], 1)});
    }
    return empty_strided(check_, show(shape).sizes, show(strides).sizes, dtype_, device_of(first_));
  }

  Conv3d problem(const Volume& input, const Tensor& weight, const Volume& output) const {
    Volume filters = volume_from(weight);
    filters.batch /= groups_;
    const Conv3d conv{.source = input,
                      .target = output,
                      .weight = filters.swapped(),
                      .bias = {},
                      .groups = groups_,
                      .group_stride = filters.batch * filters.batch_stride,
                      .stride = stride_,
                      .padding = padding_,
                      .dilation = dilation_};
    check_(
        algorithm_ != Conv3dAlgorithm::kWinograd || conv.suits_winograd(),
        "algorithm 'winograd' needs a stride and dilation of 1 and kernel sizes of 1, 3 or 5, got "
        "weight ",
        ShowSizes{weight.sizes()}, ", stride ", ShowSizes{Sizes(stride_.data(), 3)},
        " and dilation ", ShowSizes{Sizes(dilation_.data(), 3)});
    return conv;
  }

  // `result` is the convolution of `data`, or its transpose.
  Conv3d problem(const Volume& data, const Tensor& weight, const OptionalTensor& bias,
                 const Volume& result, bool transposed) const {
    Conv3d conv =
        transposed ? problem(result, weight, data).adjoint() : problem(data, weight, result);
    if (bias) {
      check_shape(check_, "bias", *bias, {conv.target.channels});
      check_operand("bias", *bias);
      conv.bias = {.data = const_cast<void*>(bias->const_data_ptr()),
                   .element = element_,
                   .channels = conv.target.channels,
                   .channel_stride = bias->stride(0)};
    }
    return conv;
  }

  // Fills `result`, and returns it or its equal.
  Tensor apply(const Tensor& data, const Tensor& weight, const OptionalTensor& bias,
               const Tensor& result, bool transposed) const {
    const Conv3d conv = problem(volume_from(data), weight, bias, volume_from(result), transposed);
    if (result.numel() == 0) return result;
    const Backend backend(conv, Conv3dResult::kTarget, algorithm_);
    if (goes_to_stock(backend) && data.numel() > 0) {
      const Triple extra = transposed ? unread_ : Triple{};
      return run_stock(
          {data, weight, bias, stride_, padding_, dilation_, transposed, extra, groups_}, result);
    }
    backend.run(check_, result);
    return result;
  }

  Tensor weight_gradient(const Tensor& input, const Tensor& grad_output,
                         const Tensor& result) const {
    const Conv3d conv = problem(volume_from(input), result, volume_from(grad_output));
    if (input.numel() == 0 || grad_output.numel() == 0) {
      aten::zero(result);
      return result;
    }
    const Backend backend(conv, Conv3dResult::kWeight, algorithm_);
    if (goes_to_stock(backend)) {
      return run_stock_weight_gradient(
          {input, result, std::nullopt, stride_, padding_, dilation_, false, {}, groups_},
          grad_output);
    }
    backend.run(check_, result);
    return result;
  }

 private:
  bool goes_to_stock(const Backend& backend) const {
    return algorithm_ == Conv3dAlgorithm::kAuto && backend.prefers_stock() && suits_stock();
  }

  // Whether PyTorch, which pads both sides alike, would find the same windows.
  bool suits_stock() const {
    for (int axis = 0; axis < 3; ++axis) {
      if (padding_[axis] < 0 || unread_[axis] < 0 || unread_[axis] >= stride_[axis]) return false;
    }
    return true;
  }

  Triple per_axis(const char* name, const List& values) const {
    check_(values.size() == 3 && std::ranges::min(values) > 0 &&
               std::ranges::max(values) <= kLargestStep,
           name, " must be 3 positive numbers under 2^31, got ", ShowSizes{values});
    return {values[0], values[1], values[2]};
  }

  const Checks& check_;
  Triple stride_, dilation_, padding_;
  Triple unread_;  // voxels past the last window, if both sides had the padding of the first
  int64_t groups_;
  Conv3dAlgorithm algorithm_;
  const Tensor& first_;
  ScalarType dtype_;
  Element element_;
  Shape output_;
};

template <class Backend>
struct Ops {
  static Tensor conv3d(const Tensor& input, const Tensor& weight, const OptionalTensor& bias,
                       const List& stride, const List& padding, const List& dilation,
                       int64_t groups, int64_t algorithm, bool channels_last) {
    constexpr Checks check("conv3d");
    const Layer<Backend> layer(check, shape_of(check, "input", input, kDataAxes),
                               shape_of(check, "weight", weight, kWeightAxes), stride, padding,
                               dilation, groups, algorithm, "input", input);
    layer.check_operand("weight", weight);
    return layer.apply(input, weight, bias, layer.allocate(layer.output_shape(), channels_last),
                       /*transposed=*/false);
  }

  static Tensor conv3d_input(const Tensor& grad_output, const Tensor& weight,
                             const OptionalTensor& bias, const List& input_size, const List& stride,
                             const List& padding, const List& dilation, int64_t groups,
                             int64_t algorithm, bool channels_last) {
    constexpr Checks check("conv3d_input");
    const Shape shape = shape_of(check, "input_size", input_size);
    const Layer<Backend> layer(check, shape, shape_of(check, "weight", weight, kWeightAxes), stride,
                               padding, dilation, groups, algorithm, "grad_output", grad_output);
    layer.check_operand("weight", weight);
    check_shape(check, "grad_output", grad_output, show(layer.output_shape()).sizes);
    return layer.apply(grad_output, weight, bias, layer.allocate(shape, channels_last),
                       /*transposed=*/true);
  }

  static Tensor conv3d_weight(const Tensor& input, const Tensor& grad_output,
                              const List& weight_size, const List& stride, const List& padding,
                              const List& dilation, int64_t groups, int64_t algorithm,
                              bool channels_last) {
    constexpr Checks check("conv3d_weight");
    const Shape shape = shape_of(check, "weight_size", weight_size);
    const Layer<Backend> layer(check, shape_of(check, "input", input, kDataAxes), shape, stride,
                               padding, dilation, groups, algorithm, "input", input);
    layer.check_operand("grad_output", grad_output);
    check_shape(check, "grad_output", grad_output, show(layer.output_shape()).sizes);
    return layer.weight_gradient(input, grad_output, layer.allocate(shape, channels_last));
  }
};

template <class Backend>
void implement(torch::stable::detail::StableLibrary& library) {
  library.impl("conv3d", boxed<Ops<Backend>::conv3d>);
  library.impl("conv3d_input", boxed<Ops<Backend>::conv3d_input>);
  library.impl("conv3d_weight", boxed<Ops<Backend>::conv3d_weight>);
}

}  // namespace torchops::convolution
