#include "cpu/probe/probe.h"

#include <algorithm>
#include <string>

#include "core/tensor.h"

namespace torchops {
namespace {

Tensor vector_function(const Tensor& input, const std::string& name) {
  constexpr Checks check("_vector_function");
  constexpr const char* kNames[] = {"identity", "exp", "log", "sigmoid", "tanh"};
  const auto found = std::find(std::begin(kNames), std::end(kNames), name);
  check(found != std::end(kNames), "there is no function '", name, "'");
  const Tensor x = contiguous(check, input);
  Tensor y = empty(check, x.sizes(), x.scalar_type());
  dispatch_float(check, "input", x.scalar_type(), [&]<class S>() {
    TORCHOPS_ON_CPU(probe_function<S>)(static_cast<ProbedFunction>(found - kNames), read<S>(x),
                                       write<S>(y), x.numel());
  });
  return y;
}

Tensor matrix_product(const Tensor& a, const Tensor& b) {
  constexpr Checks check("_matrix_product");
  check_rank(check, "a", a, 2, "(rows, depth)");
  check_rank(check, "b", b, 2, "(depth, columns)");
  check_shape(check, "b", b, {a.size(1), b.size(1)});
  check_dtype(check, "b", b, a.scalar_type());
  Tensor product = empty(check, {a.size(0), b.size(1)}, a.scalar_type());
  dispatch_wide_float(check, "a", a.scalar_type(), [&]<class T>() {
    TORCHOPS_ON_CPU(probe_product<T>)({.rows = a.size(0),
                                       .columns = b.size(1),
                                       .depth = a.size(1),
                                       .a = read<T>(a),
                                       .a_strides = {a.stride(0), a.stride(1)},
                                       .b = read<T>(b),
                                       .b_strides = {b.stride(0), b.stride(1)},
                                       .product = write<T>(product)});
  });
  return product;
}

int64_t fma_rounds(int64_t rounds) {
  constexpr Checks check("_fma_rounds");
  check(0 <= rounds && rounds < 1 << 30, "rounds must be between 0 and 2^30, got ", rounds);
  return TORCHOPS_ON_CPU(probe_fma)(rounds);
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(torchops, library) {
  library.def("_vector_function(Tensor input, str name) -> Tensor");
  library.def("_matrix_product(Tensor a, Tensor b) -> Tensor");
  library.def("_fma_rounds(int rounds) -> int");
}

STABLE_TORCH_LIBRARY_IMPL(torchops, CPU, library) {
  library.impl("_vector_function", boxed<vector_function>);
  library.impl("_matrix_product", boxed<matrix_product>);
}

STABLE_TORCH_LIBRARY_IMPL(torchops, CompositeExplicitAutograd, library) {
  library.impl("_fma_rounds", boxed<fma_rounds>);
}

}  // namespace torchops
