// One hidden unit of a layer at one step, in both passes: what it reads and writes.
#pragma once

#include "ops/lstm/gates.cuh"
#include "ops/lstm/lstm_cuda.h"

namespace torchops::cuda {

// An element of a (directions, batch, width) array.
struct Unit {
  int64_t direction, b, unit;

  __device__ static Unit at(int64_t index, int64_t batch, int64_t width) {
    return {index / width / batch, index / width % batch, index % width};
  }
};

// Stores a step's output and moves the running h on to it.
template <class T>
__device__ void emit(const LstmSteps& steps, const LstmForwardState<T>& state, int64_t step,
                     Unit at, T value, T& h) {
  const auto [d, b, unit] = at;
  const int64_t width = steps.sizes.output;
  const StepKind kind = steps.kind(d, step, b);
  if (state.incoming_h) {
    state.incoming_h[steps.row(d, step, b) * width + unit] = kind == StepKind::kContinue ? h : 0;
  }
  state.out.output.row(steps.frame(d, step), b)[d * width + unit] =
      kind == StepKind::kSkip ? 0 : value;
  if (kind != StepKind::kSkip) h = value;
}

// Moves the running c on and returns m. `recurrent` is this sequence's weight_hh h.
template <class T>
__device__ T update_cell(const LstmSteps& steps, const LstmForwardState<T>& state, int64_t step,
                         Unit at, const T* recurrent, T& c) {
  const auto [d, b, unit] = at;
  const int64_t hidden = steps.sizes.hidden, row = steps.row(d, step, b);
  const StepKind kind = steps.kind(d, step, b);
  T m = 0;
  if (kind != StepKind::kSkip) {
    T* gates = state.gates + row * 4 * hidden + unit;
    const T* bias = d ? state.bias[1] : state.bias[0];
    Gates<T> z = Gates<T>::read(gates, hidden);
    if (bias) z = z + Gates<T>::read(bias + unit, hidden);
    if (kind == StepKind::kContinue) z = z + Gates<T>::read(recurrent + unit, hidden);
    z = z.activated();
    if (state.incoming_c) z.write(gates, hidden);
    if (kind == StepKind::kRestart) c = 0;
    if (state.incoming_c) state.incoming_c[row * hidden + unit] = c;
    c = z.next_cell(c);
    m = z.o * tanh(c);
  }
  if (state.out.cells.data) {
    state.out.cells.row(steps.frame(d, step), b)[d * hidden + unit] =
        kind == StepKind::kSkip ? 0 : c;
  }
  return m;
}

// Returns the gradient of a step's output. `dh` comes as that of the h leaving the step, and keeps
// only what a skipped step passes on.
template <class T>
__device__ T receive(const LstmSteps& steps, const LstmBackwardState<T>& state, int64_t step,
                     Unit at, T& dh) {
  const auto [d, b, unit] = at;
  if (steps.kind(d, step, b) == StepKind::kSkip) return 0;
  const FrameArray<const T> grad = state.grad_out.output;
  const T total =
      dh + (grad.data ? grad.row(steps.frame(d, step), b)[d * steps.sizes.output + unit] : 0);
  dh = 0;
  return total;
}

// Stores dz, and in this sequence's `sent` the part of it that reaches the previous h. Moves the
// running dc back.
template <class T>
__device__ void differentiate_cell(const LstmSteps& steps, const LstmBackwardState<T>& state,
                                   int64_t step, Unit at, T dm, T& dc, T* sent) {
  const auto [d, b, unit] = at;
  const int64_t hidden = steps.sizes.hidden, row = steps.row(d, step, b);
  const StepKind kind = steps.kind(d, step, b);
  StepGradient<T> found{};
  if (kind != StepKind::kSkip) {
    const FrameArray<const T> grad = state.grad_out.cells;
    if (grad.data) dc += grad.row(steps.frame(d, step), b)[d * hidden + unit];
    found = differentiate_step(Gates<T>::read(state.gates + row * 4 * hidden + unit, hidden),
                               state.incoming_c[row * hidden + unit], dm, dc);
    dc = kind == StepKind::kContinue ? found.dc : 0;
  }
  found.dz.write(state.dz + row * 4 * hidden + unit, hidden);
  if (kind != StepKind::kContinue) found.dz = {};
  found.dz.write(sent + unit, hidden);
  if (state.m_rows) state.m_rows[row * hidden + unit] = found.m;
}

}  // namespace torchops::cuda
