// monotonic_align's schema, and its CPU back end.
#include "ops/monotonic_align/front_end.h"

namespace torchops {
namespace {

struct CpuBackend {
  template <class S>
  static void align(const Checks& check, const Tensor& /*scores*/,
                    const OptionalTensor& token_lengths, const OptionalTensor& frame_lengths,
                    const MonotonicAlignment<S>& problem) {
    const int64_t batch = problem.batch;
    const auto tokens = read_lengths(check, "token_lengths", token_lengths, batch, problem.tokens);
    const auto frames = read_lengths(check, "frame_lengths", frame_lengths, batch, problem.frames);
    TORCHOPS_ON_CPU(monotonic_align<S>)(problem, tokens.data(), frames.data());
  }
};

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(torchops, library) {
  library.def(
      "monotonic_align(Tensor scores, Tensor? token_lengths, Tensor? frame_lengths, "
      "int min_frames, int? max_frames) -> (Tensor durations, Tensor score)");
}

STABLE_TORCH_LIBRARY_IMPL(torchops, CPU, library) {
  library.impl("monotonic_align", boxed<monotonic_align_front_end<CpuBackend>>);
}

}  // namespace torchops
