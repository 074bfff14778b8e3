// Arithmetic on a number below the normal range takes an Intel CPU a hundred times as long.
// Whatever decays ends up there, so kernels with a recurrence or an exponential take those for 0.
#pragma once

#include <cstdint>

namespace torchops {

// A thread's floating-point control register.
enum class FloatMode : uint64_t {};

// Holds this thread in a mode while it lives. Parallel loops pass that on to their threads.
class InFloatMode {
 public:
  explicit InFloatMode(FloatMode mode);
  ~InFloatMode();
  InFloatMode(const InFloatMode&) = delete;

  static FloatMode current();
  // As it was before any of these, and must be for all code but ours.
  static FloatMode outermost();

 private:
  const FloatMode before_;
  const InFloatMode* const outer_;
};

class FlushDenormals : InFloatMode {
 public:
  FlushDenormals();
};

}  // namespace torchops
