// The norms' schemas, checks and allocations. Other devices run their definition.
#include <tuple>

#include "cpu/uneven_tasks.h"
#include "volume/dense.h"
#include "volume/statistics.h"

namespace torchops {
namespace {

constexpr Checks check("volume_norm");

constexpr int64_t kFewestElementsApart = 1 << 14, kMostElementsApart = 1 << 20;

// Some neighbouring sets, and where they start.
struct Part {
  NormSets sets;
  int64_t set, plane, element;
};

// The checked arguments that the ops share.
class Layer {
 public:
  Layer(const Tensor& input, const OptionalTensor& weight, const OptionalTensor& bias,
        const OptionalTensor& mean, const OptionalTensor& variance, int64_t groups,
        bool across_batch, bool channels_last)
      : input_(input) {
    check_volume(check, "input", input);
    const int64_t channels = input.size(1);
    check(groups > 0 && channels >= groups && channels % groups == 0, "groups must divide the ",
          channels, " channels, got ", groups);
    const int64_t voxels = checked_product(check, input.sizes().slice(2));
    sets = {{input.size(0), channels, voxels, channels_last}, groups, across_batch};
    checked_product(check, {input.size(0), channels, 8});
    check(mean.has_value() == variance.has_value() && (!mean || across_batch),
          "mean and variance must come together, and across the batch");
    weights = numbers("weight", weight, channels, 1);
    biases = numbers("bias", bias, channels, 0);
    if (mean) given = {numbers("mean", mean, groups, 0), numbers("variance", variance, groups, 0)};
  }

  bool is_empty() const { return input_.numel() == 0; }

  Tensor new_volume() const {
    return empty_volume(check, input_.sizes(), input_.scalar_type(), sets.shape.channels_last);
  }
  Tensor dense(const Tensor& volume) const {
    return dense_volume(check, volume, sets.shape.channels_last);
  }

  // Calls body(part) on the whole, or where that keeps a set in cache between its two passes, on a
  // few sets at a time. The sums are the same either way.
  template <class Body>
  void for_each_part(Body body) const {
    const int64_t groups = groups_per_part(), threads = cpu::thread_count();
    const int64_t parts = groups ? sets.count() / groups : 0;
    if (parts == 0 || (parts % threads != 0 && parts < 8 * threads)) {
      return body(Part{sets, 0, 0, 0});
    }
    const int64_t planes = sets.shape.channels / sets.groups * groups, voxels = sets.shape.voxels;
    cpu::uneven_tasks(parts, threads, [&](int64_t part) {
      body(Part{{{1, planes, voxels, false}, groups, false},
                part * groups,
                part * planes,
                part * planes * voxels});
    });
  }

  // Of a list with one value for each channel.
  std::vector<double> share(const std::vector<double>& values, const Part& part) const {
    const auto first = values.begin() + part.plane % sets.shape.channels;
    return {first, first + part.sets.shape.channels};
  }

  NormSets sets;
  std::vector<double> weights, biases;
  std::optional<std::array<std::vector<double>, 2>> given;

 private:
  // The fewest groups of one item that are worth a part, or 0.
  int64_t groups_per_part() const {
    if (sets.across_batch || sets.shape.channels_last) return 0;
    for (int64_t groups = 1; groups <= sets.groups; ++groups) {
      const double elements = groups * sets.elements();
      if (elements > kMostElementsApart) break;
      if (elements >= kFewestElementsApart && sets.groups % groups == 0) return groups;
    }
    return 0;
  }

  std::vector<double> numbers(const char* name, const OptionalTensor& tensor, int64_t count,
                              double otherwise) const {
    if (tensor) {
      check_shape(check, name, *tensor, {count});
      check_same_device(check, name, *tensor, input_);
    }
    std::vector<double> values(count, otherwise);
    if (!tensor) return values;
    dispatch_float(check, name, tensor->scalar_type(), [&]<class S>() {
      const S* const data = read<S>(*tensor);
      const int64_t stride = tensor->stride(0);
      for (int64_t i = 0; i < count; ++i) values[i] = static_cast<Compute<S>>(data[i * stride]);
    });
    return values;
  }

  Tensor input_;
};

// The gradient of a parameter, or without one an empty tensor.
Tensor gradient_like(const OptionalTensor& parameter, const std::vector<double>& values,
                     ScalarType otherwise) {
  if (!parameter) return empty(check, {0}, otherwise);
  const Tensor result = empty(check, parameter->sizes(), parameter->scalar_type());
  dispatch_float(check, "weight", result.scalar_type(), [&]<class S>() {
    std::ranges::transform(values, write<S>(result), [](Compute<S> value) { return S(value); });
  });
  return result;
}

std::tuple<Tensor, Tensor> forward(const Tensor& input, const OptionalTensor& weight,
                                   const OptionalTensor& bias, const OptionalTensor& mean,
                                   const OptionalTensor& variance, int64_t groups,
                                   bool across_batch, double eps, bool channels_last) {
  const Layer layer(input, weight, bias, mean, variance, groups, across_batch, channels_last);
  const Tensor output = layer.new_volume();
  const int64_t count = layer.sets.count();
  const Tensor statistics = empty(check, {2, count}, ScalarType::Double);
  double *means = write<double>(statistics), *variances = means + count;
  std::fill_n(means, 2 * count, NAN);
  if (layer.given) {
    std::ranges::copy((*layer.given)[0], means);
    std::ranges::copy((*layer.given)[1], variances);
  }
  if (layer.is_empty()) return {output, statistics};
  const Tensor x = layer.dense(input);
  dispatch_float(check, "input", input.scalar_type(), [&]<class S>() {
    const S* const xs = read<S>(x);
    S* const ys = write<S>(output);
    layer.for_each_part([&](const Part& part) {
      double *const mean = means + part.set, *const variance = variances + part.set;
      if (!layer.given) Norm<S>::measure(part.sets, xs + part.element, mean, variance);
      Norm<S>(part.sets, xs + part.element, layer.share(layer.weights, part), eps, mean, variance)
          .forward(layer.share(layer.biases, part), ys + part.element);
    });
  });
  return {output, statistics};
}

Tensor factors(const Tensor& input, const OptionalTensor& weight, const OptionalTensor& bias,
               int64_t groups, bool across_batch, double eps, bool channels_last) {
  const Layer layer(input, weight, bias, {}, {}, groups, across_batch, channels_last);
  const bool wide = input.scalar_type() == ScalarType::Double;
  const Tensor result = empty(check, {3, input.size(0), input.size(1)},
                              wide ? ScalarType::Double : ScalarType::Float);
  dispatch_float(check, "input", input.scalar_type(), [&]<class S>() {
    std::fill_n(write<Compute<S>>(result), result.numel(), NAN);
    if (layer.is_empty()) return;
    const Tensor x = layer.dense(input);
    std::vector<double> means(layer.sets.count()), variances(means.size());
    Norm<S>::measure(layer.sets, read<S>(x), means.data(), variances.data());
    Norm<S>(layer.sets, read<S>(x), layer.weights, eps, means.data(), variances.data())
        .write_factors(layer.biases, write<Compute<S>>(result));
  });
  return result;
}

std::tuple<Tensor, Tensor, Tensor> backward(const Tensor& grad, const Tensor& statistics,
                                            const Tensor& input, const OptionalTensor& weight,
                                            const OptionalTensor& bias, const OptionalTensor& mean,
                                            const OptionalTensor& variance, int64_t groups,
                                            bool across_batch, double eps, bool channels_last,
                                            bool wants_input) {
  const Layer layer(input, weight, bias, mean, variance, groups, across_batch, channels_last);
  const ScalarType dtype = input.scalar_type();
  const int64_t count = layer.sets.count();
  check_operand(check, "grad", grad, input.sizes(), dtype, input);
  check_operand(check, "statistics", statistics, {2, count}, ScalarType::Double, input);
  const Tensor grad_input = wants_input ? layer.new_volume() : empty(check, {0}, dtype);
  std::vector<double> of_weights(input.size(1)), of_biases(input.size(1));
  if (!layer.is_empty()) {
    const Tensor x = layer.dense(input), g = layer.dense(grad),
                 saved = contiguous(check, statistics);
    dispatch_float(check, "input", dtype, [&]<class S>() {
      const double* means = read<double>(saved);
      const S *const xs = read<S>(x), *const gs = read<S>(g);
      S* const dx = wants_input ? write<S>(grad_input) : nullptr;
      std::vector<PlaneSums> all(layer.sets.shape.planes());
      layer.for_each_part([&](const Part& part) {
        const Norm<S> norm(part.sets, xs + part.element, layer.share(layer.weights, part), eps,
                           means + part.set, means + count + part.set);
        const std::vector<PlaneSums> sums = norm.sum_gradient(gs + part.element);
        std::ranges::copy(sums, &all[part.plane]);
        if (dx)
          norm.input_gradient(gs + part.element, layer.given ? nullptr : &sums, dx + part.element);
      });
      Norm<S>(layer.sets, xs, layer.weights, eps, means, means + count)
          .add_parameter_gradients(all, of_weights, of_biases);
    });
  }
  return {grad_input, gradient_like(weight, of_weights, dtype),
          gradient_like(bias, of_biases, dtype)};
}

// Returns the factors, and the statistics. With those given, or with each plane's `moments`,
// `input` only lends its shape.
std::tuple<Tensor, Tensor> fused_factors(const Tensor& input, const OptionalTensor& weight,
                                         const OptionalTensor& bias, const OptionalTensor& mean,
                                         const OptionalTensor& variance, int64_t groups,
                                         bool across_batch, double eps, const Tensor& moments) {
  check_volume(check, "input", input);
  const Layer layer(input, weight, bias, mean, variance, groups, across_batch,
                    is_dense(check, input, true));
  check(!layer.is_empty(), "input must not be empty");
  const int64_t count = layer.sets.count(), batch = input.size(0), channels = input.size(1);
  const Tensor statistics = empty(check, {2, count}, ScalarType::Double);
  double *const means = write<double>(statistics), *const variances = means + count;
  return dispatch_wide_float(check, "input", input.scalar_type(), [&]<class T>() {
    if (layer.given) {
      std::ranges::copy((*layer.given)[0], means);
      std::ranges::copy((*layer.given)[1], variances);
    } else if (moments.numel() == 0) {
      const Tensor x = layer.dense(input);
      Norm<T>::measure(layer.sets, read<T>(x), means, variances);
    } else {
      check_operand(check, "moments", moments, {2, batch, channels}, ScalarType::Double, input);
      const Tensor planes = contiguous(check, moments);
      Norm<T>::join(layer.sets, read<double>(planes), read<double>(planes) + batch * channels,
                    means, variances);
    }
    const Tensor factors = empty(check, {3, batch, channels}, input.scalar_type());
    Norm<T>(layer.sets, nullptr, layer.weights, eps, means, variances)
        .write_factors(layer.biases, write<T>(factors));
    return std::tuple{factors, statistics};
  });
}

// The rest of the backward pass, after _fused_activation_backward. `grad` is that op's result.
std::tuple<Tensor, Tensor, Tensor> fused_backward(const Tensor& grad, const Tensor& plane_sums,
                                                  const Tensor& statistics, const Tensor& input,
                                                  const OptionalTensor& weight, int64_t groups,
                                                  bool across_batch, double eps, bool measured) {
  check_volume(check, "grad", grad);
  const Layer layer(input, weight, {}, {}, {}, groups, across_batch, !is_dense(check, grad, false));
  const int64_t count = layer.sets.count(), planes = layer.sets.shape.planes();
  check_operand(check, "grad", grad, input.sizes(), input.scalar_type(), input);
  check(!layer.is_empty() && is_dense(check, grad, layer.sets.shape.channels_last),
        "grad must be dense, and not empty");
  check_operand(check, "statistics", statistics, {2, count}, ScalarType::Double, input);
  check_operand(check, "sums", plane_sums, {3, input.size(0), input.size(1)}, ScalarType::Double,
                input);
  const Tensor x = layer.dense(input), saved = contiguous(check, statistics),
               given = contiguous(check, plane_sums);
  const double *const means = read<double>(saved), *const firsts = read<double>(given);
  std::vector<PlaneSums> sums(planes);
  for (int64_t plane = 0; plane < planes; ++plane)
    sums[plane] = {firsts[plane], firsts[planes + plane]};
  std::vector<double> of_weights(input.size(1)), of_biases(input.size(1));
  return dispatch_wide_float(check, "input", input.scalar_type(), [&]<class T>() {
    const Norm<T> norm(layer.sets, read<T>(x), layer.weights, eps, means, means + count);
    sums = norm.about_means(read<T>(grad), std::move(sums));
    norm.add_parameter_gradients(sums, of_weights, of_biases);
    const Tensor grad_input = layer.new_volume();
    norm.input_gradient(read<T>(grad), measured ? &sums : nullptr, write<T>(grad_input));
    const auto as_tensor = [&](const std::vector<double>& values) {
      const Tensor result = empty(check, {input.size(1)}, input.scalar_type());
      std::ranges::copy(values, write<T>(result));
      return result;
    };
    return std::tuple{grad_input, as_tensor(of_weights), as_tensor(of_biases)};
  });
}

}  // namespace

// `statistics` is (2, sets) in float64: the means, and the biased variances.
#define NORM_INPUTS                                                                             \
  "Tensor input, Tensor? weight, Tensor? bias, Tensor? mean, Tensor? variance, SymInt groups, " \
  "bool across_batch, float eps, bool channels_last"

STABLE_TORCH_LIBRARY_FRAGMENT(torchops, library) {
  library.def("volume_norm(" NORM_INPUTS ") -> (Tensor output, Tensor statistics)");
  library.def("volume_norm_backward(Tensor grad, Tensor statistics, " NORM_INPUTS
              ", bool wants_input) -> (Tensor grad_input, Tensor grad_weight, Tensor grad_bias)");
  library.def(
      "volume_norm_factors(Tensor input, Tensor? weight, Tensor? bias, SymInt groups, "
      "bool across_batch, float eps, bool channels_last) -> Tensor");
  library.def(
      "_fused_norm_factors(Tensor input, Tensor? weight, Tensor? bias, Tensor? mean, Tensor? "
      "variance, "
      "int groups, bool across_batch, float eps, Tensor moments) -> (Tensor factors, Tensor "
      "statistics)");
  library.def(
      "_fused_norm_backward(Tensor grad, Tensor sums, Tensor statistics, Tensor input, Tensor? "
      "weight, "
      "int groups, bool across_batch, float eps, bool measured) -> (Tensor grad_input, Tensor "
      "grad_weight, Tensor grad_bias)");
}

STABLE_TORCH_LIBRARY_IMPL(torchops, CPU, library) {
  library.impl("volume_norm", boxed<forward>);
  library.impl("volume_norm_backward", boxed<backward>);
  library.impl("volume_norm_factors", boxed<factors>);
  library.impl("_fused_norm_factors", boxed<fused_factors>);
  library.impl("_fused_norm_backward", boxed<fused_backward>);
}

}  // namespace torchops
