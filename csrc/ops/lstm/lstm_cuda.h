// The LSTM as the CUDA kernels see it. Lengths stay on the device, so every direction takes all
// the frames as steps, and a flag says where a step is skipped. Buffers are contiguous, and those
// "by step" are (directions, steps, batch, width) in each direction's own order of time.
#pragma once

#include "core/device.h"
#include "cuda/discrete.h"
#include "ops/lstm/lstm.h"

namespace torchops::cuda {

enum class StepKind : uint8_t { kSkip, kContinue, kRestart };

struct LstmSteps {
  Device device;
  LstmSizes sizes;
  bool reverse;     // of the first direction; a second runs against it
  StepKind* kinds;  // (frames, batch)

  constexpr int64_t frame(int64_t direction, int64_t step) const {
    return reverse != (direction == 1) ? sizes.frames - 1 - step : step;
  }
  constexpr StepKind kind(int64_t direction, int64_t step, int64_t b) const {
    return kinds[frame(direction, step) * sizes.batch + b];
  }
  constexpr int64_t row(int64_t direction, int64_t step, int64_t b) const {
    return (direction * sizes.frames + step) * sizes.batch + b;
  }
};

template <class T>
struct LstmForwardState {
  const T* bias[2];
  const T* weight_hh[2];
  LstmResults<T> out;  // of the first direction, with the second's beside it. h_n and c_n run along
  T* gates;            // by step, 4 H: comes as the input's term and leaves activated
  T* incoming_c;       // by step, H; this and the next are null for inference
  T* incoming_h;       // by step, P
  const T* recurrent;  // (directions, batch, 4 H): weight_hh h
  T* m;                // (directions, batch, H), null without a projection
  const T* projected;  // (directions, batch, P): weight_hr m
};

template <class T>
struct LstmBackwardState {
  const T* weight_hh[2];
  LstmResults<const T> grad_out;
  const T* gates;
  const T* incoming_c;
  // (directions, batch, width). A row's gradient of h is dh + carried: the first passes through
  // skipped steps, and the second is the product of `sent` with weight_hh.
  T *dh, *dc, *carried, *sent;
  T* dz;        // by step, 4 H
  const T* dm;  // (directions, batch, H); this and the next two are null without a projection
  T* dh_rows;   // by step, P
  T* m_rows;    // by step, H
};

void classify_steps(const LstmSteps& steps, DiscreteArray lengths, DiscreteArray mask,
                    DiscreteArray reset);

template <class T>
struct LstmKernels {
  // Between frames and rows by step. Skipped rows become zero, and a shared target gets the sum.
  static void gather(const LstmSteps& steps, std::array<FrameArray<const T>, 2> sources, T* rows);
  static void scatter(const LstmSteps& steps, const T* rows, std::array<FrameArray<T>, 2> targets);
  // target = first + second, where null is zero.
  static void add(Device device, const T* first, const T* second, int64_t count, T* target);

  // One step of both directions, around the products that the host asks of cuBLAS.
  static void update_cells(const LstmSteps& steps, const LstmForwardState<T>& state, int64_t step);
  static void emit_projection(const LstmSteps& steps, const LstmForwardState<T>& state,
                              int64_t step);
  static void receive_projection(const LstmSteps& steps, const LstmBackwardState<T>& state,
                                 int64_t step);
  static void differentiate_cells(const LstmSteps& steps, const LstmBackwardState<T>& state,
                                  int64_t step);

  // All steps in one launch, for a layer without projection whose weights fit in shared memory.
  static bool fits_on_chip(const LstmSteps& steps);
  static void forward_on_chip(const LstmSteps& steps, const LstmForwardState<T>& state);
  static void backward_on_chip(const LstmSteps& steps, const LstmBackwardState<T>& state);
};

}  // namespace torchops::cuda
