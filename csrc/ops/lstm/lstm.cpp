// The LSTM's schemas, and their CPU back end.
#include "ops/lstm/front_end.h"

namespace torchops {
namespace {

struct CpuBackend {
  template <class T>
  static void forward(const LstmLayer& layer, const LstmResultTensors& results,
                      const OptionalTensor& saved) {
    const LstmSizes& sizes = layer.sizes;
    const LstmSchedule schedule = layer.schedule();
    std::array<LstmForward<T>, 2> directions{};
    for (int d = 0; d < sizes.directions; ++d) {
      directions[d] = {layer.is_reversed(d), layer.operands<const T>(layer.tensors, d),
                       layer.dropout<T>(d), layer.results<T>(results, d), layer.saved<T>(saved, d)};
    }
    if (sizes.batch > 0 && sizes.hidden > 0)
      TORCHOPS_ON_CPU(lstm_forward<T>)(sizes, schedule, directions);
  }

  template <class T>
  static void backward(const LstmLayer& layer, const LstmResultTensors& grads, const Tensor& saved,
                       const LstmTensors& found) {
    const LstmSizes& sizes = layer.sizes;
    const LstmSchedule schedule = layer.schedule();
    std::array<LstmBackward<T>, 2> directions{};
    for (int d = 0; d < sizes.directions; ++d) {
      directions[d] = {layer.is_reversed(d),
                       layer.operands<const T>(layer.tensors, d),
                       layer.dropout<T>(d),
                       layer.saved<const T>(saved, d),
                       layer.results<const T>(grads, d),
                       layer.operands<T>(found, d)};
    }
    if (sizes.hidden > 0) TORCHOPS_ON_CPU(lstm_backward<T>)(sizes, schedule, directions);
  }
};

}  // namespace

// A second direction runs against the first. Without an input of its own it shares the first's.
// An input of two axes is packed, and so are the results with `packed`. See LstmSizes.
#define INPUTS                                                                           \
  "Tensor input, Tensor? weight_ih, Tensor? bias, Tensor weight_hh, Tensor? weight_hr, " \
  "Tensor? input_reverse, Tensor? weight_ih_reverse, Tensor? bias_reverse, "             \
  "Tensor? weight_hh_reverse, Tensor? weight_hr_reverse, Tensor? h0, Tensor? c0, "       \
  "Tensor? lengths, Tensor? mask, Tensor? reset, Tensor? dropout, bool reverse, "        \
  "bool return_cells, SymInt frames, SymInt rows, bool packed, bool bfloat16"
#define RESULTS "Tensor output, Tensor h_n, Tensor c_n, Tensor cells"

STABLE_TORCH_LIBRARY_FRAGMENT(torchops, library) {
  library.def("lstm_layer(" INPUTS ") -> (" RESULTS ")");
  library.def("lstm_layer_forward(" INPUTS ") -> (" RESULTS ", Tensor saved)");
  library.def(
      "lstm_layer_backward(Tensor? grad_output, Tensor? grad_h_n, Tensor? grad_c_n, "
      "Tensor? grad_cells, Tensor saved, " INPUTS
      ", int wanted) -> (Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, "
      "Tensor, Tensor, Tensor)");
}

STABLE_TORCH_LIBRARY_IMPL(torchops, CPU, library) { LstmFrontEnd<CpuBackend>::implement(library); }

}  // namespace torchops
