// The LSTM's CUDA back end: our kernels between cuBLAS products.
#include "ops/lstm/lstm_cuda.h"

#include <torch/csrc/stable/ops.h>

#include "core/discrete.h"
#include "cuda/call.h"
#include "ops/lstm/front_end.h"

namespace torchops::cuda {
namespace {

using torch::stable::select;

Tensor transposed(const Tensor& matrices) { return torch::stable::transpose(matrices, -1, -2); }

template <class T>
class Pass {
  using Kernels = LstmKernels<T>;

 public:
  explicit Pass(const LstmLayer& layer)
      : layer_(layer),
        sizes_(layer.sizes),
        gate_count_(4 * sizes_.hidden),
        rows_(checked_product(layer.check, {sizes_.frames, sizes_.batch})),
        projects_input_(layer.tensors[kWeightIh]),
        projects_output_(layer.tensors[kWeightHr]),
        call_(layer.check, "input", *layer.tensors[kInput]),
        steps_{call_.device(), sizes_, layer.is_reversed(0), call_.workspace<StepKind>(rows_)} {
    const OptionalTensor &lengths = layer.tensors[kLengths], &mask = layer.tensors[kMask];
    const OptionalTensor& reset = layer.tensors[kReset];
    if (on_host(lengths))
      read_lengths(layer.check, "lengths", lengths, sizes_.batch, sizes_.frames);
    if (mask && on_host(mask)) read_mask(layer.check, "mask", *mask);
    if (reset && on_host(reset)) read_mask(layer.check, "reset", *reset);
    classify_steps(steps_, call_.discrete("lengths", lengths), call_.mask("mask", mask),
                   call_.mask("reset", reset));
  }

  void forward(const LstmResultTensors& results, const OptionalTensor& saved) {
    const Tensor gates = saved ? saved_gates(*saved) : by_step(gate_count_);
    if (projects_input_) {
      const Tensor inputs = gather_inputs(by_step(sizes_.input));
      for (int d = 0; d < sizes_.directions; ++d) {
        multiply(select(inputs, 0, d), transposed(*operand(d, kWeightIh)), select(gates, 0, d));
      }
    } else {
      gather_inputs(gates);
    }
    const Tensor h = start_state(layer_.tensors[kH0], *results[1], sizes_.output);
    start_state(layer_.tensors[kC0], *results[2], sizes_.hidden);
    const Tensor recurrent = by_sequence(gate_count_);
    const Tensor m = by_sequence(sizes_.hidden), projected = by_sequence(sizes_.output);
    const LstmForwardState<T> state{
        .bias = {read<T>(operand(0, kBias)), read<T>(operand(1, kBias))},
        .weight_hh = {read<T>(operand(0, kWeightHh)), read<T>(operand(1, kWeightHh))},
        .out = layer_.results<T>(results, 0),
        .gates = write<T>(gates),
        .incoming_c = saved ? write<T>(saved_c(*saved)) : nullptr,
        .incoming_h = saved ? write<T>(saved_h(*saved)) : nullptr,
        .recurrent = read<T>(recurrent),
        .m = projects_output_ ? write<T>(m) : nullptr,
        .projected = read<T>(projected)};
    if (runs_on_chip()) return Kernels::forward_on_chip(steps_, state);

    const Tensor weight_hh = transposed(stacked(kWeightHh));
    const OptionalTensor weight_hr =
        projects_output_ ? OptionalTensor(transposed(stacked(kWeightHr))) : std::nullopt;
    for (int64_t step = 0; step < sizes_.frames; ++step) {
      multiply(h, weight_hh, recurrent);
      Kernels::update_cells(steps_, state, step);
      if (!weight_hr) continue;
      multiply(m, *weight_hr, projected);
      Kernels::emit_projection(steps_, state, step);
    }
  }

  void backward(const LstmResultTensors& grads, const Tensor& saved, const LstmTensors& found) {
    const int64_t hidden = sizes_.hidden, width = sizes_.output;
    const Tensor dh = start_state(grads[1], by_sequence(width), width);
    const Tensor dc = start_state(grads[2], by_sequence(hidden), hidden);
    const Tensor carried = start_state(std::nullopt, by_sequence(width), width);
    const Tensor sent = by_sequence(gate_count_), dz = by_step(gate_count_),
                 dm = by_sequence(hidden);
    const Tensor dh_rows = by_step(projects_output_ ? width : 0);
    const Tensor m_rows = by_step(projects_output_ ? hidden : 0);
    const LstmBackwardState<T> state{
        .weight_hh = {read<T>(operand(0, kWeightHh)), read<T>(operand(1, kWeightHh))},
        .grad_out = layer_.results<const T>(grads, 0),
        .gates = read<T>(saved_gates(saved)),
        .incoming_c = read<T>(saved_c(saved)),
        .dh = write<T>(dh),
        .dc = write<T>(dc),
        .carried = write<T>(carried),
        .sent = write<T>(sent),
        .dz = write<T>(dz),
        .dm = projects_output_ ? read<T>(dm) : nullptr,
        .dh_rows = projects_output_ ? write<T>(dh_rows) : nullptr,
        .m_rows = projects_output_ ? write<T>(m_rows) : nullptr};
    if (runs_on_chip()) {
      Kernels::backward_on_chip(steps_, state);
    } else {
      const Tensor weight_hh = stacked(kWeightHh);
      const OptionalTensor weight_hr =
          projects_output_ ? OptionalTensor(stacked(kWeightHr)) : std::nullopt;
      for (int64_t step = sizes_.frames - 1; step >= 0; --step) {
        if (weight_hr) {
          Kernels::receive_projection(steps_, state, step);
          multiply(view(dh_rows, dh.sizes(), dh_rows.strides(), step * sizes_.batch * width),
                   *weight_hr, dm);
        }
        Kernels::differentiate_cells(steps_, state, step);
        multiply(sent, weight_hh, carried);
      }
    }
    if (found[kH0])
      Kernels::add(call_.device(), state.dh, state.carried, dh.numel(), write<T>(*found[kH0]));
    if (found[kC0])
      Kernels::add(call_.device(), state.dc, nullptr, dc.numel(), write<T>(*found[kC0]));

    sum_over_rows(found, kWeightHh, dz, saved_h(saved));
    sum_over_rows(found, kWeightHr, dh_rows, m_rows);
    if (wants(found, kWeightIh))
      sum_over_rows(found, kWeightIh, dz, gather_inputs(by_step(sizes_.input)));
    for (int d = 0; d < sizes_.directions; ++d) {
      if (OptionalTensor bias = found[d * kPerDirection + kBias]) {
        torch::stable::sum_out(*bias, select(dz, 0, d), Sizes(int64_t{0}));
      }
    }
    if (wants(found, kInput)) scatter_input_gradient(found, dz);
  }

 private:
  const OptionalTensor& operand(int direction, int index) const {
    return layer_.tensors[direction * kPerDirection + index];
  }
  static bool wants(const LstmTensors& found, int index) {
    return found[index] || found[kPerDirection + index];
  }
  bool runs_on_chip() const { return !projects_output_ && Kernels::fits_on_chip(steps_); }

  Tensor by_step(int64_t width) const { return layer_.empty({sizes_.directions, rows_, width}); }
  Tensor by_sequence(int64_t width) const {
    return layer_.empty({sizes_.directions, sizes_.batch, width});
  }

  Tensor saved_part(const Tensor& saved, int64_t earlier_width, int64_t width) const {
    return view(saved, {sizes_.directions, rows_, width}, {rows_ * width, width, 1},
                sizes_.directions * rows_ * earlier_width);
  }
  Tensor saved_gates(const Tensor& saved) const { return saved_part(saved, 0, gate_count_); }
  Tensor saved_c(const Tensor& saved) const {
    return saved_part(saved, gate_count_, sizes_.hidden);
  }
  Tensor saved_h(const Tensor& saved) const {
    return saved_part(saved, 5 * sizes_.hidden, sizes_.output);
  }

  // Fills `running` with `initial` or zeros, and returns it with an axis for the direction.
  Tensor start_state(const OptionalTensor& initial, const Tensor& running, int64_t width) const {
    Kernels::add(call_.device(), read<T>(initial), nullptr, running.numel(), write<T>(running));
    return view(running, {sizes_.directions, sizes_.batch, width},
                {sizes_.batch * width, width, 1});
  }

  // Both directions' weights in one tensor, so that a step needs one batched product.
  Tensor stacked(int index) const {
    const Tensor& first = *operand(0, index);
    const Tensor both = layer_.empty({sizes_.directions, first.size(0), first.size(1)});
    for (int d = 0; d < sizes_.directions; ++d) {
      Kernels::add(call_.device(), read<T>(operand(d, index)), nullptr, first.numel(),
                   write<T>(both) + d * first.numel());
    }
    return both;
  }

  Tensor gather_inputs(const Tensor& rows) const {
    const auto input = [&](int d) { return layer_.operands<const T>(layer_.tensors, d).input; };
    Kernels::gather(steps_, {input(0), input(sizes_.directions - 1)}, write<T>(rows));
    return rows;
  }

  // A weight's gradient is left^T right.
  void sum_over_rows(const LstmTensors& found, int index, const Tensor& left,
                     const Tensor& right) const {
    for (int d = 0; d < sizes_.directions; ++d) {
      if (const OptionalTensor& grad = found[d * kPerDirection + index]) {
        multiply(transposed(select(left, 0, d)), select(right, 0, d), *grad);
      }
    }
  }

  void scatter_input_gradient(const LstmTensors& found, const Tensor& dz) const {
    const Tensor dx = projects_input_ ? by_step(sizes_.input) : dz;
    std::array<FrameArray<T>, 2> targets;
    for (int d = 0; d < sizes_.directions; ++d) {
      if (projects_input_) multiply(select(dz, 0, d), *operand(d, kWeightIh), select(dx, 0, d));
      targets[d] = layer_.operands<T>(found, d).input;
    }
    Kernels::scatter(steps_, read<T>(dx), targets);
  }

  const LstmLayer& layer_;
  const LstmSizes& sizes_;
  int64_t gate_count_, rows_;
  bool projects_input_, projects_output_;
  Call call_;
  LstmSteps steps_;
};

struct CudaBackend {
  template <class T>
  static void forward(const LstmLayer& layer, const LstmResultTensors& results,
                      const OptionalTensor& saved) {
    Pass<T> pass(layer);
    if (layer.sizes.batch > 0 && layer.sizes.hidden > 0) pass.forward(results, saved);
  }

  template <class T>
  static void backward(const LstmLayer& layer, const LstmResultTensors& grads, const Tensor& saved,
                       const LstmTensors& found) {
    Pass<T> pass(layer);
    if (layer.sizes.hidden > 0) pass.backward(grads, saved, found);
  }
};

}  // namespace

STABLE_TORCH_LIBRARY_IMPL(torchops, CUDA, library) {
  LstmFrontEnd<CudaBackend>::implement(library);
}

}  // namespace torchops::cuda
