// A window per sequence, and its adjoints: the problem as the kernels see it.
#pragma once

#include "core/strided.h"
#include "cpu/isa.h"
#include "ops/beam/window.h"

namespace torchops {

// A target and a source, each seen as (steps or rows, batch, slice). Neither is empty.
struct BeamTransfer {
  void* target;
  const void* source;
  Offsets step, sequence;  // strides
  Slice slice;
};

struct Beam {
  int64_t width, batch;
  const Window* windows;  // (batch)
};

// Fills a beam from three sources. The pads are indexed by step, the array by row.
struct BeamGather {
  Beam beam;
  BeamTransfer array, left, right;
  int64_t element_bytes;
};

// Sums the steps of a beam that are padding on one side, first within each sequence and then over
// whatever else the pad was broadcast along.
struct BeamPadSum {
  Beam beam;
  bool right;
  BeamTransfer per_sequence;  // into zeroed Compute<S>, with a step stride of 0 to sum over steps
  Slice rest;                 // from those sums to the pad's dense layout
  int64_t pad_size;
  void* pad;  // out
};

// clang-format off
TORCHOPS_CPU_KERNELS(
  void beam_gather(const BeamGather& problem);
  // Adds the source, a beam, to the target, an array that overlaps neither itself nor the beam.
  template <class S> void beam_add(const Beam& beam, const BeamTransfer& transfer);
  template <class S> void beam_pad_sum(const BeamPadSum& problem);
)
// clang-format on

}  // namespace torchops
