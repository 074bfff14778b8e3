// The checks and allocations of lstm_cell and its backward op, over either device's Backend.
#pragma once

#include <tuple>

#include "core/tensor.h"
#include "ops/lstm_cell/lstm_cell.h"

namespace torchops::lstm_cell {

constexpr Checks check("lstm_cell");

// The checked arguments that both ops share.
class Step {
 public:
  Step(const Tensor& gates, const Tensor& cell, const OptionalTensor& mask)
      : gates_(gates), cell_(cell) {
    check_rank(check, "gates", gates, 2, "(B, 4H)");
    check_rank(check, "cell", cell, 2, "(B, H)");
    batch_ = cell.size(0);
    hidden_ = cell.size(1);
    check_shape(check, "gates", gates, {batch_, checked_product(check, {4, hidden_})});
    const ScalarType dtype = gates.scalar_type();
    const bool narrow =
        dispatch_float(check, "gates", dtype, []<class G>() { return kIs16BitFloat<G>; });
    wide_state_ = narrow && cell.scalar_type() == ScalarType::Float;
    check(wide_state_ || cell.scalar_type() == dtype, "cell must be ", ShowDtype{dtype},
          narrow ? " or float32" : "", ", got ", ShowDtype{cell.scalar_type()});
    check_same_device(check, "cell", cell, gates);
    if (mask) check_shape(check, "mask", *mask, {batch_});
    gates_ = with_contiguous_rows(check, gates);
    cell_ = with_contiguous_rows(check, cell);
  }

  OptionalTensor state_gradient(const char* name, const OptionalTensor& grad) const {
    if (!grad) return grad;
    check_operand(check, name, *grad, cell_.sizes(), cell_.scalar_type(), cell_);
    return with_contiguous_rows(check, *grad);
  }

  template <class S>
  static BatchRows<S> rows(const OptionalTensor& tensor) {
    return tensor ? rows<S>(*tensor) : BatchRows<S>{};
  }
  template <class S>
  static BatchRows<S> rows(const Tensor& tensor) {
    return {read<S>(tensor), tensor.stride(0)};
  }

  // Calls body(inputs) with the CellInputs of the right types.
  template <class Body>
  void dispatch(Body body) const {
    dispatch_float(check, "gates", gates_.scalar_type(), [&]<class G>() {
      const auto with_state = [&]<class S>() {
        body(CellInputs<G, S>{batch_, hidden_, rows<G>(gates_), rows<S>(cell_)});
      };
      if (wide_state_) return with_state.template operator()<Compute<G>>();
      with_state.template operator()<G>();
    });
  }

 private:
  Tensor gates_, cell_;
  int64_t batch_, hidden_;
  bool wide_state_;
};

// Unwanted results have no elements.
inline Tensor result_like(const Tensor& like, bool wanted = true) {
  const int64_t none = 0;
  return empty(check, wanted ? like.sizes() : Sizes(none), like.scalar_type(), device_of(like));
}

template <class Backend>
std::tuple<Tensor, Tensor> forward(const Tensor& gates, const Tensor& cell,
                                   const OptionalTensor& mask) {
  const Step step(gates, cell, mask);
  const Tensor h = result_like(cell), c = result_like(cell);
  const Backend backend(gates, mask);
  step.dispatch([&]<class G, class S>(const CellInputs<G, S>& in) {
    backend.run(CellForward<G, S>{in, write<S>(h), write<S>(c)});
  });
  return {h, c};
}

template <class Backend>
std::tuple<Tensor, Tensor> backward(const OptionalTensor& grad_h, const OptionalTensor& grad_c,
                                    const Tensor& gates, const Tensor& cell,
                                    const OptionalTensor& mask, bool wants_gates, bool wants_cell) {
  const Step step(gates, cell, mask);
  const OptionalTensor dh = step.state_gradient("grad_h", grad_h);
  const OptionalTensor dc = step.state_gradient("grad_c", grad_c);
  const Tensor grad_gates = result_like(gates, wants_gates);
  const Tensor grad_cell = result_like(cell, wants_cell);
  const Backend backend(gates, mask);
  step.dispatch([&]<class G, class S>(const CellInputs<G, S>& in) {
    backend.run(CellBackward<G, S>{in, Step::rows<S>(dh), Step::rows<S>(dc),
                                   wants_gates ? write<G>(grad_gates) : nullptr,
                                   wants_cell ? write<S>(grad_cell) : nullptr});
  });
  return {grad_gates, grad_cell};
}

template <class Backend>
void implement(torch::stable::detail::StableLibrary& library) {
  library.impl("lstm_cell", boxed<forward<Backend>>);
  library.impl("lstm_cell_backward", boxed<backward<Backend>>);
}

}  // namespace torchops::lstm_cell
