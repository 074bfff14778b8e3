#include "cuda/discrete.cuh"
#include "ops/lstm/cell.cuh"

namespace torchops::cuda {
namespace {

__global__ void classify(const LstmSteps steps, DiscreteArray lengths, DiscreteArray mask,
                         DiscreteArray reset) {
  const int64_t frames = steps.sizes.frames, batch = steps.sizes.batch;
  for (const int64_t index : each_thread(frames * batch)) {
    const bool within = index / batch < read_length(lengths, index % batch, frames);
    const bool unmasked = read_flag(mask, index, true), restarts = read_flag(reset, index, false);
    steps.kinds[index] = !within || !unmasked ? StepKind::kSkip
                         : restarts           ? StepKind::kRestart
                                              : StepKind::kContinue;
  }
}

constexpr int64_t input_elements(const LstmSizes& sizes) {
  return sizes.frames * sizes.batch * sizes.input;
}

// frame() is its own inverse, so these two use it to find a frame's step.
template <class T>
__global__ void gather_rows(const LstmSteps steps, FrameArray<const T> first,
                            FrameArray<const T> second, T* rows) {
  const LstmSizes& sizes = steps.sizes;
  for (const int64_t index : each_thread(input_elements(sizes))) {
    const auto [t, b, column] = Unit::at(index, sizes.batch, sizes.input);
    const bool live = steps.kinds[t * sizes.batch + b] != StepKind::kSkip;
    for (int d = 0; d < sizes.directions; ++d) {
      rows[steps.row(d, steps.frame(d, t), b) * sizes.input + column] =
          live ? (d ? second : first).row(t, b)[column] : 0;
    }
  }
}

template <class T>
__global__ void scatter_rows(const LstmSteps steps, const T* rows, FrameArray<T> first,
                             FrameArray<T> second) {
  const LstmSizes& sizes = steps.sizes;
  for (const int64_t index : each_thread(input_elements(sizes))) {
    const auto [t, b, column] = Unit::at(index, sizes.batch, sizes.input);
    T value = 0;
    for (int d = 0; d < sizes.directions; ++d) {
      const FrameArray<T> target = d ? second : first;
      if (!target.data) continue;
      const T own = rows[steps.row(d, steps.frame(d, t), b) * sizes.input + column];
      value = first.data == second.data ? value + own : own;
      target.row(t, b)[column] = value;
    }
  }
}

template <class T>
__global__ void add_arrays(const T* first, const T* second, int64_t count, T* target) {
  for (const int64_t i : each_thread(count)) {
    target[i] = (first ? first[i] : 0) + (second ? second[i] : 0);
  }
}

constexpr int64_t state_elements(const LstmSizes& sizes, int64_t width) {
  return sizes.directions * sizes.batch * width;
}

template <class T>
__global__ void forward_step(const LstmSteps steps, const LstmForwardState<T> state, int64_t step) {
  const int64_t hidden = steps.sizes.hidden;
  for (const int64_t index : each_thread(state_elements(steps.sizes, hidden))) {
    const Unit at = Unit::at(index, steps.sizes.batch, hidden);
    const T* recurrent = state.recurrent + index / hidden * 4 * hidden;
    const T m = update_cell(steps, state, step, at, recurrent, state.out.c_n[index]);
    if (state.m) {
      state.m[index] = m;
    } else {
      emit(steps, state, step, at, m, state.out.h_n[index]);
    }
  }
}

template <class T>
__global__ void forward_projection(const LstmSteps steps, const LstmForwardState<T> state,
                                   int64_t step) {
  for (const int64_t index : each_thread(state_elements(steps.sizes, steps.sizes.output))) {
    const Unit at = Unit::at(index, steps.sizes.batch, steps.sizes.output);
    emit(steps, state, step, at, state.projected[index], state.out.h_n[index]);
  }
}

template <class T>
__global__ void backward_projection(const LstmSteps steps, const LstmBackwardState<T> state,
                                    int64_t step) {
  const int64_t width = steps.sizes.output;
  for (const int64_t index : each_thread(state_elements(steps.sizes, width))) {
    const Unit at = Unit::at(index, steps.sizes.batch, width);
    state.dh[index] += state.carried[index];
    state.dh_rows[steps.row(at.direction, step, at.b) * width + at.unit] =
        receive(steps, state, step, at, state.dh[index]);
  }
}

template <class T>
__global__ void backward_step(const LstmSteps steps, const LstmBackwardState<T> state,
                              int64_t step) {
  const int64_t hidden = steps.sizes.hidden;
  for (const int64_t index : each_thread(state_elements(steps.sizes, hidden))) {
    const Unit at = Unit::at(index, steps.sizes.batch, hidden);
    if (!state.dm) state.dh[index] += state.carried[index];
    const T dm = state.dm ? state.dm[index] : receive(steps, state, step, at, state.dh[index]);
    differentiate_cell(steps, state, step, at, dm, state.dc[index],
                       state.sent + index / hidden * 4 * hidden);
  }
}

// On chip, a block takes one sequence in one direction through all its steps, with weight_hh in
// shared memory. In the product each of 4 H threads sums H terms; then the first H update a unit
// each, whose state stays in their registers.
constexpr int kMostThreadsOnChip = 512;

// An odd stride puts the rows of weight_hh in different banks.
constexpr int weight_stride(int hidden) { return hidden | 1; }
constexpr int64_t elements_on_chip(int hidden) { return 4 * hidden * (weight_stride(hidden) + 2); }

template <class T>
__device__ void load_weights(const T* source, int hidden, T* weights) {
  for (int i = threadIdx.x; i < 4 * hidden * hidden; i += blockDim.x) {
    weights[i / hidden * weight_stride(hidden) + i % hidden] = source[i];
  }
}

template <class T>
__global__ void __launch_bounds__(kMostThreadsOnChip)
    forward_sequences(const LstmSteps steps, const LstmForwardState<T> state) {
  const int hidden = static_cast<int>(steps.sizes.hidden), thread = threadIdx.x;
  T* const h = shared_memory<T>();
  T* const recurrent = h + 4 * hidden;
  T* const weights = recurrent + 4 * hidden;
  for (const int64_t task : each_block(state_elements(steps.sizes, 1))) {
    const Unit at{task / steps.sizes.batch, task % steps.sizes.batch, thread};
    const int64_t index = task * hidden + thread;
    load_weights(at.direction ? state.weight_hh[1] : state.weight_hh[0], hidden, weights);
    T c = 0;
    if (thread < hidden) {
      h[thread] = state.out.h_n[index];
      c = state.out.c_n[index];
    }
    for (int64_t step = 0; step < steps.sizes.frames; ++step) {
      __syncthreads();  // h is whole
      if (thread < 4 * hidden && steps.kind(at.direction, step, at.b) == StepKind::kContinue) {
        T sum = 0;
        for (int k = 0; k < hidden; ++k)
          sum = fma(weights[thread * weight_stride(hidden) + k], h[k], sum);
        recurrent[thread] = sum;
      }
      __syncthreads();  // the product is whole
      if (thread < hidden) {
        emit(steps, state, step, at, update_cell(steps, state, step, at, recurrent, c), h[thread]);
      }
    }
    if (thread < hidden) {
      state.out.h_n[index] = h[thread];
      state.out.c_n[index] = c;
    }
  }
}

template <class T>
__global__ void __launch_bounds__(kMostThreadsOnChip)
    backward_sequences(const LstmSteps steps, const LstmBackwardState<T> state) {
  const int hidden = static_cast<int>(steps.sizes.hidden), thread = threadIdx.x;
  T* const sent = shared_memory<T>();
  T* const partials = sent + 4 * hidden;  // each gate's share of dh
  T* const weights = partials + 4 * hidden;
  for (const int64_t task : each_block(state_elements(steps.sizes, 1))) {
    const Unit at{task / steps.sizes.batch, task % steps.sizes.batch, thread};
    const int64_t index = task * hidden + thread;
    load_weights(at.direction ? state.weight_hh[1] : state.weight_hh[0], hidden, weights);
    T dh = 0, dc = 0;
    if (thread < hidden) {
      dh = state.dh[index];
      dc = state.dc[index];
    }
    for (int64_t step = steps.sizes.frames - 1; step >= 0; --step) {
      const bool continues = steps.kind(at.direction, step, at.b) == StepKind::kContinue;
      if (thread < hidden) {
        differentiate_cell(steps, state, step, at, receive(steps, state, step, at, dh), dc, sent);
      }
      __syncthreads();  // `sent` is whole
      if (thread < 4 * hidden && continues) {
        const int first = thread / hidden * hidden, unit = thread % hidden;
        T sum = 0;
        for (int j = first; j < first + hidden; ++j) {
          sum = fma(sent[j], weights[j * weight_stride(hidden) + unit], sum);
        }
        partials[thread] = sum;
      }
      __syncthreads();  // the partial sums are whole
      if (thread < hidden && continues) {
        for (int gate = 0; gate < 4; ++gate) dh += partials[gate * hidden + thread];
      }
    }
    if (thread < hidden) {
      state.dh[index] = dh;
      state.dc[index] = dc;
    }
  }
}

template <class T>
Grid on_chip_grid(const LstmSizes& sizes) {
  return {sizes.frames > 0 ? state_elements(sizes, 1) : 0,
          static_cast<int>(round_up(4 * sizes.hidden, kWarpSize)),
          elements_on_chip(static_cast<int>(sizes.hidden)) * static_cast<int64_t>(sizeof(T))};
}

template <class State>
void launch_step(void (*kernel)(LstmSteps, State, int64_t), int64_t width, const LstmSteps& steps,
                 const State& state, int64_t step) {
  launch(steps.device, thread_per_item(state_elements(steps.sizes, width)), kernel, steps, state,
         step);
}

}  // namespace

void classify_steps(const LstmSteps& steps, DiscreteArray lengths, DiscreteArray mask,
                    DiscreteArray reset) {
  launch(steps.device, thread_per_item(steps.sizes.frames * steps.sizes.batch), classify, steps,
         lengths, mask, reset);
}

template <class T>
void LstmKernels<T>::gather(const LstmSteps& steps, std::array<FrameArray<const T>, 2> sources,
                            T* rows) {
  launch(steps.device, thread_per_item(input_elements(steps.sizes)), gather_rows<T>, steps,
         sources[0], sources[1], rows);
}

template <class T>
void LstmKernels<T>::scatter(const LstmSteps& steps, const T* rows,
                             std::array<FrameArray<T>, 2> targets) {
  launch(steps.device, thread_per_item(input_elements(steps.sizes)), scatter_rows<T>, steps, rows,
         targets[0], targets[1]);
}

template <class T>
void LstmKernels<T>::add(Device device, const T* first, const T* second, int64_t count, T* target) {
  launch(device, thread_per_item(count), add_arrays<T>, first, second, count, target);
}

template <class T>
void LstmKernels<T>::update_cells(const LstmSteps& steps, const LstmForwardState<T>& state,
                                  int64_t step) {
  launch_step(forward_step<T>, steps.sizes.hidden, steps, state, step);
}

template <class T>
void LstmKernels<T>::emit_projection(const LstmSteps& steps, const LstmForwardState<T>& state,
                                     int64_t step) {
  launch_step(forward_projection<T>, steps.sizes.output, steps, state, step);
}

template <class T>
void LstmKernels<T>::receive_projection(const LstmSteps& steps, const LstmBackwardState<T>& state,
                                        int64_t step) {
  launch_step(backward_projection<T>, steps.sizes.output, steps, state, step);
}

template <class T>
void LstmKernels<T>::differentiate_cells(const LstmSteps& steps, const LstmBackwardState<T>& state,
                                         int64_t step) {
  launch_step(backward_step<T>, steps.sizes.hidden, steps, state, step);
}

template <class T>
bool LstmKernels<T>::fits_on_chip(const LstmSteps& steps) {
  return 4 * steps.sizes.hidden <= kMostThreadsOnChip &&
         on_chip_grid<T>(steps.sizes).shared_bytes <= shared_memory_limit(steps.device);
}

template <class T>
void LstmKernels<T>::forward_on_chip(const LstmSteps& steps, const LstmForwardState<T>& state) {
  launch(steps.device, on_chip_grid<T>(steps.sizes), forward_sequences<T>, steps, state);
}

template <class T>
void LstmKernels<T>::backward_on_chip(const LstmSteps& steps, const LstmBackwardState<T>& state) {
  launch(steps.device, on_chip_grid<T>(steps.sizes), backward_sequences<T>, steps, state);
}

template struct LstmKernels<float>;
template struct LstmKernels<double>;

}  // namespace torchops::cuda
