// The schemas of lstm_cell, and their CPU back end.
#include "core/discrete.h"
#include "ops/lstm_cell/front_end.h"

namespace torchops {
namespace {

class CpuBackend {
 public:
  CpuBackend(const Tensor& /*gates*/, const OptionalTensor& mask) {
    if (mask) live_ = read_mask(lstm_cell::check, "mask", *mask);
  }

  template <class G, class S>
  void run(const CellForward<G, S>& step) const {
    TORCHOPS_ON_CPU(cell_forward<G, S>)(step, live());
  }
  template <class G, class S>
  void run(const CellBackward<G, S>& step) const {
    TORCHOPS_ON_CPU(cell_backward<G, S>)(step, live());
  }

 private:
  const uint8_t* live() const { return live_.empty() ? nullptr : live_.data(); }

  std::vector<uint8_t> live_;
};

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(torchops, library) {
  library.def("lstm_cell(Tensor gates, Tensor cell, Tensor? mask) -> (Tensor h, Tensor c)");
  library.def(
      "lstm_cell_backward(Tensor? grad_h, Tensor? grad_c, Tensor gates, Tensor cell, Tensor? mask, "
      "bool wants_gates, bool wants_cell) -> (Tensor grad_gates, Tensor grad_cell)");
}

STABLE_TORCH_LIBRARY_IMPL(torchops, CPU, library) { lstm_cell::implement<CpuBackend>(library); }

}  // namespace torchops
