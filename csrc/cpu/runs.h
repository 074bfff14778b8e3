// Copies and adds strided runs of elements: the inner loops of the ops that move slices.
#pragma once

#include "core/strided.h"

namespace torchops::TORCHOPS_TARGET {

// `steps.size` runs, handled in order. Run i starts at i * steps.to in the target and at
// i * steps.from in the source; or, with lists, at to_list[i] * steps.to and
// from_list[i] * steps.from. Target and source must not overlap.
struct Runs {
  Axis steps, run;
  const int64_t* to_list = nullptr;
  const int64_t* from_list = nullptr;
};

// Elements are 1, 2, 4, 8 or 16 bytes.
void copy_runs(void* target, const void* source, int64_t element_bytes, const Runs& runs);

// target += source, worked out in Compute<Target>. Bools are or-ed.
template <class Target, class Source>
void add_runs(Target* target, const Source* source, const Runs& runs);

// Starts sums at -0, the one value that adding leaves every float as it was.
template <class T>
void clear_sums(T* sums, int64_t count) {
  std::fill_n(sums, count, static_cast<T>(std::is_floating_point_v<T> ? -0.0 : 0));
}

}  // namespace torchops::TORCHOPS_TARGET
