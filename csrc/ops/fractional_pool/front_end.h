// The checks and allocations of fractional_max_pool2d and its kin, over either device's Backend.
#pragma once

#include <tuple>

#include "core/discrete.h"
#include "ops/fractional_pool/fractional_pool.h"

namespace torchops::fractional_pool {

constexpr Checks check("fractional_max_pool2d");

// How many windows an axis has room for.
inline int64_t check_axis(const char* name, const Tensor& edges, int64_t batch, int64_t size) {
  check(edges.dim() == 2 && edges.size(0) == batch && edges.size(1) > 0, name, " must have shape (",
        batch, ", M + 1), got ", ShowSizes{edges.sizes()});
  check(0 <= size && size < 1 << 26, "an image must have fewer than 2^26 rows and columns, got ",
        size);
  check_resolution(check, name, edges.scalar_type(), size);
  return edges.size(1) - 1;
}

inline Shape shape_of(const Tensor& batch, int64_t height, int64_t width, const Tensor& row_edges,
                      const Tensor& column_edges) {
  return {batch.size(0),
          batch.size(1),
          height,
          width,
          check_axis("row_edges", row_edges, batch.size(0), height),
          check_axis("column_edges", column_edges, batch.size(0), width)};
}

// An image's edges end at the first negative one. What follows that may be anything.
inline std::vector<Edges> read_edges(const char* name, const Tensor& tensor, int64_t size) {
  const DiscreteInput input(check, name, tensor);
  const int64_t room = tensor.size(1);
  std::vector<Edges> images(tensor.size(0));
  for (int64_t first = 0; Edges& edges : images) {
    for (int64_t i = first, edge; i < first + room && (edge = input[i]) >= 0; ++i) {
      check(edge < size, input.place(i), " must be below ", size, ", got ", edge);
      if (i > first) {
        const int64_t before = edges.at.back(), step = edge - before;
        check(0 < step && step <= kLongestStep, input.place(i), " must be 1 to ", kLongestStep,
              " more than the edge before, ", before, ", got ", edge);
        edges.longest_step = std::max<int32_t>(edges.longest_step, step);
        ++edges.windows;
      }
      edges.at.push_back(edge);
    }
    edges.at.insert(edges.at.end(), Edges::kSpare, edges.at.empty() ? 0 : edges.at.back());
    first += room;
  }
  return images;
}

template <class Backend>
std::tuple<Tensor, Tensor> pool(const Tensor& input, const Tensor& row_edges,
                                const Tensor& column_edges, bool wants_winners) {
  check_rank(check, "input", input, 4, "(B, C, H, W)");
  const Shape shape = shape_of(input, input.size(2), input.size(3), row_edges, column_edges);
  const auto result = [&](ScalarType dtype) {
    return empty(check, {shape.batch, shape.channels, shape.rows, shape.columns}, dtype,
                 device_of(input));
  };
  return dispatch_float(check, "input", input.scalar_type(), [&]<class S>() {
    const Tensor output = result(input.scalar_type()), rows = with_contiguous_rows(check, input);
    const Tensor winners = wants_winners ? result(ScalarType::Byte) : output;
    const Backend backend(input, shape, row_edges, column_edges);
    if (output.numel()) {
      backend.run(Forward<S>{shape,
                             read<S>(rows),
                             {rows.stride(0), rows.stride(1), rows.stride(2)},
                             write<S>(output),
                             wants_winners ? write<uint8_t>(winners) : nullptr});
    }
    return std::tuple{output, winners};
  });
}

template <class Backend>
Tensor infer(const Tensor& input, const Tensor& row_edges, const Tensor& column_edges) {
  return std::get<0>(pool<Backend>(input, row_edges, column_edges, false));
}

template <class Backend>
std::tuple<Tensor, Tensor> forward(const Tensor& input, const Tensor& row_edges,
                                   const Tensor& column_edges) {
  return pool<Backend>(input, row_edges, column_edges, true);
}

template <class Backend>
Tensor backward(const Tensor& grad, const Tensor& winners, const Tensor& row_edges,
                const Tensor& column_edges, int64_t height, int64_t width) {
  check_rank(check, "grad", grad, 4, "(B, C, M_rows, M_columns)");
  const Shape shape = shape_of(grad, height, width, row_edges, column_edges);
  check_shape(check, "grad", grad, {shape.batch, shape.channels, shape.rows, shape.columns});
  check_operand(check, "winners", winners, grad.sizes(), ScalarType::Byte, grad);
  return dispatch_float(check, "grad", grad.scalar_type(), [&]<class S>() {
    const Tensor grad_input = empty(check, {shape.batch, shape.channels, height, width},
                                    grad.scalar_type(), device_of(grad));
    const Tensor dense = contiguous(check, grad), codes = contiguous(check, winners);
    const Backend backend(grad, shape, row_edges, column_edges);
    if (grad_input.numel()) {
      backend.run(Backward<S>{shape, read<S>(dense), read<uint8_t>(codes), write<S>(grad_input)});
    }
    return grad_input;
  });
}

template <class Backend>
void implement(torch::stable::detail::StableLibrary& library) {
  library.impl("fractional_max_pool2d", boxed<infer<Backend>>);
  library.impl("fractional_max_pool2d_forward", boxed<forward<Backend>>);
  library.impl("fractional_max_pool2d_backward", boxed<backward<Backend>>);
}

}  // namespace torchops::fractional_pool
