// The backward pass takes denormals for 0, which is harmless only far below the incoming gradients.
// It is linear in those. So if they are faint it runs on an exact multiple of them.
#pragma once

#include "cpu/magnitude.h"
#include "ops/lstm/cpu/passes.h"

namespace torchops::TORCHOPS_TARGET {

template <class T>
inline constexpr T kGain = sizeof(T) == 4 ? 0x1p64 : 0x1p512;

// Whether all of them are below 1 / kGain. The first row that it reads usually says no.
template <class T>
bool is_faint(const LstmSizes& sizes, const LstmSchedule& schedule,
              std::span<const LstmBackward<T>> directions) {
  const auto is_loud = [](const T* values, int64_t count) {
    Magnitude<T> top = 0;
    for (int64_t i = 0; values && i < count; ++i) top = std::max(top, magnitude_of(values[i]));
    return top >= magnitude_of(1 / kGain<T>);
  };
  for (const LstmBackward<T>& own : directions) {
    if (is_loud(own.grad_out.h_n, sizes.batch * sizes.output)) return false;
    if (is_loud(own.grad_out.c_n, sizes.batch * sizes.hidden)) return false;
  }
  for (int64_t step = schedule.steps(); step-- > 0;) {
    for (const LstmBackward<T>& own : directions) {
      const Places places{sizes, schedule, own.reverse};
      for (const auto& [array, width] : {std::pair{own.grad_out.output, sizes.output},
                                         std::pair{own.grad_out.cells, sizes.hidden}}) {
        for (int64_t rank = 0; array.data && rank < schedule.alive(step); ++rank) {
          if (is_loud(places.result(array, step, rank), width)) return false;
        }
      }
    }
  }
  return true;
}

template <class T>
void undo_gain(const LstmSizes& sizes, const LstmSchedule& schedule,
               std::span<const LstmBackward<T>> directions) {
  const auto shrink = [](T* values, int64_t count) {
    for (int64_t i = 0; values && i < count; ++i) values[i] *= 1 / kGain<T>;
  };
  const int64_t gates = 4 * sizes.hidden;
  const T* done = nullptr;  // two directions may share their input
  for (const LstmBackward<T>& own : directions) {
    const LstmOperands<T>& grad = own.grad_in;
    shrink(grad.weight_ih, gates * sizes.input);
    shrink(grad.bias, gates);
    shrink(grad.weight_hh, gates * sizes.output);
    shrink(grad.weight_hr, sizes.output * sizes.hidden);
    shrink(grad.h0, sizes.batch * sizes.output);
    shrink(grad.c0, sizes.batch * sizes.hidden);
    if (!grad.input.data || std::exchange(done, grad.input.data) == grad.input.data) continue;
    const Places places{sizes, schedule, own.reverse};
    schedule.for_each_row({0, schedule.steps()}, {0, schedule.rows()},
                          [&](int64_t, int64_t step, int64_t rank) {
                            shrink(places.input(grad.input, step, rank), sizes.input);
                          });
  }
}

}  // namespace torchops::TORCHOPS_TARGET
